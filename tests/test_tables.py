"""From records to a table, in each markup."""

import shutil
import subprocess
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import markdown
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from shiftbench.grid import formats
from shiftbench.grid.records import Record
from shiftbench.grid.summary import by_rule, paired_gain
from shiftbench.grid.table import Table

NAMES = ["a_b", "R&D", "50%", r"\input{x}", "[1] #$^~*", "<b>|</b>", "_x_ `y`", "[a](b)", "café"]


def record(method, target, seed, accuracy, **changes):
    facts = {
        "plugin": "erm",
        "backbone": "net",
        "image_size": 32,
        "rule": "source-val",
        "minutes": 2,
    }
    facts |= {"metrics": {"accuracy": accuracy}, **changes}
    return Record(method=method, target=target, seed=seed, **facts)


FIGURES = {
    "base": {"x": (0.5, 0.6, 0.7), "y": (0.7, 0.8, 0.9)},
    "new": {"x": (0.6, 0.7, 0.8), "y": (0.7, 0.9, 1.0)},
}
RECORDS = [
    record(method, target, seed, value)
    for method, targets in FIGURES.items()
    for target, values in targets.items()
    for seed, value in enumerate(values)
]


def test_a_worked_table():
    # The seeds gain 5, 10 and 10 points: 8.33 ± 4.303 * 2.887 / sqrt(3).
    assert Table(RECORDS, "accuracy", "base").rows == [
        ("Method", "x", "y", "Mean", "Gain", "Minutes"),
        ("base", "60.0 ± 10.0", "80.0 ± 10.0", "70.0 ± 10.0", "-", "2.0"),
        ("new", "70.0 ± 10.0", "86.7 ± 15.3", "78.3 ± 12.6", "+8.3 [+1.2, +15.5]", "2.0"),
    ]


def test_a_seed_that_lacks_a_target_is_in_no_mean():
    row = Table(RECORDS[:-1], "accuracy", "base").rows[2]
    assert row[1:4] == ("70.0 ± 10.0", "80.0 ± 14.1 (n=2)", "72.5 ± 10.6 (n=2)")
    assert row[4].startswith("+7.5 [")


@given(st.lists(st.tuples(st.integers(0, 99), st.integers(0, 99)), min_size=2, max_size=8))
def test_the_interval_is_scipys(pairs):
    own, baseline = zip(*pairs, strict=True)
    if len({a - b for a, b in pairs}) > 1:
        gain = paired_gain(dict(enumerate(own)), dict(reversed(list(enumerate(baseline)))))
        assert gain[1:] == pytest.approx(
            tuple(stats.ttest_rel(own, baseline).confidence_interval())
        )


def test_the_rule_chooses_and_the_oracle_stays_in_its_column():
    trials = [
        record("m", "x", 0, accuracy, score=score, trial={"steps": score})
        for accuracy, score in ((0.9, 1), (0.4, 3), (0.6, 2))
    ]
    assert Table(trials, "accuracy").rows[1] == ("m", "40.0", "6.0")
    assert Table(trials, "accuracy", oracle=True).rows[1] == ("m", "40.0", "6.0", "90.0")
    cheats = [replace(trial, rule="oracle", labels_spent={"oracle": 9}) for trial in trials]
    table = Table(cheats, "accuracy")
    assert table.rows == [("Method", "x", "Minutes", "ORACLE"), ("m", "-", "6.0", "90.0")]
    assert all("mean" not in row for row in table.numbers())


def test_a_collapsed_or_unscored_trial_never_wins():
    sound = record("m", "x", 0, 0.5, score=1, classes_in_use=7)
    assert by_rule([replace(sound, score=2, classes_in_use=3), sound]) is sound
    assert by_rule([replace(sound, score=None)] * 2) is None


def test_the_unadapted_model_is_the_baseline_where_no_other_is():
    metrics = {"accuracy": 0.7, "source_only_accuracy": 0.6}
    assert Table([record("m", "x", 0, 0, metrics=metrics)], "accuracy").rows[1:] == [
        ("source only", "60.0", "-", "-"),
        ("m", "70.0", "+10.0", "2.0"),
    ]


def test_rows_that_are_not_alike_say_so():
    other = record("big", "x", 0, 0.5, image_size=64, labels_spent={"labelled": 50})
    table = Table([RECORDS[0], other], "accuracy")
    assert [row[1] for row in table.rows] == ["Size", "32", "64"]
    assert "big is weakly supervised, by 50 target labels." in table.notes


def test_markdown_keeps_text():
    page = markdown.markdown(formats.markdown([NAMES, NAMES]), extensions=["tables"])
    assert [cell.text for cell in ElementTree.fromstring(page).iter("td")] == NAMES


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles_whatever_the_names():
    records = [record(a, b, seed, seed / 2) for a in NAMES for b in NAMES for seed in (0, 1)]
    table = Table(records, "accuracy", "R&D")
    Path("table.tex").write_text(formats.latex(table.rows, table.notes), encoding="utf-8")
    line = ["pdflatex", "-halt-on-error", "-no-shell-escape", "table.tex"]
    subprocess.run(line, stdin=subprocess.DEVNULL, check=True)
    assert Path("table.pdf").stat().st_size


def test_latex_escapes():
    assert r"a\_b & R\&D & 50\% & \textbackslash{}input\{x\} \\" in formats.latex([NAMES[:4]], [])
