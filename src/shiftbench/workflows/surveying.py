"""The first step of `inspect` and `auto`: both domains, embedded once by the frozen backbone."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from shiftbench.config import InspectOptions, RunConfig, ShiftOptions
from shiftbench.engine.features import embed
from shiftbench.engine.interrupts import interruptible
from shiftbench.engine.job import Job
from shiftbench.engine.launch import on_every_rank
from shiftbench.engine.world import World, joined, launcher_placement
from shiftbench.errors import InputError
from shiftbench.files import digest
from shiftbench.options import resolve
from shiftbench.shift import Survey
from shiftbench.workflows.fit import AUTO_TASK
from shiftbench.workflows.planning import plan

BASELINE = "probe"


class Surveyed(NamedTuple):
    """The baseline's job, the survey of its data, and the folder for the command's results."""

    job: Job
    survey: Survey
    world: World
    out: Path


def configure(options: InspectOptions, plugin: str, *, frozen: bool, **more: Any) -> RunConfig:
    """A method's configuration on the command's data; if `frozen`, with its backbone too."""
    shared = {*ShiftOptions.model_fields, *(("backbone", "image_size") if frozen else ())}
    given = options.model_dump(include=shared - {"out"}, exclude_unset=True)
    return resolve({"plugin": plugin, **given, **more})


def _survey(job: Job, options: InspectOptions, world: World) -> Survey:
    encode = partial(embed, job.blueprint.encoder(), world=world)
    source, target = job.images(job.data.train), job.images(job.data.unlabelled)
    return Survey.of(encode, source, target, options.unknowns)


@contextmanager
def surveyed(
    command: str, options: InspectOptions, datasets: Mapping[str, Any]
) -> Iterator[Surveyed]:
    """Read and embed the data. Features go through the cache, where the methods then find them."""
    if launcher_placement():
        raise InputError(f"`{command}` runs on one machine. Start it alone, with --devices.")
    config = configure(options, BASELINE, frozen=True)
    with interruptible(), joined(config, None) as world:
        job = plan(config, dict(datasets), world, AUTO_TASK)
        if not job.data.target:
            raise InputError(f"`{command}` needs the deployment images. Name them with --target.")
        name = digest(options.model_dump(mode="json"), job.data.fingerprint())[:10]
        out = Path(options.out or Path("runs", f"{command}-{name}")).expanduser()
        yield Surveyed(
            job, on_every_rank(partial(_survey, job, options), config, world), world, out
        )
