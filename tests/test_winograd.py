import copy
import subprocess
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from shiftbench.nn import winograd
from shiftbench.nn.weights import place
from shiftbench.nn.winograd import Convolution, WinogradConv2d


def assert_alike(found, expected, share=2e-5):
    for own, other in zip(found, expected, strict=True):
        assert own.shape == other.shape
        assert (own - other).abs().max() <= share * max(other.abs().max(), 1)


def with_slopes(output, *inputs):
    weights = torch.randn(output.shape, generator=torch.Generator().manual_seed(0))
    return output, *torch.autograd.grad(output, inputs, weights.to(output))


@given(
    st.tuples(st.integers(1, 40), st.integers(1, 5), st.integers(3, 19), st.integers(3, 19)),
    st.integers(1, 5),
    st.integers(0, 1),
)
def test_outputs_and_gradients_are_those_of_conv2d(shape, width, padding):
    torch.manual_seed(0)
    maps = torch.randn(shape, requires_grad=True)
    weight = torch.randn(width, shape[1], 3, 3, requires_grad=True)
    exact = nn.functional.conv2d(maps.double(), weight.double(), padding=padding)
    found = with_slopes(Convolution.apply(maps, weight, padding), maps, weight)
    assert_alike(found, with_slopes(exact, maps, weight))


@pytest.fixture
def pair(request, monkeypatch):
    """A placed network and its plain twin, on any CPU."""
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX2")
    torch.manual_seed(0)
    layer = nn.Conv2d(64, 64, 3, padding=1, padding_mode=getattr(request, "param", "zeros"))
    plain = nn.Sequential(layer, nn.Mish(inplace=True), nn.Conv2d(64, 64, 3, 2, 1))
    return place(copy.deepcopy(plain), torch.device("cpu")), plain


@pytest.fixture
def maps():
    return torch.randn(4, 64, 14, 15, generator=torch.Generator().manual_seed(1)).requires_grad_()


@pytest.mark.parametrize("pair", ["zeros", "reflect"], indirect=True)
@pytest.mark.parametrize("learns", [True, False])
def test_a_placed_network_computes_the_same(pair, maps, learns):
    assert [type(layer) for layer in pair[0][::2]] == [WinogradConv2d, nn.Conv2d]
    assert winograd._gains(maps)
    for net in pair:
        net.requires_grad_(learns)
    assert_alike(*(with_slopes(n(maps), maps, *(n.parameters() if learns else ())) for n in pair))


def test_gradient_penalties_and_per_image_gradients_still_work(pair, maps):
    def unusual(net):
        (slope,) = torch.autograd.grad(net(maps).square().sum(), maps, create_graph=True)
        each = torch.func.vmap(torch.func.grad(lambda part: net(part).sum()))(maps[None])
        return *torch.autograd.grad(slope.square().sum(), list(net.parameters())), each

    assert_alike(*map(unusual, pair))


def test_an_export_holds_plain_convolutions(pair, maps):
    graph = torch.export.export(pair[0], (maps.detach(),)).graph
    assert [node.target for node in graph.nodes].count(torch.ops.aten.conv2d.default) == 2


def test_a_process_forked_after_the_import_can_use_threads():
    script = """
import multiprocessing, shiftbench.workflows.fit, torch
def multiply(): torch.ones(512, 512) @ torch.ones(512, 512)
(child := multiprocessing.get_context("fork").Process(target=multiply, daemon=True)).start()
child.join(20)
assert child.exitcode == 0
"""
    subprocess.run([sys.executable, "-c", script], check=True)
