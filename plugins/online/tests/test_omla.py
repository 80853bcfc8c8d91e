import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import assert_same_run, near, resumed, weights, write_image
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import shiftbench
from shiftbench import InputError
from shiftbench.data import Reading
from shiftbench_online.rates import AdamDirection, LearnedRates
from shiftbench_online.stereo.demo import write_video
from shiftbench_online.stereo.network import AlignedNorm, from_both_sides, photometric_loss
from shiftbench_online.stereo.reading import read_disparity, read_pairs
from shiftbench_online.stereo.task import decode_map, disparity_errors, encode_map


def test_learned_rates():
    theta, optimizer = torch.ones(1), LearnedRates(torch.tensor([0.1]), 0.01, lambda: torch.clone)
    theta = theta + optimizer.change(theta)
    assert theta == near(0.9)
    theta = theta + optimizer.change(theta)
    assert (optimizer.rates.item(), theta.item()) == near((0.109, 0.8019))


def test_a_non_finite_gradient_moves_neither_weights_nor_rates():
    optimizer = LearnedRates(torch.full((2,), 0.1), 0.01)
    for _ in range(2):
        optimizer.change(torch.ones(2))
    rates = optimizer.rates.clone()
    assert not optimizer.change(torch.tensor([1, torch.nan])).any()
    assert optimizer.rates.equal(rates)
    assert (optimizer.change(torch.ones(2)) < 0).all()


def test_the_direction_is_adams():
    weight, direction = torch.zeros(2, requires_grad=True), AdamDirection()
    adam, ours = torch.optim.Adam([weight], 1), 0
    for weight.grad in torch.tensor([[1.0, -2], [3, 0.5], [-1, 4]]):
        ours -= direction(weight.grad)
        adam.step()
    torch.testing.assert_close(ours, weight.detach())


def test_a_frame_is_normalised_by_the_updated_statistics():
    layer = AlignedNorm(1, eps=1e-12).eval()
    layer.rate = 0.1
    assert layer(torch.tensor([1.0, 2, 3, 6]).view(1, 1, 2, 2))[0, 0, 1, 0].item() == near(2.309577)


@given(st.integers(1, 6))
def test_the_true_disparity_rebuilds_both_views_best(shift):
    scene = torch.rand(3, 8, 70, generator=torch.Generator().manual_seed(0))
    left, right = from_both_sides(torch.stack([scene[..., :64], scene[..., shift : 64 + shift]]))
    losses = [photometric_loss(left, right, torch.full((2, 8, 64), float(d))) for d in range(8)]
    assert losses.index(min(losses)) == shift
    assert min(losses) < max(losses) / 5


def test_errors_follow_kitti():
    truth, found = np.array([[0, 10, 10, 100, 100.0]]), np.array([[50, 10.5, 14, 104, 106.0]])
    assert disparity_errors(found, truth) == {
        "disparity_accuracy": 0.5,
        "bad_1": 0.75,
        "error_px": 3.625,
    }


@given(st.lists(st.floats(0, 1000), min_size=1, max_size=9))
def test_a_map_survives_its_text(values):
    assert decode_map(encode_map(np.array([values])))[0].tolist() == near(values, 0.01)


def test_three_formats_give_the_same_disparities():
    values = np.array([[1.5, np.inf], [20.25, 3]], np.float32)
    np.save("a.npy", values)
    Image.fromarray(values).save("a.pfm")
    Image.fromarray((256 * np.nan_to_num(values, posinf=0)).astype(np.uint16)).save("a.png")
    assert [read_disparity(f"a.{end}").tolist() for end in ("npy", "pfm", "png")] == [
        [[1.5, 0], [20.25, 3]]
    ] * 3
    with pytest.raises(InputError, match="no agreed scale"):
        read_disparity(str(write_image("colour.png")))


def test_kitti_and_middlebury_layouts_and_a_missing_view():
    for name in ("image_2/0.png", "Image_3/0.png", "bike/im0.png", "bike/im1.png", "left/1.png"):
        write_image(Path("set", name))
    pairs = read_pairs(Path("set"), reading := Reading())
    assert sorted(pair.path for pair in pairs) == ["set/bike/im0.png", "set/image_2/0.png"]
    assert reading.problems == ["set/left/1.png: has no right view of the same name"]


def test_adapting_lowers_the_error_on_the_demo():
    metrics = shiftbench.fit("omla", steps=150).metrics
    assert metrics["error_px"] < 0.8 * metrics["source_only_error_px"]


def test_it_resumes_and_never_sees_the_targets_disparities(monkeypatch):
    for name in ("source", "target"):
        write_video(Path(name), 5, name == "target", np.random.default_rng(0))
    options = {
        "source": "source",
        "target": "target",
        "image_size": 32,
        "steps": 4,
        "method": {"meta_length": 1},
    }
    labelled = shiftbench.fit("omla", **options)
    assert_same_run(resumed(monkeypatch, "omla", "meta", 2, **options), labelled)
    assert weights(labelled)["rates"].std() > 0
    shutil.rmtree("target/disparity")
    shutil.rmtree("source")
    blind = shiftbench.fit("omla", target="target", init=labelled)
    assert (blind.metrics["n"], blind.predictions) == (0, labelled.predictions)
