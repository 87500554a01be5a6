"""The feature cache: one array for each image's content, in append-only shards.

Processes that fill it with the same images cut them into the same shards. Each shard has a lock,
which the system frees if its process dies, so they share the work and repeat none.
"""

import hashlib
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import product
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock, Timeout
from torch import Tensor

from ida.console import log, progress_bar
from ida.data.domain import Sample
from ida.files import atomic, until_changed

CACHE_FORMAT = 1
SHARD_IMAGES = 256

Compute = Callable[[Sequence[Sample]], Iterable[Tensor]]
Progress = Callable[[int, int], object]
"""Is told how much is done, and of how much."""


class FeatureCache:
    """A shard is a `.npy` table of (key, value) rows, read memory-mapped.

    `recipe` is a digest of the weights, the engine and the preprocessing, and names the folder.
    `compute` gives samples' rows in order, in batches of any size, and `label` words that work.
    """

    def __init__(self, root: Path, recipe: str, compute: Compute, label: str) -> None:
        self.folder = root / f"v{CACHE_FORMAT}-{recipe[:24]}"
        self._compute, self._label = compute, label
        self._index: dict[str, tuple[Path, int]] = {}
        self._indexed: set[str] = set()

    def missing(self, samples: Sequence[Sample]) -> list[Sample]:
        """One sample for each content that no shard holds."""
        files = os.listdir(self.folder) if self.folder.exists() else []
        for name in sorted(set(files) - self._indexed):
            if name.endswith(".npy") and (rows := _rows_unless_damaged(self.folder / name)):
                self._index.update(rows)
                self._indexed.add(name)
        return list({s.cache_key: s for s in samples if s.cache_key not in self._index}.values())

    def fill(
        self, samples: Sequence[Sample], at_once: int, progress: Progress | None = None
    ) -> int:
        """Compute what is not held yet, and return how many images that was."""
        todo, done = self.missing(samples), 0
        shards = [todo[start : start + at_once] for start in range(0, len(todo), at_once)]

        def shown(batch: Tensor) -> Tensor:
            nonlocal done
            done += len(batch)
            bar.update(len(batch))
            if progress:
                progress(done, len(todo))
            return batch

        with progress_bar(self._label, len(todo), "image") as bar:
            # The first pass skips what others hold. The second waits for it, or takes it over.
            for waits, wanted in product([False, True], shards):
                lock = self.folder / f".{_name_of(wanted)}.lock"
                with suppress(Timeout), FileLock(lock, blocking=waits):
                    if own := self.missing(wanted):
                        self._write(own, torch.cat([shown(batch) for batch in self._compute(own)]))
                    lock.unlink(missing_ok=True)
        return done

    def read(
        self,
        samples: Sequence[Sample],
        at_once: int = SHARD_IMAGES,
        progress: Progress | None = None,
    ) -> Tensor:
        """Fills the cache first."""
        self.fill(samples, at_once, progress)
        wanted = defaultdict(list)
        for position, sample in enumerate(samples):
            shard, row = self._index[sample.cache_key]
            wanted[shard].append((position, row))
        like = np.load(next(iter(wanted)), mmap_mode="r")["value"]
        values = np.empty((len(samples), *like.shape[1:]), like.dtype)
        for shard, pairs in wanted.items():
            positions, rows = np.array(pairs).T
            values[positions] = np.load(shard, mmap_mode="r")["value"][rows]
        return torch.from_numpy(values)

    def _write(self, samples: Sequence[Sample], rows: Tensor) -> None:
        keys, values = [sample.cache_key for sample in samples], rows.numpy()
        table = np.empty(len(keys), [("key", "S80"), ("value", values.dtype, values.shape[1:])])
        table["key"], table["value"] = keys, values
        with atomic(self.folder / f"{_name_of(samples)}.npy") as draft, draft.open("wb") as file:
            np.save(file, table)


def _name_of(samples: Sequence[Sample]) -> str:
    return hashlib.sha256("".join(s.cache_key for s in samples).encode()).hexdigest()[:24]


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
