"""One reader for each layout of folders and tables. All give a `Domain`.

A module here that defines `LAYOUT` is found by itself, so a new layout is one file.
"""

import pkgutil
from collections.abc import Callable, Iterator
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from ida.data.domain import Domain
from ida.errors import DataError
from ida.workspace import Workspace


class ReadOptions(NamedTuple):
    """How a place is to be read."""

    root: Path | None = None
    """It replaces the start of listed paths."""
    names: bool = False
    """Whether classes may be declared by their names alone, as in a source."""
    workspace: Workspace | None = None


class Layout(NamedTuple):
    described: str
    """As in "a table (.csv)", for the message that lists what can be read."""
    holds: Callable[[Path], bool]
    """Whether the place is of this layout."""
    read: Callable[[Path, ReadOptions], Domain]
    paths: Callable[[Path, ReadOptions], Iterator[str]] | None = None
    """The images of `read`, one at a time and unread, where that is quicker."""
    is_general: bool = False
    """A general layout, such as any folder, is tried after those that look for more."""


@cache
def layouts() -> tuple[Layout, ...]:
    modules = (import_module(f"{__name__}.{m.name}") for m in pkgutil.iter_modules(__path__))
    defined = (module.LAYOUT for module in modules if hasattr(module, "LAYOUT"))
    return tuple(sorted(defined, key=lambda layout: layout.is_general))


def layout_of(place: Path) -> Layout | None:
    return next((layout for layout in layouts() if layout.holds(place)), None)


def required_layout(place: Path) -> Layout:
    if layout := layout_of(place):
        return layout
    *others, last = sorted(layout.described for layout in layouts())
    raise DataError(
        f"'{place}' is not a domain. Give {', '.join(others)} or {last}; unpack any other archive, "
        "and save a workbook as CSV."
    )


def paths_at(place: Path, how: ReadOptions) -> Iterator[str]:
    layout = required_layout(place)
    if layout.paths:
        return layout.paths(place, how)
    return (sample.path for sample in layout.read(place, how).samples)
