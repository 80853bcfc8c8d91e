import pytest
import torch
from helpers import near, weights
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import shiftbench
from shiftbench_online.guard import Guard
from shiftbench_online.wrappers import ONDA, AdaBN, Norm, Tent

BUFFER = torch.tensor([[1.0], [2], [3], [6]])


def single():
    """Logits (normalised value, 0)."""
    model = nn.Sequential(nn.BatchNorm1d(1, eps=1e-12), nn.Linear(1, 2, bias=False))
    model[1].weight.data = torch.tensor([[1.0], [0]])
    return model


def statistics(online):
    return online.model[0].running_mean.item(), online.model[0].running_var.item()


def test_onda():
    onda = ONDA(single(), alpha=0.1, buffer=4, guard=False, source_share=0)
    assert onda(BUFFER)[:, 0].tolist() == near([1, 2, 3, 6])
    assert statistics(onda) == near((0.3, 1.366667))
    assert onda(BUFFER)[2, 0] == near(2.309577)
    assert statistics(onda) == near((0.57, 1.696667))
    onda.reset()
    assert statistics(onda) == (0, 1)


def test_onda_keeps_a_share_of_the_source():
    onda = ONDA(single(), alpha=0.5, buffer=4, guard=False, source_share=0.25)
    onda(BUFFER)
    assert statistics(onda) == near((0.5 * 0.75 * 3, 0.5 + 0.5 * (0.75 * 14 / 3 + 0.25)))
    onda(BUFFER.repeat(30, 1))
    assert statistics(onda) == near((0.75 * 3, 0.75 * 14 / 3 + 0.25))


def test_adabn_counts_the_difference_between_batches():
    adabn = AdaBN(single(), buffer=2, guard=False)
    adabn(torch.tensor([[0.0], [2], [10], [14]]))
    assert statistics(adabn) == near((6.5, 43.666667))


def test_tent_answers_from_before_its_step():
    tent = Tent(original := single(), buffer=4, guard=False)
    logits = tent(BUFFER)
    assert torch.distributions.Categorical(logits=logits).entropy().mean() == near(0.593019)
    layer = tent.model[0]
    assert (layer.weight.grad.item(), layer.bias.grad.item()) == near((-0.160636, 0.026083))
    assert (layer.weight.item(), original[0].weight.item()) == near((1.001, 1))


def test_episodic_tent_forgets_and_works_in_inference_mode():
    tent = Tent(single(), lr=0.1, steps=2, episodic=True, buffer=4, guard=False)
    with torch.inference_mode():
        assert tent(BUFFER.clone()).equal(tent(BUFFER.clone()))


@given(st.lists(st.integers(1, 9), min_size=1, max_size=12))
def test_onda_is_the_same_however_the_stream_is_batched(sizes):
    stream = 3 + torch.randn(sum(sizes), 1, generator=torch.Generator().manual_seed(0))
    whole, cut = (ONDA(single(), 0.5, buffer=4) for _ in range(2))
    torch.testing.assert_close(torch.cat(list(map(cut, stream.split(sizes)))), whole(stream))


@pytest.mark.parametrize("method", [Tent, Norm])
def test_single_images_are_never_normalised_by_themselves(method):
    online = method(single(), buffer=4, guard=False)
    assert [online(image[None])[0, 0].item() for image in BUFFER] == near([1, 2, 3, 6])
    assert statistics(online) == near((0.3, 1.366667))


def test_non_finite_images_leave_no_trace():
    tent = Tent(single(), buffer=4)
    tent(BUFFER.where(BUFFER > 1, torch.nan))
    assert tent(BUFFER - 3).isfinite().all()


def test_a_model_without_batch_norm_is_refused():
    with pytest.raises(shiftbench.InputError, match="has none"):
        Tent(nn.Linear(1, 2))


@pytest.mark.parametrize("in_runs", [False, True])
def test_sure_but_scattered_answers_pass_only_in_a_mixed_stream(in_runs):
    labels = torch.arange(256) // 128 if in_runs else torch.arange(256) % 2
    guard, scattered = Guard(), torch.eye(4).repeat(8, 1)
    verdicts = [guard.accepts(scattered, torch.eye(4)[part]) for part in labels.split(32)]
    assert verdicts == [True] * 4 + [not in_runs] * 4


def test_the_guard_sees_a_collapse_even_where_the_source_was_unsure():
    source = 0.1 * torch.eye(5).repeat(10, 1)
    assert Guard().accepts(source.roll(1, 1), source)
    assert not Guard().accepts(torch.eye(5)[[0] * 50], source)


def test_a_collapsing_stream_is_rolled_back():
    def late_accuracy(guard):
        random, model = torch.Generator().manual_seed(0), nn.Sequential(nn.BatchNorm1d(4))
        tent, right = Tent(model, lr=0.3, guard=guard), []
        for _ in range(150):
            labels = torch.randint(4, (32,), generator=random)
            found = tent(2 * torch.eye(4)[labels] + torch.randn(32, 4, generator=random))
            tent.model[0].bias.data[0] += 0.3  # The drift that Tent then feeds on.
            right.append((found.argmax(1) == labels).float().mean())
        return torch.stack(right[50:]).mean()

    assert late_accuracy(False) < 0.35
    assert late_accuracy(True) > 0.5


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    return shiftbench.fit("erm", out=tmp_path_factory.mktemp("erm"))


@pytest.mark.parametrize(
    ("name", "method"),
    [
        ("onda", {}),
        ("tent", {}),
        *(("adabn", {"variant": v}) for v in ("adabn", "exact", "stream", "norm")),
    ],
)
def test_adapting_helps_on_the_demo(start, name, method):
    metrics = shiftbench.fit(name, init=start, method=method).metrics
    assert metrics["source_only_accuracy"] == start.metrics["accuracy"]
    assert metrics["accuracy"] > start.metrics["accuracy"] + 0.05


def test_the_guard_rescues_a_stream_sorted_by_class(start):
    guarded, bare = (
        shiftbench.fit("tent", init=start, order="class", method={"guard": on})
        for on in (True, False)
    )
    assert guarded.metrics["accuracy"] > max(
        bare.metrics["accuracy"] + 0.1, start.metrics["accuracy"] - 0.1
    )
    assert any("rolled back" in note for note in guarded.notes)


def test_exact_statistics_depend_on_neither_batches_nor_ranks(start):
    options = {"init": start, "precision": 32, "select": "last", "method": {"variant": "exact"}}
    one = shiftbench.fit("adabn", **options, batch_size=400)
    two = shiftbench.fit("adabn", **options, batch_size=70, devices=2, accelerator="cpu")
    torch.testing.assert_close(weights(two), weights(one), rtol=1e-3, atol=1e-4)


def test_an_export_has_the_streams_last_state_or_none_of_it(start):
    run, image = shiftbench.fit("tent", init=start), torch.full((1, 9, 9, 3), 200).byte()
    adapted, unadapted, source = (
        torch.export.load(shiftbench.export(r, "model.pt2", unadapted=flag).path).module()(image)[
            "score"
        ]
        for r, flag in ((run, False), (run, True), (start, False))
    )
    assert adapted != unadapted == source
