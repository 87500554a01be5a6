"""From what a user names (a folder, archive, list, table or feature file) to a domain."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from ida import storage
from ida.data.domain import Domain, is_many, pool
from ida.data.folders import is_image_name, samples_of
from ida.data.identities import identified
from ida.data.layouts import ReadOptions, layout_of, paths_at, required_layout
from ida.data.layouts.archives import archive_stem
from ida.data.layouts.listed import is_listing, listed_rows
from ida.data.layouts.tables import Table
from ida.data.matching import match_domains
from ida.data.vectors import FEATURE_SUFFIXES, from_arrays, read_features
from ida.data.wording import counted, name_as_text, printable
from ida.errors import DataError, shortened
from ida.workspace import Workspace

__all__ = ["describe", "from_arrays", "match_domains", "read_domain", "read_images"]

_MOST_CLASSES = 70


def read_domain(
    path: str | Path,
    *,
    root: str | Path | None = None,
    name: str | None = None,
    names: bool = False,
    workspace: Workspace | None = None,
    at_most: int | None = None,
) -> Domain:
    """Read a domain with whatever labels it has. `root` replaces the start of listed paths.

    With `names`, as for a source, a table of names and empty class folders declare classes. With
    `at_most`, only so many of far more images are read. Their names alone decide which.
    """
    with storage.listing_once():
        place = _existing(path)
        base = _existing(root) if root else None
        domain = required_layout(place).read(place, ReadOptions(base, names, workspace))
        if at_most and is_many(domain, at_most):
            domain = _some(domain, at_most)
        domain = identified(domain, workspace)
    declared = domain.declared if names else ()
    if not domain.samples and not declared:
        raise _empty(place)
    return replace(domain, name=name or name_as_text(name_of(place)), declared=declared)


def _some(domain: Domain, count: int) -> Domain:
    paths = (os.fsencode(sample.path) for sample in domain.samples)
    places = np.array([hashlib.sha256(path).digest()[:8] for path in paths])
    return replace(domain.take(np.sort(np.argsort(places)[:count])), unread=len(domain) - count)


def read_images(
    paths: Iterable[str | Path],
    *,
    root: str | Path | None = None,
    workspace: Workspace | None = None,
) -> Domain:
    """Image files and whole domains, in the order given and without labels."""
    with storage.listing_once():
        return identified(listed_images(paths, root, workspace), workspace, pixels=False)


def listed_images(
    paths: Iterable[str | Path], root: str | Path | None, workspace: Workspace | None
) -> Domain:
    """As `read_images`, but without digests. The workspace gets the unpacked archives."""
    domains = []
    for place in (Path(os.path.expanduser(path)) for path in paths):
        name = name_as_text(place.name if _is_one_image(place) else name_of(place))
        domains.append(replace(_samples_at(place, root, workspace), name=name))
    if not domains:
        raise DataError("No images were given. Name image files, folders, lists or tables.")
    return pool(domains).unlabelled().named(domains[0].name if len(domains) == 1 else "images")


def _samples_at(place: Path, root: str | Path | None, workspace: Workspace | None) -> Domain:
    if place.suffix.lower() in FEATURE_SUFFIXES:
        return read_features(_existing(place))
    base = _existing(root) if root else None
    if is_listing(place) and storage.is_file(place) and (rows := listed_rows(Table(place), base)):
        return rows
    return Domain("", samples_of((file, None) for file in image_paths([place], root, workspace)))


def image_paths(
    paths: Iterable[str | Path], root: str | Path | None = None, workspace: Workspace | None = None
) -> Iterator[str]:
    """The files of `read_images`, one at a time and unread. No folder is held in memory whole."""
    for path in paths:
        files: Iterator[str]
        if _is_one_image(place := Path(os.path.expanduser(path))):
            files = iter([storage.address(place)])
        else:
            how = ReadOptions(_existing(root) if root else None, workspace=workspace)
            files = paths_at(_existing(path), how)
        if (first := next(files, None)) is None:
            raise _empty(place)
        yield first
        yield from files


def describe(domain: Domain) -> str:
    """As in `5 images, 2 classes: mug (3), pen (1); 1 without a label`."""
    if domain.declared and not domain.samples:
        return f"{counted(len(domain.declared), 'class name')}, and no images"
    size = counted(len(domain), "image" if domain.vectors is None else "row")
    classes = domain.classes
    if not classes:
        return f"{size}, no labels"
    counts = Counter(sample.label for sample in domain.samples)
    shown = [f"{printable(shortened(c, 80))} ({counts[c]:,})" for c in classes[:_MOST_CLASSES]]
    more = f" and {len(classes) - len(shown):,} more" if len(classes) > len(shown) else ""
    loose = f"; {counts[None]:,} without a label" if counts[None] else ""
    noun = "class" if len(classes) == 1 else "classes"
    return f"{size}, {len(classes):,} {noun}: {', '.join(shown)}{more}{loose}"


def _empty(place: Path) -> DataError:
    return DataError(
        f"'{storage.address(place)}' is empty: it holds no images. Check the path, or add some."
    )


def _is_one_image(place: Path) -> bool:
    """A missing image counts, to be listed with the other unreadable ones."""
    if is_image_name(place.name):
        return not os.path.isdir(place)
    return storage.is_file(place) and not layout_of(place)


def _existing(path: str | Path) -> Path:
    place = os.path.expanduser(path)
    if not storage.exists(place):
        raise DataError(f"'{storage.address(path)}' does not exist. Check the path.")
    if not storage.is_remote(place) and not os.access(place, os.R_OK):
        raise DataError(f"'{path}' may not be read. Check its permissions.")
    return Path(place)


def name_of(place: Path) -> str:
    full = Path(os.path.abspath(place))
    if not storage.is_folder(place):
        return archive_stem(full) or full.stem
    return full.parent.name if full.name == "images" else full.name
