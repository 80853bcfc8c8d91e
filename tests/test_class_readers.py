import csv
import io
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import prepare, write_domain, write_file, write_image
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image
from torch.utils.data import TensorDataset
from torchvision.datasets import ImageFolder

import shiftbench
from shiftbench import InputError
from shiftbench.data import Reading
from shiftbench.data.names import name_key
from shiftbench.data.readers import read_classification


def read(path, **hints):
    return read_classification(Path(path).absolute(), Reading(**hints))


def labels(samples):
    return Counter(sample.label for sample in samples)


@pytest.mark.parametrize("level", ["", "images", "train", "Images/TRAIN", "train/images"])
def test_levels_above_the_classes_are_passed_through(level):
    write_domain(Path("d", level), ["cat", "train"], 2)
    assert labels(read("d")) == {"cat": 2, "train": 2}


def test_clutter_is_ignored_and_odd_names_are_not():
    write_domain("d", ["cat"], 1)
    for junk in (".ipynb_checkpoints/a.png", "__MACOSX/cat/a.png", "cat/._0.png", "cat/Thumbs.db"):
        write_image(f"d/{junk}")
    write_file("d/cat/notes.txt", "")
    write_file("d/cat/notes.pdf", "%PDF")
    for name in ("é a.JPG", "no extension", "x.dat", "deeper/1.png"):
        write_image(f"d/chien brûlé/{name}")
    Path("d/fox").symlink_to(write_domain("elsewhere", ["fox"], 2).absolute() / "fox")
    Path("d/cat/loop").symlink_to("..")
    assert labels(read("d")) == {"cat": 1, "chien brûlé": 4, "fox": 2}


def test_classes_match_by_name_not_by_position():
    write_domain("s", ["ant", "back_pack", "Café"])
    write_domain("t", ["Back Pack", "cafe\u0301", "dog"], 2)
    data = prepare(source="s", target="t")
    assert data.classes == ("ant", "back_pack", "Café")
    assert labels(data.target) == {"back_pack": 2, "Café": 2, "dog": 2}


@pytest.mark.parametrize(
    ("first", "second"), [("1-1", "11"), ("-1", "1"), ("1.5", "15"), ("a+", "a")]
)
def test_different_names_stay_apart(first, second):
    assert name_key(first) != name_key(second)


def test_nested_folders_without_class_names_are_unlabelled(colours):
    data = prepare(source=colours["source"], target=write_domain("t", ["monday", "tuesday"], 2))
    assert labels(data.target) == {None: 4}


@pytest.mark.parametrize(
    ("known", "classes"), [(2, ("blue", "green")), (["RED", "blue"], ("blue", "red"))]
)
def test_known_drops_source_classes_only(colours, known, classes):
    data = prepare(**colours, known=known)
    assert data.classes == tuple(sorted(labels(data.train))) == classes
    assert len(data.target) == 39


def test_a_folder_of_domains(colours):
    write_domain("data/dusk")
    data = prepare(data="data", target="Night")
    assert {sample.domain for sample in data.train} == {"day", "dusk"}
    with pytest.raises(InputError, match="Did you mean 'night'"):
        prepare(data="data", target="nigth")
    with pytest.raises(InputError, match="folder of domains"):
        prepare(source="data")


def test_declared_splits_are_honoured():
    for split, count in (("train", 5), ("val", 2), ("test", 3)):
        write_domain(f"d/{split}", count=count)
    data = prepare(source="d", target="d")
    assert [len(part) for part in (data.train, data.validation, data.target)] == [15, 6, 9]


@pytest.mark.parametrize("seed", range(3))
def test_identical_images_never_fall_on_both_sides(colours, seed):
    source, target = colours.values()
    for image in list(source.glob("red/*")):
        shutil.copy(image, source / "blue" / f"copy {image.name}")
        Image.open(image).save(image.with_suffix(".bmp"))
    shutil.copy(target / "green/0.png", source / "green/leak.png")
    data = prepare(**colours, seed=seed, val_fraction=0.4)
    train, validation, test = (
        {np.asarray(Image.open(s.path)).tobytes() for s in part}
        for part in (data.train, data.validation, data.target)
    )
    assert (len(train), len(validation), len(test), len(train | validation | test)) == (
        18,
        12,
        39,
        69,
    )
    assert "10 images have copies under other labels" in " ".join(data.notes)


