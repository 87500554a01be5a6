"""Files as instruments, scanners and phones write them, judged by their decoded pixels."""

import io
import shutil
import struct
import sys
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
import pytest
import tifffile
from PIL import Image, ImageFilter
from pydicom import Dataset, encaps, pixels, uid

from ida.data import images
from ida.data.checks import drop_or_refuse_unreadable
from ida.data.decoders import dicom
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


def test_premultiplied_alpha_is_laid_on_white(tmp_path):
    file = tmp_path / "a.tif"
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


def test_without_its_decoder_a_heic_photo_names_the_package(monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(DataError, match="extra 'heic'; run `pip install pillow-heif`"):
        open_image(HEIC)


def group(**entries):
    data = Dataset()
    data.update(entries)
    return [data]


UNITS = GREY[..., 0].astype("i2") - 100
STORED, RESCALE = (UNITS + 1024).astype("u2"), {"RescaleSlope": 1, "RescaleIntercept": -1024}
SOFT = {"WindowCenter": 40, "WindowWidth": 80}
ENHANCED = {
    "PixelValueTransformationSequence": group(**RESCALE),
    "FrameVOILUTSequence": group(**SOFT),
}
YBR = pixels.convert_color_space(RGB, "RGB", "YBR_FULL")
SIGNED, YBR_FULL = (UNITS, {"bits": 16}), (YBR, {"kind": "YBR_FULL", "bits": 8})


def packed(plain, syntax, encode, **options):
    return plain[0], {**plain[1], "packed": (syntax, bytes(encode(plain[0], **options)))}


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (SIGNED, (STORED, RESCALE)),
        (SIGNED, (2 * STORED, {**RESCALE, "RescaleSlope": 0.5})),
        (
            (UNITS, {"bits": 16, "kind": "MONOCHROME1"}),
            (STORED, {**RESCALE, "kind": "MONOCHROME1"}),
        ),
        ((STORED, RESCALE | SOFT), (STORED, {"SharedFunctionalGroupsSequence": group(**ENHANCED)})),
        (
            (STORED, RESCALE | SOFT),
            (
                np.stack([0 * STORED, STORED]),
                {"PerFrameFunctionalGroupsSequence": group() + group(**ENHANCED)},
            ),
        ),
        (YBR_FULL, packed(YBR_FULL, uid.JPEGLSLossless, imagecodecs.jpegls_encode)),
        (SIGNED, packed(SIGNED, uid.HTJ2KLossless, imagecodecs.htj2k_encode, reversible=True)),
        (
            SIGNED,
            packed(
                SIGNED,
                uid.JPEG2000Lossless,
                imagecodecs.jpeg2k_encode,
                reversible=True,
                codecformat="j2k",
            ),
        ),
    ],
    ids=range(8),
)
def test_the_same_tissue_is_the_same_grey_however_it_is_stored(tmp_path, workspace, first, second):
    for name, (values, options) in {"a.dcm": first, "b.dcm": second}.items():
        scan(tmp_path / name, values, **options)
    domain = drop_or_refuse_unreadable(read_domain(tmp_path), workspace, skip=False)
    a, b = (np.asarray(open_image(one.path, scale=one.scale)) for one in domain.samples)
    assert np.array_equal(a, b) and np.ptp(a) > 200


def test_twelve_bits_of_lossy_jpeg_are_decoded(tmp_path, read):
    options = packed(
        (DEEP[..., 0].copy(), {}),
        uid.JPEGExtended12Bit,
        imagecodecs.jpeg8_encode,
        level=100,
        bitspersample=12,
    )
    scan(tmp_path / "a.dcm", options[0], **options[1])
    assert np.abs(read() - GREY).max() <= 1


SAMPLES = Path(pydicom.__file__).parent / "data" / "test_files"


@pytest.mark.filterwarnings("ignore")
def test_pydicoms_own_samples_decode_as_it_decodes_them():
    compared = 0
    for file in sorted(SAMPLES.glob("*.dcm")):
        try:
            data = pydicom.dcmread(file)
            is_coded = dicom.is_available(data.file_meta.TransferSyntaxUID)
            # Its small MR image comes in every syntax, also in those that it cannot decode itself.
            twin = SAMPLES / "MR_small.dcm" if is_coded and "MR_small" in file.name else data
            expected = pixels.pixel_array(
                twin, index=0, decoding_plugin="pillow" * (is_coded and twin is data)
            )
        except Exception:  # it holds no image, or is damaged on purpose
            continue
        assert np.array_equal(dicom._frame(data, 0), expected), file.name
        compared += 1
    assert compared > 40


