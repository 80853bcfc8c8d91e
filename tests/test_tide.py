import pytest
from hypothesis import given
from hypothesis import strategies as st

from shiftbench.metrics import Detections, Objects, tide

KINDS = ("cls", "loc", "both", "dupe", "bkg", "miss")
A, B, C, NOWHERE = ([x, 0, x + 10, 10] for x in (0, 20, 40, 90))
PART_OF_B = [20, 0, 23, 10]


def judge(objects, detections):
    boxes, labels = zip(*objects, strict=True)
    found = [[row[i] for row in detections] for i in (0, 1)]
    scores = [1 - place / 100 for place in range(len(detections))]
    return tide([Objects(boxes, labels, [False] * len(boxes))], [Detections(*found, scores)])


def test_worked_example():
    found = judge([(A, 0), (B, 0), (C, 0)], [(NOWHERE, 0), (A, 0), (PART_OF_B, 0)])
    expected = {"map50": 0.168317, "bkg": 0.168317, "loc": 0.273927, "miss": 0.084158}
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=1e-6)
    assert found["cls"] == found["both"] == found["dupe"] == 0


@pytest.mark.parametrize(
    ("error", "kind"),
    [((B, 0), "cls"), ((PART_OF_B, 0), "both"), ((A, 0), "dupe"), ((NOWHERE, 0), "bkg")],
)
def test_one_error_is_charged_to_one_kind(error, kind):
    found = judge([(A, 0), (C, 0), (B, 1)], [(A, 0), error, (C, 0), (B, 1)])
    gains = {name: found[name] for name in KINDS if found[name]}
    assert gains == {kind: pytest.approx(1 - found["map50"])}


places = st.builds(lambda x, w: [x, 0, x + w, 10], st.integers(0, 20), st.integers(1, 12))
labelled = st.tuples(places, st.integers(0, 2))


@given(st.lists(labelled, min_size=1, max_size=5), st.lists(labelled, max_size=8))
def test_no_repair_passes_a_perfect_score(objects, detections):
    found = judge(objects, detections)
    assert all(0 <= gain <= 1 - found["map50"] + 1e-9 for gain in list(found.values())[1:])
    assert found["false_positives"] >= max(found["dupe"], found["bkg"], found["both"]) - 1e-9
