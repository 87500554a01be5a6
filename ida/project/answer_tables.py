"""Answers as tables: a row names a path, and is bound to the image that the path then meant."""

import os
import re
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from ida.console import log
from ida.data.domain import Domain, Sample
from ida.data.reading import read_labelled
from ida.data.spreadsheet import write_csv
from ida.data.tables import Table, written_labels
from ida.data.target_labels import UNKNOWN, target_labels
from ida.data.wording import counted, indented
from ida.files import cached_digest, editable
from ida.project.answers import Answer, Answers, Question, Role

_OWN_TABLE = re.compile(r"to-(label|check)\b.*\.csv")
_NAMED = 5
_CLOCK_TICK = 0.02
"""Seconds by which the time of a file may lag behind."""


def own_tables(folder: Path) -> list[Path]:
    """With those that a browser has numbered, the oldest first."""
    tables = (file for file in folder.glob("to-*.csv") if _OWN_TABLE.fullmatch(file.name))
    # A browser makes the file before it has the content.
    tables = (file for file in tables if len(file.read_bytes().strip().splitlines()) > 1)
    return sorted(tables, key=lambda file: (file.stat().st_mtime_ns, file.name))


def is_table(place: Any) -> bool:
    is_path = isinstance(place, str | os.PathLike)
    return is_path and Path(place).suffix.lower() == ".csv" and Path(place).expanduser().is_file()


class LabelTable:
    """Labels from a person, in any form. Only a CSV file can answer questions, or come twice."""

    def __init__(self, place: Any, answers: Answers, classes: Sequence[str]) -> None:
        self._place, self._answers, self.classes = place, answers, classes
        self._origin = Path(place).name if isinstance(place, str | os.PathLike) else ""
        self._file = Path(place).expanduser() if is_table(place) else None
        # Before it is read, or what is saved meanwhile would pass for stored.
        self._digest = cached_digest(self._file) if self._file else ""
        self._saved = self._file.stat().st_mtime if self._file else 0.0
        self._first_stored = answers.events("table").get(self._digest)

    @cached_property
    def asked(self) -> list[Sample | None]:
        """Each row as the image that it was asked about, or None. No image is opened."""
        if not self._file:
            return []
        # A copy of a table is as old as the table.
        moment = self._first_stored or self._saved
        shown: dict[str, Question] = {}
        for question in self._answers.questions():
            if question.path not in shown or question.time <= moment + _CLOCK_TICK:
                shown[question.path] = question
        rows = written_labels(self._file, self.classes)
        return [Sample(p, shown[p].digest, label) if p in shown else None for p, label in rows]

    @property
    def asked_rows(self) -> Domain:
        return Domain(Path(self._origin).stem, tuple(filter(None, self.asked)))

    @property
    def is_asked(self) -> bool:
        """Whether it has rows, and each is one of the project's questions."""
        return bool(self._answers.questions() and self.asked and all(self.asked))

    def rows(self, root: str | Path | None) -> Domain:
        """No row has come to mean another image than it was written for."""
        if self.is_asked:
            return self.asked_rows
        found = read_labelled(self._place, root, self.classes)
        if not self._file:
            return found
        is_own = _OWN_TABLE.fullmatch(self._origin) and self._answers.questions()
        if is_own and len(self.asked) == len(found):
            pairs = zip(self.asked, found.samples, strict=True)
            return Domain(self._file.stem, tuple(own or other for own, other in pairs))
        return self._without_stale(found)

    def _without_stale(self, rows: Domain) -> Domain:
        given = (
            a for a in self._answers.history() if self._first_stored or a.origin == self._origin
        )
        then = {(answer.path, answer.label): answer.digest for answer in given}

        def is_stale(row: Sample) -> bool:
            return then.get((os.path.abspath(row.path), row.label), row.digest) != row.digest

        if stale := [row.path for row in rows.samples if is_stale(row)]:
            log.warning(
                "'%s' has %s whose image has changed since it was labelled. Those rows are left "
                "out; put labels for the new images into a table of another name:%s",
                *(self._file, counted(len(stale), "row"), indented(stale, _NAMED)),
            )
        return rows.where(lambda row: not is_stale(row))

    def new_answers(self, rows: Domain, earlier: Sequence[Answer] = ()) -> list[Answer]:
        """What its rows add to the answers and to the `earlier` ones that are not yet stored.

        A row that its table has given before is not given again, or it would undo a later change.
        """
        labelled = rows.where(lambda sample: sample.label)
        labels, origin = target_labels(labelled, self.classes).classes, self._origin
        history = [*self._answers.history(), *earlier]
        roles = self._exported_roles(rows) | self._answers.roles()
        said = {a.digest: a.label for a in history if a.label or a.retracted}
        before = {a.digest: a.label for a in history if origin and a.origin == origin and a.label}
        copied = {(a.digest, a.label) for a in history if self._first_stored}
        known = {a.digest for a in history}
        found: dict[str, Answer] = {}
        for sample in rows.samples if labels else ():
            digest, role = sample.digest, roles.get(sample.digest, "train")
            label = (labels[sample.key] or UNKNOWN) if sample.key in labels else None
            if label is None:
                is_new = role == "check" and digest not in known
            elif digest in before:
                is_new = label != before[digest]
            else:
                is_new = label != said.get(digest) and (digest, label) not in copied
            if is_new:
                found[digest] = Answer(digest, os.path.abspath(sample.path), label, role, origin)
        return list(found.values())

    def _exported_roles(self, rows: Domain) -> dict[str, Role]:
        """A check answer that `ida answers` wrote out stays one in another project."""
        roles = Table(self._file).words_under("role") if self._file else []
        pairs = zip(rows.samples, roles, strict=True) if len(roles) == len(rows) else ()
        return {sample.digest: "check" for sample, role in pairs if role == "check"}

    def store_asked(self) -> int:
        """Store only the rows that were asked about. Return how many labels are new."""
        found = self.new_answers(self.asked_rows)
        self._answers.extend(found)
        if self.is_asked:
            self.note_stored()
        return sum(answer.label is not None for answer in found)

    def note_stored(self) -> None:
        if self._file:
            self._answers.note_event("table", self._digest, min(time.time(), self._saved))


def write_answers(path: Path, answers: Sequence[Answer]) -> None:
    def row(answer: Answer) -> tuple[object, ...]:
        moment = datetime.fromtimestamp(answer.time, UTC).isoformat(timespec="seconds")
        return answer.path, answer.label, answer.role, moment

    with editable(path):
        write_csv(path, ("path", "label", "role", "time"), map(row, answers))
