"""A sample's picture, in the three sizes that the app shows."""

import hashlib
import io
from typing import Literal

from PIL import Image

from ida.data.domain import Sample
from ida.data.images import MAX_SIDE, Content, UnreadableImage, open_for_display
from ida.data.workers import content_of

Size = Literal["thumbnail", "screen", "original"]

_SIDES = {"thumbnail": 320, "screen": 1600, "original": MAX_SIDE}
_LOSSLESS_PIXELS = 300_000
_JPEG_START = b"\xff\xd8\xff"


def picture(sample: Sample, size: Size, with_metadata: bool = True) -> tuple[bytes, str]:
    """The content and its media type. `original` has every pixel, with no further loss."""
    stored = _unchanged_content(sample)
    if size == "original" and with_metadata and stored.startswith(_JPEG_START):
        return stored, "image/jpeg"
    side = _SIDES[size]
    content = io.BytesIO()
    # Asked for half the side, a JPEG is decoded at no less than the whole.
    image = open_for_display(Content(sample.path, stored), side // 2)
    image.thumbnail((side, side), Image.Resampling.BICUBIC)
    if size == "original" or (size == "screen" and image.width * image.height < _LOSSLESS_PIXELS):
        image.save(content, "PNG", compress_level=1)
        return content.getvalue(), "image/png"
    image.save(content, "JPEG", quality=88, subsampling=0)
    return content.getvalue(), "image/jpeg"


def _unchanged_content(sample: Sample) -> bytes:
    """The answer goes to the content that the project read, so no other may be shown for it."""
    stored = content_of(sample.path).data
    if isinstance(stored, bytes) and hashlib.sha256(stored).hexdigest() == sample.file_digest:
        return stored
    reason = "it has changed" if isinstance(stored, bytes) else "it is missing"
    raise UnreadableImage(f"'{sample.path}'", f"{reason} since the project was opened")
