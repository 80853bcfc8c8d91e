"""The `--select` rules: their worked examples, and what they do to a run."""

import pytest
import torch
from helpers import near, table, weights, write_domain, write_image
from hypothesis import given
from hypothesis import strategies as st

import shiftbench
from shiftbench import InputError
from shiftbench.config import LABEL_FREE_RULES
from shiftbench.engine.selection import winner
from shiftbench.metrics import validators
from shiftbench.nn import classes_in_use


@pytest.mark.parametrize(
    ("first_column", "expected"),
    [
        ((0.9, 0.8, 0.2, 0.1), (-0.412743, 0.280404, 0.603553, 0.000210, 1)),
        ((1, 1, 0, 0), (0, 0.693147, 0.707107, 0, 1)),
        ((1, 1, 1, 1), (0, 0, 0.5, 1.098612, 0)),
        ((0.5, 0.5, 0.5, 0.5), (-0.693147, 0, 0.353553, 1.098612, 0)),
    ],
)
def test_worked_examples(first_column, expected):
    shares = torch.tensor([[share, 1.0 - share] for share in first_column], dtype=torch.float64)
    assert tuple(validators.target_scores(shares, shares.log()).values()) == near(expected)


def test_importance_weighted_worked_example():
    found = validators.weighted_scores(torch.tensor([0.5, 1, 1.5, 3]), torch.tensor([0.0, 1, 0, 1]))
    assert found == near({"iwcv": -1, "dev": -0.428571})
    assert validators.weighted_scores(torch.ones(2), torch.tensor([0.0, 1]))["dev"] == -0.5


def test_source_images_that_resemble_the_target_weigh_more():
    noise = torch.randn(300, 2, generator=torch.Generator().manual_seed(0)) / 10
    source = noise[:200] + torch.eye(2).repeat(100, 1)
    found = validators.importance_weights(source, noise[200:] + torch.tensor([1, 0]))
    assert (found[::2].mean(), found[1::2].mean()) == near((2, 0), 0.25)


def test_neighbourhood_density_is_the_same_in_blocks(monkeypatch):
    logits = torch.randn(10, 3, generator=torch.Generator().manual_seed(0))
    whole = validators.neighbourhood_density(logits)
    monkeypatch.setattr(validators, "_SND_ROWS", 3)
    assert validators.neighbourhood_density(logits) == near(whole)


@given(st.lists(st.integers(0, 9), min_size=1, max_size=40))
def test_classes_in_use_lie_between_one_and_those_present(labels):
    assert 1 - 1e-9 <= classes_in_use(torch.tensor(labels)) <= len(set(labels)) + 1e-9


def test_a_collapsed_model_loses_and_ties_go_to_the_unadapted_one():
    def ranked(rule, *pairs):
        return winner([{"scores": {rule: s}, "classes_in_use": n} for s, n in pairs], rule)

    assert ranked("entropy", (-1, 7), (-0.5, 6), (0, 1)) == 1
    assert ranked("entropy", (-1, 7), (-1, 7)) == 0
    assert ranked("source-val", (1, 7), (1, 7)) == 1


@pytest.mark.parametrize("rule", LABEL_FREE_RULES)
def test_a_label_free_rule_keeps_its_best_checkpoint_and_scores_everything(toys, colours, rule):
    run = shiftbench.fit("toy", **colours, select=rule, method={"plain": True})
    rows = table(run, "selection.csv")
    (kept,) = (row for row in rows if row["kept"] == "True")
    fit = [r for r in rows if float(r["classes_in_use"]) >= float(rows[0]["classes_in_use"]) / 2]
    assert float(kept[rule]) == max(float(row[rule]) for row in fit)
    assert (run.metrics["n"], run.metrics["accuracy"]) == (39, float(kept["target_accuracy"]))
    assert not run.record["target_labels_spent"]


def test_every_output_marks_the_oracle_even_through_init(toys, colours):
    run = shiftbench.fit("toy", **colours, select="oracle", method={"plain": True})
    best = max(float(row["oracle"]) for row in table(run, "selection.csv"))
    assert run.metrics["accuracy"] == best
    heir = shiftbench.fit("toy", **colours, init=run, method={"plain": True})
    for result in (run, heir, shiftbench.evaluate(run, colours["target"])):
        assert result.notes[0].startswith("ORACLE")
        assert result.metrics["n_oracle_selection_labels"] == 39
    assert "Selected on target labels (oracle)" in heir.report.read_text()


def test_a_labelled_subset_is_not_scored(toys, colours):
    run = shiftbench.fit("toy", **colours, select="labelled", select_labels=9)
    counts = [run.metrics[key] for key in ("n", "n_predicted", "n_labelled_selection_labels")]
    assert counts == [30, 39, 9]


def test_the_unadapted_model_wins_when_adapting_harms(toys, colours):
    run = shiftbench.fit("toy-harmful", **colours, select="entropy")
    assert run.metrics["accuracy"] == run.metrics["source_only_accuracy"] == 1
    assert any("adapting did not help" in note for note in run.notes)
    last = shiftbench.fit("toy-harmful", **colours, select="last")
    assert last.metrics["accuracy"] == near(1 / 3)
    assert not weights(last)["head.bias"].equal(weights(run)["head.bias"])


def test_rules_that_cannot_work_are_refused(toys, colours):
    write_image("flat/a.png")
    for plugin, options, message in [
        ("toy", {"select": "oracle", "target": "flat"}, "needs a target with labels"),
        ("toy", {"select": "dev", "val_fraction": 0}, "needs held-out source images"),
        ("toy-source-free", {"select": "iwcv"}, "adapts without any"),
        ("toy-ood", {"select": "im"}, "closed-set classifiers only"),
    ]:
        with pytest.raises(InputError, match=message):
            shiftbench.fit(plugin, **colours | options)


def test_each_target_domain_is_also_scored_alone(toys, colours):
    targets = [colours["target"], write_domain("dusk", ["red"])]
    metrics = shiftbench.fit("toy-stream", source=colours["source"], target=targets).metrics
    assert (metrics["accuracy_on_dusk"], metrics["accuracy_on_night"]) == (0, near(1 / 3))
