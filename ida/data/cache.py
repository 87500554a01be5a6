"""The feature cache: one array for each image's content, in append-only shards."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from ida.console import log, progress_bar
from ida.data.domain import Sample
from ida.files import atomic, until_changed

CACHE_FORMAT = 1
_SHARD_IMAGES = 256

Compute = Callable[[Sequence[Sample]], Iterable[NDArray[Any]]]
"""Gives the samples' arrays in order, in batches of any size."""


class FeatureCache:
    """A shard is a `.npy` table of (key, value) rows, read memory-mapped.

    `recipe` is a digest of the weights and the preprocessing, and names the shards' folder.
    """

    def __init__(self, root: Path, recipe: str) -> None:
        self.folder = root / f"v{CACHE_FORMAT}-{recipe[:24]}"

    def missing(self, samples: Sequence[Sample]) -> list[Sample]:
        held = self._index()
        return list({s.key: s for s in samples if s.key not in held}.values())

    def fill(self, samples: Sequence[Sample], compute: Compute, label: str) -> int:
        """Compute what is not held yet, and return how many images that was."""
        if not self.missing(samples):
            return 0
        self.folder.mkdir(parents=True, exist_ok=True)
        todo, done = self.missing(samples), 0
        with progress_bar(label, len(todo), "image") as bar:
            for start in range(0, len(todo), _SHARD_IMAGES):
                # Locked a shard at a time, so two processes share the work and repeat none.
                with FileLock(self.folder / ".lock"):
                    shard = self.missing(todo[start : start + _SHARD_IMAGES])
                    batches = []
                    for batch in compute(shard) if shard else ():
                        batches.append(batch)
                        bar.update(len(batch))
                    if shard:
                        self._write([s.key for s in shard], np.concatenate(batches))
                done += len(shard)
        return done

    def read(self, samples: Sequence[Sample]) -> NDArray[Any]:
        index = self._index()
        wanted: dict[Path, list[tuple[int, int]]] = {}
        for position, sample in enumerate(samples):
            shard, row = index[sample.key]
            wanted.setdefault(shard, []).append((position, row))
        like = np.load(next(iter(wanted)), mmap_mode="r")["value"]
        values = np.empty((len(samples), *like.shape[1:]), like.dtype)
        for shard, pairs in wanted.items():
            positions, rows = np.array(pairs).T
            values[positions] = np.load(shard, mmap_mode="r")["value"][rows]
        return values

    def _index(self) -> dict[str, tuple[Path, int]]:
        index: dict[str, tuple[Path, int]] = {}
        for shard in sorted(self.folder.glob("*.npy")):
            try:
                index.update(_cached_rows(shard))
            except (ValueError, EOFError):
                log.warning("The cache file '%s' is damaged; its images are done again.", shard)
                shard.unlink(missing_ok=True)
        return index

    def _write(self, keys: list[str], values: NDArray[Any]) -> None:
        table = np.empty(len(keys), [("key", "S80"), ("value", values.dtype, values.shape[1:])])
        table["key"], table["value"] = keys, values
        name = hashlib.sha256("".join(keys).encode()).hexdigest()[:24]
        with atomic(self.folder / f"{name}.npy") as draft, draft.open("wb") as file:
            np.save(file, table)


def _rows(shard: Path | str) -> dict[str, tuple[Path, int]]:
    path, keys = Path(shard), np.load(shard, mmap_mode="r")["key"].tolist()
    return {key.decode(): (path, row) for row, key in enumerate(keys)}


_cached_rows = until_changed(_rows, files=1024)  # every run of a study asks again
