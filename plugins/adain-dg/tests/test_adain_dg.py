from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from helpers import assert_same_run, resumed, weights, write_domain
from PIL import Image
from torch import nn
from torchvision.transforms.functional import pil_to_tensor

import shiftbench
from shiftbench import InputError
from shiftbench.options import resolve
from shiftbench_adain_dg import functional
from shiftbench_adain_dg.ddaig import DDAIG
from shiftbench_adain_dg.epi_fcr import EpiFCR
from shiftbench_adain_dg.mmld import find_clusters
from shiftbench_style.config import DEMO_STYLE
from shiftbench_style.functional import statistics


@pytest.fixture
def options():
    return {
        "source": [write_domain(name, count=4) for name in ("day", "dusk")],
        "target": write_domain("night", count=3),
        "backbone": "demo",
        "image_size": 32,
        "steps": 4,
        "batch_size": 8,
        "precision": 32,
        "accelerator": "cpu",
    }


def fit(options, **method):
    return shiftbench.fit("adain-dg", **options, method=DEMO_STYLE | method)


def test_mixup_worked_example():
    logits, labels = torch.tensor([[2.0, 0, -1]]), torch.tensor([[0], [1]])
    loss = functional.mixed_cross_entropy(logits, *labels, 0.7)
    assert loss.item() == pytest.approx(0.769846, abs=1e-6)


def test_mmld_worked_example():
    ramp = [functional.ramp(epoch / 30) for epoch in (0, 3, 15)]
    assert ramp == pytest.approx([0, 0.462117, 0.986614], abs=1e-6)
    clusters = torch.arange(3).repeat_interleave(torch.tensor([10, 30, 60]))
    assert functional.cluster_weights(clusters, 3).tolist() == pytest.approx([2, 2 / 3, 1 / 3])
    assert functional.cluster_weights(clusters[:10], 2).tolist() == [2, 0]


def test_clusters_keep_their_numbers():
    truth = torch.arange(30) % 3
    styles = 10 * torch.eye(3)[truth] + torch.rand(30, 3)
    for previous in (truth, (truth + 1) % 3):
        assert torch.equal(find_clusters(styles, 3, previous, seed=0), previous)


class Transparent:
    """A stylizer whose features are the pixels."""

    def __init__(self):
        self.encoder, self.encoded = self, 0

    def encode(self, images):
        self.encoded += len(images)
        return [images]

    def decoded(self, maps):
        return maps

    def decode(self, maps, size):
        return maps[0]


@pytest.mark.parametrize("p", [0, 0.1, 0.9])
def test_a_share_of_images_takes_the_style_of_another(p):
    torch.manual_seed(0)
    images, stylizer = torch.rand(400, 3, 4, 4), Transparent()
    restyled = functional.restyle(stylizer, images, p, alpha=1)
    changed = (restyled != images).flatten(1).any(1)
    assert changed.float().mean() == pytest.approx(p, abs=0.05)
    assert stylizer.encoded == changed.sum()
    gaps, donors = torch.cdist(*(statistics(x).flatten(1) for x in (restyled, images))).min(1)
    assert gaps.max() < 0.01
    assert torch.equal(donors != torch.arange(400), changed)
    assert torch.equal(functional.restyle(stylizer, images[:1], 1, alpha=1), images[:1])


def test_every_variant_trains_a_different_plain_classifier(options):
    styled = fit(options)
    variants = ["rotation", "mixup", "feature-mixup", "dg-mmld", "epi-fcr", "ddaig"]
    runs = [styled, fit(options, p=0), *(fit(options, variant=name, p=0) for name in variants)]
    runs += [
        fit(options, variant=name, style_from=styled) for name in variants if "mix" not in name
    ]
    assert len({weights(run)["head.weight"].abs().sum().item() for run in runs}) == len(runs)
    assert {tuple(weights(run)) for run in runs} == {
        tuple(weights(shiftbench.fit("erm", **options)))
    }


