"""Images/s of embedding a folder from an empty cache, against a plain float32 timm loop.

Both read and decode the files. Usage: python benchmarks/embed_speed.py CLASS_FOLDERS
"""

import os
import sys
import tempfile
import time
from statistics import median

import timm
import torch
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

from shiftbench.data import ImageSet, Resize, Sample
from shiftbench.data.pixels import PixelStore
from shiftbench.engine.features import embed
from shiftbench.engine.hardware import keep_freed_memory
from shiftbench.engine.world import World
from shiftbench.nn import Encoder, has_native_bf16
from shiftbench.nn.backbone import BackboneSpec

BACKBONE, SIZE, IMAGES, ROUNDS = "vit_small_patch14_dinov2.lvd142m", 224, 128, 3
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


@torch.no_grad()
def plain(folder: datasets.ImageFolder) -> float:
    model = timm.create_model(BACKBONE, pretrained=True, img_size=SIZE).eval().to(DEVICE)
    started = time.perf_counter()
    for images, _ in DataLoader(folder, 32):
        model(images.to(DEVICE)).cpu()
    return len(folder) / (time.perf_counter() - started)


def ours(folder: datasets.ImageFolder, dtype: torch.dtype) -> float:
    encoder = Encoder(BackboneSpec.of(BACKBONE), SIZE, dtype, pretrained=True)
    with tempfile.TemporaryDirectory() as os.environ["SHIFTBENCH_CACHE"]:
        started, store = time.perf_counter(), PixelStore(Resize(SIZE))
        samples = store.scan([Sample(path) for path, _ in folder.samples], [])
        embed(encoder, ImageSet(samples, (), store), World(DEVICE))
        return len(folder) / (time.perf_counter() - started)


if __name__ == "__main__":
    steps = [transforms.Resize((SIZE, SIZE)), transforms.ToTensor()]
    normalise = transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    files = datasets.ImageFolder(sys.argv[1], transforms.Compose([*steps, normalise]))
    del files.samples[IMAGES:]
    rates = {"plain loop, float32": [plain(files) for _ in range(ROUNDS)]}
    keep_freed_memory()  # As every command does. It cannot be undone, so the plain loop goes first.
    default = torch.bfloat16 if has_native_bf16(DEVICE) else torch.float32
    for name, dtype in (("ours, float32", torch.float32), ("ours, default precision", default)):
        rates[name] = [ours(files, dtype) for _ in range(ROUNDS)]
    for name, found in rates.items():
        ratio = median(found) / median(rates["plain loop, float32"])
        print(f"{name:24}{median(found):7.1f} images/s {ratio:5.2f}x")
