"""Finding the files in a folder, and telling images by their names."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path

from ida import storage
from ida.data.domain import Sample
from ida.errors import DataError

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


def names_in(folder: str) -> list[str]:
    """Of the files in a folder or a bucket's. Empty where there is no such folder."""
    if storage.is_remote(folder):
        return [parts[0] for parts in _objects_under(Path(folder), 0)]
    return [entry.name for entry in visible(Path(folder))] if os.path.isdir(folder or ".") else []


def _is_clutter(name: str) -> bool:
    return name.startswith(".") or name.lower() in CLUTTER


def _scanned(folder: Path) -> Iterator[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                if not _is_clutter(entry.name):
                    yield entry
    except OSError as error:
        raise DataError(
            f"Cannot open the folder '{folder}': {error.strerror}. Check its permissions."
        ) from error


def _is_folder(entry: os.DirEntry[str]) -> bool:
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()


def files_under(
    folder: Path, above: tuple[Path, ...] = (), levels: int | None = None
) -> Iterator[Parts]:
    """Each file's path from `folder`, in parts, at most `levels` folders down.

    An empty folder gives a file without a name. Links are followed, but not in circles.
    """
    if storage.is_remote(folder):
        return _objects_under(folder, levels)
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
        entries = sorted((entry.name, _is_folder(entry)) for entry in _scanned(place))
        for name, is_folder in entries or [("", False)]:
            if not is_folder:
                yield (*parts, name)
            elif levels is None or len(parts) < levels:
                yield from walk((*parts, name), (*above, real))

    return walk((), above)


def _objects_under(folder: Path, levels: int | None) -> Iterator[Parts]:
    """As `files_under`. Tools mark an empty folder of a bucket by an object that ends in '/'."""
    start = len(storage.address(folder)) + 1
    objects = sorted(tuple(name[start:].split("/")) for name in storage.objects_under(folder))
    for parts, following in pairwise([*objects, ("", "")]):
        is_filled = not parts[-1] and following[: len(parts) - 1] == parts[:-1]
        is_too_deep = levels is not None and len(parts) > levels + 1
        if not (is_filled or is_too_deep or any(map(_is_clutter, parts))):
            yield parts


def samples_of(entries: Iterable[Entry]) -> tuple[Sample, ...]:
    """No file is read, so they have no digests yet: `identified` gives them those."""
    return tuple(
        Sample(storage.address(path) if storage.is_remote(path) else path, "", label)
        for path, label in entries
    )
