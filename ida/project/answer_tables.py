"""Answers as tables: a row names a path, and is bound to the image that the path then meant."""

import os
import re
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from ida.console import log
from ida.data.domain import Domain, Sample
from ida.data.spreadsheet import write_csv
from ida.data.tables import Table, written_labels
from ida.data.target_labels import UNKNOWN, target_labels
from ida.data.wording import counted, indented
from ida.files import cached_digest, keep_if_edited, note_written
from ida.project.answers import Answer, Answers, Question, Role
from ida.project.reading import read_labelled

TABLES: dict[Role, str] = {"train": "to-label", "check": "to-check"}

_COLUMNS = ["path", "label", "role", "time"]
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


def asked_rows(table: Path, answers: Answers, classes: Sequence[str]) -> list[Sample | None]:
    """Each row as the image that it was asked about, or None. No image is opened."""
    shown: dict[str, list[Question]] = {}
    for question in answers.questions():
        shown.setdefault(question.path, []).append(question)
    # A copy of a table is as old as the table.
    moment = answers.events("table").get(cached_digest(table), table.stat().st_mtime)

    def bound(path: str, label: str | None) -> Sample:
        earlier = [question for question in shown[path] if question.time <= moment + _CLOCK_TICK]
        return Sample(path, (earlier or shown[path][:1])[-1].digest, label)

    return [bound(*row) if row[0] in shown else None for row in written_labels(table, classes)]


def read_rows(
    place: Any, root: str | Path | None, answers: Answers, classes: Sequence[str]
) -> Domain:
    """Labelled images, in which no row has come to mean another image than it was written for."""
    if not is_table(place):
        return read_labelled([place] if hasattr(place, "columns") else place, root, classes)
    table = Path(place).expanduser()
    asked = asked_rows(table, answers, classes) if answers.questions() else []
    if asked and all(asked):
        return Domain(table.stem, tuple(filter(None, asked)))
    found = read_labelled(table, root, classes)
    if _OWN_TABLE.fullmatch(table.name) and len(asked) == len(found):
        rows = zip(asked, found.samples, strict=True)
        return Domain(table.stem, tuple(own or other for own, other in rows))
    is_copy = cached_digest(table) in answers.events("table")
    given = [a for a in answers.history() if is_copy or a.origin == table.name]
    then = {(answer.path, answer.label): answer.digest for answer in given}
    is_stale = [
        then.get((os.path.abspath(s.path), s.label), s.digest) != s.digest for s in found.samples
    ]
    if stale := [s.path for s, is_one in zip(found.samples, is_stale, strict=True) if is_one]:
        log.warning(
            "'%s' has %s whose image has changed since it was labelled. Those rows are left out; "
            "put labels for the new images into a table of another name:%s",
            *(table, counted(len(stale), "row"), indented(stale, _NAMED)),
        )
    return found.take(row for row, is_one in enumerate(is_stale) if not is_one)


def new_answers(
    rows: Domain,
    place: Any,
    answers: Answers,
    classes: Sequence[str],
    earlier: Sequence[Answer] = (),
) -> list[Answer]:
    """What the rows add to the answers and to the `earlier` ones that are not yet stored.

    A row that its table has given before is not given again, or it would undo a later change.
    """
    origin = Path(place).name if isinstance(place, str | os.PathLike) else ""
    labels = target_labels(rows.take(i for i, s in enumerate(rows.samples) if s.label), classes)
    history, roles = [*answers.history(), *earlier], _exported_roles(place, rows) | answers.roles()
    is_copy = is_table(place) and cached_digest(Path(place).expanduser()) in answers.events("table")
    said = {a.digest: a.label for a in history if a.label or a.retracted}
    before = {a.digest: a.label for a in history if origin and a.origin == origin and a.label}
    ever, known = {(a.digest, a.label) for a in history}, {a.digest for a in history}
    found: dict[str, Answer] = {}
    for sample in rows.samples if labels else ():
        digest, role = sample.digest, roles.get(sample.digest, "train")
        label = (labels.classes[sample.key] or UNKNOWN) if sample.key in labels.classes else None
        if label is None:
            is_new = role == "check" and digest not in known
        elif digest in before:
            is_new = label != before[digest]
        else:
            is_new = label != said.get(digest) and not (is_copy and (digest, label) in ever)
        if is_new:
            found[digest] = Answer(digest, os.path.abspath(sample.path), label, role, origin)
    return list(found.values())


def note_table(place: Any, answers: Answers) -> None:
    if is_table(place):
        table = Path(place).expanduser()
        answers.note_event("table", cached_digest(table), min(time.time(), table.stat().st_mtime))


def write_answers(path: Path, answers: Sequence[Answer]) -> None:
    def moment(answer: Answer) -> str:
        return datetime.fromtimestamp(answer.time, UTC).isoformat(timespec="seconds")

    keep_if_edited(path)
    write_csv(path, _COLUMNS, ((a.path, a.label, a.role, moment(a)) for a in answers))
    note_written(path)


def _exported_roles(place: Any, rows: Domain) -> dict[str, Role]:
    """A check answer that `ida answers` wrote out stays one in another project."""
    roles = Table(Path(place).expanduser()).words_under("role") if is_table(place) else []
    if len(roles) != len(rows):
        return {}
    return {
        s.digest: "check" for s, role in zip(rows.samples, roles, strict=True) if role == "check"
    }
