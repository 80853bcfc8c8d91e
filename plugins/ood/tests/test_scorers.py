import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pytorch_ood import detector as peer
from torch import nn

from shiftbench.metrics import auroc
from shiftbench_ood import functional as score
from shiftbench_ood import neighbours
from shiftbench_ood.flow import Flow
from shiftbench_ood.scorers import KNN, Mahalanobis, Prototypes


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    ("scorer", "expected"),
    [
        (KNN(), -1),
        (KNN(2), -5),
        (KNN(normalise=True), -0.102633),
        (Prototypes(), -1.414214),
        (Mahalanobis(), -2),
    ],
)
def test_feature_scorers_worked_example(scorer, expected):
    scorer.fit(torch.tensor([[1.0, 0], [3, 0], [0, 2], [0, 4]]), torch.tensor([7, 7, 2, 2]))
    closest, found = scorer(torch.tensor([[3.0, 1]]))
    assert (closest.item(), found.item()) == (7, pytest.approx(expected, abs=1e-6))


def test_logit_scorers_worked_example():
    features = torch.tensor([[3.0, 1, 0, 2]])
    weight = torch.tensor([[1, 0, 0, 0], [0, 1, 1, 0], [0, 0, 0, 0.5]]).T
    logits = features @ weight
    found = [
        *(score.msp(logits), score.max_logit(logits), score.energy(logits)),
        score.gradnorm(features, logits),
        score.energy(features.clamp(max=2) @ weight),
        score.energy(score.ash(features) @ weight),
        score.msp(torch.tensor([[0.3, 0.2, 0.1]])),
    ]
    expected = [0.7870, 3, 3.2395, 16.3315, 2.5514, 6.0049, 0.3672]
    assert torch.cat(found).tolist() == pytest.approx(expected, abs=1e-4)
    assert score.msp(logits, 1000).item() == pytest.approx(0.333778, abs=1e-6)


def test_scorers_rank_as_pytorch_ood_does():
    support, queries, labels = (
        torch.randn(300, 12).relu(),
        torch.randn(40, 12).relu(),
        torch.arange(300) % 4,
    )
    head, texts = nn.Linear(12, 4), torch.randn(4, 12)
    logits, cap = head(queries), score.react_cap(support)
    nudged = score.nudge(queries, lambda x: score.msp(head(x), 1000), 0.05)
    maps, pooled = (lambda x: x[:, :, None, None]), (lambda x: head(x.flatten(1)))
    pairs = {
        "knn": (KNN(5).fit(support, labels)(queries)[1], peer.KNN(nn.Identity(), 5, False)),
        "knn_norm": (
            KNN(normalise=True).fit(support, labels)(queries)[1],
            peer.KNN(nn.Identity(), 1),
        ),
        "mahalanobis": (
            Mahalanobis().fit(support, labels)(queries)[1],
            peer.Mahalanobis(nn.Identity()),
        ),
        "msp": (score.msp(logits), peer.MaxSoftmax(head)),
        "max_logit": (score.max_logit(logits), peer.MaxLogit(head)),
        "energy": (score.energy(logits), peer.EnergyBased(head)),
        "odin": (score.msp(head(nudged), 1000), peer.ODIN(head, eps=0.05)),
        "gradnorm": (
            score.gradnorm(queries, logits),
            peer.GradNorm(head, lambda name: name == "weight"),
        ),
        "react": (score.energy(head(queries.clamp(max=cap))), peer.ReAct(maps, pooled, float(cap))),
        "ash": (score.energy(head(score.ash(queries))), peer.ASH(maps, pooled, "ash-b")),
        "mcm": (score.msp(score.cosines(queries, texts)), peer.MCM(nn.Identity(), texts)),
    }
    for name, (ours, theirs) in pairs.items():
        if name in ("knn", "knn_norm", "mahalanobis"):
            theirs.fit_features(support, labels)
        outlierness = theirs(queries)[ours.argsort(descending=True)]
        assert outlierness.diff().min() >= -1e-6 * outlierness.abs().max(), name
        assert outlierness[0] < outlierness[-1], name


@pytest.mark.parametrize("scale", [1e-3, 1, 1e3])
def test_mahalanobis_with_fewer_samples_than_dimensions(scale):
    labels = torch.arange(40) % 2
    support = scale * (torch.randn(40, 100) + 8 * labels[:, None])
    queries = scale * (torch.randn(40, 100) + torch.tensor([0, 30]).repeat_interleave(20)[:, None])
    _, found = Mahalanobis().fit(support, labels)(queries)
    exact = support.double().numpy()
    means = np.stack([exact[labels == label].mean(0) for label in (0, 1)])
    precision = np.linalg.pinv(np.cov((exact - means[labels]).T, bias=True), 1e-10)
    offsets = queries.double().numpy()[:, None] - means
    np.testing.assert_allclose(
        found, -np.einsum("nkd,de,nke->nk", offsets, precision, offsets).min(1) / 2, 1e-4
    )
    assert auroc(found[:20], found[20:]) == 1


@given(
    st.integers(1, 900),
    st.integers(1, 20),
    st.sampled_from([1, 1e-2, 1e-4, 0]),
    st.booleans(),
    st.integers(0, 99),
)
def test_knn_is_exact_even_where_rounding_hides_the_order(count, k, spread, bf16, seed):
    random, k = torch.Generator().manual_seed(seed), min(k, count)
    centres = 50 + 5 * torch.randn(3, 24, generator=random)
    support, queries = (
        centres[torch.arange(n) % 3] + spread * torch.randn(n, 24, generator=random)
        for n in (count, 9)
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(neighbours, "has_native_bf16", lambda _: bf16)
        patch.setattr(neighbours, "_SUPPORT_BLOCK", 500)
        nearest, found = neighbours.kth_nearest(queries, support, k)
    exact = (queries.double()[:, None] - support).square().sum(2)
    torch.testing.assert_close(found.double(), exact.kthvalue(k).values, rtol=1e-5, atol=0)
    torch.testing.assert_close(exact[range(9), nearest], exact.amin(1), rtol=1e-5, atol=0)


def test_knn_refuses_a_k_past_the_support_and_guards_zero_norms():
    support, labels = torch.eye(2), torch.arange(2)
    assert KNN(normalise=True).fit(support, labels)(torch.zeros(1, 2))[1].item() == -1
    with pytest.raises(ValueError, match="k is 3"):
        KNN(3).fit(support, labels)(support)


def test_the_flows_determinant_is_its_jacobians():
    flow, point = Flow(5, 2, 8).double(), torch.randn(1, 5).double()
    for parameter in flow.parameters():
        nn.init.normal_(parameter, std=0.4)
    jacobian = torch.autograd.functional.jacobian(lambda x: flow.transform(x)[0], point).view(5, 5)
    expected = jacobian.slogdet().logabsdet - flow.transform(point)[0].square().sum() / 2
    assert flow(point).item() == pytest.approx(expected.item())
