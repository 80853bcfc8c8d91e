"""Demo domains that metadata describes: digits in failing light."""

from pathlib import Path

import numpy as np
from PIL import Image

from shiftbench.demodata import built_once, digit_domains
from shiftbench.tasks import DemoData

_SOURCE_HOUR, _TARGET_HOUR = 12, 19
_HOURS = (_SOURCE_HOUR, 15, 17, 18, _TARGET_HOUR, 20)


def _write(root: Path) -> None:
    files = sorted(path for folder in digit_domains()[0] for path in folder.glob("*/*.png"))
    tables = {name: ["path,label,domain,hour"] for name in ("source", "target")}
    for number, file in enumerate(files):
        hour = _SOURCE_HOUR if number % 2 else _HOURS[1 + number // 2 % (len(_HOURS) - 1)]
        dusk = (hour - _SOURCE_HOUR) / (_HOURS[-1] - _SOURCE_HOUR)
        lit = np.asarray(Image.open(file)) * (1 - dusk * np.array([0.85, 0.8, 0.7])) + 20 * dusk
        Image.fromarray(lit.astype(np.uint8)).save(root / f"{number}.png")
        label = file.parent.name if hour in (_SOURCE_HOUR, _TARGET_HOUR) else ""
        row = f"{number}.png,{label},{hour}h,{hour}"
        tables["target" if hour == _TARGET_HOUR else "source"].append(row)
    for name, rows in tables.items():
        (root / f"{name}.csv").write_text("\n".join(rows))


def lit_digits() -> DemoData:
    """Labelled at noon, unlabelled at four later hours, and to be predicted at a fifth."""
    root = built_once("lit-digits", _write)
    return DemoData([root / "source.csv"], [root / "target.csv"], metadata=("hour",))
