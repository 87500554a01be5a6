"""`log/*.jsonl`: an event a line. Lines are only added, and each copy of a project writes files of
its own, so git merges two copies without a conflict."""

import fcntl
import json
import os
import re
import secrets
import socket
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from io import FileIO
from pathlib import Path
from typing import NamedTuple

from pydantic import TypeAdapter

from ida.errors import DataError
from ida.files import digest_of, is_writable, sync_folder
from ida.project.events import LOG_FORMAT, Event
from ida.project.people import current_user, labeller_key

LOG = "log"

_EVENT: TypeAdapter[Event] = TypeAdapter(Event)
_TICK = 1e-6


class _Parsed(NamedTuple):
    version: tuple[int, ...]
    lines: bytes
    """The file's whole lines."""
    events: list[Event]
    """Of those lines."""
    last: list[Event]
    """Of a last line that lacks its end."""


class Log:
    """Threads may share one, and processes may each have their own."""

    def __init__(self, project: Path) -> None:
        self.folder = project / LOG
        self._files: dict[str, _Parsed] = {}
        self._held: list[Event] = []
        self._events: tuple[Event, ...] | None = None
        self._lock = threading.RLock()

    @cached_property
    def user(self) -> str:
        return current_user(self.folder)

    def events(self) -> tuple[Event, ...]:
        """In the order of their times. It is the same tuple until one is added, by anyone."""
        with self._lock:
            files = {file.name: self._parsed(file) for file in self.folder.glob("[!.]*.jsonl")}
            versions = [{n: p.version for n, p in some.items()} for some in (files, self._files)]
            if self._events is None or versions[0] != versions[1]:
                stored = (
                    e for name in sorted(files) for e in files[name].events + files[name].last
                )
                # A synced folder may keep two copies of one file.
                distinct = {event.id: event for event in (*self._held, *stored)}
                self._events = tuple(sorted(distinct.values(), key=lambda e: (e.time, e.id)))
            self._files = files
            return self._events

    def add(self, events: Iterable[Event] = ()) -> None:
        """They are on disk when this returns, and so are those that were held."""
        with self._lock:
            lines: dict[Path, list[bytes]] = {}
            for event in (*self._held, *self._completed(events)):
                lines.setdefault(self._file_of(event.labeller), []).append(_line(event))
            for file, its_lines in lines.items():
                _append(file, b"".join(its_lines))
            self._held = []

    def hold(self, events: Iterable[Event]) -> None:
        """They count at once, and are stored with the next that are added."""
        with self._lock:
            if completed := self._completed(events):
                self._held += completed
                self._events = None

    def note(self, events: Iterable[Event]) -> None:
        """For what can be found out again: a read-only project only holds it."""
        if is_writable(self.folder):
            self.add(events)
        else:
            self.hold(events)

    def _completed(self, events: Iterable[Event]) -> list[Event]:
        # Later than all that is known, so that a slow clock cannot put a correction first.
        latest = max((event.time for event in self.events()[-1:]), default=0.0)
        moment = max(time.time(), latest)
        completed = []
        for event in events:
            moment = round(moment + _TICK, 6)
            filled = {
                "id": event.id or secrets.token_hex(8),
                "time": event.time or moment,
                "labeller": event.labeller or self.user,
            }
            completed.append(event.model_copy(update=filled))
        return completed

    def _file_of(self, labeller: str) -> Path:
        person = re.sub(r"[^a-z0-9]+", "-", labeller_key(labeller))[:40].strip("-") or "labeller"
        return self.folder / f"{person}-{copy_id(self.folder.parent)}.jsonl"

    def _parsed(self, file: Path) -> _Parsed:
        stat = file.stat()
        version = stat.st_ino, stat.st_size, stat.st_mtime_ns
        before = self._files.get(file.name)
        if before and before.version == version:
            return before
        content = file.read_bytes()
        if not (before and content.startswith(before.lines)):
            before = _Parsed(version, b"", [], [])
        end = content.rfind(b"\n") + 1
        new_lines = content[len(before.lines) : end].split(b"\n")
        numbered = enumerate(new_lines, start=before.lines.count(b"\n") + 1)
        events = [_event(file, number, line) for number, line in numbered if line.strip()]
        tail = content[end:]
        last = [_event(file, content.count(b"\n") + 1, tail)] if _is_whole(tail) else []
        return _Parsed(version, content[:end], before.events + events, last)


def copy_id(project: str | Path) -> str:
    """Tells this copy of a project from every other."""
    return digest_of([socket.gethostname(), os.path.realpath(project)])[:8]


def _line(event: Event) -> bytes:
    fields = {"format": LOG_FORMAT, "kind": event.kind} | event.model_dump(exclude_defaults=True)
    # In ASCII, which also carries a file name that is not valid UTF-8.
    return json.dumps(fields).encode() + b"\n"


def _event(file: Path, number: int, line: bytes) -> Event:
    try:
        fields = json.loads(line)
        if fields.pop("format") <= LOG_FORMAT:
            return _EVENT.validate_python(fields)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise DataError(
            f"'{file}', line {number} is damaged. Nothing was changed. Restore the file from git "
            "or a backup, or delete that one line."
        ) from error
    raise DataError(f"A newer release wrote '{file}'. Upgrade ida.")


def _is_whole(line: bytes) -> bool:
    """A kill may have cut the last line off, before anyone was told that it was stored."""
    with suppress(ValueError, RecursionError):
        return isinstance(json.loads(line), dict)
    return False


def _append(file: Path, lines: bytes) -> None:
    is_new = not file.exists()
    file.parent.mkdir(parents=True, exist_ok=True)
    with FileIO(file, "a+") as stream:
        fcntl.flock(stream, fcntl.LOCK_EX)
        size = _end_last_line(stream)
        try:
            while lines:
                lines = lines[stream.write(lines) :]
            os.fsync(stream.fileno())
        except BaseException:
            stream.truncate(size)
            raise
    if is_new:
        sync_folder(file.parent)


def _end_last_line(stream: FileIO) -> int:
    """Return the file's size, once it ends with a whole line."""
    size = stream.seek(0, os.SEEK_END)
    if not size or os.pread(stream.fileno(), 1, size - 1) == b"\n":
        return size
    stream.seek(0)
    tail = stream.readall().rpartition(b"\n")[2]
    if _is_whole(tail):
        return size + stream.write(b"\n")
    return stream.truncate(size - len(tail))