PALETTE = np.arange(768).reshape(256, 3).T.astype("u2") % 251 * 257


@pytest.mark.parametrize(
    "how", [{"bigtiff": True, "byteorder": ">"}, {"compression": "lzma"}], ids=str
)
@pytest.mark.parametrize(
    ("values", "options", "expected"),
    [
        (RGB, {"photometric": "rgb"}, RGB),
        (GREY[..., 0], {"photometric": "miniswhite"}, 255 - GREY),
        (GREY[..., 0] > 99, {"photometric": "minisblack"}, 255 * (GREY > 99)),
        (GREY[..., 0], {"colormap": PALETTE}, PALETTE.T[GREY[..., 0]] >> 8),
        (np.dstack([255 - RGB, 0 * GREY]), {"photometric": "separated"}, RGB),
    ],
    ids=["rgb", "white is zero", "bilevel", "palette", "cmyk"],
)
def test_any_kind_of_tiff_is_read_in_any_container(tmp_path, read, values, options, expected, how):
    tifffile.imwrite(tmp_path / "a.tif", values, **options, **how)
    assert not (read() - expected).any()


@pytest.mark.parametrize("compression", ["jpeg", "jpeg2000", "webp", "jpegxl", "png", "zstd"])
def test_a_tiff_is_read_in_any_compression(tmp_path, read, compression):
    values = np.full((32, 32, 3), (200, 100, 20), "u1")
    tifffile.imwrite(tmp_path / "a.tif", values, photometric="rgb", compression=compression)
    assert np.abs(read() - values).max() <= 3


@pytest.mark.parametrize(
    "options", [{}, {"progressive": True}, {"restart_marker_blocks": 2}], ids=str
)
def test_a_jpeg_may_lack_its_end_marker_but_no_pixel(options):
    Image.fromarray(np.tile(RGB, (2, 3, 1))).save(file := io.BytesIO(), "JPEG", **options)
    whole = file.getvalue()
    for sound in (whole[:-2], whole[:-1], whole + b"more \xff\xda of a camera's"):
        assert open_image(io.BytesIO(sound)) == open_image(io.BytesIO(whole))
    restart = [whole.rindex(b"\xff\xd0")] if "restart_marker_blocks" in options else []
    for length in (len(whole) - 8, len(whole) - 100, len(whole) * 2 // 3, *restart):
        with pytest.raises(DataError, match="damaged"):
            open_image(io.BytesIO(whole[:length]))


def focus_stack(sharp, count=7):
    """With more noise than detail in its blurred slices."""
    board = Image.fromarray(np.kron(GREY[:6, :6, 0], np.ones((8, 8), "u1")))
    slices = [board.filter(ImageFilter.GaussianBlur(2 * abs(z - sharp))) for z in range(count)]
    noise = np.random.default_rng(0).normal(0, 6, (count, 48, 48))
    return (np.stack(slices) + noise).clip(0, 255).astype("u1")


@pytest.mark.parametrize("sharp", [0, 2, 6])
@pytest.mark.parametrize(
    "write",
    [
        lambda file, z: tifffile.imwrite(file, z, imagej=True, metadata={"axes": "ZYX"}),
        lambda file, z: tifffile.imwrite(
            file, np.stack([z] * 3), ome=True, photometric="minisblack", metadata={"axes": "CZYX"}
        ),
        lambda file, z: tifffile.imwrite(file, z, volumetric=True, tile=(16, 16, 16)),
        lambda file, z: Image.fromarray(z[0]).save(
            file, save_all=True, append_images=map(Image.fromarray, z[1:])
        ),
        lambda file, z: scan(file, z, bits=8),
    ],
    ids=["imagej", "ome", "volume", "pages", "dicom"],
)
def test_a_stack_gives_its_sharpest_slice(tmp_path, read, write, sharp):
    write(tmp_path / "a.tif", stack := focus_stack(sharp))
    assert np.array_equal(read()[..., 0], stack[sharp])
    assert images.image_facts(tmp_path / "a.tif").slices == 7


def test_a_thumbnail_is_no_slice(tmp_path, read):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(focus_stack(0)[6], metadata=None)
        file.write(GREY[..., 0], subfiletype=1, metadata=None)
    assert read().shape == (48, 48, 3) and images.image_facts(tmp_path / "a.tif").slices == 1


def test_the_largest_phone_photo_is_decoded_at_an_eighth():
    Image.new("L", (16320, 12240), 90).save(file := io.BytesIO(), "JPEG")
    assert open_image(file, 224).size == (2040, 1530)
    assert images.pixels_held(file, 224) == 2040 * 1530
