"""An 8-bit image as upright RGB. It needs only Pillow, so that a model's bundle can hold a copy."""

from contextlib import suppress

from PIL import ExifTags, Image

_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def upright_rgb(image: Image.Image, at_least: int | None = None) -> Image.Image:
    """Turned as EXIF says, and laid on white where it is transparent.

    A JPEG far larger than `at_least` pixels a side decodes at reduced size.
    """
    if at_least:
        image.draft(None, (2 * at_least, 2 * at_least))
    image.load()  # this turns a TIFF already
    if (turn := _TURNS.get(orientation_of(image))) is not None:
        image = image.transpose(turn)
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    image = image.convert("RGB")
    image.info = {}  # so that it is not turned twice
    return image


def orientation_of(image: Image.Image) -> int:
    """`ImageOps.exif_transpose` writes every entry again, and fails on one of an odd type."""
    # Damaged EXIF data raises many kinds of error, and leaves the pixels sound.
    with suppress(Exception):
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    return 1
