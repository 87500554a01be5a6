"""The feature cache: one array for each image's content, in a columnar store."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ida.console import progress_bar
from ida.data.domain import Sample
from ida.data.images import UnreadableImage, UnreadableImages
from ida.data.rows import LazyRows, Positions, Rows
from ida.data.store import Keys, keys_of, store_at
from ida.files import digest_of

CACHE_FORMAT = 2
_IMAGES_BETWEEN_LOOKS = 256

Compute = Callable[[Iterable[Sample]], Iterable[tuple[Sample, Any]]]
"""Gives each sample with its row or its `UnreadableImage`, in any order."""
Progress = Callable[[int, int], object]
"""Is told how much is done, and of how much."""


class FeatureCache:
    """`recipe` is a digest of the weights, the engine and the preprocessing, and names the folder.
    `label` is what a progress bar calls the work of `compute`."""

    def __init__(self, root: Path, recipe: str, compute: Compute, label: str) -> None:
        self._store = store_at(root / f"v{CACHE_FORMAT}-{recipe[:24]}")
        self._compute = compute
        self._label = label

    def missing(self, samples: Sequence[Sample]) -> list[Sample]:
        """One sample for each content that is not held."""
        return self._missing(samples, _keys(samples))

    def _missing(self, samples: Sequence[Sample], keys: Keys) -> list[Sample]:
        rows = np.flatnonzero(~self._store.has(keys))
        _, firsts = np.unique(keys[rows], return_index=True)
        return [samples[row] for row in np.sort(rows[firsts]).tolist()]

    def read(self, samples: Sequence[Sample], progress: Progress | None = None) -> Rows:
        """A row for each sample. What is not held yet is computed first."""
        keys = _keys(samples)
        self._fill(self._missing(samples, keys), progress)
        order = np.argsort(self._store.rows_of(keys), kind="stable")
        keys = keys[order]

        def rows_at(positions: Positions) -> Tensor:
            return torch.from_numpy(self._store.get(keys[positions], "value"))

        return LazyRows.of(rows_at, np.argsort(order))

    def fill(self, samples: Sequence[Sample], progress: Progress | None = None) -> int:
        """Compute what is not held yet, and return how many images that was.

        An unreadable image stops no other: all are named at the end.
        """
        return self._fill(self.missing(samples), progress)

    def _fill(self, todo: list[Sample], progress: Progress | None) -> int:
        if not todo:
            return 0
        faults = {}
        done = 0
        with self._store.filling() as add, progress_bar(self._label, len(todo), "image") as bar:
            for done, (sample, row) in enumerate(self._compute(self._still_missing(todo)), 1):
                if isinstance(row, UnreadableImage):
                    faults[sample] = row
                else:
                    add(_key(sample), {"value": row})
                bar.update()
                if progress:
                    progress(done, len(todo))
        if faults:
            raise UnreadableImages({s.path: faults[s] for s in todo if s in faults})
        return done

    def _still_missing(self, todo: list[Sample]) -> Iterator[Sample]:
        """Processes that need the same images share the work: each starts at a place of its own,
        and leaves out what another has stored meanwhile."""
        starts = list(range(0, len(todo), _IMAGES_BETWEEN_LOOKS))
        first = int.from_bytes(os.urandom(4)) % len(starts)
        for start in starts[first:] + starts[:first]:
            yield from self.missing(todo[start : start + _IMAGES_BETWEEN_LOOKS])


def _key(sample: Sample) -> str:
    key = sample.cache_key
    return key if len(key) == 64 else digest_of(key)


def _keys(samples: Sequence[Sample]) -> Keys:
    return keys_of(map(_key, samples))
