from pathlib import Path

import pytest
import torch
from helpers import (
    COLOURS,
    assert_same_run,
    demo_of,
    near,
    resumed,
    weights,
    write_file,
    write_image,
)
from hypothesis import given
from hypothesis import strategies as st

import shiftbench
from shiftbench_adagraph.graph import edge_weights, mean_position, natural_scales
from shiftbench_adagraph.module import AdaGraph

NODES, NO_WRAP = torch.tensor([[0], [0.5], [1]]), torch.zeros(1)


def edges(points, nodes=NODES, periods=NO_WRAP, scales=1):
    return edge_weights(points, nodes, scales, periods, 0.1)


def test_edges_and_blended_scales():
    found = edges(NODES)
    assert found[:2].flatten().tolist() == near(
        [0.77325, 0.22154, 0.00521, 0.182138, 0.635724, 0.182138]
    )
    assert (found @ torch.tensor([1.0, 2, 4])).tolist() == near([1.237170, 2.182138, 3.541290])
    assert edges(torch.tensor([[1000.0]])).tolist() == [[0, 0, 1]]


def test_a_predicted_domain():
    class Tables:
        affine = torch.tensor([[[1.0], [0]], [[2], [0]], [[4], [0]]])
        statistics = torch.tensor([[[0.0], [1]], [[1], [2]], [[3], [4]]])

    for shares, expected in [
        (edges(torch.tensor([[0.25]]))[0], [1.598561, 0, 0.598561, 1.598561]),
        (torch.tensor([0.5, 0.25, 0.25]), [2, 0, 1, 2]),
    ]:
        assert torch.cat(AdaGraph.blend(Tables, shares)).flatten().tolist() == near(expected)


@given(
    st.sets(st.tuples(st.integers(0, 9), st.integers(0, 9)), min_size=2),
    st.floats(1e-3, 1e3),
    st.integers(0, 2000),
)
def test_the_default_graph_is_the_same_in_any_units(points, factor, offset):
    def graph(nodes):
        return edges(nodes, nodes, torch.zeros(2), natural_scales(nodes, torch.zeros(2)))

    nodes = torch.tensor(sorted(points), dtype=torch.float64)
    plain = graph(nodes)
    torch.testing.assert_close(
        graph(nodes * torch.tensor([factor, 1]) + offset), plain, atol=1e-5, rtol=0
    )
    assert plain.diag().min() < 0.7


def test_angles_wrap():
    nodes, full_turn = torch.tensor([[0.0], [90], [180], [270]]), torch.tensor([360.0])
    found = edges(torch.tensor([[315.0]]), nodes, full_turn, natural_scales(nodes, full_turn))[0]
    assert found[0] == found[3] > 0.35
    assert mean_position(torch.tensor([[350.0], [20]]), full_turn) % 360 == 5


def test_it_predicts_dusk_from_the_hour_or_from_an_image():
    run = shiftbench.fit("adagraph")
    before = run.metrics["source_only_accuracy"]
    assert run.metrics["accuracy"] > before + 0.2
    assert any("divides hour by" in note for note in run.notes)
    truth = {row["path"]: row["prediction"] for row in run.predictions}
    from_images = shiftbench.predict(run, list(truth)[:40]).predictions
    assert sum(row["prediction"] == truth[row["path"]] for row in from_images) > 25
    assert (
        shiftbench.evaluate(run, demo_of("adagraph").target).metrics["accuracy"]
        == run.metrics["accuracy"]
    )


@pytest.fixture
def hours():
    def write(name, relabel=lambda hour, label: label, shade=lambda hour: 0):
        rows = ["path,label,domain,hour"]
        for hour in (1, 2, 3, 4):
            for label, colour in COLOURS.items():
                for number in range(7):
                    path = Path(name, str(hour), label, f"{number}.png")
                    write_image(path, [part + shade(hour) for part in colour])
                    rows.append(f"{path.relative_to(name)},{relabel(hour, label)},h{hour},{hour}")
        return write_file(Path(name, "all.csv"), "\n".join(rows))

    return write


SMALL = {
    "source": "h1",
    "target": "h3",
    "metadata": "hour",
    "backbone": "demo",
    "image_size": 32,
    "steps": 5,
    "batch_size": 6,
}


def test_it_sees_neither_target_images_nor_other_domains_labels(hours):
    first = weights(shiftbench.fit("adagraph", data=hours("set"), **SMALL))
    changed = hours(
        "set", lambda hour, label: label if hour in (1, 3) else "red", lambda hour: 3 * (hour == 3)
    )
    torch.testing.assert_close(
        weights(shiftbench.fit("adagraph", data=changed, **SMALL)), first, rtol=0, atol=0
    )
    assert first["nodes"].flatten().tolist() == [1, 2, 4]


def test_refining_changes_only_what_follows_a_full_buffer(hours, monkeypatch):
    options = {"data": hours("set"), "precision": 32, **SMALL}
    plain = shiftbench.fit("adagraph", **options)
    assert_same_run(resumed(monkeypatch, "adagraph", "train", 2, **options), plain)
    refined = shiftbench.fit("adagraph", **options, method={"refine": True})
    pairs = zip(plain.predictions, refined.predictions, strict=True)
    assert sum(float(a["score"]) == near(float(b["score"]), 1e-6) for a, b in pairs) == 16
