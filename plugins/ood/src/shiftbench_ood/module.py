"""Every scorer on one embedding."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from shiftbench import InputError
from shiftbench.blueprint import Blueprint
from shiftbench.nn import to_float
from shiftbench.tasks import OODModule, Views
from shiftbench_ood import functional as score
from shiftbench_ood.clip import load_clip
from shiftbench_ood.config import OODConfig
from shiftbench_ood.scorers import KNN, Mahalanobis, Prototypes
from shiftbench_ood.tuning import new_flow

Recognised = dict[str, tuple[Tensor, Tensor]]


class OODDetector(OODModule):
    """A backbone, the scorers fitted to its support features, and a head if it was tuned.

    Attributes:
        usable: Which of the chosen scorers suit this backbone and support set.
    """

    class_specific = ("head", "flow", "fitted", "thresholds", "usable", "texts")
    usable: Tensor
    cap: Tensor
    texts: Tensor

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint, blueprint.method.chosen)
        self.method: OODConfig = blueprint.method
        self.encoder: Any
        if self.method.variant == "clip":
            self.encoder, texts = load_clip(blueprint)
            self.register_buffer("texts", texts)
        else:
            self.encoder = blueprint.encoder()
        if self.method.variant == "tuned":
            self.head = nn.Linear(self.encoder.width, len(blueprint.classes))
            self.flow = new_flow(blueprint, self.encoder.width)
        scorers = {
            "knn_norm": KNN(self.method.k, normalise=True),
            "knn": KNN(self.method.k),
            "prototypes": Prototypes(),
            "mahalanobis": Mahalanobis(),
        }
        self.fitted: Any = nn.ModuleDict({n: scorers[n] for n in scorers if n in self.scorer_names})
        self.register_buffer("usable", torch.ones(len(self.scorer_names), dtype=torch.bool))
        self.register_buffer("cap", torch.zeros(()))
        self._exported: list[str] = []

    def _score(self, name: str, features: Tensor) -> tuple[Tensor, Tensor]:
        if name in self.fitted:
            return self.fitted[name](features)
        logits = score.cosines(features, self.texts) if name == "mcm" else self.head(features)
        formulas: dict[str, Callable[[], Tensor]] = {
            "mcm": lambda: score.msp(logits),
            "msp": lambda: score.msp(logits),
            "max_logit": lambda: score.max_logit(logits),
            "energy": lambda: score.energy(logits),
            "odin": lambda: score.msp(logits, self.method.odin_temperature),
            "gradnorm": lambda: score.gradnorm(features, logits),
            "react": lambda: score.energy(self.head(features.clamp(max=self.cap))),
            "ash": lambda: score.energy(self.head(score.ash(features, self.method.ash_pruned))),
            "flow": lambda: self.flow(features),  # type: ignore[misc]
        }
        return logits.argmax(1), formulas[name]()

    def _input_steps(self) -> dict[str, float]:
        steps = {"odin": self.method.odin_step, "mahalanobis": self.method.mahalanobis_step}
        return {name: step for name, step in steps.items() if step and name in self._in_use()}

    def prepare_export(self, *, unadapted: bool) -> None:
        self._exported = [self.scorer_names[0]]
        if self._input_steps():
            raise InputError(
                f"{self.scorer_names[0]}'s input step needs gradients, which no exported file has."
            )

    def _in_use(self) -> list[str]:
        if self._exported:
            return self._exported
        return [
            n for n, usable in zip(self.scorer_names, self.usable.tolist(), strict=True) if usable
        ]

    def recognise_features(self, features: Tensor) -> Recognised:
        """Every scorer's answer, without any input step."""
        return {name: self._score(name, features) for name in self._in_use()}

    def _after_input_step(self, name: str, step: float, images: Tensor) -> tuple[Tensor, Tensor]:
        def of(pixels: Tensor) -> tuple[Tensor, Tensor]:
            return self._score(name, self.encoder(pixels))

        return of(score.nudge(to_float(images), lambda x: of(x)[1], step * self.encoder.std))

    def recognise(self, images: Tensor) -> Recognised:
        stepped = {n: self._after_input_step(n, s, images) for n, s in self._input_steps().items()}
        return self.recognise_features(self.encoder(images)) | stepped

    def cached_encoder(self) -> nn.Module | None:
        return None if self._input_steps() else self.encoder

    def predict_features(self, features: Tensor) -> Views:
        return self.decide(self.recognise_features(features))
