"""Classifiers that adapt as they are called. Each wraps any module from images to logits."""

import copy
from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from shiftbench.nn import Buffer, batch_norms, batch_statistics, entropy
from shiftbench_online.config import SOURCE_SHARE
from shiftbench_online.guard import Guard
from shiftbench_online.statistics import Moments, mix_in

_MOMENTUM = 0.1


class Online(ABC):
    """Adapts a copy of `model`; the original stays as it is, for rollbacks, until `settle`.

    Args:
        buffer: Fewer images than this never make an update. They are predicted with the stored
            statistics, and kept until there are enough.
        guard: Roll back, and answer with the original, while the predictions look wrong.

    Attributes:
        model: The adapted copy.
        rollbacks: How often the guard has acted.
    """

    normalises_by_batch = True

    def __init__(self, model: nn.Module, buffer: int = 16, guard: bool = True) -> None:
        if buffer < 2:
            raise ValueError("A variance needs a buffer of two images at least.")
        batch_norms(model)
        self._source, self._guarded = model.eval(), guard
        self.model, self._size = copy.deepcopy(model).requires_grad_(False), buffer
        self.reset()

    def reset(self) -> None:
        """Forget the stream."""
        self._buffer, self._guard = Buffer(self._size), Guard()
        self._unjudged: list[tuple[Tensor, Tensor]] = []
        self.rollbacks = 0
        self._restart()

    def settle(self) -> None:
        """Write what was learned into the original model, unless the guard distrusts it."""
        if self._guard.trusts:
            self._source.load_state_dict(self.model.state_dict())

    def _restart(self) -> None:
        self.model.load_state_dict(self._source.state_dict())

    @abstractmethod
    def _learn(self, images: Tensor) -> Tensor:
        """Update from a batch, and give the logits of the pass that did it."""

    def __call__(self, images: Tensor) -> Tensor:
        """The logits (N, C) of images that have just arrived."""
        return self.with_original(images)[0]

    @torch.inference_mode(False)
    @torch.no_grad()
    def with_original(self, images: Tensor) -> tuple[Tensor, Tensor | None]:
        """Those logits, and the original model's if the guard needed them."""
        if self.normalises_by_batch and len(images) >= self._size:
            logits = self._learn_safely(images.clone())
            source = self._source_logits(images, logits)
            self._judge()
            return logits if self._guard.trusts else source, source if self._guarded else None
        answers, originals = [], []
        for part, full in self._buffer.add(images):
            logits = self.model(part)
            originals.append(source := self._source_logits(part, logits))
            answers.append(logits if self._guard.trusts else source)
            if full is not None:
                self._learn_safely(full)
                self._judge()
        return torch.cat(answers), torch.cat(originals) if self._guarded else None

    def _learn_safely(self, images: Tensor) -> Tensor:
        """Images with non-finite values would spoil the model for good."""
        return self._learn(images) if images.isfinite().all() else self.model(images)

    def _source_logits(self, images: Tensor, adapted: Tensor) -> Tensor:
        if not self._guarded:
            return adapted
        self._unjudged.append((adapted, source := self._source(images)))
        return source

    def _judge(self) -> None:
        if self._unjudged:
            adapted, source = map(torch.cat, zip(*self._unjudged, strict=True))
            finite, self._unjudged = source.isfinite().all(1), []
            if not self._guard.accepts(adapted[finite], source[finite]):
                self.rollbacks += 1
                self._restart()


class ONDA(Online):
    """Predicts with running statistics, which each full buffer moves a share `alpha` of the way.

    Its outputs do not depend on how the stream is batched.

    Args:
        source_share: The original statistics' part in where they move to; 0 is the paper's.
    """

    normalises_by_batch = False

    def __init__(
        self,
        model: nn.Module,
        alpha: float = 0.1,
        buffer: int = 16,
        guard: bool = True,
        source_share: float = SOURCE_SHARE,
    ):
        self._to_source = alpha * source_share
        self._to_buffer = (alpha - self._to_source) / (1 - self._to_source)
        super().__init__(model, buffer, guard)

    def _learn(self, images: Tensor) -> Tensor:
        with batch_statistics(self.model, self._to_buffer):
            logits = self.model(images)
        mix_in(self.model, self._source, self._to_source)
        return logits


class Norm(Online):
    """Normalises each batch by its own statistics."""

    def _learn(self, images: Tensor) -> Tensor:
        with batch_statistics(self.model, _MOMENTUM):
            return self.model(images)


class AdaBN(Online):
    """Predicts with the statistics of every full buffer so far."""

    normalises_by_batch = False

    def _restart(self) -> None:
        super()._restart()
        self._moments = Moments(batch_norms(self.model).values())

    def _learn(self, images: Tensor) -> Tensor:
        with batch_statistics(self.model, 0), self._moments.collecting():
            logits = self.model(images)
        self._moments.store()
        return logits


class Tent(Online):
    """Normalises each batch by itself, and steps the scales and shifts down its entropy.

    Args:
        episodic: Start each batch from the original model.
    """

    def __init__(
        self,
        model: nn.Module,
        lr: float = 1e-3,
        steps: int = 1,
        episodic: bool = False,
        buffer: int = 16,
        guard: bool = True,
    ) -> None:
        self._lr, self._steps, self._episodic = lr, steps, episodic
        super().__init__(model, buffer, guard)

    def _restart(self) -> None:
        super()._restart()
        layers = batch_norms(self.model).values()
        trained = [p.requires_grad_() for layer in layers for p in layer.parameters()]
        self._optimizer = torch.optim.Adam(trained, self._lr)

    @torch.enable_grad()
    def _learn(self, images: Tensor) -> Tensor:
        if self._episodic:
            self._restart()
        for _ in range(self._steps):
            with batch_statistics(self.model, _MOMENTUM):
                logits = self.model(images)
            self._optimizer.zero_grad()
            entropy(logits).mean().backward()
            self._optimizer.step()
        return logits.detach()
