"""From what a user names (a folder, archive, list, table or feature file) to a domain."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from ida.data.archives import archive_stem, unpacked
from ida.data.contents import read_folder, stream_folder
from ida.data.domain import Domain, pool
from ida.data.folders import is_image_name, samples_of
from ida.data.matching import match_domains
from ida.data.summary import describe
from ida.data.tables import LIST_SUFFIXES, TABLE_SUFFIXES, located, written_entries
from ida.data.vectors import FEATURE_SUFFIXES, feature_rows, from_arrays, read_features
from ida.data.wording import name_as_text
from ida.errors import DataError

__all__ = ["describe", "from_arrays", "match_domains", "read_domain", "read_images"]

_DOMAIN_SUFFIXES = LIST_SUFFIXES + TABLE_SUFFIXES + FEATURE_SUFFIXES


def read_domain(
    path: str | Path, *, root: str | Path | None = None, name: str | None = None
) -> Domain:
    """Read a domain with whatever labels it has. `root` replaces the start of listed paths."""
    place = _existing(path)
    name = name or name_as_text(_name_of(place))
    suffix = place.suffix.lower()
    if place.is_dir():
        domain = Domain(name, samples_of(read_folder(place)))
    elif archive_stem(place):
        domain = Domain(name, samples_of(read_folder(unpacked(place))))
    elif suffix in FEATURE_SUFFIXES:
        domain = replace(read_features(place), name=name)
    elif suffix in _DOMAIN_SUFFIXES:
        base = None if root is None else _existing(root)
        entries = written_entries(place)
        rows = feature_rows(name, entries, [*filter(None, [place.parent, base]), Path()])
        domain = rows or Domain(name, samples_of(located(entries, place, base)))
    else:
        raise DataError(
            f"'{place}' is not a domain. Give a folder of images, an archive (.zip, .tar.gz), "
            "a list (.txt), a table (.csv, .jsonl) or a feature file (.npz, .mat); unpack any "
            "other archive, and save a workbook as CSV."
        )
    if not len(domain):
        raise DataError(
            f"'{place}' is empty: it holds no images. Check the path, or add some "
            "(JPEG, PNG, WebP, TIFF or BMP)."
        )
    return domain


def read_images(paths: Iterable[str | Path], *, root: str | Path | None = None) -> Domain:
    """Image files and whole domains, in the order given and without labels."""
    domains = []
    for path in paths:
        place = Path(os.path.expanduser(path))
        if _is_one_image(place):
            domains.append(Domain(name_as_text(place.name), samples_of([(str(place), None)])))
        else:
            domains.append(read_domain(path, root=root))
    if not domains:
        raise DataError("No images were given. Name image files, folders, lists or tables.")
    name = domains[0].name if len(domains) == 1 else "images"
    return replace(pool(domains).unlabelled(), name=name)


def image_paths(paths: Iterable[str | Path], root: str | Path | None = None) -> Iterator[str]:
    """The files of `read_images`, one at a time and unread. No folder is held in memory whole."""
    for path in paths:
        if _is_one_image(place := Path(os.path.expanduser(path))):
            yield str(place)
        elif _existing(path).is_dir() or archive_stem(place):
            yield from stream_folder(place if place.is_dir() else unpacked(place))
        else:
            entries = located(written_entries(place), place, _existing(root) if root else None)
            yield from (file for file, _ in entries)


def names_features(paths: Iterable[str | Path]) -> bool:
    return any(Path(path).suffix.lower() in FEATURE_SUFFIXES for path in paths)


def _is_one_image(place: Path) -> bool:
    """A missing image counts, to be listed with the other unreadable ones."""
    is_other_file = os.path.isfile(place) and not _is_domain_file(place)
    return not os.path.isdir(place) and (is_image_name(place.name) or is_other_file)


def _is_domain_file(place: Path) -> bool:
    return place.suffix.lower() in _DOMAIN_SUFFIXES or archive_stem(place) is not None


def _existing(path: str | Path) -> Path:
    place = os.path.expanduser(path)
    if not os.path.exists(place):
        raise DataError(f"'{path}' does not exist. Check the path.")
    if not os.access(place, os.R_OK):
        raise DataError(f"'{path}' may not be read. Check its permissions.")
    return Path(place)


def _name_of(place: Path) -> str:
    full = Path(os.path.abspath(place))
    if not place.is_dir():
        return archive_stem(full) or full.stem
    return full.parent.name if full.name == "images" else full.name
