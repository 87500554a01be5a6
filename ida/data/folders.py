"""Finding the images in a folder, and the classes that its subfolders name."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from ida.console import progress_bar
from ida.data.domain import Sample
from ida.data.splits import class_level
from ida.data.wording import name_as_text
from ida.errors import DataError
from ida.files import cached_digest, digest_of

# HEIC cannot be decoded. It is here so that such photos are reported and not passed over.
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif"),
    *(".ppm", ".pgm", ".avif", ".heic", ".heif", ".jp2", ".j2k", ".jpx", ".jpf", ".j2c", ".jpc"),
)
MOST_LEVELS = 32
_MOST_VISITS = 100
_CLUTTER = {"__MACOSX", "@eaDir", "$RECYCLE.BIN"}

Entry = tuple[str, str | None]
"""An image's path and its class."""


def is_image_name(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def visible(folder: Path) -> list[os.DirEntry[str]]:
    """A folder's entries by name, without what editors and file managers leave there."""
    return sorted(_scanned(folder), key=lambda entry: entry.name)


def _scanned(folder: Path) -> Iterator[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            yield from (e for e in entries if not e.name.startswith(".") and e.name not in _CLUTTER)
    except OSError as error:
        raise DataError(
            f"Cannot open the folder '{folder}': {error.strerror}. Check its permissions."
        ) from error


def files_under(
    folder: Path, above: tuple[Path, ...] = (), levels: int | None = None
) -> Iterator[tuple[str, ...]]:
    """Each file's path from `folder`, in parts, at most `levels` folders down.

    Links are followed, but not in circles.
    """
    visits: Counter[Path] = Counter()

    def walk(parts: tuple[str, ...], above: tuple[Path, ...]) -> Iterator[tuple[str, ...]]:
        place = folder.joinpath(*parts)
        real = place.resolve()
        if any(seen.is_relative_to(real) for seen in above):
            return
        visits[real] += 1
        if len(parts) > MOST_LEVELS:
            raise DataError(
                f"'{folder}' nests folders more than {MOST_LEVELS} deep, under '{parts[0]}'. "
                "Remove those, or name the folder that holds the images."
            )
        if visits[real] > _MOST_VISITS:
            raise DataError(
                f"Links under '{folder}' lead to '{real}' in more than {_MOST_VISITS} ways. "
                "Remove the links that repeat it."
            )
        # Names alone, as a folder may hold a million files.
        for name in sorted(entry.name for entry in _scanned(place)):
            if not os.path.isdir(os.path.join(place, name)):
                yield (*parts, name)
            elif levels is None or len(parts) < levels:
                yield from walk((*parts, name), (*above, real))

    return walk((), above)


def images_under(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[tuple[str, ...]]:
    return (parts for parts in files_under(folder, above) if is_image_name(parts[-1]))


def folder_entries(folder: Path) -> list[Entry]:
    return entries_of(folder, list(images_under(folder)))


def entries_of(folder: Path, images: Sequence[tuple[str, ...]]) -> list[Entry]:
    """Label each image by the first level of folders that is not a wrapper."""
    level = class_level(folder, images)
    labels = (name_as_text(parts[level]) if len(parts) > level + 1 else None for parts in images)
    return [(os.path.join(folder, *p), label) for p, label in zip(images, labels, strict=True)]


def samples_of(entries: Iterable[Entry]) -> tuple[Sample, ...]:
    todo, samples = list(entries), []
    with progress_bar("Reading images", len(todo), "image") as bar:
        for path, label in todo:
            samples.append(Sample(path, _digest(path), label))
            bar.update()
    return tuple(samples)


def _digest(path: str) -> str:
    with suppress(OSError):
        if os.path.isfile(path):
            return cached_digest(path)
    # It stays in the domain, so that the checks list every unreadable file at once.
    return digest_of(["unreadable", path])
