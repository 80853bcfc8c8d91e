"""Closed-set classification under domain shift."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn
from torchmetrics.classification import MulticlassAccuracy

from shiftbench.blueprint import Blueprint
from shiftbench.data import BalancedSampler, Batch, Reading, Sample, StreamDataModule
from shiftbench.data.names import some
from shiftbench.data.readers import read_classification
from shiftbench.metrics import class_accuracies
from shiftbench.nn import Augment, scheduled_optimizer
from shiftbench.tasks.base import DemoData, Scores, Task
from shiftbench.tasks.module import MAIN, Prediction, ShiftModule, Views, require_finite

if TYPE_CHECKING:
    from shiftbench.engine.context import StageContext


class ClassificationModule(ShiftModule):
    """A model whose `forward` maps images to class logits."""

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.curves["accuracy"] = MulticlassAccuracy(
            len(blueprint.classes), average="micro", validate_args=False
        )

    @abstractmethod
    def forward(self, images: Tensor) -> Tensor:
        """Logits (N, classes) of images (N, 3, S, S), uint8 or in 0..1."""

    def represent(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Features (N, D) and logits, for the `--select` rules that need no labels."""
        logits = self(images)
        return logits, logits

    def cross_entropy(self, logits: Tensor, labels: Tensor, smoothing: float = 0) -> Tensor:
        """The usual loss, which also feeds the training accuracy curve."""
        self.curves["accuracy"].update(logits.argmax(1), labels)  # type: ignore[operator]
        return F.cross_entropy(logits, labels, label_smoothing=smoothing)

    def predict(self, batch: Batch) -> list[Prediction]:
        return self.decide(self(batch.images))

    def outputs(self, images: Tensor) -> dict[str, Tensor]:
        shares = self(images).softmax(1)
        return {"label": shares.argmax(1), "score": shares.amax(1), "probabilities": shares}

    @staticmethod
    def decide(logits: Tensor) -> list[Prediction]:
        """The most probable class, with its probability as the score."""
        scores, labels = require_finite(logits.cpu()).double().softmax(1).max(1)
        pairs = zip(labels.tolist(), scores.tolist(), strict=True)
        return [{"label": label, "score": score} for label, score in pairs]


class ClassifierModule(ClassificationModule):
    """A backbone and a linear head, for methods whose options extend `ClassifierConfig`."""

    class_specific = ("head",)

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        method = blueprint.method
        self.encoder = blueprint.encoder()
        self.head = nn.Linear(self.encoder.width, len(blueprint.classes))
        # A random head would send noise into the pretrained layers on the first steps.
        nn.init.normal_(self.head.weight, std=1e-3)
        self.augment = Augment(
            blueprint.config.image_size,
            **method.model_dump(include={"min_area", "flip", "jitter", "hue", "grey"}),
        )
        if method.freeze_bn:
            self.encoder.freeze_batch_norm(weights=False)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.encoder(images))

    def represent(self, images: Tensor) -> tuple[Tensor, Tensor]:
        features = self.encoder(images)
        return features, self.head(features)

    def view(self, images: Tensor) -> Tensor:
        """A batch as it is trained on."""
        return self.augment(images)

    def class_loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Cross-entropy with the options' label smoothing."""
        return self.cross_entropy(logits, labels, self.blueprint.method.smoothing)

    def losses(self, batch: Any) -> dict[str, Tensor]:
        return {"class": self.class_loss(self(self.view(batch.images)), batch.labels)}

    def pretrained_parameters(self) -> Iterator[nn.Parameter]:
        """The parameters that did not start at random."""
        return self.encoder.parameters()

    def configure_optimizers(self) -> Any:
        pretrained = self.pretrained_parameters()
        return scheduled_optimizer(self, pretrained, self.total_steps, self.blueprint.method)