def test_batch_norm_ends_with_the_statistics_of_unstylized_images(options):
    last = options | {"select": "last"}
    settled, unsettled = (weights(fit(last, settle=settle)) for settle in (True, False))
    changed = {name for name in settled if not settled[name].equal(unsettled[name])}
    assert {name.rpartition(".")[2] for name in changed} == {
        "running_mean",
        "running_var",
        "num_batches_tracked",
    }
    images = torch.stack(
        [pil_to_tensor(Image.open(path)) for path in Path().glob("d[au]*/*/*.png")]
    )
    pixels = 2 * F.interpolate(images / 255, 32, mode="bilinear") - 1
    first = F.conv2d(pixels, settled["encoder.net.conv1.0.weight"], stride=2, padding=1)
    found = settled["encoder.net.conv1.1.running_var"]
    torch.testing.assert_close(found, first.var((0, 2, 3)), rtol=0.15, atol=0)


def gradients(loss, module):
    found = torch.autograd.grad(loss, list(module.parameters()), retain_graph=True)
    return torch.cat([part.flatten() for part in found])


def test_ddaigs_one_step_gives_each_network_its_published_gradient(options, monkeypatch):
    losses, checked = DDAIG.losses, []

    def compare(self, batch):
        self.augment = nn.Identity()
        batch = batch._replace(images=batch.images / 255)
        terms, (images, labels, domains, *_) = losses(self, batch), batch
        perturbed = images + 0.3 * self.perturber(images)
        clean, moved = (F.cross_entropy(self(x), labels) for x in (images, perturbed))
        expected = {
            self.perturber: moved - F.cross_entropy(self.domain_network(perturbed), domains),
            self.encoder: (clean + moved) / 2 if self.global_step else clean,
            self.domain_network: F.cross_entropy(self.domain_network(images), domains),
        }
        for network, loss in expected.items():
            ours = gradients(sum(terms.values()), network)
            torch.testing.assert_close(ours, gradients(loss, network), atol=1e-4, rtol=1e-3)
        checked.append(self.global_step)
        return terms

    monkeypatch.setattr(DDAIG, "losses", compare)
    fit(options | {"steps": 2}, variant="ddaig", p=0, smoothing=0)
    assert checked == [0, 1]


def test_epi_fcrs_episodes_train_only_the_main_network(options, monkeypatch):
    losses, reached = EpiFCR.losses, {}

    def trace(self, batch):
        terms, trained = (
            losses(self, batch),
            [p for p in self.named_parameters() if p[1].requires_grad],
        )
        for name, term in terms.items():
            found = torch.autograd.grad(term, dict(trained), retain_graph=True, allow_unused=True)
            reached[name] = {key.split(".")[0] for key, value in found.items() if value is not None}
        return terms

    monkeypatch.setattr(EpiFCR, "losses", trace)
    fit(options | {"steps": 2}, variant="epi-fcr", p=0)
    assert reached == {
        "specialists": {"encoders", "heads"},
        "class": {"encoder", "head"},
        "random": {"encoder"},
        "feature": {"encoder"},
        "classifier": {"head"},
    }


def test_mmld_resumes_with_its_clusters(options, monkeypatch):
    method = {"variant": "dg-mmld", "p": 0, "clusterings": 2}
    run = resumed(monkeypatch, "adain-dg", "train", 3, **options, method=method)
    assert_same_run(run, fit(options, **method))


@pytest.mark.parametrize("variant", ["dg-mmld", "epi-fcr", "ddaig"])
def test_variants_with_more_networks_train_on_two_ranks(options, variant):
    assert fit(options | {"devices": 2}, variant=variant, p=0).metrics["n"] == 9


def test_options_that_cannot_work_are_refused(options):
    with pytest.raises(InputError, match="takes the place of stylization"):
        fit(options, variant="mixup", p=0.5)
    with pytest.raises(InputError, match="two source domains"):
        fit(options | {"source": "day"}, variant="ddaig")


def test_a_variant_has_its_own_published_recipe():
    given = {"plugin": "adain-dg", "preset": "paper", "source": "a"}
    assert resolve(given).batch_size == 96
    assert resolve(given | {"method.variant": "ddaig"}).batch_size == 16
