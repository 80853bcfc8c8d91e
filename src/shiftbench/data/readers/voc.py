"""Pascal VOC annotations and image sets."""

from pathlib import Path
from xml.etree.ElementTree import Element

from defusedxml import DefusedXmlException, ElementTree

from shiftbench.data.readers.walk import child
from shiftbench.data.samples import Box, Split
from shiftbench.errors import InputError
from shiftbench.files import MEGABYTE, check_size, read_text

MAX_ANNOTATION_BYTES = 10 * MEGABYTE

Annotation = tuple[tuple[Box, ...], tuple[float, float] | None]


def _number(element: Element, tag: str) -> float:
    text = (element.findtext(tag) or "").strip()
    try:
        return float(text.replace(",", "."))
    except ValueError:
        raise ValueError(f"<{tag}> is '{text}', not a number") from None


def _box(element: Element) -> Box:
    name = (element.findtext("name") or "").strip()
    if not name:
        raise ValueError("an <object> has no <name>")
    x1, y1, x2, y2 = (_number(element, f"bndbox/{tag}") for tag in ("xmin", "ymin", "xmax", "ymax"))
    difficult = (element.findtext("difficult") or "").strip().lower() in ("1", "true")
    return Box(name, x1, y1, x2, y2, difficult)


def read_voc_file(path: str) -> Annotation:
    """A file's boxes, with corners taken as written, and the image size that it states."""
    try:
        check_size(path, MAX_ANNOTATION_BYTES)
        root = ElementTree.parse(path).getroot()
        if root.tag != "annotation":
            raise ValueError(f"its root is <{root.tag}>, not <annotation>")
        boxes = tuple(map(_box, root.findall("object")))
        stated = all((root.findtext(tag) or "").strip() for tag in ("size/width", "size/height"))
        frame = (_number(root, "size/width"), _number(root, "size/height")) if stated else (0, 0)
    except InputError:
        raise
    except (ElementTree.ParseError, DefusedXmlException, ValueError, LookupError, OSError) as error:
        raise InputError(f"{path}: {error}") from error
    return boxes, frame if all(frame) else None


def read_image_sets(root: Path) -> dict[str, Split]:
    """The split of each image that `ImageSets` lists. `trainval` is all for training."""
    folder = child(root, "ImageSets")
    if folder is None:
        return {}
    folder = child(folder, "Main") or folder
    files: dict[str, Split] = {"test": "test", "train": "train", "val": "val", "trainval": "train"}
    return {
        line.strip(): split
        for name, split in files.items()
        if (path := child(folder, f"{name}.txt"))
        for line in read_text(path, MAX_ANNOTATION_BYTES).split("\n")
        if line.strip()
    }
