"""What each setting lets a method see, and the tasks beyond closed-set classification."""

import shutil
from pathlib import Path

import pytest
import torch
from helpers import write_domain, write_file
from hypothesis import given
from hypothesis import strategies as st

import shiftbench
from shiftbench.tasks.open_set import threshold_accepting


def seen(run):
    return {note for note in run.notes if note[1] == ":"}


@pytest.mark.parametrize(
    ("setting", "second_stage", "scores"),
    [
        ("source-only", {"b:source"}, {32, 7}),
        ("unlabelled-target", {"b:source", "b:target"}, {32, 7}),
        ("source-free", {"b:target"}, {32, 7}),
        ("stream", set(), {6, 106, 206, 306, 406, 506, 603}),
        ("one-image", {"b:source"}, {1}),
    ],
)
def test_a_stage_gets_only_what_its_setting_allows(toys, colours, setting, second_stage, scores):
    run = shiftbench.fit(f"toy-{setting}", **colours)
    assert seen(run) == {"a:source", *second_stage}
    assert {int(row["score"]) for row in run.predictions} == scores
    assert run.metrics["source_only_accuracy"] == pytest.approx(1 / 3)


def test_the_metadata_setting_sees_no_target_image(toys, colours):
    rows = [
        f"{p},{p.parent.name},{d.name},{len(d.name)}"
        for d in colours.values()
        for p in d.glob("*/*")
    ]
    manifest = write_file("m.csv", "\n".join(["path,label,domain,hour", *rows]))
    run = shiftbench.fit("toy-metadata", data=manifest, target="night", metadata="hour")
    assert seen(run) == {"a:source", "a:target_metadata", "b:source", "b:target_metadata"}


def test_init_stands_in_for_the_source_of_a_source_free_method(toys, colours):
    start = shiftbench.fit("toy", **colours)
    shutil.rmtree(colours["source"])
    run = shiftbench.fit("toy-source-free", init=start, target=colours["target"])
    assert (seen(run), run.classes) == ({"b:target"}, start.classes)


def test_every_ood_scorer_is_scored_under_its_own_threshold(toys, colours):
    run = shiftbench.fit("toy-ood", **colours, known=2)
    assert [run.metrics[key] for key in ("hos", "auroc", "red_hos", "red_auroc")] == [1, 1, 0, 0]
    assert {row["prediction"] for row in run.predictions if "/red/" in row["path"]} == {"unknown"}


def test_an_episode_is_not_tested_on_classes_still_to_come(toys, colours):
    metrics = shiftbench.fit("toy-episodes", **colours, known=2).metrics
    assert (metrics["first_owr_h"], metrics["owr_h"], metrics["n"]) == (1, 1, 39)


def test_a_package_can_add_a_task(toys, colours):
    run = shiftbench.fit("toy-brightness", **colours)
    assert run.metrics["brightness"] == pytest.approx(280 / 3 / 255, abs=0.01)


@given(st.lists(st.floats(-1e6, 1e6), min_size=1, max_size=60), st.sampled_from([0.5, 0.95, 1.0]))
def test_a_threshold_accepts_its_share_and_no_more_than_it_must(values, share):
    scores = torch.tensor(values, dtype=torch.float64)
    accepted = scores[scores > threshold_accepting(scores, share)]
    assert len(accepted) / len(scores) >= share
    assert (scores > accepted.min()).double().mean() < share


@pytest.mark.parametrize("order", ["shuffled", "class", "domain", "path"])
def test_a_stream_arrives_in_the_order_asked(toys, colours, order):
    targets = [colours["target"], write_domain("dusk", count=2)]
    run = shiftbench.fit("toy-stream", **colours | {"target": targets}, order=order, batch_size=1)
    arrived = [Path(r["path"]) for r in sorted(run.predictions, key=lambda r: int(r["score"]))]
    classes, domains = ([path.parts[place] for path in arrived] for place in (-2, -3))
    assert (classes == sorted(classes)) == (order == "class")
    assert (domains == ["night"] * 39 + ["dusk"] * 6) == (order in ("domain", "path"))
    assert ([path.stem for path in arrived[:13]] == list(map(str, range(13)))) == (order == "path")
    assert any("labels decided" in note for note in run.notes) == (order == "class")
