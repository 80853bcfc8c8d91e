import shutil
from collections import Counter

import pytest
import safetensors.torch
import torch
from helpers import weights, write_domain
from hypothesis import given
from hypothesis import strategies as st

import shiftbench
from shiftbench import InputError
from shiftbench.nn import class_means, sphere
from shiftbench_hymos.module import Learner
from shiftbench_hymos.sampling import ClassDomainSampler
from shiftbench_hymos.stages import pseudo_labels
from shiftbench_style.config import DEMO_STYLE


def at(*degrees):
    angles = torch.tensor(degrees).double().deg2rad()
    return torch.stack([angles.cos(), angles.sin()], 1)


@pytest.fixture
def fit():
    data = {
        "source": [write_domain(name, count=4) for name in ("day", "dusk")],
        "target": write_domain("night", count=5),
    }
    small = {"known": 2, "backbone": "demo", "image_size": 32, "steps": 8, "accelerator": "cpu"}

    def fit(devices=1, **method):
        method = {**DEMO_STYLE, "views": 16, "break_points": [0.5], **method}
        return shiftbench.fit("hymos", **data, **small, devices=devices, method=method)

    return fit


def test_self_training_worked_example():
    means = class_means(at(-10, 10, 70, 110, 170, 190), torch.tensor([0, 0, 1, 1, 2, 2]), 3)
    alpha = sphere.self_paced_radius(*sphere.sparsity_and_compactness(means))
    assert alpha == pytest.approx(0.057525, abs=1e-6)
    assert pseudo_labels(at(15, 25, 40), means, alpha / 2).tolist() == [0, -1, -1]
    assert pseudo_labels(at(15, 25, 40), means, alpha).tolist() == [0, 0, -1]


@given(
    st.lists(st.tuples(st.integers(-1, 3), st.integers(0, 2)), min_size=1, max_size=40),
    st.integers(1, 4),
)
def test_each_class_cycles_through_its_domains(items, per_class):
    items = [*items, (0, 0)]
    labels, domains = torch.tensor(items).T
    sampler = ClassDomainSampler(labels, domains, per_class, seed=0)
    classes = sorted(set(labels.tolist()) - {-1})
    batches = [sampler(step) for step in range(6)]
    assert batches[4] == ClassDomainSampler(labels, domains, per_class, seed=0)(4)
    assert all(labels[batch].tolist() == classes * per_class for batch in batches)
    cells = {item for item in items if item[0] >= 0}
    shares = Counter(label for label, _ in cells)
    drawn = Counter(items[i] for batch in batches for i in batch)
    assert drawn == {cell: 6 * per_class // shares[cell[0]] for cell in cells}


@pytest.mark.parametrize("frozen", [True, False])
def test_rounds_share_one_schedule_and_one_batch_size(fit, monkeypatch, frozen):
    seen, losses = [], Learner.losses

    def watch(self, batch):
        seen.append((len(batch[1]), self.trainer.optimizers[0].param_groups[0]["lr"]))
        return losses(self, batch)

    monkeypatch.setattr(Learner, "losses", watch)
    run = fit(frozen=frozen, lr=1e-3, head_lr_factor=1, warmup=0, caution=100)
    sizes, rates = zip(*seen, strict=True)
    assert sizes == (8,) * 8  # Two classes, two sources and two views.
    assert rates[4] == pytest.approx(5e-4)
    assert run.metrics["pseudo_labelled"] == 1
    assert "Stylization" in run.report.read_text()
    start = safetensors.torch.load_file(
        run.record["backbone"]["weights"].removeprefix("local-dir:") + "/model.safetensors"
    )
    name = "layer4.0.conv1.weight"
    assert torch.equal(weights(run)[f"encoder.net.{name}"], start[name]) == frozen


def test_each_ablation_changes_the_model(fit):
    changes = [
        {},
        {"balance": False},
        {"stylize": 0},
        {"self_training": False},
        {"loss": "cross-entropy"},
    ]
    runs = [fit(caution=100, **change) for change in changes]
    assert len({weights(run)["means"].sum().item() for run in runs}) == len(changes)
    assert "style" not in runs[2].record["stages"]
    assert "pseudo_labelled" not in runs[3].metrics


def test_chosen_target_images_are_trained_on(fit):
    nothing, everything = (weights(fit(stylize=0, caution=c))["means"] for c in (1e-9, 100))
    assert not torch.equal(nothing, everything)


def test_a_style_model_is_reused_and_not_needed_to_predict(fit):
    first = fit()
    second = fit(style_from=first, style_width=16)
    assert "style" not in second.record["stages"]
    assert "saw day, dusk, its target" in " ".join(second.notes)
    assert torch.equal(weights(second)["means"], weights(first)["means"])
    with pytest.raises(InputError, match="trained no style model"):
        fit(style_from=second)
    shutil.rmtree(first)
    assert shiftbench.evaluate(second, "night", accelerator="cpu").metrics["n"] == 15


def test_every_layer_trains_on_two_ranks(fit):
    assert fit(devices=2, frozen=False).metrics["accuracy_without_rejection"] == 1
