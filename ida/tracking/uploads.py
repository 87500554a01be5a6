"""Images that arrive in requests: the limits on them, and scoring them within bounded memory."""

import io
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from PIL import Image

from ida.data.images import PastLimit, UnreadableImage, image_size, pixels_held
from ida.errors import DataError
from ida.models.model import Model, Scores

MOST_IMAGES = 256
"""In a request."""
MOST_PIXELS = 65_000_000
"""That are held in memory at once. A JPEG holds few, as it is decoded at a reduced size."""
MOST_PIXELS_IN_ALL = 1_000_000_000
"""In a request."""
_LARGEST_CANVAS = 512
BATCH = 16


class TooLarge(DataError):
    """A request is past one of the limits."""


class Upload(NamedTuple):
    content: bytes
    pixels: int
    """Held while it is decoded."""
    stored: int
    """The pixels of the file."""


def checked_uploads(contents: Sequence[bytes | DataError]) -> list[Upload | DataError]:
    """From the files' headers, with nothing decoded. A fault of the whole request is raised."""
    if len(contents) > MOST_IMAGES:
        raise TooLarge(f"The request has {len(contents):,} images. Send at most {MOST_IMAGES}.")
    uploads = [each if isinstance(each, DataError) else _checked(each) for each in contents]
    if (pixels := sum(u.stored for u in uploads if isinstance(u, Upload))) > MOST_PIXELS_IN_ALL:
        raise TooLarge(
            f"The request's images have {pixels:,} pixels, past the limit of "
            f"{MOST_PIXELS_IN_ALL:,}. Send fewer at a time, or scale them down."
        )
    return uploads


def _checked(content: bytes) -> Upload | DataError:
    try:
        stored = math.prod(image_size(io.BytesIO(content)))
        pixels = pixels_held(io.BytesIO(content), _LARGEST_CANVAS)
    except UnreadableImage as error:
        return TooLarge(str(error)) if isinstance(error.__cause__, PastLimit) else _bare(error)
    if pixels > MOST_PIXELS:
        return TooLarge(
            f"The image has {pixels:,} pixels, past the limit of {MOST_PIXELS:,}. Scale it down, "
            "or send it as a JPEG."
        )
    return Upload(content, pixels, stored)


def batches(uploads: Sequence[Upload]) -> Iterator[list[Upload]]:
    batch: list[Upload] = []
    for upload in uploads:
        if len(batch) == BATCH or sum(u.pixels for u in batch) + upload.pixels > MOST_PIXELS:
            yield batch
            batch = []
        batch.append(upload)
    if batch:
        yield batch


def score_batch(model: Model, batch: Sequence[Upload]) -> list[Scores | DataError]:
    """A row of scores for each image. A damaged one fails alone."""
    try:
        return [*rows_of(model.scores_of_images([io.BytesIO(each.content) for each in batch]))]
    except UnreadableImage as error:
        if len(batch) == 1:
            return [_bare(error)]
    return [result for upload in batch for result in score_batch(model, [upload])]


def rows_of(scores: Scores) -> Iterator[Scores]:
    for row in range(len(scores.margin)):
        yield Scores(*(part[row : row + 1] for part in scores))


def warm_up(model: Model) -> None:
    """Build the backbone and load the decoders now, so that no request waits for them."""
    Image.new("RGB", (256, 256)).save(file := io.BytesIO(), "JPEG")
    model.scores_of_images([file])


def _bare(error: UnreadableImage) -> DataError:
    """Without its traceback, which would keep the decoded pixels alive."""
    return DataError(str(error))
