"""From what a user names (a folder, archive, list, table or feature file) to a domain."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from ida.data.archives import archive_stem, unpacked
from ida.data.contents import images_in, read_folder
from ida.data.descriptions import table_of_names
from ida.data.domain import Domain, pool
from ida.data.folders import is_image_name, samples_of
from ida.data.locating import locate
from ida.data.matching import match_domains
from ida.data.tables import LIST_SUFFIXES, TABLE_SUFFIXES, Table
from ida.data.vectors import FEATURE_SUFFIXES, feature_rows, from_arrays, read_features
from ida.data.wording import counted, name_as_text, printable
from ida.errors import DataError, shortened
from ida.workspace import Workspace

__all__ = ["describe", "from_arrays", "match_domains", "read_domain", "read_images"]

_DOMAIN_SUFFIXES = LIST_SUFFIXES + TABLE_SUFFIXES + FEATURE_SUFFIXES
_MOST_CLASSES = 70


def read_domain(
    path: str | Path,
    *,
    root: str | Path | None = None,
    name: str | None = None,
    names: bool = False,
    workspace: Workspace | None = None,
) -> Domain:
    """Read a domain with whatever labels it has. `root` replaces the start of listed paths.

    With `names`, as for a source, a table of names and empty class folders declare classes.
    """
    place, base = _existing(path), _existing(root) if root else None
    if folder := _folder_of(place, workspace):
        domain = read_folder(folder)
    elif place.suffix.lower() in FEATURE_SUFFIXES:
        domain = read_features(place)
    elif names and (classes := table_of_names(place, base)):
        descriptions = {known: text for known, text in classes.items() if text}
        domain = Domain("", (), declared=tuple(classes), descriptions=descriptions)
    else:
        domain = _listed_in(Table(place), base)
    declared = domain.declared if names else ()
    if not domain.samples and not declared:
        raise _empty(place)
    return replace(domain, name=name or name_as_text(name_of(place)), declared=declared)


def _listed_in(table: Table, root: Path | None) -> Domain:
    rows = _feature_rows(table, root)
    paths = [s.path for s in rows.samples] if rows else locate(table.paths, table.file, root)
    entries, doubts = table.labelled(paths)
    if rows:
        domain = rows.with_labels(label for _, label in entries)
    else:
        domain = Domain("", samples_of(entries))
    further = table.further_columns().items()
    columns = {name: dict(zip(paths, cells, strict=True)) for name, cells in further}
    return replace(domain, doubts=tuple(doubts), columns=columns)


def read_images(
    paths: Iterable[str | Path],
    *,
    root: str | Path | None = None,
    workspace: Workspace | None = None,
) -> Domain:
    """Image files and whole domains, in the order given and without labels."""
    domains = []
    for place in (Path(os.path.expanduser(path)) for path in paths):
        name = name_as_text(place.name if _is_one_image(place) else name_of(place))
        domains.append(replace(_samples_at(place, root, workspace), name=name))
    if not domains:
        raise DataError("No images were given. Name image files, folders, lists or tables.")
    name = domains[0].name if len(domains) == 1 else "images"
    return replace(pool(domains).unlabelled(), name=name)


def _samples_at(place: Path, root: str | Path | None, workspace: Workspace | None) -> Domain:
    if names_features([place]):
        return read_features(_existing(place))
    is_table = place.suffix.lower() in LIST_SUFFIXES + TABLE_SUFFIXES and place.is_file()
    if is_table and (rows := _feature_rows(Table(place), _existing(root) if root else None)):
        return rows
    return Domain("", samples_of((file, None) for file in image_paths([place], root, workspace)))


def image_paths(
    paths: Iterable[str | Path], root: str | Path | None = None, workspace: Workspace | None = None
) -> Iterator[str]:
    """The files of `read_images`, one at a time and unread. No folder is held in memory whole."""
    for path in paths:
        files: Iterator[str]
        if _is_one_image(place := Path(os.path.expanduser(path))):
            files = iter([str(place)])
        elif folder := _folder_of(_existing(path), workspace):
            files = (os.path.join(folder, *parts) for parts in images_in(folder))
        else:
            files = iter(locate(Table(place).paths, place, _existing(root) if root else None))
        if (first := next(files, None)) is None:
            raise _empty(place)
        yield first
        yield from files


def describe(domain: Domain) -> str:
    """As in `5 images, 2 classes: mug (3), pen (1); 1 without a label`."""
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


def _folder_of(place: Path, workspace: Workspace | None) -> Path | None:
    """The folder itself, or an archive's. None for a list, a table or a feature file."""
    if place.is_dir():
        return place
    if not _is_domain_file(place):
        raise DataError(
            f"'{place}' is not a domain. Give a folder of images, an archive (.zip, .tar.gz), "
            "a list (.txt), a table (.csv, .jsonl) or a feature file (.npz, .mat); unpack any "
            "other archive, and save a workbook as CSV."
        )
    return unpacked(place, workspace or Workspace()) if archive_stem(place) else None


def _feature_rows(table: Table, root: Path | None) -> Domain | None:
    bases = [table.file.parent, root or Path(), Path()]
    return feature_rows(table.file.stem, [(path, None) for path in table.paths], bases)


def _empty(place: Path) -> DataError:
    return DataError(f"'{place}' is empty: it holds no images. Check the path, or add some.")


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


def name_of(place: Path) -> str:
    full = Path(os.path.abspath(place))
    if not place.is_dir():
        return archive_stem(full) or full.stem
    return full.parent.name if full.name == "images" else full.name