@pytest.mark.parametrize("first", [0, 1])
def test_lists_give_the_labels_of_the_folders(colours, first):
    for domain in ("day", "night"):
        paths = sorted(Path("data").glob(f"{domain}/*/*"))
        lines = (
            f"{p.relative_to('data')} {first + ['red', 'blue', 'green'].index(p.parent.name)}"
            for p in paths
        )
        write_file(f"lists/{domain}_list.txt", "\r\n".join(lines) + "\n\n")
    assert prepare(data="lists", target="night").fingerprint() == prepare(**colours).fingerprint()


def test_lists_without_folder_names_must_agree_on_numbering():
    for name, first in (("s", 0), ("t", 1)):
        write_file(
            f"{name}.txt",
            "\n".join(f"{write_image(f'{name} {n}.png')} {first + n % 2}" for n in range(4)),
        )
    with pytest.raises(InputError, match="from 1 and the source from 0"):
        prepare(source="s.txt", target="t.txt")
    with pytest.raises(InputError, match="line 2"):
        read(write_file("u.txt", "s 0.png 0\ns 1.png\n"))


CLEAN = "path,label,domain,angle\na/1.png,cat,day,22.5\na/2.png,dog,night,-3\n"


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffMy photos;;;\r\n;;;\r\nPath; LABEL ;Domain;Angle\r\n"
        "a\\1.png;cat;day;22,5\r\n;;;\r\n\r\na\\2.png;dog;night;-3\r\n",
        CLEAN.replace(",", "\t"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("22.5", '"22,5"'),
        CLEAN.replace(",", ", ").replace("\n", ",,\n"),
        "sep=;\n" + CLEAN.replace(",", ";"),
    ],
)
def test_a_spreadsheets_manifest_gives_the_clean_result(text):
    clean = read(write_file("clean.csv", CLEAN), metadata=["angle"])
    assert [(s.label, s.domain, s.metadata) for s in clean] == [
        ("cat", "day", (22.5,)),
        ("dog", "night", (-3,)),
    ]
    assert read(write_file("saved.CSV", text), metadata=["angle"]) == clean


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("22.5", '"1,234"'), "line 2.*decimals or thousands"),
        (CLEAN.replace("22.5", "22,5"), "line 2 has more cells"),
        (CLEAN.replace("-3", "n/a"), "line 3: 'n/a' is not a number"),
        (CLEAN.replace("path", "file"), "'path' column"),
        (CLEAN.replace("domain", "Label"), "2 columns named"),
        (CLEAN.replace("domain", "split"), "line 2: the split 'day'"),
        (CLEAN.replace("cat", '"cat'), "unexpected end"),
    ],
)
def test_an_ambiguous_manifest_names_the_cause(text, message):
    with pytest.raises(InputError, match=message):
        read(write_file("m.csv", text), metadata=["angle"])


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(
        st.tuples(
            st.text('aé ,;"\t|', min_size=1).map(str.strip).filter(bool), st.floats(-1e6, 1e6)
        ),
        min_size=1,
    ),
    st.sampled_from(",;\t"),
)
def test_a_manifest_round_trips(rows, delimiter):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(
        [("label", "x", "path"), *((*row, "a.png") for row in rows)]
    )
    found = read(write_file("m.csv", text.getvalue()), metadata=["x"])
    assert [(sample.label, *sample.metadata) for sample in found] == rows


def test_labels_cannot_be_passed_as_metadata():
    with pytest.raises(InputError, match="target labels"):
        read(write_file("m.csv", "path,label\na.png,1\n"), metadata=["Label"])


def test_python_datasets(toys, colours):
    from_folders = shiftbench.fit("toy", **colours, steps=20)
    target = ImageFolder(colours["target"])
    run = shiftbench.fit("toy", source=ImageFolder(colours["source"]), target=target, steps=20)
    assert run.classes == from_folders.classes
    assert run.metrics["accuracy"] == from_folders.metrics["accuracy"] == 1
    images = torch.eye(3)[:, :, None, None].expand(3, 3, 8, 8) * 0.75 + 0.1
    found = shiftbench.predict(run, TensorDataset(images)).predictions
    assert [row["prediction"] for row in found] == ["red", "green", "blue"]
    with pytest.raises(InputError, match="Remove Normalize"):
        shiftbench.predict(run, TensorDataset(images - 0.5))
