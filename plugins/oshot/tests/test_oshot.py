import shutil
from functools import partial
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
from helpers import weights
from hypothesis import given
from hypothesis import strategies as st
from torchvision.ops import masks_to_boxes

import shiftbench
from shiftbench.tasks.detection import DetectionTask
from shiftbench_oshot import functional
from shiftbench_oshot.functional import turn_boxes, turn_image
from shiftbench_oshot.module import OSHOTModule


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


def test_momentum_worked_example():
    weight, moved = torch.zeros(1, requires_grad=True), []
    first, second = (functional.adapting_sgd([weight], rate=1) for _ in range(2))
    for optimizer in (first, second, second):
        with functional.restored_afterwards([weight]):
            for _ in range(5):
                weight.grad = torch.ones(1)
                optimizer.step()
            moved.append(-weight.item())
    assert moved == pytest.approx([13.1441, 13.1441, 28.2370], abs=0.03)
    assert weight.item() == 0


def test_meta_step_worked_example():
    weight = torch.ones((), requires_grad=True)
    inner, outer = (lambda: (weight - 3) ** 2 / 2), (lambda: weight**2 / 2)
    loss = functional.first_order_meta_loss([weight], [weight], inner, outer, steps=1, rate=0.1)
    loss.backward()
    assert [x.item() for x in (weight, loss, weight.grad)] == pytest.approx([1, 0.72, 1.2])


def test_grad_cam_weighs_channels_by_their_mean_gradient():
    maps = torch.tensor([[[[4.0, 2, 0]], [[1, 1, 3]]]], requires_grad=True)
    heat = functional.grad_cam(maps, (2 * maps[:, 0] - maps[:, 1]).sum())
    assert heat.flatten().tolist() == pytest.approx([1, 3 / 7, 0])
    assert not functional.grad_cam(maps, -maps.sum()).any()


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


@pytest.fixture
def go_on(run):
    """Two more steps from the finished run, then three target images."""
    demo = DetectionTask().demo()
    Path("few").mkdir()
    for image in sorted({row["path"] for row in run.predictions})[:3]:
        shutil.copy(image, "few")
        shutil.copy(demo.target[0] / "Annotations" / f"{Path(image).stem}.xml", "few")
    options = {"source": demo.source, "target": "few", "init": run, "steps": 2, "val_fraction": 0}

    def go_on(devices=1, **changes):
        method = (
            run.record["config"]["method"]
            | {"views_part": 0.5, "meta_part": 0.5, "meta_steps": 2}
            | changes
        )
        return shiftbench.fit("oshot", **options, accelerator="cpu", devices=devices, method=method)

    return go_on


def test_each_variant_trains_other_weights(go_on):
    variants = ["oshot", "tran-oshot", "meta-oshot", "full-oshot", "tran-baseline"]
    runs = [go_on(variant="oshot", rotate="image"), go_on(variant="meta-oshot", meta_steps=0)]
    runs += [go_on(variant="full-oshot", both_views=True)]
    runs += [go_on(variant=name) for name in variants]
    name = "detector.laterals.0.weight"
    assert len({weights(run)[name].double().sum().item() for run in runs}) == len(runs)
    assert ["source_only_map50" in run.metrics for run in runs[-2:]] == [True, False]
    assert ["Grad-CAM" in run.report.read_text() for run in runs[-2:]] == [True, False]


def test_meta_steps_run_on_two_ranks(go_on):
    assert go_on(devices=2, variant="full-oshot").metrics["n"] == 3


@pytest.mark.parametrize("reuse", [1, 3])
def test_the_curve_is_what_separate_runs_would_give(go_on, reuse):
    go_on = partial(go_on, adapt_reuse=reuse)
    curved, short = go_on(adapt_steps=2, curve=[0, 2, 4]), go_on(adapt_steps=2)
    assert curved.predictions == short.predictions
    assert curved.metrics["step_0_map50"] == short.metrics["source_only_map50"]
    assert curved.metrics["step_4_map50_area"] == go_on(adapt_steps=4).metrics["map50_area"]
    assert "target: map50" in curved.report.read_text()


@pytest.fixture
def opened(run):
    """The run's model, and the batch of one target image."""
    original = OSHOTModule.predict_target
    with patch.object(OSHOTModule, "predict_target", autospec=True, side_effect=original) as spy:
        shiftbench.predict(run, run.predictions[0]["path"], accelerator="cpu", precision=32)
    return spy.call_args.args


def test_the_mean_loss_is_the_papers_averaged_over_the_draws(opened, monkeypatch):
    module, drawn = opened[0], []
    images = [torch.randint(256, (3, 96, 128), dtype=torch.uint8)]
    boxes = [torch.tensor([[4.0, 8, 50, 40], [60, 30, 120, 90]])]
    upright = module.detector.encode(images)
    for turns in range(4):
        monkeypatch.setattr(torch, "randint", lambda _, size, turns=turns: torch.full(size, turns))
        drawn.append(module.rotation_loss(images, boxes, upright, 0).item())
    found = module.mean_rotation_loss(*images, *boxes, 0).item()
    assert found == pytest.approx(sum(drawn) / 4, rel=1e-4)


def flat(module):
    return torch.cat([own.detach().flatten() for own in module.adapted_parameters()])


def test_five_steps_share_one_clipped_gradient(opened):
    (module, batch), moved = opened, []
    module.method = module.method.model_copy(update={"adapt_clip": 0.5, "adapt_weight": 1e3})
    before = flat(module)

    def predict(_):
        moved.append((flat(module) - before).norm().item())

    with patch.object(module, "predict", predict), torch.no_grad():
        module.predict_target(batch)
    assert moved == [pytest.approx(13.1441 * 1e-3 * 0.5, rel=0.01)]


def test_carried_momentum_changes_every_image_but_the_first(go_on):
    always_boxes = {"score_threshold": 0, "adapt_threshold": 0}
    reset, carried = (go_on(carry_momentum=c, **always_boxes).predictions for c in (False, True))
    assert len({row["path"] for row in reset if row not in carried}) == 2


def test_export_says_that_adaptation_cannot_come_along():
    run = shiftbench.fit("oshot", steps=2, val_checks=1, method={"adapt_steps": 1})
    with pytest.raises(shiftbench.InputError, match="--unadapted"):
        shiftbench.export(run, "model.onnx")
