"""`fit`: train or adapt one method, score it, and leave a run folder."""

import os
import shutil
import time
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from shiftbench.config import RunConfig
from shiftbench.engine.interrupts import interruptible
from shiftbench.engine.job import Job
from shiftbench.engine.launch import on_every_rank
from shiftbench.engine.tracking import check_logger
from shiftbench.engine.world import World, joined, launcher_placement
from shiftbench.errors import InputError
from shiftbench.files import digest
from shiftbench.options import resolve
from shiftbench.runs import WORK, Run, claim, read_record
from shiftbench.workflows.executing import Choice, execute
from shiftbench.workflows.inputs import take_datasets
from shiftbench.workflows.planning import initial_weights, new_record, plan

AUTO_TASK = "open-set"  # Whatever `auto` chooses, other classes are scored as unknowns.


def fit(
    plugin: str | None = None, *, config: str | os.PathLike[str] | None = None, **options: Any
) -> Run:
    """Train or adapt one method and score it. The same call again resumes, or returns, the run.

    Args:
        plugin: The method's name.
        config: A YAML file of options, which the other arguments override.
        **options: The flags of `shiftbench fit`, with underscores. `source` and `target` also take
            torch datasets, and `method` is a dict of the plugin's own options.

    Raises:
        InputError: Bad data or options.
        TrainingError: A non-finite loss, or a rank that died.
        Interrupted: Ctrl-C or SIGTERM, after the work was saved.
    """
    datasets = take_datasets(options)
    return fit_resolved(resolve(options | ({"plugin": plugin} if plugin else {}), config), datasets)


def fit_resolved(resolved: RunConfig, datasets: dict[str, Any], shared: Path | None = None) -> Run:
    """`fit`, with the folder of the stages that it may share with other runs."""
    started = time.time()
    check_logger(resolved)
    with interruptible(), joined(resolved, launcher_placement()) as world:
        if world.size > 1:
            layout = {"devices": world.local_size, "num_nodes": world.size // world.local_size}
            resolved = resolved.model_copy(update=layout)
        with world.first_rank_first():
            job = plan(resolved, datasets, world)
        if shared:
            job = replace(job, shared=shared / digest(initial_weights(job.blueprint))[:10])
        return carry_out(job, world, started)


def carry_out(
    job: Job, world: World, started: float, *, choice: Choice | None = None, keep_work: bool = False
) -> Run:
    """Start, resume or return a planned run."""
    config, record = job.blueprint.config, new_record(job, world)
    if choice:
        record["task"] = AUTO_TASK
    if len(set(world.gather(record["data_fingerprint"]))) > 1:
        raise InputError("The nodes see different data at the same paths.")
    name = f"{config.plugin}-{digest(record['config'], record['data_fingerprint'])[:10]}"
    folder = Path(config.out or Path("runs", name))
    with claim(folder, config, record) if world.is_first else nullcontext():
        record = world.from_first(read_record(folder) if world.is_first else record)
        if not record["finished"]:
            if choice and choice.trial and (choice.trial / WORK).exists():
                shutil.copytree(choice.trial / WORK, folder / WORK, dirs_exist_ok=True)
            # A resumed run keeps the precision that it started with.
            job = replace(job, blueprint=replace(job.blueprint, precision=record["precision"]))
            work = partial(execute, job, folder.absolute(), record, started, choice)
            on_every_rank(work, config, world)
        if world.is_first and not keep_work:
            shutil.rmtree(folder / WORK, ignore_errors=True)
    world.barrier()
    return Run(folder)
