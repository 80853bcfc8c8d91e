"""Synthetic stereo videos: textured cards that drift in front of a slanted wall."""

from pathlib import Path

import numpy as np
from PIL import Image

from shiftbench.demodata import built_once

_HEIGHT, _WIDTH, _MARGIN = 128, 192, 96


def _texture(random: np.random.Generator, coarse: bool) -> np.ndarray:
    size, layers = (_WIDTH + 2 * _MARGIN, _HEIGHT), []
    for cell in (24, 10) if coarse else (16, 6, 3):
        noise = random.integers(0, 256, (size[1] // cell, size[0] // cell, 3), np.uint8)
        layers.append(np.asarray(Image.fromarray(noise).resize(size, Image.Resampling.BICUBIC)))
    return 0.8 * np.mean(layers, 0) + random.uniform(0, 50, 3)


def write_video(folder: Path, frames: int, murky: bool, random: np.random.Generator) -> None:
    """One scene, in `left`, `right` and `disparity`. A murky one is smooth, dim and near."""
    rows, columns = np.mgrid[:_HEIGHT, :_WIDTH]
    depths = np.sort(random.uniform(12, 40, 5) if murky else random.uniform(3, 30, 5))
    cards = [
        (_texture(random, murky), *random.uniform((20, 20, 15, 15, 0.6), (172, 108, 45, 40, 1.5)))
        for _ in depths
    ]
    for frame in range(frames):
        views, truth = np.zeros((2, _HEIGHT, _WIDTH, 3)), np.zeros((_HEIGHT, _WIDTH))
        for place, (texture, x, y, half_width, half_height, speed) in enumerate(cards):
            disparity = np.round(
                depths[place] * (1 if place else 0.5 + 0.5 * rows / _HEIGHT) + 0 * rows
            )
            for side, view in enumerate(views):
                across = (columns + side * disparity - round(speed * frame)).astype(int)
                inside = (abs(across - x) < half_width) & (abs(rows - y) < half_height) | (
                    not place
                )
                view[inside] = texture[rows, (across + _MARGIN) % texture.shape[1]][inside]
                if not side:
                    truth[inside] = disparity[inside]
        if murky:
            views = 0.35 * views + (40, 60, 70) + random.normal(0, 2, views.shape)
        images = (*views.clip(0, 255).astype(np.uint8), (256 * truth).astype(np.uint16))
        for name, pixels in zip(("left", "right", "disparity"), images, strict=True):
            (folder / name).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(folder / name / f"{frame:03}.png", compress_level=1)


def _write(root: Path) -> None:
    random = np.random.default_rng(0)
    for name, scenes, frames in (("clear", 40, 4), ("murky", 4, 20)):
        for scene in range(scenes):
            write_video(root / name / f"{scene:02}", frames, name == "murky", random)


def videos() -> tuple[list[Path], list[Path]]:
    """Short clear scenes as the source, and long murky ones as the target."""
    root = built_once("stereo", _write)
    return [root / "clear"], [root / "murky"]
