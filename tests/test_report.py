"""The figures of a run's page."""

from hypothesis import given
from hypothesis import strategies as st

import shiftbench
from shiftbench.report import charts
from shiftbench.report.diagnosis import confusion, histogram


def test_confusions_count_only_labelled_images():
    pairs = [("a", "a"), ("a", "b"), ("a", "b"), ("unknown", "a"), (None, "c")]
    found = confusion(pairs, "abc")
    assert found.columns == ["a", "b", "unknown"]
    assert found.rows == {
        "a": [(1, 1 / 3), (2, 2 / 3), (0, 0)],
        "unknown": [(1, 1), (0, 0), (0, 0)],
    }


def test_of_many_classes_the_most_confused_are_shown():
    classes = [str(number) for number in range(100)]
    found = confusion([*zip(classes, classes, strict=True), ("98", "99")], classes)
    assert (found.columns[-2:], found.hidden) == (["98", "99"], 68)


@given(st.lists(st.floats(-1e9, 1e9), min_size=1), st.floats(-1e9, 1e9))
def test_a_histogram_and_its_threshold_stay_in_the_frame(scores, threshold):
    found = histogram({"all": scores}, threshold)
    (outline,) = found.outlines.values()
    assert all(charts.TOP <= y <= charts.BOTTOM for _, y in outline)
    assert charts.LEFT <= found.threshold_x <= charts.RIGHT + 1e-6


def test_an_open_set_page_has_every_part(toys, colours):
    page = shiftbench.fit("toy-episodes", **colours, known=2).report.read_text()
    for part in (
        "Confusions",
        "unknown classes (13)",
        "dashed threshold, -0.3",
        "Images called unknown",
    ):
        assert part in page
    assert "<h2>Mistakes" not in page
    assert "<h2>Mistakes" in shiftbench.fit("toy-stream", **colours).report.read_text()
