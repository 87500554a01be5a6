"""Files as instruments, scanners and phones write them, judged by their decoded pixels."""

import io
import shutil
import struct
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image
from pydicom import Dataset, encaps, uid

from ida.data import images
from ida.data.checks import drop_or_refuse_unreadable
from ida.data.images import open_image
from ida.data.inputs import read_domain
from ida.errors import DataError

RGB = np.random.default_rng(0).integers(0, 256, (24, 20, 3), dtype=np.uint8)
GREY, DEEP = RGB[..., :1], RGB.astype("u2") * 16
INFRARED = DEEP[::-1, :, 0]
BANDS = {"photometric": "minisblack", "planarconfig": "contig"}
HEIC = Path(__file__).with_name("turned.heic")
"""128 by 64, white on the left and orange on the right, from a camera held upright."""


@pytest.fixture
def read(tmp_path, workspace):
    """The pixels of the only image in `tmp_path`, by its domain's scale."""

    def pixels():
        domain = drop_or_refuse_unreadable(read_domain(tmp_path), workspace, skip=False)
        (sample,) = domain.samples
        return np.asarray(open_image(sample.path, scale=sample.scale), int)

    return pixels


def with_holes(values, nothing):
    values = values.copy()
    values[:3] = nothing
    return values, {"extratags": [(42113, "s", 0, str(nothing), True)]}


@pytest.mark.parametrize(
    ("values", "options", "expected"),
    [
        (np.dstack([DEEP, INFRARED]), {"photometric": "rgb", "extrasamples": [0]}, RGB),
        (np.dstack([DEEP, INFRARED]), {**BANDS, "extrasamples": [0] * 3}, RGB),
        (DEEP[..., :2], {**BANDS, "extrasamples": [0]}, RGB[..., [0, 1, 0]]),
        (RGB[..., :2], {**BANDS, "extrasamples": [0]}, RGB[..., [0, 1, 0]]),
        (RGB, {**BANDS, "extrasamples": [0, 0]}, RGB),
        (RGB.transpose(2, 0, 1), {**BANDS, "planarconfig": "separate"}, RGB),
        (DEEP.transpose(2, 0, 1), {"imagej": True, "metadata": {"axes": "CYX"}}, RGB),
        (RGB.transpose(2, 0, 1), {"imagej": True, "metadata": {"axes": "CYX"}}, RGB),
        (
            np.stack([DEEP, 0 * DEEP]).transpose(3, 0, 1, 2),
            {"ome": True, "photometric": "minisblack", "metadata": {"axes": "CZYX"}},
            RGB,
        ),
        (*with_holes((GREY[..., 0] / 255).astype("f4"), -9999), GREY),
        (*with_holes(DEEP[..., 0], 65535), GREY),
    ],
    ids=range(11),
)
def test_the_bands_of_a_tiff_are_what_its_tags_say(tmp_path, read, values, options, expected):
    tifffile.imwrite(tmp_path / "a.tif", values, **options)
    assert np.abs(read() - expected)[3:].max() <= 1


def test_a_stack_of_slices_gives_its_first_and_premultiplied_alpha_is_laid_on_white(tmp_path, read):
    file = tmp_path / "a.tif"
    tifffile.imwrite(file, DEEP.transpose(2, 0, 1), imagej=True, metadata={"axes": "ZYX"})
    assert np.abs(read() - GREY).max() <= 1
    half_red = np.full((8, 8, 4), [32768, 0, 0, 32768], "u2")
    tifffile.imwrite(file, half_red, photometric="rgb", extrasamples=[1])
    assert open_image(file).getpixel((0, 0)) == (255, 127, 127)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jp2", imagecodecs.jpeg2k_encode(DEEP, reversible=True)),
        ("a.jp2", imagecodecs.jpeg2k_encode(DEEP, reversible=True, bitspersample=12)),
        ("a.ppm", b"P6 20 24 65535\n" + DEEP.astype(">u2").tobytes()),
        ("a.ppm", b"P6\n# a camera\n20 24\n4095\n" + DEEP.astype(">u2").tobytes()),
    ],
    ids=range(4),
)
def test_twelve_bits_of_colour_are_not_black(tmp_path, read, name, content):
    (tmp_path / name).write_bytes(content)
    assert np.abs(read() - RGB).max() <= 1


