import io
import os
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from helpers import prepare, write_domain, write_image
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from shiftbench import InputError, TrainingError
from shiftbench.data import Box, Resize, Sample, pixels
from shiftbench.data.boxes import turn_upright
from shiftbench.data.decode import decode


def saved(image, kind, **options):
    content = io.BytesIO()
    image.save(content, kind, **options)
    return content.getvalue()


def with_orientation(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


@pytest.mark.parametrize(
    ("mode", "kind"),
    [("RGB", k) for k in ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "PPM", "GIF")]
    + [("CMYK", "JPEG"), ("CMYK", "TIFF"), ("P", "PNG"), ("L", "PPM"), ("L", "JPEG"), ("1", "PNG")],
)
def test_formats_keep_their_colour(mode, kind):
    colour = (255, 255, 255) if mode in "1L" else (204, 51, 0)
    found = decode(saved(Image.new("RGB", (8, 6), colour).convert(mode), kind))
    assert found.size == (8, 6)
    assert found.image.getpixel((3, 3)) == pytest.approx(colour, abs=4)


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "PPM"])
def test_sixteen_bits_are_scaled_not_clipped(kind):
    image = Image.fromarray(np.array([[300, 20000, 65535]], dtype=np.uint16))
    assert np.asarray(decode(saved(image, kind)).image)[0, :, 0].tolist() == [1, 78, 255]


@pytest.mark.parametrize(
    ("mode", "options"), [("RGBA", {}), ("LA", {}), ("P", {"transparency": 0})]
)
def test_transparency_is_white(mode, options):
    content = saved(Image.new(mode, (4, 4)), "PNG", **options)
    assert decode(content).image.getpixel((0, 0)) == (255, 255, 255)


@pytest.mark.parametrize("kind", ["JPEG", "WEBP", "PNG", "TIFF"])
def test_exif_orientation_is_applied(kind):
    image = Image.new("RGB", (40, 20), "white")
    image.paste("black", (0, 0, 20, 20))
    found = decode(saved(image, kind, exif=with_orientation(6)))
    assert found.size == found.image.size == (20, 40)
    assert found.image.getpixel((10, 5))[0] < 30 < 220 < found.image.getpixel((10, 35))[0]


@given(st.integers(5, 8), st.integers(0, 20), st.integers(0, 10), st.integers(1, 9))
def test_boxes_turn_with_their_pixels(orientation, x, y, side):
    corners, image = (x, y, x + side + 1, y + side), Image.new("L", (30, 20))
    image.paste(255, corners)
    image.getexif()[0x0112] = orientation
    upright = ImageOps.exif_transpose(image)
    assert turn_upright(Box("a", *corners), orientation, upright.size)[1:5] == upright.getbbox()


@given(st.integers(1, 9000), st.integers(1, 9000))
def test_detection_sizes_are_bounded(width, height):
    size = Resize(600, keep_aspect=True).of(width, height)
    assert 1 <= min(size) <= 600
    assert max(size) <= 1333
    assert min(size) == 600 or max(size) == 1333


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [12_500, 60_000])
def test_a_huge_image_is_refused_from_its_header(side):
    content = bytearray(saved(Image.new("L", (1, 1)), "PNG"))
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    with pytest.raises(InputError, match="150 megapixels"):
        decode(bytes(content))


def test_float_pixels_are_refused():
    with pytest.raises(InputError, match="32-bit"):
        decode(saved(Image.new("F", (2, 2)), "TIFF"))


def test_every_unreadable_file_is_listed_or_counted(colours):
    whole = saved(Image.open(write_image("big.png", size=(200, 200))), "JPEG")
    (colours["source"] / "red/half.jpg").write_bytes(whole[: len(whole) // 2])
    (colours["target"] / "red/empty.png").touch()
    (colours["target"] / "red/gone.png").symlink_to("nowhere")
    with (colours["target"] / "red/vast.jpg").open("wb") as file:
        file.truncate(600 * 10**6)
    with pytest.raises(InputError) as error:
        prepare(**colours)
    for part in ("half.jpg", "empty.png", "gone.png", "limit of 500 MB", "--skip-unreadable"):
        assert part in str(error.value)
    data = prepare(**colours, skip_unreadable=True)
    assert (len(data.skipped), len(data.target), len(data.train + data.validation)) == (4, 39, 30)


@pytest.fixture
def store(monkeypatch):
    monkeypatch.setenv("SHIFTBENCH_CACHE", "cache")
    return pixels.PixelStore(Resize(16))


def scan(store, folder):
    return store.scan([Sample(str(path)) for path in sorted(Path(folder).rglob("*.png"))], [])


def cached_files():
    return [path for path in Path("cache").rglob("*") if path.is_file()]


def test_an_image_is_decoded_once_wherever_it_moves(store, monkeypatch):
    (first,) = scan(store, write_image("a/x.png").parent)
    expected = store.read(first)
    os.rename("a", "b")
    monkeypatch.setattr(pixels, "decode", None)
    np.testing.assert_array_equal(store.read(*scan(store, "b")), expected)


def test_a_changed_image_or_damaged_entry_is_decoded_again(store):
    scan(store, write_image("a/x.png", (40, 40, 40)).parent)
    (sample,) = scan(store, write_image("a/x.png", (200, 200, 200)).parent)
    for entry in cached_files():
        entry.write_bytes(entry.read_bytes()[:100])
    assert store.read(sample).mean() == pytest.approx(200, abs=3)
    write_image("a/x.png", (90, 90, 90))
    with pytest.raises(TrainingError, match="changed while"):
        store.read(sample)


def test_the_cache_stays_within_its_limit_and_evicts_the_oldest(store, monkeypatch):
    monkeypatch.setenv("SHIFTBENCH_CACHE_GB", "0.00001")
    scan(store, write_domain("old"))
    for entry in cached_files():
        os.utime(entry, (0, 0))
    samples = scan(store, write_domain("new"))
    assert 9000 < sum(path.stat().st_size for path in cached_files()) <= 10_000
    assert {path.name for path in cached_files()} < {sample.key for sample in samples}
    assert [store.read(sample).mean((0, 1)).argmax() for sample in samples] == [2] * 10 + [
        1
    ] * 10 + [0] * 10
