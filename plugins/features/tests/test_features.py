"""The methods on frozen features, and `auto`, which chooses among them."""

import shutil
from pathlib import Path

import pytest
import torch
from helpers import blobs, demo_of, table, weights

import shiftbench
from shiftbench.cli import main
from shiftbench.shift import Survey
from shiftbench_features import FeaturesConfig
from shiftbench_features.head import Head
from shiftbench_features.labelling import LABELLERS


def fitted(target, **options):
    (source, labels), head = blobs(range(6)), Head(6)
    head.fit(Survey(source, labels, 0 * labels, target, 6), FeaturesConfig(**options))
    return head


def answers(head, features):
    closest, scores = head(features)
    return closest.where(scores > head.threshold, -1)


@pytest.mark.parametrize("variant", LABELLERS)
def test_the_head_names_and_rejects_images_that_it_never_saw(variant):
    target, truth = blobs(range(9), shift=1, count=100)
    head = fitted(target[:600], variant=variant)
    assert (
        answers(head, target[600:]) == truth[600:].where(truth[600:] < 6, -1)
    ).float().mean() > 0.95
    assert (answers(head, blobs([20], shift=1)[0]) == -1).all()


def test_classes_that_the_target_lacks_are_kept():
    later, truth = blobs(range(6), shift=1)
    assert (answers(fitted(later[truth < 3]), later) == truth).float().mean() > 0.95


@pytest.mark.parametrize("count", [1, 2, 5])
def test_a_tiny_target_does_no_harm(count):
    later, truth = blobs(range(6), shift=1)
    for variant in LABELLERS:
        assert (
            answers(fitted(later[:count], variant=variant), later) == truth
        ).float().mean() > 0.9


def test_auto_beats_the_probe_and_predicts_single_images_alike(capsys):
    assert main(["auto", "--known", "10", "--out", "run"]) == 0
    run, probe = shiftbench.Run("run"), shiftbench.fit("probe")
    assert "Chose features" in capsys.readouterr().out
    assert run.metrics["source_only_accuracy"] == probe.metrics["accuracy"]
    assert run.metrics["accuracy"] > probe.metrics["accuracy"]
    (chosen,) = (row for row in table(run, "candidates.csv") if row["chosen"])
    assert float(chosen["target_accuracy"]) == run.metrics["accuracy"]
    for row in run.predictions[::100]:
        assert (
            shiftbench.predict(run, row["path"]).predictions[0]["prediction"] == row["prediction"]
        )
    assert shiftbench.auto(known=10, out="run").record == run.record


def test_auto_chooses_alike_without_labels_and_obeys_the_flag():
    demo = demo_of("erm")
    Path("flat").mkdir()
    for number, path in enumerate(demo.target[0].glob("*/*.png")):
        shutil.copy(path, f"flat/{number}.png")
    options = {
        "source": demo.source,
        "known": 6,
        "backbone": "demo",
        "image_size": 48,
        "unknowns": "yes",
    }
    labelled, blind = (shiftbench.auto(target=t, **options) for t in (demo.target, "flat"))
    torch.testing.assert_close(weights(blind), weights(labelled), rtol=0, atol=0)
    assert labelled.metrics["hos"] > 0.3
    assert "Estimated accuracy" in blind.report.read_text()
    closed = shiftbench.auto(target=demo.target, **options | {"unknowns": "no"})
    assert (closed.metrics["unk"], closed.metrics["n"]) == (0, 400)


def test_auto_says_so_when_there_is_no_shift():
    for number, path in enumerate(demo_of("erm").source[0].glob("*/*.png")):
        copy = Path(str(number % 2), path.parent.name, path.name)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy)
    run = shiftbench.auto(source="0", target="1", backbone="demo", image_size=48)
    assert run.record["config"]["plugin"] == "probe"
    assert run.notes[0].startswith("Adapting does not help")
    assert shiftbench.evaluate(run, "1").metrics["os_star"] == run.metrics["os_star"]


def test_a_budget_brings_in_a_method_that_trains():
    # Frozen features of such small images are clearly worse than a trained network's.
    run = shiftbench.auto(known=10, budget=5, image_size=16, out="run")
    assert [row["candidate"] for row in run.record["candidates"]][-1] == "shot"
    assert any(note.startswith("erm was not tried") for note in run.notes)
    trial = shiftbench.Run("run-trials/shot")
    assert (run.record["config"]["plugin"], run.metrics["accuracy"]) == (
        "shot",
        trial.metrics["accuracy"],
    )
