import ast
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torchvision.transforms.v2.functional as TF
from hypothesis import given
from hypothesis import strategies as st
from kornia.augmentation import RandomResizedCrop
from sklearn.linear_model import LogisticRegression
from torchvision.ops import roi_align

import shiftbench
from shiftbench.blueprint import Blueprint
from shiftbench.nn import Augment, Undrawn
from shiftbench.nn.augment import adjust_colours, resample_crops
from shiftbench.nn.backbone import BackboneSpec
from shiftbench.nn.detector import Detector, flip_boxes
from shiftbench.nn.linear import logistic_regression
from shiftbench.nn.optim import rate_factor
from shiftbench.nn.region_pool import RegionPool
from shiftbench.options import resolve


def blueprint(plugin, backbone, **options):
    config = resolve({"plugin": plugin, "source": "x", "image_size": 64, **options})
    return Blueprint(config, ("a", "b"), (), 0, BackboneSpec.of(backbone), "bf16-mixed", False)


def test_colour_adjustments_agree_with_torchvision():
    images = 0.3 + 0.3 * torch.rand(1, 3, 9, 9, generator=torch.Generator().manual_seed(0))
    expected = TF.adjust_saturation(TF.adjust_contrast(TF.adjust_brightness(images, 1.2), 0.7), 1.3)
    found = adjust_colours(images, *torch.tensor([[1.2], [0.7], [1.3], [0]]))
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=0)


def test_a_third_of_a_hue_turn_makes_red_green():
    red = torch.tensor([0.6, 0.3, 0.3]).view(1, 3, 1, 1)
    assert adjust_colours(red, *torch.tensor([[1], [1], [1], [1 / 3]])).argmax() == 1


def test_each_image_gets_its_own_draw_and_evaluation_none():
    images = torch.randint(256, (1, 3, 16, 16), dtype=torch.uint8).repeat(8, 1, 1, 1)
    for augment in (Augment(16), Augment(16, min_area=0.3, flip=False, jitter=0, hue=0, grey=0)):
        assert len(augment(images).unique(dim=0)) > 5
        assert augment.eval()(images).equal(images / 255)


def test_the_gpus_crops_are_kornias():
    images, crop = torch.rand(6, 3, 20, 27), RandomResizedCrop((16, 16), (0.2, 1))
    drawn, mirrored = crop.forward_parameters(images.shape), torch.arange(6) % 2 == 1
    expected = crop(images, drawn)
    expected[mirrored] = expected[mirrored].flip(3)
    found = resample_crops(images, drawn["src"], mirrored, 16)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)


def test_the_published_detector_schedule():
    method = resolve({"plugin": "faster-rcnn", "preset": "paper", "source": "x"}).method
    factors = [rate_factor(step, 70_000, method) for step in (0, 499, 49_999, 50_000)]
    assert factors == pytest.approx([1 / 3, 1, 1, 0.1], abs=2e-3)


def test_the_probe_agrees_with_scikit_learn():
    random = np.random.default_rng(0)
    labels = np.arange(90) % 3
    features = 40 * (random.normal(size=(90, 5)) + labels[:, None]) + 7
    weight, bias = logistic_regression(torch.tensor(features), torch.tensor(labels), 3, 0.01, 200)
    standard = features / np.sqrt(features.var(0).mean())
    expected = LogisticRegression(alpha=0.9, tol=1e-9).fit(standard, labels).predict_proba(standard)
    np.testing.assert_allclose(
        (torch.tensor(features) @ weight.T + bias).softmax(1), expected, atol=1e-3
    )


@pytest.mark.parametrize(
    "name",
    ["test_resnet", "test_vit", "test_convnext", "test_efficientnet", "mobilenetv3_small_050"],
)
def test_any_timm_family_classifies_and_detects(name):
    encoder = blueprint("erm", name).encoder().eval()
    features = encoder(torch.rand(2, 3, 64, 64))
    assert (features.shape, features.dtype) == ((2, encoder.width), torch.float32)
    detector = Detector(blueprint("faster-rcnn", name)).eval()
    (found,) = detector.detect(detector.encode([torch.rand(3, 64, 90)]))
    assert found["boxes"].dtype == found["scores"].dtype == torch.float32
    assert found["boxes"][:, 2].max() <= 90
    assert any(parameter.requires_grad for parameter in detector.backbone.parameters())


def test_the_c4_detector_trains_what_the_paper_does():
    detector = Detector(
        blueprint("faster-rcnn", "resnet18", preset="paper", method={"regions": 4})
    ).train()
    before = {name: buffer.clone() for name, buffer in detector.named_buffers()}
    encoded = detector.encode([torch.rand(3, 64, 80)])
    assert encoded.features.shape == (1, 256, 4, 5)
    sum(
        detector.losses(encoded, [torch.tensor([[5.0, 5, 40, 40]])], [torch.tensor([1])]).values()
    ).backward()
    trained = {name for name, p in detector.named_parameters() if p.grad is not None}
    assert {name.split(".")[2] for name in trained if "backbone" in name} == {"layer2", "layer3"}
    assert "heads.box_head.layers.0.0.conv1.weight" in trained
    assert not any(".bn" in name for name in trained)
    torch.testing.assert_close(dict(detector.named_buffers()), before)


@given(st.lists(st.integers(0, 4), min_size=1, max_size=3), st.integers(1, 6), st.integers(1, 6))
def test_regions_and_their_gradients_are_torchvisions(counts, height, width):
    torch.manual_seed(0)
    maps = torch.randn(len(counts), 3, height, width, requires_grad=True)
    corners = (140 * torch.rand(sum(counts), 2, 2) - 30).sort(1).values.flatten(1)
    boxes, weights = list(corners.split(counts)), torch.randn(sum(counts), 3, 7, 7)
    found = RegionPool(7, 16)(maps, boxes), roi_align(maps, boxes, 7, 1 / 16, 2, aligned=True)
    own, theirs = ((regions, *torch.autograd.grad(regions, maps, weights)) for regions in found)
    torch.testing.assert_close(own, theirs, atol=1e-4, rtol=1e-4)


def test_undrawn_parameters_take_no_random_numbers_but_other_tensors_do():
    torch.manual_seed(0)
    with Undrawn():
        timm.create_model("test_resnet"), timm.create_model("test_vit")
        drawn = torch.empty(3).normal_()
    assert drawn.equal(torch.empty(3).normal_(generator=torch.Generator().manual_seed(0)))


def test_flipped_boxes_follow_their_pixels():
    assert flip_boxes(torch.tensor([[1, 2, 4, 9]]), 10).tolist() == [[6, 2, 9, 9]]


def test_the_core_imports_no_method():
    root = Path(shiftbench.__file__).parent
    for path in set(root.rglob("*.py")) - set(root.glob("methods/**/*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                assert "shiftbench.methods" not in ast.unparse(node)
                assert "shiftbench_" not in ast.unparse(node)
