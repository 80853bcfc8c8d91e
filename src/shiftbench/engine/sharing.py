"""Stages that several runs of a grid have in common, such as a source model, are done once."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from shiftbench.engine.context import StageContext
from shiftbench.files import atomic, digest
from shiftbench.stages import Fit, Stage

_GENERAL_OPTIONS = {"image_size", "batch_size", "seed", "val_checks", "accelerator", "compile"}


def stage_key(stage: Stage, context: StageContext) -> str | None:
    """A hash of all that decides a stage's result, if it can be shared."""
    blueprint, selector = context.blueprint, context._selector
    if stage.decided_by is None or blueprint.start or selector.looks_at_target:
        return None
    sets = context._source, context._validation, context._auxiliary, context._target
    return digest(
        [stage.name, stage.decided_by, selector.rule, blueprint.precision, context.world.size],
        isinstance(stage, Fit) and (stage.steps or blueprint.config.steps),
        blueprint.config.model_dump(mode="json", include=_GENERAL_OPTIONS),
        [blueprint.backbone.weights, blueprint.classes],
        [
            [repr(sample.identity()) for sample in images._samples] if images else []
            for images in sets
        ],
    )


def _copy(files: Sequence[Path], copies: Sequence[Path]) -> None:
    for file, copy in zip(files, copies, strict=True):
        with atomic(copy) as partial:
            shutil.copyfile(file, partial)


@contextmanager
def shared(folder: Path, files: Sequence[Path]) -> Iterator[None]:
    """Fetch `files` from the folder if it has them, or else keep those that the block writes.

    The last file marks the others whole. Another run that wants them waits meanwhile.
    """
    folder.mkdir(parents=True, exist_ok=True)
    kept = [folder / file.name for file in files]
    with FileLock(folder / ".lock"):
        if found := kept[-1].exists():
            _copy(kept, files)
        yield
        if not found:
            _copy(files, kept)
