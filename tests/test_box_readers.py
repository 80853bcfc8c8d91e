import json
import tempfile
from pathlib import Path

import numpy as np
import pytest
from helpers import prepare, voc_xml, write_file, write_image
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import shiftbench
from shiftbench import InputError
from shiftbench.data import Reading, Resize
from shiftbench.data.pixels import PixelStore
from shiftbench.data.readers import read_detection

NAMES, SIZE = ["cat", "no"], (64, 48)
start, side = st.integers(0, 24), st.integers(1, 24)
box = st.builds(
    lambda n, x, y, w, h: (n, x, y, x + w, y + h), st.sampled_from(NAMES), start, start, side, side
)


def read(path):
    reading = Reading()
    samples = read_detection(Path(path).absolute(), reading)
    scanned = PixelStore(Resize(16, keep_aspect=True)).scan(samples, reading.problems)
    return {Path(sample.path).stem: sample for sample in scanned}, reading.problems


def write_voc(root, images):
    for name, boxes in images.items():
        write_image(Path(root, f"JPEGImages/{name}.jpg"), size=SIZE)
        write_file(Path(root, f"Annotations/{name}.xml"), voc_xml(boxes, SIZE))
    return root


def write_coco(root, images):
    content = {
        "categories": [{"id": 7 - place, "name": name} for place, name in enumerate(NAMES)],
        "images": [
            {
                "id": name,
                "file_name": write_image(Path(root, f"val2017/{name}.jpg"), size=SIZE).name,
            }
            for name in images
        ],
        "annotations": [
            {
                "image_id": name,
                "category_id": 7 - NAMES.index(label),
                "bbox": [x1, y1, x2 - x1, y2 - y1],
            }
            for name, boxes in images.items()
            for label, x1, y1, x2, y2 in boxes
        ],
    }
    return write_file(Path(root, "annotations/instances_val2017.json"), json.dumps(content))


def write_yolo(root, images):
    width, height = SIZE
    for name, boxes in images.items():
        write_image(Path(root, f"images/train/{name}.jpg"), size=SIZE)
        lines = [
            f"{NAMES.index(n)} {(x1 + x2) / 2 / width} {(y1 + y2) / 2 / height} "
            f"{(x2 - x1) / width} {(y2 - y1) / height}"
            for n, x1, y1, x2, y2 in boxes
        ]
        if lines:
            write_file(Path(root, f"labels/train/{name}.txt"), "\r\n".join(lines))
    return write_file(Path(root, "data.yaml"), "names:\n  0: cat\n  1: no\n")


@pytest.mark.parametrize("write", [write_voc, write_coco, write_yolo])
@settings(max_examples=15)
@given(st.lists(box, min_size=1, max_size=4))
def test_every_format_gives_the_same_boxes(write, boxes):
    with tempfile.TemporaryDirectory(dir=".") as root:
        named = write(root, {"a": boxes, "empty": []})
        for path in (root, named):
            samples, problems = read(path)
            assert (problems, samples["empty"].boxes) == ([], ())
            assert samples["a"].class_names == [label for label, *_ in boxes]
            found = [box[1:5] for box in samples["a"].boxes]
            np.testing.assert_allclose(found, [box[1:] for box in boxes], atol=1e-9)


def test_bad_boxes_and_files_are_reported_by_file():
    good = ("cat", 1, 1, 90, 9)
    bad = {
        "nan": ("cat", "nan", 1, 5, 5),
        "flat": ("cat", 3, 1, 3, 5),
        "off": ("cat", 70, 1, 80, 5),
    }
    write_voc(
        "d",
        {name: [box, good] for name, box in bad.items()} | {"cut": [], "resized": [], "big": []},
    )
    write_file("d/Annotations/cut.xml", "<annotation><obj")
    write_file("d/Annotations/resized.xml", voc_xml([good], (640, 480)))
    write_file("d/Annotations/big.xml", " " * 11_000_000)
    write_file("d/Annotations/orphan.xml", voc_xml([]))
    samples, problems = read("d")
    assert sorted(Path(line.partition(":")[0]).stem for line in problems) == sorted(
        [*bad, "cut", "resized", "big", "orphan"]
    )
    assert all(samples[name].boxes == (("cat", 1, 1, 64, 9, False),) for name in bad)
    with pytest.raises(InputError, match="7 files or boxes"):
        prepare("faster-rcnn", source="d")


def test_xml_entities_are_not_expanded():
    write_voc("d", {"a": []})
    write_file(
        "d/Annotations/a.xml", '<!DOCTYPE a [<!ENTITY e "cat">]>' + voc_xml([("&e;", 1, 1, 5, 5)])
    )
    assert "Entities" in read("d")[1][0]


def test_yolo_in_pixels_names_the_line():
    write_yolo("d", {"a": [("cat", 1, 1, 5, 5)]})
    write_file("d/labels/train/a.txt", "0 0.5 0.5 0.1 0.1\n0 20 20 10 10\n")
    assert "a.txt, line 2: coordinates must be fractions" in read("d")[1][0]


@pytest.mark.parametrize(
    ("frame", "corners"), [((40, 20), (0, 0, 10, 5)), ((20, 40), (15, 0, 20, 10))]
)
def test_boxes_follow_exif_whichever_frame_they_were_drawn_in(frame, corners):
    exif = Image.Exif()
    exif[0x0112] = 6
    write_file("d/a.xml", voc_xml([("cat", *corners)], frame))
    Image.new("RGB", (40, 20)).save("d/a.jpg", exif=exif)
    assert read("d")[0]["a"].boxes[0][1:5] == (15, 0, 20, 10)


def test_image_sets_and_difficult_objects():
    write_voc("d", {name: [("cat", 1, 1, 9, 9), ("cat", 5, 5, 20, 20, True)] for name in "abcd"})
    write_file("d/ImageSets/Main/trainval.txt", "a\nb\n")
    write_file("d/ImageSets/Main/test.txt", "c\n")
    data = prepare("faster-rcnn", source="d", target="d")
    assert sorted(Path(s.path).stem for s in data.train) == ["a", "b"]
    assert [[box.difficult for box in s.boxes] for s in data.target] == [[False, True]]
    assert len(read_detection(Path("d"), Reading(images_only=True))) == 4


def test_two_formats_in_one_folder_are_ambiguous():
    write_coco(write_voc("d", {"a": []}), {"a": []})
    with pytest.raises(InputError, match="VOC and COCO"):
        read("d")


@pytest.mark.parametrize(
    "plugin", [p.name for p in shiftbench.plugins() if p.plugin and p.plugin.task == "detection"]
)
def test_images_without_objects_train(plugin):
    write_voc("s", {"a": [("cat", 5, 5, 40, 40)], "b": [], "c": []})
    write_voc("t", {"d": [("cat", 5, 5, 40, 40)], "e": []})
    run = shiftbench.fit(
        plugin, source="s", target="t", backbone="demo", image_size=48, steps=3, batch_size=1
    )
    assert (run.record["images"]["train"], run.metrics["n"]) == (3, 2)
