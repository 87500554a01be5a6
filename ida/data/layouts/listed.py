"""A list or a table: of images, of a feature file's rows, or of class names."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from ida.data.descriptions import table_of_names
from ida.data.domain import Domain
from ida.data.folders import samples_of
from ida.data.layouts import Layout, ReadOptions
from ida.data.layouts.locating import locate
from ida.data.layouts.tables import LIST_SUFFIXES, TABLE_SUFFIXES, Table
from ida.data.vectors import feature_rows


def is_listing(place: Path) -> bool:
    return place.suffix.lower() in LIST_SUFFIXES + TABLE_SUFFIXES and not place.is_dir()


def listed_rows(table: Table, root: Path | None) -> Domain | None:
    """None unless the table names rows of feature files."""
    bases = [table.file.parent, root or Path(), Path()]
    return feature_rows(table.file.stem, [(path, None) for path in table.paths], bases)


def _read(file: Path, how: ReadOptions) -> Domain:
    if how.names and (classes := table_of_names(file, how.root)):
        descriptions = {known: text for known, text in classes.items() if text}
        return Domain("", (), declared=tuple(classes), descriptions=descriptions)
    table = Table(file, how.root)
    rows = listed_rows(table, how.root)
    paths = [s.path for s in rows.samples] if rows else locate(table.paths, file, how.root)
    entries, alternatives = table.labelled(paths)
    if rows:
        domain = rows.with_labels(label for _, label in entries)
    else:
        domain = Domain("", samples_of(entries))
    further = table.further_columns().items()
    columns = {name: dict(zip(paths, cells, strict=True)) for name, cells in further}
    return replace(domain, alternatives=tuple(alternatives), columns=columns)


def _paths(file: Path, how: ReadOptions) -> Iterator[str]:
    return iter(locate(Table(file, how.root).paths, file, how.root))


LAYOUT = Layout("a list (.txt), a table (.csv, .jsonl)", is_listing, _read, _paths, is_general=True)
