"""Each benchmark on a miniature of its published layout."""

import json
from collections import Counter

import pytest
from helpers import prepare, voc_xml, write_domain, write_file, write_image

from shiftbench import InputError


def sizes(data):
    return len(data.train), len(data.validation), len(data.target)


def write_list(path, root, images):
    lines = (f"{image.relative_to(root)} {1 + (image.parent.name == 'dog')}" for image in images)
    write_file(path, "\n".join(lines))


def test_pacs_uses_its_official_splits_when_they_are_there():
    domains = ("art_painting", "cartoon", "photo", "sketch")
    folders = {name: write_domain(f"d/kfold/{name}", ["cat", "dog"], 4) for name in domains}
    assert sizes(prepare(data="d", benchmark="pacs", target="sketch")) == (24, 0, 8)
    for name, folder in folders.items():
        for split, pattern in (("train", "[012]"), ("crossval", "3"), ("test", "*")):
            write_list(
                f"d/splits/{name}_{split}_kfold.txt", "d/kfold", folder.glob(f"*/{pattern}.png")
            )
    assert sizes(prepare(data="d", benchmark="pacs", target="sketch")) == (18, 6, 8)


def test_domainnet_scores_the_test_list():
    for name in ("real", "sketch"):
        folder = write_domain(f"d/{name}", ["cat", "dog"], 4)
        write_list(f"d/{name}_train.txt", "d", folder.glob("*/[012].png"))
        write_list(f"d/{name}_test.txt", "d", folder.glob("*/3.png"))
    data = prepare(data="d", benchmark="domainnet", source="real", target="sketch")
    assert (*sizes(data), len(data.unlabelled)) == (6, 0, 2, 6)


def test_vlcs_in_both_layouts():
    for split, count in (("train", 3), ("crossval", 1), ("test", 2), ("full", 6)):
        write_domain(f"d/VLCS/CALTECH/{split}", ["0", "3"], count)
    write_domain("d/VLCS/SUN09", ["bird", "dog"], 4)
    data = prepare(data="d", benchmark="vlcs", source="caltech", target="sun")
    assert (data.classes, sizes(data)) == (("bird", "dog"), (6, 2, 8))


@pytest.mark.parametrize(
    ("benchmark", "folders", "target"),
    [
        ("office-31", ["amazon/images", "dslr/images", "webcam/images"], "dslr"),
        ("office-home", ["Art", "Clipart", "Product", "Real World"], "real_world"),
    ],
)
def test_office(benchmark, folders, target):
    for folder in folders:
        write_domain(f"d/{folder}", ["Alarm_Clock", "Bike"], 2)
    assert sizes(prepare(data="d", benchmark=benchmark, target=target)) == (
        4 * len(folders) - 4,
        0,
        4,
    )


def test_voc_to_comic():
    for folder in ("VOCdevkit/VOC2007", "VOCdevkit/VOC2012", "comic"):
        for name, split in (("a", "trainval"), ("b", "test")):
            write_image(f"d/{folder}/JPEGImages/{name}.jpg")
            write_file(f"d/{folder}/Annotations/{name}.xml", voc_xml([("cat", 1, 1, 9, 9)]))
            write_file(f"d/{folder}/ImageSets/Main/{split}.txt", name)
    assert sizes(prepare("faster-rcnn", data="d", benchmark="voc-artistic", target="comic")) == (
        2,
        0,
        1,
    )
    with pytest.raises(InputError, match="another task"):
        prepare(data="d", benchmark="voc-artistic", target="comic")


def test_cityscapes_to_foggy():
    objects = [
        {"label": n, "polygon": [[2, 3], [9, 4], [5, 12]]} for n in ("car", "road", "cargroup")
    ]
    for split in ("train", "val"):
        write_file(
            f"d/gtFine/{split}/ulm/ulm_1_gtFine_polygons.json", json.dumps({"objects": objects})
        )
        write_image(f"d/leftImg8bit/{split}/ulm/ulm_1_leftImg8bit.png")
        for beta in ("0.01", "0.02"):
            write_image(f"d/leftImg8bit_foggy/{split}/ulm/ulm_1_leftImg8bit_foggy_beta_{beta}.png")
    data = prepare("faster-rcnn", data="d", benchmark="cityscapes")
    assert sizes(data) == (1, 0, 1)
    assert data.target[0].path.endswith("val/ulm/ulm_1_leftImg8bit_foggy_beta_0.02.png")
    assert data.target[0].boxes == (("car", 2, 3, 9, 12, False), ("car", 2, 3, 9, 12, True))


def test_rod_leaves_out_depth_and_masks():
    for root in ("rgbd-dataset", "arid_40k_dataset_crops"):
        for name in ("apple", "ball"):
            for kind in ("crop", "depthcrop", "maskcrop"):
                write_image(f"d/{root}/{name}/{name}_1/{name}_1_1_1_{kind}.png")
    assert sizes(prepare(data="d", benchmark="rod")) == (2, 0, 2)


def test_core50_goes_from_indoor_to_outdoor_sessions():
    for session in range(1, 12):
        write_domain(f"d/core50_128x128/s{session}", ["o2", "o10"], 1)
    data = prepare(data="d", benchmark="core50", val_fraction=0)
    assert data.classes == ("o02", "o10")
    assert Counter(sample.path.split("/")[-3] for sample in data.target) == {
        "s4": 2,
        "s10": 2,
        "s11": 2,
    }


def test_a_package_can_add_a_benchmark(toys, colours):
    assert sizes(prepare(data="data", benchmark="toy-benchmark")) == (27, 3, 39)
