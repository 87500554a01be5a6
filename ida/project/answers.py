"""All that a person was asked and has said, by each image's content. Rows are only ever added."""

import os
import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Literal, NamedTuple

from ida.errors import DataError, is_disk_full

ANSWERS = "answers.sqlite"
ANSWERS_FORMAT = 1

Role = Literal["train", "check"]

_TABLES = (
    "answers (digest, path, label, role, origin, time, retracted)",
    "questions (digest, path, role, time)",
    "reserve (digest PRIMARY KEY)",
    "events (kind, key, time, PRIMARY KEY (kind, key))",
)
_BUSY_SECONDS = 120


class Answer(NamedTuple):
    digest: str
    path: str
    """Where the image lay when the answer was given."""
    label: str | None
    """None for a skip, and `unknown` for "none of these"."""
    role: Role
    origin: str = ""
    """The table that it came from, or the program."""
    time: float = 0.0
    retracted: bool = False


class Question(NamedTuple):
    digest: str
    path: str
    """As it stands in the table that asks."""
    role: Role
    time: float


class Answers:
    """Each call is one transaction on its own connection, so threads and processes may share it."""

    def __init__(self, folder: Path) -> None:
        self.file = folder / ANSWERS

    def add(
        self, digest: str, label: str | None, role: Role, *, path: str = "", origin: str = ""
    ) -> None:
        self.extend([Answer(digest, path, label, role, origin)])

    def extend(self, answers: Iterable[Answer]) -> None:
        """They are on disk when this returns: all of them, or after a kill none."""
        self._insert("answers", [answer._replace(time=time.time()) for answer in answers])

    def retract(self, digest: str) -> None:
        if answer := self.current().get(digest):
            self.extend([answer._replace(label=None, origin="", retracted=True)])

    def history(self) -> list[Answer]:
        return [Answer._make(row) for row in self._rows("answers")]

    def current(self, revision: int | None = None) -> dict[str, Answer]:
        """Each image's latest answer, now or at an earlier revision. A skip erases no label."""
        latest: dict[str, Answer] = {}
        for answer in self.history()[:revision]:
            # A check image that is taken back counts as skipped, or mistakes could be hidden.
            if answer.retracted and answer.role == "train":
                latest.pop(answer.digest, None)
            elif answer.label is not None or answer.retracted or answer.digest not in latest:
                latest[answer.digest] = answer
        return latest

    def labelled(self, role: Role) -> list[Answer]:
        """The current answers of a role, without the skips."""
        return [a for a in self.current().values() if a.label and a.role == role]

    @property
    def revision(self) -> int:
        """It grows with each answer, whoever gives it."""
        if not self.file.exists():
            return 0
        with self._transaction() as database:
            return database.execute("SELECT coalesce(max(rowid), 0) FROM answers").fetchone()[0]

    def questions(self) -> list[Question]:
        return [Question._make(row) for row in self._rows("questions")]

    def note_questions(self, questions: Iterable[Question]) -> None:
        self._insert("questions", list(questions))

    def roles(self) -> dict[str, Role]:
        """An image keeps for good the role in which it was first asked about or answered."""
        events: list[Answer | Question] = [*self.questions(), *self.history()]
        return {e.digest: e.role for e in sorted(events, key=lambda e: e.time, reverse=True)}

    def reserved(self) -> set[str]:
        return {digest for (digest,) in self._rows("reserve")}

    def reserve(self, digests: Iterable[str]) -> None:
        self._insert("reserve", [(digest,) for digest in digests])

    def events(self, kind: str) -> dict[str, float]:
        """When each key of a kind was first noted, the earliest first."""
        return {key: moment for own, key, moment in self._rows("events") if own == kind}

    def note_event(self, kind: str, key: str, moment: float | None = None) -> None:
        self._insert("events", [(kind, key, moment or time.time())])

    def _insert(self, table: str, rows: list[Any]) -> None:
        if rows:
            self.file.parent.mkdir(parents=True, exist_ok=True)
            statement = f"INSERT OR IGNORE INTO {table} VALUES ({', '.join('?' * len(rows[0]))})"
            with self._transaction() as database:
                database.executemany(statement, ([_stored(cell) for cell in row] for row in rows))

    def _rows(self, table: str) -> list[list[Any]]:
        if not self.file.exists():
            return []
        with self._transaction() as database:
            rows = database.execute(f"SELECT * FROM {table} ORDER BY rowid").fetchall()
        return [[os.fsdecode(c) if isinstance(c, bytes) else c for c in row] for row in rows]

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self.file, _BUSY_SECONDS)) as database, database:
                (stored,) = database.execute("PRAGMA user_version").fetchone()
                if stored > ANSWERS_FORMAT:
                    raise DataError(f"A newer release wrote '{self.file}'. Upgrade ida.")
                if not stored:
                    tables = "".join(f"CREATE TABLE IF NOT EXISTS {table};" for table in _TABLES)
                    database.executescript(
                        f"BEGIN IMMEDIATE; {tables} PRAGMA user_version = {ANSWERS_FORMAT}; COMMIT"
                    )
                yield database
        except sqlite3.DatabaseError as error:
            if is_disk_full(error):
                raise
            raise DataError(
                f"The answers in '{self.file}' cannot be used ({error}). Nothing was changed. "
                "Check the file's permissions, or restore it from a backup."
            ) from error


def _stored(cell: object) -> object:
    """SQLite takes only valid UTF-8 as text, which a file's name need not be."""
    return os.fsencode(cell) if isinstance(cell, str) and not cell.isprintable() else cell