class ProbeModule(ClassificationModule):
    """A frozen backbone and a linear head."""

    class_specific = ("head",)

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.encoder = blueprint.encoder().requires_grad_(False)
        self.head = nn.Linear(self.encoder.width, len(blueprint.classes))

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.encoder(images))

    def set_head(self, weight: Tensor, bias: Tensor) -> None:
        """Use a head that was computed, not trained."""
        self.head.load_state_dict({"weight": weight, "bias": bias})

    def cached_encoder(self) -> nn.Module:
        return self.encoder

    def predict_features(self, features: Tensor) -> Views:
        return {MAIN: self.decide(self.head(features))}


class ClassificationDataModule(StreamDataModule):
    """Labelled source batches, for closed-set, open-set and OOD methods alike.

    Args:
        balance: What each batch holds equally many of.
        with_target: Give `(source, target)` pairs of batches, if the setting allows.
    """

    def __init__(
        self,
        context: StageContext,
        *,
        balance: Literal["domain", "class", "nothing"] = "domain",
        with_target: bool = False,
    ) -> None:
        source, size = context.source, context.blueprint.config.batch_size
        groups = {"domain": source.domains, "class": source.labels}
        sampler = BalancedSampler(groups.get(balance, torch.zeros(len(source))), size, context.seed)
        streams = [(source, sampler)]
        if with_target:
            target = context.target
            streams.append((target, BalancedSampler(target.domains, size, context.seed + 1)))
        super().__init__(*streams, validation=context.validation)


def per_class_table(
    truth: np.ndarray, predicted: np.ndarray, names: dict[int, str]
) -> list[dict[str, Any]]:
    """Each occurring class's name, image count and accuracy."""
    counts = Counter(truth.tolist())
    return [
        {"class": names[index], "images": counts[index], "accuracy": accuracy}
        for index, accuracy in class_accuracies(truth, predicted).items()
    ]


class ClassificationTask(Task):
    """Target images of other classes are predicted and counted, but left out of accuracy."""

    headline = "accuracy"
    selection_metric = "accuracy"
    labels_hint = "Put each class in a folder of its own, or give a manifest a 'label' column."
    fewest_classes = 2
    names_one_class = True

    def read(self, path: Path, reading: Reading) -> list[Sample]:
        return read_classification(path, reading)

    def score(
        self, truth: Sequence[Sample], predictions: Sequence[Prediction], classes: Sequence[str]
    ) -> Scores:
        index = {name: place for place, name in enumerate(classes)}
        pairs = [
            (index[sample.label], prediction["label"])
            for sample, prediction in zip(truth, predictions, strict=True)
            if sample.label in index
        ]
        metrics: dict[str, float] = {"n": len(pairs)}
        table, notes = [], []
        if pairs:
            labels, predicted = np.array(pairs).T
            table = per_class_table(labels, predicted, dict(enumerate(classes)))
            metrics["accuracy"] = float(np.mean(labels == predicted))
            metrics["mean_class_accuracy"] = float(np.mean([row["accuracy"] for row in table]))
        if others := [s.label for s in truth if s.label is not None and s.label not in index]:
            metrics["n_other_classes"] = len(others)
            notes.append(
                f"{len(others)} target images are of classes that the model lacks "
                f"({some(sorted(set(others)))}). They are predicted, but left out of accuracy."
            )
        return Scores(metrics, table, notes)

    def rows(self, prediction: Prediction, classes: Sequence[str]) -> list[dict[str, Any]]:
        return [{"prediction": classes[prediction["label"]], "score": prediction["score"]}]

    def is_mistake(self, truth: Sample, prediction: Prediction, classes: Sequence[str]) -> bool:
        (row,) = self.rows(prediction, classes)
        if truth.label in (None, row["prediction"]):
            return False
        return truth.label in classes or (self.rejects and not prediction.get("rejected"))

    def demo(self) -> DemoData:
        from shiftbench.demodata import digit_domains

        return DemoData(*digit_domains())

    def illustrate(
        self, image: Image.Image, truth: Sample, prediction: Prediction, classes: Sequence[str]
    ) -> str:
        (row,) = self.rows(prediction, classes)
        caption = f"{row['prediction']} ({row['score']:.2f})"
        return (
            caption if truth.label in (None, row["prediction"]) else f"{caption}, is {truth.label}"
        )
