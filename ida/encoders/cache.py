"""The feature cache: one array for each image's content, in append-only shards."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ida.console import log, progress_bar
from ida.data.domain import Sample
from ida.encoders.claims import Claims
from ida.files import atomic, until_changed

CACHE_FORMAT = 1
SHARD_IMAGES = 256

Compute = Callable[[Sequence[Sample]], Iterable[NDArray[Any]]]
"""Gives the samples' arrays in order, in batches of any size."""

Progress = Callable[[int, int], object]
"""Is told how much is done, and of how much."""


@contextmanager
def counting(
    label: str, total: int, progress: Progress | None
) -> Iterator[Callable[[NDArray[Any]], NDArray[Any]]]:
    """A function that shows a batch's images as done, and hands the batch on."""
    done = 0

    def counted(batch: NDArray[Any]) -> NDArray[Any]:
        nonlocal done
        done += len(batch)
        bar.update(len(batch))
        if progress:
            progress(done, total)
        return batch

    with progress_bar(label, total, "image") as bar:
        yield counted


class FeatureCache:
    """A shard is a `.npy` table of (key, value) rows, read memory-mapped.

    `recipe` is a digest of the weights, the engine and the preprocessing, and names the folder.
    """

    def __init__(self, root: Path, recipe: str) -> None:
        self.folder = root / f"v{CACHE_FORMAT}-{recipe[:24]}"
        self._claims = Claims(self.folder)

    def missing(self, samples: Sequence[Sample]) -> list[Sample]:
        index = self._index
        for shard in self._claims.finished():
            index.update(_rows_unless_damaged(self.folder / shard))
        return list({s.cache_key: s for s in samples if s.cache_key not in index}.values())

    def fill(
        self,
        samples: Sequence[Sample],
        compute: Compute,
        label: str,
        at_once: int = SHARD_IMAGES,
        progress: Progress | None = None,
    ) -> int:
        """Compute what is not held yet, and return how many images that was.

        Processes that fill one cache share the work, `at_once` images at a time, and repeat none.
        """
        vars(self).pop("_index", None)  # a shard may have been removed since
        todo, done = self.missing(samples), 0
        with counting(label, len(todo), progress) as counted:
            while todo:
                for start in range(0, len(todo), at_once):
                    wanted = todo[start : start + at_once]
                    with self._claims.claim(lambda: _keys(self.missing(wanted))) as own:  # noqa: B023
                        if shard := [s for s in wanted if s.cache_key in own]:
                            batches = list(map(counted, compute(shard)))
                            self._write(_keys(shard), np.concatenate(batches))
                    done += len(shard)
                # What another process has claimed falls to this one if that process dies.
                if self.missing(todo):
                    self._claims.wait()
                todo = self.missing(todo)
        return done

    def read(self, samples: Sequence[Sample]) -> NDArray[Any]:
        wanted: dict[Path, list[tuple[int, int]]] = {}
        for position, sample in enumerate(samples):
            shard, row = self._index[sample.cache_key]
            wanted.setdefault(shard, []).append((position, row))
        like = np.load(next(iter(wanted)), mmap_mode="r")["value"]
        values = np.empty((len(samples), *like.shape[1:]), like.dtype)
        for shard, pairs in wanted.items():
            positions, rows = np.array(pairs).T
            values[positions] = np.load(shard, mmap_mode="r")["value"][rows]
        return values

    @cached_property
    def _index(self) -> dict[str, tuple[Path, int]]:
        """The folder is listed once for a fill. Later shards come from the claims' journal."""
        self._claims.finished()
        index: dict[str, tuple[Path, int]] = {}
        for shard in sorted(self.folder.glob("*.npy")):
            index.update(_rows_unless_damaged(shard))
        return index

    def _write(self, keys: list[str], values: NDArray[Any]) -> None:
        table = np.empty(len(keys), [("key", "S80"), ("value", values.dtype, values.shape[1:])])
        table["key"], table["value"] = keys, values
        shard = self.folder / f"{hashlib.sha256(''.join(keys).encode()).hexdigest()[:24]}.npy"
        with atomic(shard) as draft, draft.open("wb") as file:
            np.save(file, table)
        self._index.update({key: (shard, row) for row, key in enumerate(keys)})
        self._claims.announce(shard.name)


def _keys(samples: Sequence[Sample]) -> list[str]:
    return [sample.cache_key for sample in samples]


def _rows_unless_damaged(shard: Path) -> dict[str, tuple[Path, int]]:
    try:
        return _cached_rows(shard)
    except FileNotFoundError:
        return {}
    except (ValueError, EOFError):
        log.warning("The cache file '%s' is damaged; its images are done again.", shard)
        shard.unlink(missing_ok=True)
        return {}


def _rows(shard: Path | str) -> dict[str, tuple[Path, int]]:
    path, keys = Path(shard), np.load(shard, mmap_mode="r")["key"].tolist()
    return {key.decode(): (path, row) for row, key in enumerate(keys)}


_cached_rows = until_changed(_rows, files=1024)  # every run of a study asks again
