import pytest
import timm
import torch

from shiftbench import InputError
from shiftbench.nn.backbone import BackboneSpec
from shiftbench_style.functional import adain, statistics, style_loss
from shiftbench_style.networks import Decoder, StyleEncoder, Stylizer, _blocks

CONTENT, STYLE = (torch.tensor(v).view(1, 1, 2, 2) for v in ([1.0, 2, 3, 4], [10.0, 10, 20, 40]))


@pytest.mark.parametrize(
    ("alpha", "expected"),
    [(1, [3.5684, 14.5228, 25.4772, 36.4316]), (0.5, [2.2842, 8.2614, 14.2386, 20.2158])],
)
def test_adain_worked_example(alpha, expected):
    found = adain(CONTENT, statistics(STYLE), alpha)
    assert found.flatten().tolist() == pytest.approx(expected, abs=1e-4)


def test_style_loss_worked_example():
    assert style_loss(CONTENT, statistics(STYLE)).item() == pytest.approx(471.4017, abs=1e-3)


def test_a_constant_channel_has_a_finite_gradient():
    maps = torch.ones(1, 1, 2, 2, requires_grad=True)
    adain(maps, statistics(STYLE)).sum().backward()
    assert maps.grad.isfinite().all()


def test_the_published_decoder_size():
    assert sum(parameter.numel() for parameter in Decoder([512], 64).parameters()) == 3_505_219


@pytest.mark.parametrize(("name", "ends"), [("vgg16", [2, 7, 12, 19]), ("vgg19", [2, 7, 12, 21])])
def test_vgg_is_cut_after_the_first_relu_of_each_block(name, ends):
    with torch.device("meta"):
        blocks = _blocks(timm.create_model(name))
    assert torch.tensor([len(block) for block in blocks]).cumsum(0).tolist() == ends


def test_other_architectures_are_refused():
    with pytest.raises(InputError, match="VGG or a ResNet"):
        StyleEncoder(BackboneSpec.of("vit_tiny_patch16_224"), 224, torch.float32, False)


def untrained(skips, depth=4):
    encoder = StyleEncoder(BackboneSpec.of("vgg16"), 32, torch.float32, False, depth)
    for parameter in encoder.parameters():
        torch.nn.init.normal_(parameter, std=0.03)
    return Stylizer(encoder, 4, skips)


@pytest.mark.parametrize("skips", [False, True])
@pytest.mark.parametrize("shape", [(16, 16), (21, 35), (70, 50)])
@pytest.mark.parametrize("depth", [2, 3, 4])
def test_a_stylized_image_keeps_its_size(shape, skips, depth):
    stylizer = untrained(skips, depth)
    assert stylizer.encoder.widths[-1] == 32 * 2**depth
    images = torch.randint(256, (2, 3, *shape), dtype=torch.uint8)
    styles = stylizer.encoder(images)
    assert stylizer(images, styles.flip(0)).shape == images.shape
    torch.testing.assert_close(stylizer(images, styles), stylizer(images, styles.flip(0), alpha=0))


def test_skips_keep_shapes_and_take_colours_before_any_training():
    torch.manual_seed(0)
    stylizer, content = untrained(skips=True), torch.rand(1, 3, 40, 40)
    red = content / 2 + torch.tensor([0.5, 0, 0]).view(3, 1, 1)
    found = stylizer(content, stylizer.encoder(red.flip(2)))
    torch.testing.assert_close(found, red, atol=0.05, rtol=0)
