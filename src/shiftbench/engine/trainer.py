"""A Lightning Trainer for one stage, over processes that already exist."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.plugins import MixedPrecision, Precision
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy, Strategy

from shiftbench.engine.world import World

_EXPECTED_WARNINGS = (
    ".*does not have many workers",
    ".*module.s. in eval mode",
    ".*GPU available but not used",
    ".*find_unused_parameters=True was specified",
    ".*Grad strides do not match",
    ".*LeafSpec",
    ".*The `srun` command is available",
    ".*have no logger configured",
)


class _Placed(LightningEnvironment):
    """Tells Lightning where this process stands, so that it starts none."""

    def __init__(self, world: World) -> None:
        super().__init__()
        self._world = world

    @property
    def creates_processes_externally(self) -> bool:
        return True

    def world_size(self) -> int:
        return self._world.size

    def global_rank(self) -> int:
        return self._world.rank

    def local_rank(self) -> int:
        return self._world.local_rank

    def node_rank(self) -> int:
        return self._world.rank // self._world.local_size

    def teardown(self) -> None:
        """Lightning's would delete WORLD_SIZE, which the script's next run needs."""


class _LossScaling(MixedPrecision):
    """float16's loss scaling without Lightning's autocast: backbones do their own."""

    @contextmanager
    def forward_context(self) -> Iterator[None]:
        yield


@contextmanager
def quiet_lightning() -> Iterator[None]:
    """Hide Lightning's banners, and its warnings about choices that were made on purpose."""
    loggers = [logging.getLogger(name) for name in ("lightning.pytorch", "lightning.fabric")]
    loggers += [logging.getLogger(f"{logger.name}.utilities.rank_zero") for logger in loggers]
    levels = [logger.level for logger in loggers]
    with warnings.catch_warnings():
        for pattern in _EXPECTED_WARNINGS:
            warnings.filterwarnings("ignore", pattern)
        for logger in loggers:
            logger.setLevel(logging.WARNING)
        try:
            yield
        finally:
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)


def make_trainer(world: World, precision: str, callback: Callback) -> Trainer:
    """One pass over the stage's steps. The callback validates, logs and checkpoints."""
    strategy: Strategy = SingleDeviceStrategy(world.device)
    if world.size > 1:
        # Looking for unused parameters also stops DDP from regrouping gradients after its first
        # step, which would sum them in another order after a resume.
        strategy = DDPStrategy(find_unused_parameters=True)
    arithmetic = Precision()
    if precision == "16-mixed":
        kind = world.device.type
        arithmetic = _LossScaling("16-mixed", kind, torch.amp.GradScaler(kind))
    return Trainer(
        accelerator=world.device.type,
        devices=world.local_size,
        num_nodes=world.size // world.local_size,
        strategy=strategy,
        plugins=[_Placed(world), arithmetic],
        callbacks=[callback],
        max_epochs=1,
        limit_val_batches=0,
        use_distributed_sampler=False,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
