"""Decoding every image of a domain once, and remembering what that showed by its content."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ida.console import progress_bar
from ida.data.domain import Domain, Sample
from ida.data.images import READING_VERSION, ImageFacts, UnreadableImage, facts_and_display
from ida.data.pixel_scale import Span
from ida.files import atomic, digest_of, is_writable
from ida.workspace import Workspace

SIDE = 28
SHAPE = (3, SIDE, SIDE)
"""Of a fingerprint: the small copy of an image by which its twins are found."""
_MARGIN = 1 / 16
"""Is cut off a fingerprint, as a turned copy is blank in its corners."""

_FOLDER = f"images-v{READING_VERSION}"
_RECORD = np.dtype(
    [
        ("digest", "S64"),
        ("size", "i4", 2),
        ("span", "f8", 3),
        ("slices", "i4"),
        ("print", "u1", SHAPE),
    ]
)
_NO_SPAN = [-1, 0, 0]
_MOST_THREADS, _AT_ONCE, _RECORDS_A_FILE = 8, 256, 4096

Item = TypeVar("Item")
Found = TypeVar("Found")


class Decoded(NamedTuple):
    facts: dict[str, ImageFacts]
    """By digest, for the images that decode."""
    faults: dict[int, str]
    """The reason by row, for those that do not."""


def decode(domain: Domain, workspace: Workspace | None) -> Decoded:
    """Without a workspace, nothing is remembered."""
    decoded = Decoded({}, {})
    for records in _records(domain, workspace, decoded.faults):
        fields = records[["digest", "size", "span", "slices"]]
        for digest, (width, height), span, slices in fields.tolist():
            is_float, low, high = span.tolist()
            own = None if is_float < 0 else Span(bool(is_float), low, high)
            decoded.facts[digest.decode()] = ImageFacts(int(width), int(height), own, slices)
    return decoded


def fingerprints(domain: Domain, workspace: Workspace | None) -> NDArray[np.uint8]:
    """All 0 for a row of a feature file, and for an image that cannot be read."""
    known: dict[str, NDArray[np.uint8]] = {}
    for records in _records(domain, workspace, {}):
        known.update(zip(records["digest"].astype(str), records["print"], strict=True))
    prints = np.zeros((len(domain), *SHAPE), np.uint8)
    for row, sample in enumerate(domain.samples):
        if sample.digest in known:
            prints[row] = known[sample.digest]
    return prints


def _records(
    domain: Domain, workspace: Workspace | None, faults: dict[int, str]
) -> Iterator[NDArray[Any]]:
    """The remembered records and then new ones, some at a time. `faults` gains the other rows."""
    if domain.vectors is not None:
        return
    missing = {sample.digest for sample in domain.samples}
    for file in (workspace.checks / _FOLDER).glob("*.npy") if workspace else ():
        try:
            stored = np.load(file, "r")
        except (ValueError, EOFError):  # damage only means that its images are decoded again
            continue
        stored = stored[[digest.decode() in missing for digest in stored["digest"].tolist()]]
        missing.difference_update(stored["digest"].astype(str))
        yield stored
    todo = [row for row, sample in enumerate(domain.samples) if sample.digest in missing]
    with progress_bar(f"Checking {domain.name}", len(todo), "image") as bar:
        for rows in chunks(todo, _RECORDS_A_FILE):
            new = []
            for row, found in checked(rows, lambda row: _record(domain.samples[row])):
                if isinstance(found, str):
                    faults[row] = found
                else:
                    new.append(found)
                bar.update()
            records = np.array(new, _RECORD)
            if workspace and new and is_writable(workspace.checks / _FOLDER):
                file = workspace.checks / _FOLDER / f"{digest_of([r[0] for r in new])[:32]}.npy"
                with atomic(file) as draft, draft.open("wb") as out:
                    np.save(out, records)
            yield records


def _record(sample: Sample) -> tuple[Any, ...]:
    facts, image = facts_and_display(sample.path, 2 * SIDE, sample.file_digest)
    box = np.outer([_MARGIN, 1 - _MARGIN], image.size).ravel().tolist()
    small = np.asarray(image.resize((SIDE, SIDE), Image.Resampling.BICUBIC, tuple(box)))
    return sample.digest, facts[:2], facts.span or _NO_SPAN, facts.slices, small.transpose(2, 0, 1)


def checked(
    items: Iterable[Item], read: Callable[[Item], Found]
) -> Iterator[tuple[Item, Found | str]]:
    """Each item with what was read, or with the reason why its image cannot be."""

    def attempt(item: Item) -> tuple[Item, Found | str]:
        try:
            return item, read(item)
        except UnreadableImage as error:
            return item, error.args[1]

    with ThreadPoolExecutor(min(_MOST_THREADS, os.cpu_count() or 1)) as pool:
        for chunk in chunks(items, _AT_ONCE):
            yield from pool.map(attempt, chunk)


def chunks(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    rest = iter(items)
    while chunk := list(islice(rest, size)):
        yield chunk
