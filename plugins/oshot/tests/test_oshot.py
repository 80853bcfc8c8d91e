import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.ops import masks_to_boxes

import shiftbench
from shiftbench_oshot.functional import temporary_sgd, turn_boxes, turn_image


def test_turned_boxes_worked_example():
    box = torch.tensor([[10, 5, 40, 25]])
    turned = [turn_boxes(box, turns, 100, 60)[0].tolist() for turns in (1, 2, 3)]
    assert turned == [[5, 60, 25, 90], [60, 35, 90, 55], [35, 10, 55, 40]]


@given(
    st.integers(0, 3), st.integers(0, 20), st.integers(0, 8), st.integers(1, 9), st.integers(1, 9)
)
def test_boxes_turn_with_their_pixels(turns, x, y, width, height):
    mask = torch.zeros(1, 18, 30)
    mask[:, y : y + height, x : x + width] = 1
    expected = masks_to_boxes(turn_image(mask, turns)) + torch.tensor([0, 0, 1, 1])
    assert turn_boxes(torch.tensor([[x, y, x + width, y + height]]), turns, 30, 18).equal(
        expected.long()
    )


def test_momentum_does_not_leak_into_the_next_image():
    weight = torch.zeros(1, requires_grad=True)
    for _ in range(2):
        with temporary_sgd([weight], rate=1) as optimizer:
            for _ in range(5):
                weight.grad = torch.ones(1)
                optimizer.step()
            assert -weight.item() == pytest.approx(13.1441, abs=0.01)
        assert (weight.item(), weight.grad) == (0, None)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """`shiftbench fit --plugin oshot`, with no other option that matters."""
    return shiftbench.fit("oshot", accelerator="cpu", out=tmp_path_factory.mktemp("oshot") / "run")


def test_it_learns_both_tasks_and_reports_before_and_after(run):
    assert run.metrics["source_val_map50"] > 0.85
    assert run.metrics["map50"] != run.metrics["source_only_map50"]
    header, *rows = (line.split(",") for line in (run.path / "curves.csv").read_text().split())
    rotation = [float(cell) / 0.05 for row in rows if (cell := row[header.index("rotation")])]
    assert rotation[0] == pytest.approx(1.386, abs=0.2)
    assert sum(rotation[-5:]) / 5 < 1


def test_an_image_is_predicted_alike_alone_and_after_others(run):
    for path in sorted({row["path"] for row in run.predictions})[:3]:
        alone = shiftbench.predict(run, path, accelerator="cpu").predictions
        together = [row for row in run.predictions if row["path"] == path]
        assert [{name: str(value) for name, value in row.items()} for row in alone] == together
