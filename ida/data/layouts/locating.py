"""Finding the files that a list or a table names."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

from ida import storage
from ida.console import log
from ida.data.folders import files_under, is_image_name, names_in, visible
from ida.data.layouts import label_studio
from ida.data.wording import quoted
from ida.errors import DataError

_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")
_SEARCHED_LEVELS = 3
_FILLER = re.compile(r"labels?|images?|imgs?|list|set|data|[\W_]")

Listing = Callable[[str], Mapping[str, list[str]]]
"""Gives a folder's images by their ids."""


def locate(paths: list[str], file: Path, root: Path | None) -> list[str]:
    """The place of each path, or id without an extension, that `file` names."""
    listing: Listing = cache(images_by_id)
    paths = list(map(label_studio.local_path, paths))
    located = _as_written(paths, file, root, listing)
    if paths and not any(map(storage.is_file, located.values())):
        if label_studio.are_uploads(paths):
            located = label_studio.originals(paths, file, _images_near(root or file.parent))
        else:
            located = _in_folders_nearby(paths, file, root, listing)
    if paths and not located:
        where = f"under '{root}'" if root else "on this machine"
        raise DataError(
            f"None of the images that '{file}' names is {where}; the first is {quoted(paths[:1])}. "
            "Give --root (the setting root) the folder that holds them, or that replaces the start "
            "of these paths. A source of class names alone starts with the row 'class'."
        )
    return [storage.address(located[path]) for path in paths]


def _as_written(
    paths: list[str], file: Path, root: Path | None, listing: Listing
) -> dict[str, str]:
    """Paths with one prefix move together, so none is taken from elsewhere."""
    located = {path: storage.address(path) for path in paths if storage.is_remote(path)}
    groups = defaultdict(list)
    for path in (path for path in paths if path not in located):
        groups[PurePosixPath(path).parts[:2] if _ABSOLUTE.match(path) else ()].append(path)
    for group in groups.values():
        base, cut = _start_of(group, file, root, listing)
        located.update({path: _moved(path, base, cut, listing) for path in group})
    return located


