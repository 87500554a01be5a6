"""Sharing work between the processes that fill one folder, with no lock held while they work.

A claim is a list of keys beside a lock of its own, which the system frees if its process dies.
"""

import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout


class Claims:
    def __init__(self, folder: Path) -> None:
        self._folder, self._journal, self._read = folder / ".claims", folder / ".journal", 0
        self._turn = folder / ".lock"

    @contextmanager
    def claim(self, undone: Callable[[], list[str]]) -> Iterator[set[str]]:
        """The keys that are undone and that no living process has claimed."""
        self._folder.mkdir(parents=True, exist_ok=True)
        own = self._folder / f".{uuid.uuid4().hex}.keys"
        with ExitStack() as held:
            with FileLock(self._turn):
                # In this order: work is announced before its claim ends, so none slips between.
                taken = self._taken()
                keys = set(undone()) - taken
                held.enter_context(FileLock(own.with_suffix(".lock")))
                own.write_text("\n".join(keys))
            yield keys
        with FileLock(self._turn):
            self._taken()

    def wait(self) -> None:
        """Until the claims that stand now have ended."""
        for claim in list(self._folder.glob(".*.keys")):
            with FileLock(claim.with_suffix(".lock")):
                pass

    def announce(self, name: str) -> None:
        with FileLock(self._turn), self._journal.open("a") as journal:
            journal.write(f"{name}\n")

    def finished(self) -> list[str]:
        """The names that were announced since the last call."""
        with suppress(FileNotFoundError), self._journal.open("rb") as journal:
            journal.seek(self._read)
            whole_lines = journal.read().rpartition(b"\n")[0]
            self._read += len(whole_lines)
            return whole_lines.decode(errors="replace").split()
        return []

    def _taken(self) -> set[str]:
        """Also removes the claims that have ended."""
        keys = set()
        for claim in self._folder.glob(".*.keys"):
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