def test_an_odd_exif_entry_stops_neither_the_image_nor_its_turn(tmp_path, read):
    entries = struct.pack("<HHIHH", 274, 3, 1, 6, 0) + struct.pack("<HHI", 282, 2, 3) + b"72\0\0"
    exif = b"Exif\0\0II*\0\x08\0\0\0\x02\0" + entries + bytes(4)
    Image.fromarray(np.rot90(GREY[..., 0])).save(tmp_path / "a.jpg", exif=exif, quality=100)
    assert np.abs(read() - GREY).max() <= 2


def test_a_heic_photo_is_turned_once(tmp_path, read):
    shutil.copy(HEIC, tmp_path / "IMG_0001.HEIC")
    pixels = read()
    assert pixels.shape == (128, 64, 3)
    assert np.abs(pixels[[32, 96], 32] - [(255, 255, 255), (200, 100, 0)]).max() <= 5


def scan(file, values, kind="MONOCHROME2", bits=12, packed=None, **entries):
    data = Dataset()
    data.SOPClassUID, data.SOPInstanceUID = uid.SecondaryCaptureImageStorage, "1.2.3"
    data.set_pixel_data(values, kind, bits)
    data.update(entries)
    if packed:
        data.file_meta.TransferSyntaxUID, frame = packed
        data.PixelData = encaps.encapsulate([frame])
        data["PixelData"].VR = "OB"
    data.save_as(file, enforce_file_format=True)


RAMP = np.tile(np.array([0, 1000, 1064, 1255, 3000], "u2"), (8, 1))
WINDOW = {"RescaleSlope": 1, "RescaleIntercept": -1000, "WindowCenter": 128, "WindowWidth": 256}
TABLE = Dataset()
TABLE.LUTDescriptor = [128, 1000, 10]
TABLE.LUTData = (np.arange(128) * 8 + 3).astype("<u2").tobytes()
LOSSLESS = uid.JPEGLosslessSV1, imagecodecs.jpeg8_encode(RAMP, lossless=True, bitspersample=12)


@pytest.mark.parametrize(
    ("values", "options", "expected"),
    [
        (RAMP, WINDOW, [0, 0, 64, 255, 255]),
        (RAMP, {**WINDOW, "kind": "MONOCHROME1"}, [255, 255, 191, 0, 0]),
        (RAMP, {**WINDOW, "packed": LOSSLESS}, [0, 0, 64, 255, 255]),
        (
            RAMP,
            {**WINDOW, "packed": (uid.JPEGLSLossless, imagecodecs.jpegls_encode(RAMP))},
            [0, 0, 64, 255, 255],
        ),
        (
            RAMP.astype("i2") - 1000,
            {"bits": 16, "WindowCenter": [128, 0], "WindowWidth": [256, 9]},
            [0, 0, 64, 255, 255],
        ),
        (np.stack([RAMP, 0 * RAMP]), {}, [0, 62, 66, 78, 187]),
        (RAMP, {"kind": "MONOCHROME1"}, [255, 193, 189, 177, 68]),
        (RAMP, {"WindowWidth": 256}, [0, 62, 66, 78, 187]),
        (RAMP, {"VOILUTSequence": [TABLE]}, [1, 1, 128, 254, 254]),
        (RGB, {"kind": "RGB", "bits": 8}, RGB[0, :, 0].tolist()),
    ],
    ids=range(10),
)
def test_a_dicom_file_is_shown_in_its_own_window(tmp_path, read, values, options, expected):
    scan(tmp_path / "IM0001", values, **options)
    assert read()[0, :, 0].tolist() == expected


def test_a_size_is_read_without_a_pixel_being_decoded(tmp_path):
    scan(tmp_path / "a.dcm", DEEP[..., 0], PixelData=b"xx")
    tifffile.imwrite(tmp_path / "a.tif", DEEP, compression="zlib")
    cut = [(tmp_path / "a.tif").read_bytes()[:-500], imagecodecs.png_encode(DEEP)[:200]]
    for source in (tmp_path / "a.dcm", *map(io.BytesIO, cut)):
        assert images.image_size(source) == (20, 24)
        with pytest.raises(DataError, match="damaged"):
            open_image(source)
    assert images.image_size(HEIC) == (64, 128)