def _start_of(
    paths: list[str], file: Path, root: Path | None, listing: Listing
) -> tuple[Path, int]:
    """The folder where most of the paths lead to a file, and how many parts of each it replaces."""
    probes = paths[:: len(paths) // 40 + 1]

    def hits(start: tuple[Path, int]) -> int:
        return sum(storage.is_file(_moved(path, *start, listing)) for path in probes)

    # The first wins a tie: one root serves every list, also those whose paths need none.
    if root is None:
        return max([(file.parent, 0), (Path(), 0)], key=hits)
    parts = {PurePosixPath(path).parts for path in paths}
    depth = min(map(len, parts))
    starts = [(file.parent, 0), (root, 0)]
    if depth != 1:
        # A cut that makes two paths one would give an image another's label.
        cuts = (
            n
            for n in range(1, depth)
            if len({path_parts[n:] for path_parts in parts}) == len(parts)
        )
        starts += [(Path(), 0), *((root, cut) for cut in cuts)]
    elif all(map(hits, starts)) and not storage.is_same(root, file.parent):
        raise _either(file, [file.parent, root])
    return max(starts, key=hits)


def _moved(path: str, base: Path, cut: int, listing: Listing) -> str:
    """The path under `base` without its first parts. macOS and others write accents differently."""
    rest = "/".join(PurePosixPath(path).parts[cut:]) if cut else path
    spellings = [rest, unicodedata.normalize("NFC", rest), unicodedata.normalize("NFD", rest)]
    places = [_completed(str(base / spelling), listing) for spelling in dict.fromkeys(spellings)]
    return places[0] if len(places) == 1 else next(filter(storage.is_file, places), places[0])


def _completed(path: str, listing: Listing) -> str:
    """An id with the extension that its image has."""
    if is_image_name(path) or storage.is_file(path):
        return path
    folder, stem = os.path.split(path)
    names = listing(folder).get(stem, [stem])
    if len(names) > 1:
        raise DataError(
            f"The id '{path}' could be any of {quoted(names)}. Write the extension after each id."
        )
    return os.path.join(folder, names[0])


def _ids_of(name: str) -> set[str]:
    """A name without its extension, and as a spreadsheet leaves it: 0007 becomes 7."""
    stem = os.path.splitext(name)[0]
    return {stem, stem.lstrip("0") or "0"} if stem.isdecimal() else {stem}


def images_by_id(folder: str) -> dict[str, list[str]]:
    images: dict[str, list[str]] = {}
    for name in filter(is_image_name, names_in(folder)):
        for key in _ids_of(name):
            images.setdefault(key, []).append(name)
    return images


def _in_folders_nearby(
    paths: list[str], file: Path, root: Path | None, listing: Listing
) -> dict[str, str]:
    """Tables often leave out the folder that holds their images. Empty where none does."""
    held = _holders(paths, root or file.parent)
    if not held:
        return {}
    if sum(map(len, held.values())) > len(set().union(*held.values())):
        chosen = _one_of(held, file)
        held = {chosen: held[chosen]}
    log.info("The images of '%s' are found in %s.", file, quoted([str(f) for f in held], 3))
    homes = {path: folder for folder, its_paths in held.items() for path in its_paths}
    fullest = max(held, key=lambda folder: len(held[folder]))
    return {path: _moved(path, homes.get(path, fullest), 0, listing) for path in paths}


def _holders(paths: list[str], base: Path) -> dict[Path, set[str]]:
    """The folders under `base` from which some of the paths lead to an image."""
    wanted: dict[tuple[str, ...], list[str]] = {}
    for path in paths:
        if not _ABSOLUTE.match(path) and (parts := _composed(PurePosixPath(path).parts)):
            wanted.setdefault(parts, []).append(path)
    lengths = sorted({len(parts) for parts in wanted})
    held: dict[Path, set[str]] = {}
    for parts in _images_below(base, _SEARCHED_LEVELS + lengths[-1] - 1) if wanted else ():
        *folders, name = _composed(parts)
        for start in (len(parts) - length for length in lengths if length < len(parts)):
            for last in (name, *_ids_of(name)):
                if listed := wanted.get((*folders[start:], last)):
                    held.setdefault(base.joinpath(*parts[:start]), set()).update(listed)
    return held


def _composed(parts: Sequence[str]) -> tuple[str, ...]:
    return tuple(unicodedata.normalize("NFC", part) for part in parts)


def _images_below(base: Path, levels: int) -> Iterator[tuple[str, ...]]:
    if storage.is_remote(base):
        files = files_under(base, levels=levels)
        yield from (parts for parts in files if len(parts) > 1 and is_image_name(parts[-1]))
        return
    for entry in filter(os.path.isdir, visible(base)):
        # A table's neighbours need not be the user's own, nor readable.
        with suppress(DataError):
            files = files_under(Path(entry), (base.resolve(),), levels - 1)
            yield from ((entry.name, *parts) for parts in files if is_image_name(parts[-1]))


def _images_near(base: Path) -> Iterator[Path]:
    yield from (base / name for name in names_in(str(base)) if is_image_name(name))
    yield from (base.joinpath(*parts) for parts in _images_below(base, _SEARCHED_LEVELS))


def _one_of(held: Mapping[Path, set[str]], file: Path) -> Path:
    """Splits often count their ids from the same start: `train_labels.csv` means `train/`."""
    most = max(map(len, held.values()))
    name = _FILLER.sub("", file.stem.lower())
    named = [f for f in held if name and name in (_FILLER.sub("", p.lower()) for p in f.parts[-2:])]
    if len(named) == 1 and len(held[named[0]]) == most:
        return named[0]
    raise _either(file, list(held))


def _either(file: Path, folders: Sequence[Path]) -> DataError:
    return DataError(
        f"The images that '{file}' names could be those in any of "
        f"{quoted([str(folder) for folder in folders], 4)}. Write the right folder before each "
        "name, or give it to --root (the setting root) and keep the table apart from other images."
    )
