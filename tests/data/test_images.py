import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from ida.data.images import MAX_PIXELS, image_facts, open_image, tinted
from ida.errors import DataError

ORANGE, WHITE = (200, 100, 0), (255, 255, 255)


def saved(image, format, **options):
    stream = io.BytesIO()
    image.save(stream, format, **options)
    stream.seek(0)
    return stream


@pytest.mark.parametrize(
    ("mode", "value", "format", "expected"),
    [
        *[("RGB", ORANGE, format, ORANGE) for format in ("JPEG", "PNG", "WEBP", "TIFF", "BMP")],
        ("RGB", ORANGE, "JPEG2000", ORANGE),
        ("P", ORANGE, "GIF", ORANGE),
        ("P", ORANGE, "PNG", ORANGE),
        ("1", 1, "PNG", WHITE),
        ("L", 70, "JPEG", (70, 70, 70)),
        ("LA", (0, 0), "PNG", WHITE),
        ("RGBA", (0, 0, 0, 0), "WEBP", WHITE),
        ("RGBA", (0, 0, 255, 128), "PNG", (127, 127, 255)),
        ("CMYK", (55, 155, 255, 0), "JPEG", ORANGE),
        ("CMYK", (55, 155, 255, 0), "TIFF", ORANGE),
        ("I;16", 70 * 257, "PNG", (70, 70, 70)),
        ("I;16B", 0x4646, "TIFF", (70, 70, 70)),
        ("I", 70 * 257, "TIFF", (70, 70, 70)),
        ("F", 0.2, "TIFF", (51, 51, 51)),
    ],
)
def test_every_format_and_mode_gives_its_colour(mode, value, format, expected):
    image = open_image(saved(Image.new(mode, (16, 16), value), format))
    assert image.mode == "RGB"
    assert image.getpixel((8, 8)) == pytest.approx(expected, abs=2)


def test_a_transparent_palette_entry_is_white():
    stream = saved(Image.new("P", (4, 4), ORANGE), "PNG", transparency=0)
    assert open_image(stream).getpixel((0, 0)) == WHITE


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_exif_rotation_is_applied(format):
    image, exif = Image.new("RGB", (32, 16)), Image.Exif()
    image.paste(WHITE, (0, 0, 16, 16))
    exif[0x0112] = 6
    upright = open_image(saved(image, format, exif=exif))
    assert upright.size == (16, 32)
    assert upright.getpixel((8, 4))[0] > 240 > 15 > upright.getpixel((8, 28))[0]


def test_a_large_jpeg_decodes_at_reduced_size_but_a_callers_image_is_left_alone(tmp_path):
    Image.new("RGB", (256, 256), ORANGE).save(tmp_path / "a.jpg")
    assert open_image(tmp_path / "a.jpg", at_least=32).size == (64, 64)
    assert image_facts(tmp_path / "a.jpg") == (256, 256, None, 1)
    with Image.open(tmp_path / "a.jpg") as mine:
        open_image(mine, at_least=32)
        assert mine.size == (256, 256)


@pytest.mark.parametrize(
    ("size", "message"),
    [
        ((10_000, MAX_PIXELS // 10_000 + 1), "limit of 120,000,000 pixels"),
        ((10_000, 100_000), "limit of 120,000,000 pixels"),
        ((100_000_000, 1), "100,000,000 by 1 pixels, past the limit of 100,000 a side"),
        ((1, 100_001), "limit of 100,000 a side"),
    ],
)
def test_the_size_limits_are_refused_from_the_header_alone(size, message):
    png = saved(Image.new("1", (1, 1)), "PNG").getvalue()
    header = b"IHDR" + struct.pack(">II", *size) + png[24:29]
    claimed = png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]
    with pytest.raises(DataError, match=message):
        open_image(io.BytesIO(claimed))


def test_whatever_is_not_a_readable_image_is_a_data_error(tmp_path):
    noise = np.random.default_rng(0).integers(256, size=(64, 64), dtype=np.uint8)
    cut = saved(Image.fromarray(noise), "JPEG").getvalue()[:-500]
    for source, reason in [
        (tmp_path / "gone.jpg", r"gone\.jpg': the file is missing"),
        (tmp_path, "is a directory"),
        (io.BytesIO(b"<html>"), "not a JPEG"),
        (saved(Image.new("L", (4, 4)), "EPS"), "not a JPEG"),
        (io.BytesIO(cut), "damaged"),
        (Image.open(io.BytesIO(cut)), "damaged"),
        (Image.new("RGB", (0, 0)), "no pixels"),
    ]:
        with pytest.raises(DataError, match=reason):
            open_image(source)


def test_a_tint_is_grey_times_the_colour():
    assert tinted(Image.new("RGB", (1, 1), (80, 80, 80)), "yellow").getpixel((0, 0)) == (80, 80, 0)
