import pytest
import torch
import torch.nn.functional as F
from helpers import assert_same_run, near, resumed, weights, write_image

import shiftbench
from shiftbench_mda.functional import align

VALUES = torch.tensor([[0.0], [2], [10], [14]])


def two_columns(*first):
    return torch.tensor([[share, 1.0 - share] for share in first])


@pytest.mark.parametrize(
    ("first", "expected"),
    [
        ((1, 1, 0, 0), (-1, 1, -1, 1)),
        ((0.9, 0.8, 0.2, 0.1), (-0.823180, -0.499621, 0.291999, 1.030802)),
        ((0.3, 0.3, 0.3, 0.3), (-1.135815, -0.786334, 0.611593, 1.310556)),
    ],
)
def test_worked_examples(first, expected):
    assert align(VALUES, two_columns(*first), 1, 0, 0).flatten().tolist() == near(expected)


def test_gradients_reach_the_assignments_through_the_statistics():
    assignments = two_columns(0.9, 0.8, 0.2, 0.1).requires_grad_()
    align(VALUES, assignments, 1, 0, 0)[0].backward()
    assert assignments.grad[2].tolist() == near([-0.475043, -0.054608])


def test_with_one_domain_empty_it_is_batch_norm():
    maps, scale, shift = torch.randn(4, 3, 5, 5), torch.rand(3), torch.rand(3)
    expected = F.batch_norm(maps, None, None, scale, shift, training=True)
    torch.testing.assert_close(align(maps, two_columns(1, 1, 1, 1), scale, shift, 1e-5), expected)


def test_it_finds_two_looks_without_being_told_of_them(tiny):
    for look, level in (("dark", 60), ("light", 190)):
        for name, tint in (("red", (30, 0, 0)), ("blue", (0, 0, 30))):
            for number in range(12):
                write_image(f"{look}/{name}/{number}.png", [level + part for part in tint])
    options = tiny | {"source": ["dark", "light"], "steps": 30, "batch_size": 16, "select": "last"}
    run = shiftbench.fit(
        "mda", **options, method={"domains": 2, "adapt_lr": 1e-3, "jitter": 0, "grey": 0, "hue": 0}
    )
    assert run.metrics["domain_ami"] > 0.8
    assert "hidden domains, one a row" in run.report.read_text()


def test_it_resumes_and_leaves_a_plain_classifier(tiny, monkeypatch):
    options = tiny | {"select": "last", "method": {"known_share": 0.5}}
    run = resumed(monkeypatch, "mda", "align", 2, **options)
    assert_same_run(run, shiftbench.fit("mda", **options))
    assert weights(run).keys() == weights(shiftbench.fit("erm", **tiny)).keys()
