"""The feature cache: one array for each image's content, in append-only shards.

Processes that fill one cache share the work through claims, and hold no common lock while they
compute. A claim is a list of keys beside a lock, which the system frees if its process dies.
"""

import hashlib
import os
import time
import uuid
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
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

Progress = Callable[[int, int], object]
"""Is told how much is done, and of how much."""


class FeatureCache:
    """A shard is a `.npy` table of (key, value) rows, read memory-mapped.

    `recipe` is a digest of the weights, the engine and the preprocessing, and names the folder.
    """

    def __init__(self, root: Path, recipe: str) -> None:
        self.folder = root / f"v{CACHE_FORMAT}-{recipe[:24]}"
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
        self,
        samples: Sequence[Sample],
        compute: Callable[[Sequence[Sample]], Iterable[Tensor]],
        label: str,
        at_once: int = SHARD_IMAGES,
        progress: Progress | None = None,
    ) -> int:
        """Compute what is not held yet, and return how many images that was. `compute` gives the
        samples' rows in order, in batches of any size."""
        todo, done = self.missing(samples), 0
        queue = deque(todo[start : start + at_once] for start in range(0, len(todo), at_once))
        with progress_bar(label, len(todo), "image") as bar:
            while queue:
                wanted, batches = queue.popleft(), []
                with self._claim(wanted) as own:
                    for batch in compute(own) if own else ():
                        batches.append(batch)
                        done += len(batch)
                        bar.update(len(batch))
                        if progress:
                            progress(done, len(todo))
                    if own:
                        self._write(own, torch.cat(batches))
                # What another process has claimed falls to this one if that process dies.
                if rest := self.missing(wanted):
                    queue.append(rest)
                    time.sleep(0.1)
        return done

    def read(self, samples: Sequence[Sample]) -> Tensor:
        """Of samples that this object has filled."""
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
        shard = self.folder / f"{hashlib.sha256(''.join(keys).encode()).hexdigest()[:24]}.npy"
        with atomic(shard) as draft, draft.open("wb") as file:
            np.save(file, table)

    @contextmanager
    def _claim(self, samples: Sequence[Sample]) -> Iterator[list[Sample]]:
        """Those that are still missing, and that no living process has claimed."""
        claim = self.folder / ".claims" / f".{uuid.uuid4().hex}.keys"
        turn = FileLock(self.folder / ".lock")
        with FileLock(claim.with_suffix(".lock")):
            with turn:
                # In this order: a shard is written before its claim ends, so none slips between.
                taken = _claimed_keys(claim.parent)
                own = [sample for sample in self.missing(samples) if sample.cache_key not in taken]
                claim.write_text("\n".join(sample.cache_key for sample in own))
            yield own
        with turn:
            _claimed_keys(claim.parent)


def _claimed_keys(folder: Path) -> set[str]:
    """Also removes the claims that have ended."""
    keys = set()
    for claim in folder.glob(".*.keys"):
        lock = claim.with_suffix(".lock")
        try:
            with FileLock(lock, blocking=False):
                claim.unlink()
        except Timeout:
            keys.update(claim.read_text().split())
        else:
            with suppress(OSError):
                lock.unlink()
    return keys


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
