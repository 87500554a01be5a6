"""Tables that give an image's folder in a column of its own, as camera-trap programs do."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from ida import storage
from ida.console import log
from ida.data.layouts.columns import column
from ida.data.spreadsheet import Sheet
from ida.data.wording import quoted

_FOLDER_COLUMNS = (
    *("relativepath", "relpath", "folder", "folderpath", "foldername", "subfolder"),
    *("directory", "subdirectory", "dir", "dirname", "subdir"),
)
_PROBES = 40


def with_folders(sheet: Sheet, names: list[str], root: Path | None) -> list[str]:
    """Each of the rows' `names` behind its folder, where one or two columns hold that."""
    if any("/" in name for name in names):
        return names
    bases = [sheet.file.parent, *([root] if root else []), Path()]
    probes = Sheet(sheet.file, sheet.header, sheet.body[:: len(names) // _PROBES + 1])
    probed = names[:: len(names) // _PROBES + 1]

    def hits(positions: Sequence[int]) -> int:
        paths = _joined(probes, positions, probed)
        return max(sum(storage.is_file(base / path) for path in paths) for base in bases)

    best = max(_candidates(probes, bases), key=hits, default=())
    named = column(sheet.header, _FOLDER_COLUMNS)
    if named is not None and not (best and hits(best)):
        best = (named,)
    paths = _joined(sheet, best, names)
    # Rows that only their folders tell apart are never one image, wherever their name leads.
    if len(set(paths)) == len(set(names)) and hits(best) <= hits(()):
        return names
    columns = quoted([sheet.header[position] for position in best])
    log.info("'%s': each image's folder is read from %s.", sheet.file, columns)
    return paths


def _candidates(probes: Sheet, bases: list[Path]) -> Iterator[tuple[int, ...]]:
    """The columns that name folders which exist, alone and then with each other one."""
    positions = range(len(probes.header))
    outer = [
        position
        for position in positions
        if any(
            os.path.isdir(b / _forward(c))
            for c in set(probes.cells(position)) - {""}
            for b in bases
        )
    ]
    yield from ((position,) for position in outer)
    yield from ((first, second) for first in outer for second in positions if second != first)


def _joined(sheet: Sheet, positions: Sequence[int], names: list[str]) -> list[str]:
    if not positions:
        return names
    rows = zip(*(sheet.cells(position) for position in positions), names, strict=True)
    return [str(PurePosixPath(*map(_forward, parts))) for parts in rows]


def _forward(path: str) -> str:
    return path.replace("\\", "/")
