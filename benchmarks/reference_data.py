"""The readers and the VOC scorer on public data.

Usage: python benchmarks/reference_data.py DATA, after `pip install tidecv`

DATA holds `pacs/`, `pacs-lists/` (its official splits) and `voc100/`: Padilla et al.'s 100 VOC 2012
images, with `images/`, `voc/`, `yolo/`, `coco-v1/`, `coco-v2/` and `detections/coco_dets.json`.
"""

import json
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import tidecv

from shiftbench.data import Reading, Sample
from shiftbench.data.pixels import PixelStore
from shiftbench.tasks.classification import ClassificationTask
from shiftbench.tasks.detection import DetectionTask

TASK = DetectionTask()


def read_boxes(path: Path) -> dict[str, Sample]:
    reading = Reading()
    samples = PixelStore(TASK.resize(32)).scan(TASK.read(path, reading), reading.problems)
    if reading.problems:
        raise SystemExit("\n".join(reading.problems))
    return {Path(sample.path).name: sample for sample in samples}


def compare_formats(root: Path, voc: dict[str, Sample]) -> None:
    def listed(samples: dict[str, Sample]) -> list[tuple]:
        boxes = [(name, *box[:5]) for name, sample in samples.items() for box in sample.boxes]
        return sorted(boxes, key=lambda row: (row[:2], np.round(row[2:]).tolist()))

    for form in ("coco-v1", "coco-v2", "yolo"):
        ours, theirs = listed(voc), listed(read_boxes(root / form))
        same = [row[:2] for row in ours] == [row[:2] for row in theirs]
        gap = np.abs(np.subtract([row[2:] for row in ours], [row[2:] for row in theirs])).max()
        print(f"{form}: {len(theirs)} boxes, same classes as VOC: {same}, within {gap:.4f} pixels")


def read_detections(root: Path, voc: dict[str, Sample]) -> tuple[list[dict], list[str]]:
    content = json.loads((root / "detections/coco_dets.json").read_text())
    classes = [entry["name"] for entry in sorted(content["categories"], key=lambda c: c["id"])]
    # The file leaves out the images in which nothing was detected.
    found = {name: {"boxes": [], "labels": [], "scores": []} for name in voc}
    names = {image["id"]: image["file_name"] for image in content["images"]}
    for entry in content["annotations"]:
        (x, y, width, height), image = entry["bbox"], found[names[entry["image_id"]]]
        image["boxes"].append([x, y, x + width, y + height])
        image["labels"].append(entry["category_id"])
        image["scores"].append(entry["score"])
    return list(found.values()), classes


def compare_tide(truth: list[Sample], found: list[dict], classes: list[str]) -> None:
    def corner_and_size(box: list[float]) -> list[float]:
        return [box[0], box[1], box[2] - box[0], box[3] - box[1]]

    objects, detections, peer = tidecv.Data("objects"), tidecv.Data("detections"), tidecv.TIDE()
    for image, (sample, own) in enumerate(zip(truth, found, strict=True)):
        for box in sample.boxes:
            objects.add_ground_truth(image, classes.index(box.label), corner_and_size(box[1:5]))
        for box, label, score in zip(own["boxes"], own["labels"], own["scores"], strict=True):
            detections.add_detection(image, label, score, corner_and_size(box))
    base = peer.evaluate(objects, detections, mode=peer.BOX).ap
    errors = peer.get_main_errors()["detections"] | peer.get_special_errors()["detections"]
    ours = TASK.diagnose(truth, found, classes)
    for (name, value), theirs in zip(ours.items(), [base, *errors.values()], strict=True):
        print(f"{name:22}{100 * value:8.4f}   tidecv {theirs:8.4f}")


def score_detections(root: Path, voc: dict[str, Sample]) -> None:
    (found, classes), honoured = read_detections(root, voc), list(voc.values())
    ordinary = [replace(s, boxes=[b._replace(difficult=False) for b in s.boxes]) for s in honoured]
    compare_tide(ordinary, found, classes)
    for name, truth in (("honoured", honoured), ("counted as ordinary", ordinary)):
        metrics = TASK.score(truth, found, classes).metrics
        print(
            f"difficult {name}: 11-point {metrics['map50']:.4f}, area {metrics['map50_area']:.4f}"
        )


def compare_pacs(data: Path) -> None:
    for folder in sorted((data / "pacs").iterdir()):
        listing = data / "pacs-lists" / f"{folder.name}_test_kfold.txt"
        in_folders, in_list = (
            {(sample.path, sample.label) for sample in ClassificationTask().read(path, Reading())}
            for path in (folder, listing)
        )
        print(f"PACS {folder.name}: {len(in_list)} images, same labels: {in_folders == in_list}")


if __name__ == "__main__":
    data = Path(sys.argv[1]).resolve()
    voc = read_boxes(data / "voc100/voc")
    compare_formats(data / "voc100", voc)
    score_detections(data / "voc100", voc)
    compare_pacs(data)
