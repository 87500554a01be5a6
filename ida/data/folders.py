"""Finding the images in a folder, and the classes that its subfolders name."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from ida.console import log, progress_bar
from ida.data.domain import Sample
from ida.data.wording import quoted
from ida.errors import DataError
from ida.files import cached_digest, digest_of

# HEIC cannot be decoded. It is here so that such photos are reported and not passed over.
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif"),
    *(".ppm", ".pgm", ".avif", ".heic", ".heif"),
)
_CLUTTER = {"__MACOSX", "@eaDir", "$RECYCLE.BIN"}
_SPLITS = {"train", "training", "val", "valid", "validation", "test", "testing"}

Entry = tuple[str, str | None]
"""An image's path and its class."""


def is_image_name(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def visible(folder: Path) -> list[os.DirEntry[str]]:
    """A folder's entries by name, without what editors and file managers leave there."""
    try:
        with os.scandir(folder) as entries:
            kept = [e for e in entries if not e.name.startswith(".") and e.name not in _CLUTTER]
    except OSError as error:
        raise DataError(
            f"Cannot open the folder '{folder}': {error.strerror}. Check its permissions."
        ) from error
    return sorted(kept, key=lambda entry: entry.name)


def images_under(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[tuple[str, ...]]:
    """Each image's path from `folder`, in parts. Links are followed, but not in circles."""
    real = folder.resolve()
    if any(seen.is_relative_to(real) for seen in above):
        return
    for entry in visible(folder):
        if os.path.isdir(entry):
            for parts in images_under(folder / entry.name, (*above, real)):
                yield (entry.name, *parts)
        elif is_image_name(entry.name):
            yield (entry.name,)


def folder_entries(folder: Path) -> list[Entry]:
    """Label each image by the first level of folders that is not a wrapper."""
    images = list(images_under(folder))
    level = 0
    while True:
        names = sorted({parts[level] for parts in images if len(parts) > level + 1})
        nested = any(len(parts) > level + 2 for parts in images)
        splits = len(names) > 1 and {name.lower() for name in names} <= _SPLITS
        if splits:
            log.info("'%s': %s are read as parts of one domain.", folder, quoted(names))
        elif names != ["images"] and not (len(names) == 1 and nested):
            break
        level += 1
    return [
        (os.path.join(folder, *parts), parts[level] if len(parts) > level + 1 else None)
        for parts in images
    ]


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
