"""Decoding every image of a domain once, and remembering what that showed by its content."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ida.console import progress_bar
from ida.data.digests import note_faults
from ida.data.domain import Domain, Sample
from ida.data.images import (
    READING_VERSION,
    ImageFacts,
    Picture,
    UnreadableImage,
    facts_and_display,
    pixel_digest,
)
from ida.data.pixel_scale import Span
from ida.data.rows import LazyRows, Positions, Rows
from ida.data.store import Columns, Keys, Store, checks_store, keys_of
from ida.data.workers import EachPicture, run_job
from ida.workspace import Workspace

SIDE = 28
SHAPE = (3, SIDE, SIDE)
"""Of a fingerprint: the small copy of an image by which its near-duplicates are found."""
_MARGIN = 1 / 16
"""Is cut off a fingerprint, as a turned copy is blank in its corners."""
_NO_SPAN = (-1, 0, 0)


def image_record(picture: Picture) -> Columns:
    facts, image = facts_and_display(picture.source, 2 * SIDE, picture.digest)
    box = np.outer([_MARGIN, 1 - _MARGIN], image.size).ravel().tolist()
    small = np.asarray(image.resize((SIDE, SIDE), Image.Resampling.BICUBIC, tuple(box)))
    numbers = [facts.width, facts.height, facts.slices, *(facts.span or _NO_SPAN)]
    return {"facts": np.array(numbers, np.float64), "fingerprint": small.transpose(2, 0, 1)}


def pixels_record(picture: Picture) -> Columns:
    digest = pixel_digest(picture.source, picture.digest)
    return {"digest": np.frombuffer(digest.encode(), np.uint8)}


@dataclass(frozen=True)
class Records:
    """One kind of thing that is learned from an image, and kept under its digest."""

    name: str
    read: Callable[[Picture], Columns]

    def store(self, workspace: Workspace | None) -> Store:
        return checks_store(f"{self.name}-v{READING_VERSION}", workspace)

    def fill(
        self, samples: Sequence[Sample], workspace: Workspace | None, label: str
    ) -> tuple[Keys, dict[int, str]]:
        """Read what is not remembered. Return each sample's key, and the faults' reasons by row."""
        store = self.store(workspace)
        keys = keys_of(sample.file_digest for sample in samples)
        rows = np.flatnonzero(~store.has(keys)).tolist()
        if not rows:
            return keys, {}
        reasons = {}
        with store.filling() as add, progress_bar(label, len(rows), "image") as bar:
            for sample, record in run_job(EachPicture(self.read), (samples[row] for row in rows)):
                if isinstance(record, UnreadableImage):
                    reasons[sample.path] = record.reason
                else:
                    add(sample.file_digest, record)
                bar.update()
        note_faults(reasons, workspace)
        return keys, {r: reasons[samples[r].path] for r in rows if samples[r].path in reasons}


IMAGES = Records("images", image_record)
PIXELS = Records("pixels", pixels_record)


class Decoded(NamedTuple):
    """What the images of a domain are like. A feature file has no images."""

    rows: Positions
    """Of the images that decode."""
    numbers: NDArray[np.float64]
    """For each of those: its width, its height, its slices and its span."""
    faults: dict[int, str]
    """The reason by row, for those that do not."""

    @property
    def shorter_sides(self) -> NDArray[np.int64]:
        return self.numbers[:, :2].min(1).astype(np.int64)

    @property
    def spans(self) -> dict[int, Span]:
        """By row, for the images of more than 8 bits."""
        is_deep = self.numbers[:, 3] >= 0
        spans = map(_span, self.numbers[is_deep, 3:].tolist())
        return dict(zip(self.rows[is_deep].tolist(), spans, strict=True))

    def facts(self) -> Iterator[ImageFacts]:
        for width, height, slices, *span in map(np.ndarray.tolist, self.numbers):
            yield ImageFacts(
                int(width), int(height), _span(span) if span[0] >= 0 else None, int(slices)
            )


def _span(numbers: Sequence[Any]) -> Span:
    is_float, low, high = numbers
    return Span(bool(is_float), low, high)


def decode(domain: Domain, workspace: Workspace | None) -> Decoded:
    """Without a workspace, nothing is remembered once the program ends."""
    samples = domain.samples if domain.vectors is None else ()
    if not samples:
        return Decoded(np.empty(0, np.int64), np.empty((0, 6)), {})
    keys, faults = IMAGES.fill(samples, workspace, f"Checking {domain.name}")
    rows = np.delete(np.arange(len(samples)), list(faults))
    numbers = IMAGES.store(workspace).get(keys[rows], "facts") if len(rows) else np.empty((0, 6))
    return Decoded(rows, numbers, faults)


def fingerprints(domain: Domain, workspace: Workspace | None) -> Rows:
    """All 0 for a row of a feature file, and for an image that cannot be read."""
    store = IMAGES.store(workspace)
    if domain.vectors is None:
        keys, _ = IMAGES.fill(domain.samples, workspace, f"Checking {domain.name}")
        places = store.rows_of(keys)
    else:
        keys = keys_of([])
        places = np.full(len(domain), -1)
    order = np.argsort(places, kind="stable")

    def read(positions: Positions) -> NDArray[np.uint8]:
        rows = order[positions]
        prints = np.zeros((len(rows), *SHAPE), np.uint8)
        if (is_held := places[rows] >= 0).any():
            prints[is_held] = store.get(keys[rows[is_held]], "fingerprint")
        return prints

    return LazyRows.of(read, np.argsort(order))
