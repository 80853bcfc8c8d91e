"""`inspect`: audit the data and measure the shift, before any training."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from shiftbench import registry
from shiftbench.config import InspectOptions, RunConfig
from shiftbench.data.audit import Audit, audit
from shiftbench.data.domains import Domains
from shiftbench.data.names import some
from shiftbench.data.pixels import PixelStore
from shiftbench.data.samples import Reading
from shiftbench.errors import InputError
from shiftbench.files import digest, write_json
from shiftbench.options import validate
from shiftbench.report import write_page
from shiftbench.report.atlas import atlas
from shiftbench.report.examples import Example, thumbnail
from shiftbench.shift import judging
from shiftbench.workflows.fit import AUTO_TASK
from shiftbench.workflows.inputs import take_datasets
from shiftbench.workflows.planning import located
from shiftbench.workflows.surveying import BASELINE, Surveyed, configure, surveyed

RECORD = "inspection.json"
_LEAST_FAMILIAR = 24


@dataclass(frozen=True)
class Inspection:
    """What `inspect` found.

    Attributes:
        figures: The shift, measured without target labels. Empty if the data does not allow it.
        least_familiar: The paths of the target images that are least like any class.
        findings: The shift and the data's problems, in words.
    """

    audit: Audit
    figures: dict[str, float]
    least_familiar: list[str]
    findings: list[str]
    report: Path


def inspect(**options: Any) -> Inspection:
    """Audit the data and measure the shift. Target labels, if any, are only counted.

    Args:
        **options: The flags of `shiftbench inspect`, with underscores. `source` and `target` also
            take torch datasets.
    """
    datasets = take_datasets(options)
    chosen = validate(InspectOptions, options | {"skip_unreadable": True})
    checked = _audit(configure(chosen, BASELINE, frozen=True), datasets)
    out = Path(chosen.out or Path("runs", f"inspect-{digest(asdict(checked))[:10]}")).expanduser()
    if out.exists() and not (out / RECORD).exists() and (out.is_file() or any(out.iterdir())):
        raise InputError(f"{out} exists and is not from `inspect`. Choose another --out.")
    figures, paths, shown = dict[str, float](), list[str](), dict[str, Any]()
    try:
        with surveyed("inspect", chosen, datasets) as found:
            figures, paths, shown = _measure(found)
            findings = [*_describe_shift(found, figures)]
    except InputError as error:  # The audit is what explains it.
        findings = [f"The shift was not measured. {error}"]
    findings += _describe_problems(checked)
    record = {"figures": figures, "findings": findings, "least_familiar": paths, **asdict(checked)}
    write_json(out / RECORD, record)
    classes = sorted({name for counts in checked.counts.values() for name in counts})
    report = write_page(out, "inspection.html", **record, classes=classes, shown=shown)
    return Inspection(checked, figures, paths, findings, report)


def _audit(config: RunConfig, datasets: Mapping[str, Any]) -> Audit:
    task = registry.load(registry.TASKS, AUTO_TASK)()
    config = located(config, registry.load_plugin(BASELINE), task)
    reading = Reading(image_root=Path(config.image_root) if config.image_root else None)
    domains, store = (
        Domains(task, config, datasets, reading),
        PixelStore(task.resize(config.image_size)),
    )
    source_names, target_names = domains.choose(config.source, config.target)
    source = store.scan(domains.read(source_names, reading), reading.problems)
    reading.classes = sorted({sample.label for sample in source if sample.label})
    target = store.scan(domains.read(target_names, reading), reading.problems)
    return audit(source, target, reading.problems)


def _measure(found: Surveyed) -> tuple[dict[str, float], list[str], dict[str, Any]]:
    survey, data = found.survey, found.job.data
    labels = survey.logits(centring=0).argmax(1)
    figures = {
        "separability": survey.separability,
        "estimated_source_only_accuracy": judging.estimated_accuracy(survey, labels),
        "estimated_unknown_share": survey.unknown.float().mean().item(),
    }
    places = survey.nearness_to_source.argsort()[:_LEAST_FAMILIAR].tolist()
    samples = [data.unlabelled[place] for place in places]
    gallery = [Example(thumbnail(data, s), "/".join(Path(s.path).parts[-2:])) for s in samples]
    return figures, [s.path for s in samples], {"gallery": gallery, "atlas": atlas(survey)}


def _describe_shift(found: Surveyed, figures: Mapping[str, float]) -> Iterator[str]:
    separability, accuracy, unknown = figures.values()
    if found.survey.shifted:
        yield f"The target looks different: a classifier tells it apart at {separability:.0%}."
    else:
        yield "The target cannot be told from the source."
    yield f"A source-only model would get about {accuracy:.0%} of the known classes' images right."
    if not found.survey.sees_classes:
        yield "The backbone does not see the classes in the target, so unknown ones would not show."
        return
    yield (
        f"About {unknown:.0%} of the target seems to be of other classes."
        if unknown
        else "No unknown classes stand out. A share under about a fifth may go unnoticed."
    )


def _describe_problems(checked: Audit) -> Iterator[str]:
    for names in checked.spellings:
        yield f"These names are read as one class: {some(names)}."
    if checked.only_in_source:
        yield f"The target has no images labelled {some(checked.only_in_source)}."
    if checked.only_in_target:
        yield f"The source lacks the target's {some(checked.only_in_target)}."
    for name, likely in checked.only_in_target.items():
        if likely:
            yield f"If the target's '{name}' is the source's '{likely[0]}', rename one."
    if checked.unreadable:
        yield f"{len(checked.unreadable)} files cannot be used: {some(checked.unreadable, 3)}."
    if groups := checked.duplicates:
        across, torn = (
            sum(g.across_domains for g in groups),
            sum(g.under_other_labels for g in groups),
        )
        yield f"{len(groups)} images have copies: {across} across domains, {torn} relabelled."
