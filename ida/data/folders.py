"""Finding the files in a folder, and telling images by their names."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from ida.console import progress_bar
from ida.data.domain import Sample
from ida.errors import DataError
from ida.files import cached_digest, digest_of

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif"),
    *(".ppm", ".pgm", ".avif", ".heic", ".heif", ".jp2", ".j2k", ".jpx", ".jpf", ".j2c", ".jpc"),
    *(".hif", ".pnm", ".dcm", ".dicom"),
)
MOST_LEVELS = 32
_MOST_VISITS = 100
CLUTTER = {
    *("__macosx", "thumbs.db", "desktop.ini", "$recycle.bin", "system volume information"),
    *("lost+found", "network trash folder", "temporary items", "~snapshot", "~snapshots"),
    *("#recycle", "#snapshot", "@eadir", "@recycle", "@recently-snapshot", "@tmp", "@sharebin"),
}
"""What systems and network drives keep among a user's files, in lower case."""

Entry = tuple[str, str | None]
"""An image's path and its class."""
Parts = tuple[str, ...]
"""A path below a folder."""


def is_image_name(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def visible(folder: Path) -> list[os.DirEntry[str]]:
    """A folder's entries by name, without what editors and file managers leave there."""
    return sorted(_scanned(folder), key=lambda entry: entry.name)


def _scanned(folder: Path) -> Iterator[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                if not entry.name.startswith(".") and entry.name.lower() not in CLUTTER:
                    yield entry
    except OSError as error:
        raise DataError(
            f"Cannot open the folder '{folder}': {error.strerror}. Check its permissions."
        ) from error


def files_under(
    folder: Path, above: tuple[Path, ...] = (), levels: int | None = None
) -> Iterator[Parts]:
    """Each file's path from `folder`, in parts, at most `levels` folders down.

    An empty folder gives a file without a name. Links are followed, but not in circles.
    """
    visits: Counter[Path] = Counter()

    def walk(parts: Parts, above: tuple[Path, ...]) -> Iterator[Parts]:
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
        for name in sorted(entry.name for entry in _scanned(place)) or [""]:
            if not name or not os.path.isdir(os.path.join(place, name)):
                yield (*parts, name)
            elif levels is None or len(parts) < levels:
                yield from walk((*parts, name), (*above, real))

    return walk((), above)


def samples_of(entries: Iterable[Entry]) -> tuple[Sample, ...]:
    todo = list(entries)
    with progress_bar("Reading images", len(todo), "image", iterable=todo) as bar:
        return tuple(Sample(path, _digest(path), label) for path, label in bar)


def _digest(path: str) -> str:
    with suppress(OSError):
        if os.path.isfile(path):
            return cached_digest(path)
    # It stays in the domain, so that the checks list every unreadable file at once.
    return digest_of(["unreadable", path])
