"""A table of numbers that stays on the disk, and the few things that are done with any table.

A large target is never in memory whole. Code that needs some rows indexes it, and code that needs
something of every row uses `mapped`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from torch import Tensor

MOST_BYTES_HELD = 2**27
"""A smaller table is simply read."""
_BYTES_AT_ONCE = 2**24

Positions = NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class LazyRows:
    read: Callable[[Positions], Any]
    """Gives an array or a tensor of the rows at positions in their file."""
    positions: Positions
    like: Tensor
    """A table of no rows, with the shape and the type of these."""

    @classmethod
    def of(cls, read: Callable[[Positions], Any], positions: Positions) -> Rows:
        """The rows themselves, where they are few enough."""
        return cls(read, positions, as_tensor(read(positions[:1]))[:0].clone()).held_if_small()

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), *self.like.shape[1:]

    def __getitem__(self, rows: Any) -> Tensor:
        positions = self.positions[_index(rows)]
        return as_tensor(self.read(positions)) if len(positions) else self.like

    def held_if_small(self) -> Rows:
        return self[:] if len(self) * self._row_bytes <= MOST_BYTES_HELD else self

    def chunks(self) -> Iterator[tuple[Positions, Tensor]]:
        """Every row once, in the order of the file: some rows' numbers, and those rows."""
        order = file_order(self)
        for start in range(0, len(order), self.rows_at_once):
            rows = order[start : start + self.rows_at_once]
            yield rows, self[rows]

    @property
    def rows_at_once(self) -> int:
        return max(1, _BYTES_AT_ONCE // self._row_bytes)

    @property
    def _row_bytes(self) -> int:
        return math.prod(self.like.shape[1:]) * self.like.element_size()


Rows: TypeAlias = "Tensor | LazyRows"


def as_tensor(values: Any) -> Tensor:
    import torch  # only now, as checking the data needs none

    return torch.as_tensor(values)


def as_rows(values: Any) -> Rows:
    """An array becomes a tensor on the same memory."""
    return values if isinstance(values, LazyRows) else as_tensor(values)


def whole(table: Rows) -> Tensor:
    """In memory, whatever its size."""
    return mapped(table, lambda rows: rows)


def taken(table: Rows, rows: Any) -> Rows:
    """Some rows in a new order. Many stay on the disk."""
    if not isinstance(table, LazyRows):
        return table[_index(rows)]
    return replace(table, positions=table.positions[_index(rows)]).held_if_small()


def mapped(table: Rows, function: Callable[[Tensor], Tensor]) -> Tensor:
    """`function` treats each row on its own, and gives a row for each."""
    return mapped_columns(table, lambda rows: [function(rows)])[0]


def mapped_columns(table: Rows, function: Callable[[Tensor], Sequence[Any]]) -> list[Tensor]:
    """As `mapped`, for a function with several results."""
    if not isinstance(table, LazyRows):
        return list(map(as_tensor, function(table)))
    results: list[Tensor] = []
    for rows, chunk in table.chunks():
        parts = list(map(as_tensor, function(chunk)))
        results = results or [part.new_empty(len(table), *part.shape[1:]) for part in parts]
        for result, part in zip(results, parts, strict=True):
            result[rows] = part
    return results


def transformed(tables: Sequence[Rows], function: Callable[..., Tensor]) -> Rows:
    """`function` of the same rows of each table, applied only when rows are read."""
    lazy = next((table for table in tables if isinstance(table, LazyRows)), None)
    if lazy is None:
        return function(*tables)
    order = file_order(lazy)

    def read(positions: Positions) -> Tensor:
        # The results may be far narrower than the rows that they come from.
        parts = np.array_split(order[positions], math.ceil(len(positions) / lazy.rows_at_once))
        return _joined([function(*(table[part] for table in tables)) for part in parts])

    return LazyRows.of(read, np.argsort(order))


def stacked(tables: Sequence[Rows]) -> Rows:
    """One below the other."""
    if all(not isinstance(table, LazyRows) for table in tables):
        return _joined([whole(table) for table in tables])
    filled = [table for table in tables if len(table)]
    orders = [file_order(table) for table in filled]
    starts = np.cumsum([0, *map(len, filled)])

    def read(positions: Positions) -> Tensor:
        owners = starts.searchsorted(positions, side="right") - 1
        parts = [
            filled[n][orders[n][positions[owners == n] - starts[n]]] for n in np.unique(owners)
        ]
        rows = _joined(parts)
        return rows if len(parts) == 1 else rows[np.argsort(np.argsort(owners, kind="stable"))]

    positions = [start + np.argsort(order) for start, order in zip(starts, orders, strict=False)]
    return LazyRows.of(read, np.concatenate(positions))


def _joined(parts: list[Tensor]) -> Tensor:
    import torch

    return parts[0] if len(parts) == 1 else torch.cat(parts)


def file_order(table: Rows) -> Positions:
    """The rows' numbers, in the order in which they are quickest to read."""
    if not isinstance(table, LazyRows):
        return np.arange(len(table))
    return np.argsort(table.positions, kind="stable")


def _index(rows: Any) -> Any:
    if isinstance(rows, slice):
        return rows
    index = np.asarray(rows.cpu() if hasattr(rows, "cpu") else rows)
    return index if index.dtype == bool else index.astype(np.int64, copy=False)
