"""An optimiser that learns a rate for each weight as it goes."""

from collections.abc import Callable

import torch
from torch import Tensor


class AdamDirection:
    """Turns each gradient into Adam's normalised moment."""

    def __init__(self) -> None:
        self._steps, self._mean, self._square = 0, torch.zeros(()), torch.zeros(())

    def __call__(self, gradient: Tensor) -> Tensor:
        self._steps += 1
        self._mean = 0.9 * self._mean + 0.1 * gradient
        self._square = 0.999 * self._square + 0.001 * gradient.square()
        spread = (self._square / (1 - 0.999**self._steps)).sqrt()
        return self._mean / (1 - 0.9**self._steps) / (spread + 1e-8)


class LearnedRates:
    """OMLA's update of a flat vector of weights.

    Args:
        rates: Each weight's initial rate (lambda).
        rate_lr: The rate of those rates (eta).
        direction: Makes the function from gradients to steps, for weights and rates alike.

    Attributes:
        travelled: The sum of the directions so far: minus the weights' derivative by their rates.
    """

    def __init__(
        self,
        rates: Tensor,
        rate_lr: float,
        direction: Callable[[], Callable[[Tensor], Tensor]] = AdamDirection,
    ) -> None:
        self.rates, self.travelled = rates.detach().clone(), torch.zeros_like(rates)
        self._rate_lr = rate_lr
        self._last: Tensor | None = None
        self._of_weights, self._of_rates = direction(), direction()

    def change(self, gradient: Tensor) -> Tensor:
        """What to add to the weights: nothing if the gradient is not finite."""
        finite = gradient.isfinite().all()  # Masked, since a branch would make a GPU wait.
        gradient = gradient.where(finite, 0)
        if self._last is not None:
            slope = self._of_rates(-gradient * self._last) * finite
            self.rates = (self.rates - self._rate_lr * slope).clamp(min=0)
        self._last = self._of_weights(gradient) * finite
        self.travelled += self._last
        return -self.rates * self._last
