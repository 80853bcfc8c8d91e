"""`omla`, trained on its synthetic scenes, along a murky stream and on Middlebury's motorcycle.

The real pair, which scikit-image ships, is shown again and again, and scored on each arrival.
Usage: python benchmarks/stereo_streams.py OUT
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image
from skimage.data import stereo_motorcycle

import shiftbench
from shiftbench_online.stereo.demo import videos

REPEATS = 50

if __name__ == "__main__":
    out, (source, target) = Path(sys.argv[1]), videos()
    run = shiftbench.fit("omla", source=source, target=target, out=out / "run")
    for role, pixels in zip(("left", "right", "disparity"), stereo_motorcycle(), strict=True):
        (out / "motorcycle" / role).mkdir(parents=True, exist_ok=True)
        for frame in (out / "motorcycle" / role / str(number) for number in range(REPEATS)):
            if role == "disparity":
                np.save(frame, pixels)
            else:
                Image.fromarray(pixels).save(frame.with_suffix(".bmp"))
    real = shiftbench.evaluate(run, out / "motorcycle").metrics
    for name, metrics in (("murky", run.metrics), ("motorcycle", real)):
        for key in ("error_px", "disparity_accuracy"):
            print(f"{name:12}{key:20}{metrics[f'source_only_{key}']:8.3f}{metrics[key]:8.3f}")
