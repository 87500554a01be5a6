"""Labels from a person, in any form, as events. A row is bound to the picture that it was about."""

import os
import re
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from ida import storage
from ida.console import log
from ida.data.classes import class_key
from ida.data.domain import Domain, Sample
from ida.data.layouts.tables import TABLE_SUFFIXES, Table, written_labels
from ida.data.reading import read_labelled
from ida.data.wording import counted, indented, quoted
from ida.errors import DataError
from ida.files import cached_digest
from ida.project.events import SKIP, Answered, Asked, Origin, TableRead
from ida.project.history import History
from ida.project.log import copy_id
from ida.project.people import checked_labeller, labeller_key
from ida.project.places import Home

# A table that `ida label` set aside ends in -1, and one that a browser numbered in (1).
_OWN_TABLE = re.compile(r"to-(label|check)\b(?:-(\d+))?.*?(?:\((\d+)\))?\.csv")
EARLIER_ANSWER = "earlier"
"""The column by which a table of suspects is known. Its labels are a person's second look."""

_ID = re.compile("[0-9a-f]{64}")
_ROLES = {"train", "check"}
_NAMED = 5
_DAY = 86_400


class Row(NamedTuple):
    path: str
    text: str | None
    """The label as it is written."""
    image: str | None = None
    labeller: str = ""
    time: float = 0.0
    """Of an answer that `ida answers` wrote out, and so is `is_check`."""
    is_check: bool = False
    sample: Domain | None = None
    """The image alone, where it was read."""


def own_tables(folder: Path) -> list[Path]:
    """The tables of `ida label` that have rows, in the order in which they were made."""
    tables = {}
    for file in folder.glob("to-*.csv"):
        # A browser makes the file before it has the content.
        if (name := _OWN_TABLE.fullmatch(file.name)) and b"\n" in file.read_bytes().strip():
            tables[file] = not name[2], int(name[2] or 0), int(name[3] or 0), file.name
    return sorted(tables, key=tables.__getitem__)


def is_own_table(name: str) -> bool:
    return _OWN_TABLE.fullmatch(name) is not None


def is_table(place: Any) -> bool:
    is_path = isinstance(place, str | os.PathLike)
    return (
        is_path and Path(place).suffix.lower() in TABLE_SUFFIXES and storage.is_file(_path(place))
    )


def _path(place: Any) -> Path:
    return Path(place).expanduser()


class LabelTable:
    """`known` are the target's ids. `labeller` comes before the table's own column."""

    def __init__(
        self,
        place: Any,
        history: History,
        home: Home,
        known: Collection[str] = (),
        labeller: str | None = None,
        name: str | None = None,
    ) -> None:
        self._place = place
        self._history = history
        self._home = home
        self._known = known
        self._labeller = labeller and checked_labeller(labeller)
        self._file = _path(place) if is_table(place) else None
        is_path = isinstance(place, str | os.PathLike)
        self.name = (Path(place).absolute().name if is_path else "") if name is None else name
        self._own = _OWN_TABLE.fullmatch(self.name)
        # Before it is read, or what is saved meanwhile would pass for stored.
        self._digest = cached_digest(self._file) if self._file else ""
        self._classes = [*history.classes.former]

    @cached_property
    def is_stored(self) -> bool:
        """Whether the project has read this content, and nothing else under its name since."""
        read = self._history.of_kind(TableRead)
        same_name = [event.digest for event in read if event.name == self.name]
        if same_name:
            return same_name[-1] == self._digest
        return any(event.digest == self._digest for event in read)

    def read_event(self) -> list[TableRead]:
        is_new = self._file and not self.is_stored
        return [TableRead(name=self.name, digest=self._digest)] if is_new else []

    @cached_property
    def bound(self) -> list[Row]:
        """Each row, with its image where its id or a question tells which. No image is opened."""
        if not self._file:
            return []
        table = Table(self._file)
        ids, times, labellers = map(table.cells_under, ("id", "time", "labeller"))
        roles = list(map(class_key, table.cells_under("role")))
        if (
            _ROLES.intersection(roles)
            and (odd := sorted(set(roles) - _ROLES - {""}))
            and any(times)
        ):
            raise DataError(
                f"'{self._file}' has the role {quoted(odd)}. Write 'train' or 'check', as "
                "`ida answers` does, or empty that cell to give the answer anew."
            )
        rows = []
        for number, (path, text) in enumerate(written_labels(self._file, self._classes)):
            role = roles[number]
            is_exported = role in _ROLES
            moment = self._time_of(times[number]) if is_exported and times[number] else 0.0
            image = self._image_of(path, ids[number].lower(), is_exported)
            labeller = labellers[number] and checked_labeller(labellers[number])
            rows.append(Row(path, text, image, labeller, moment, role == "check"))
        return rows

    def _time_of(self, cell: str) -> float:
        with suppress(ValueError, OverflowError):
            moment = datetime.fromisoformat(cell)
            seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
            if 0 < seconds < time.time() + _DAY:
                return seconds
        raise DataError(
            f"'{self._file}' has the time {quoted([cell])}, which is no past time as `ida answers` "
            "writes it. Write the table out again, or empty that cell to give the answer anew."
        )

    def _image_of(self, path: str, cell: str, is_exported: bool) -> str | None:
        history = self._history
        asked = self._asked_under.get(path) or self._asked_under.get(storage.absolute(path), [])
        images = list(dict.fromkeys(history.id_of(question.image) for question in asked))
        if _ID.fullmatch(cell):
            image = history.id_of(cell)
            if not is_exported and images and image in history.questions and image not in images:
                raise DataError(
                    f"'{self._file}' has the id of another image beside {quoted([path])}, as if "
                    "only some columns were sorted. Sort whole rows, or delete the column 'id'."
                )
            is_known = image in self._known or image in history.questions or image in history.given
            if is_known or is_exported:
                return image
        if len(images) == 1:
            return images[0]
        # Several images have lain at this path. The table that asks now is about the latest.
        if self._own and self.name == f"to-{self._own[1]}.csv":
            purpose = "check" if self._own[1] == "check" else "teach"
            latest = [question for question in asked if question.purpose == purpose][-1:]
            return history.id_of(latest[0].image) if latest else None
        return None

    @cached_property
    def _asked_under(self) -> dict[str, list[Asked]]:
        questions: dict[str, list[Asked]] = {}
        for question in self._history.of_kind(Asked):
            for path in {question.written, *self._home.candidates(question.path)}:
                questions.setdefault(path, []).append(question)
        return questions

    @property
    def is_asked(self) -> bool:
        """Whether it has rows, and each is one of the project's questions."""
        return bool(self.bound) and all(row.image in self._history.questions for row in self.bound)

    def rows(self, root: str | Path | None) -> list[Row]:
        """No row has come to mean another image than it was written for."""
        history = self._history
        bound = self.bound
        met = (self._known, history.questions, history.given)
        if bound and all(any(row.image in some for some in met) for row in bound):
            return bound
        try:
            labelled = read_labelled(self._place, root, self._classes)
        except DataError:
            if bound and all(row.image for row in bound):
                return bound
            raise
        read = [
            Row(s.path, s.label, history.id_of(s.digest), sample=labelled.take([number]))
            for number, s in enumerate(labelled.samples)
        ]
        if len(bound) != len(read):
            return self._without_stale(read)
        has_ids = any(Table(self._file).cells_under("id")) if self._file else False
        rows = []
        for bound_row, there in zip(bound, read, strict=True):
            # A stranger's table is about the files that it names, whatever was once asked there.
            is_bound = bound_row.image and (self._own or has_ids) and bound_row.image != there.image
            now = bound_row._replace(path=there.path, text=there.text, image=there.image)
            rows.append(bound_row if is_bound else now._replace(sample=there.sample))
        return self._without_stale(rows)

    def _without_stale(self, rows: list[Row]) -> list[Row]:
        history = self._history
        was_read = any(event.digest == self._digest for event in history.of_kind(TableRead))
        then = {
            (path, class_key(answer.name)): history.id_of(answer.image)
            for answer in history.of_kind(Answered)
            if was_read or (self.name and answer.via == self.name)
            for path in self._home.candidates(answer.path)
        }

        def is_stale(row: Row) -> bool:
            if not (row.sample and row.text):
                return False
            if self._own and len({q.image for q in self._asked_under.get(row.path, ())}) > 1:
                return True
            key = os.path.abspath(row.path), class_key(row.text)
            return then.get(key, row.image) != row.image

        if stale := [row.path for row in rows if is_stale(row)]:
            log.warning(
                "'%s' has %s whose image has changed since it was labelled. Those rows are left "
                "out; put labels for the new images into a table of another name:%s",
                *(self._place, counted(len(stale), "row"), indented(stale, _NAMED)),
            )
        return [row for row in rows if not is_stale(row)]

    def new_answers(self, rows: list[Row], user: str, is_named: bool) -> list[Answered]:
        """What the rows add. `is_named` tells a table that was handed over from one that lies in
        the project, and is read whenever any of its rows has changed."""
        distinct: dict[tuple[str, str], Answered] = {}
        for answer in self._answers(rows, user):
            key = answer.image, labeller_key(answer.labeller)
            first = distinct.setdefault(key, answer)
            if self._text_of(first) != self._text_of(answer):
                raise DataError(
                    f"'{self._home.located(answer.path)}', or a copy of it, is labelled both "
                    f"{quoted([first.name])} and {quoted([answer.name])}. Keep one label."
                )
        return list(filter(None, (self._news(answer, is_named) for answer in distinct.values())))

    def _answers(self, rows: list[Row], user: str) -> Iterator[Answered]:
        copy = copy_id(self._home.folder) if self._own else ""
        # A table of predictions that was corrected confirms every row that nobody looked at.
        is_prompted = bool(self._file and any(Table(self._file).cells_under("confidence")))
        is_review = bool(self._file and any(Table(self._file).cells_under(EARLIER_ANSWER)))
        for row in rows:
            if not (row.image and row.text):
                continue
            question = self._history.questions.get(row.image)
            origin: Origin = question.purpose if question and not is_prompted else "volunteered"
            path = self._home.stored(row.path) if row.sample or not question else question.path
            yield Answered(
                image=row.image,
                label=self._history.classes.label_of(row.text),
                name=row.text,
                origin="check" if row.is_check else origin,
                via=self.name,
                is_prompted=is_prompted,
                is_review=is_review,
                in_copy=copy,
                path=path,
                time=row.time,
                labeller=self._labeller
                or row.labeller
                or (user if is_review else self._owner(row.image, user)),
            )

    def _owner(self, image: str, user: str) -> str:
        """A table of `ida label` is its asker's. Several people may have asked about one check."""
        if not self._own:
            return Path(self.name).stem or user
        askers = self._askers.get(image, [user])
        return user if user in askers else askers[-1]

    @cached_property
    def _askers(self) -> dict[str, list[str]]:
        images: dict[str, list[str]] = {}
        for question in self._history.of_kind(Asked):
            images.setdefault(self._history.id_of(question.image), []).append(question.labeller)
        return images

    def _text_of(self, answer: Answered) -> str | None:
        return self._history.classes.text_of(answer.label)

    @cached_property
    def _ever(self) -> dict[str, list[Answered]]:
        """Each image's answers, those that no longer count included."""
        by_image: dict[str, list[Answered]] = {}
        for answer in self._history.of_kind(Answered):
            if answer.label != SKIP:
                by_image.setdefault(self._history.id_of(answer.image), []).append(answer)
        return by_image

    def _news(self, answer: Answered, is_named: bool) -> Answered | None:
        """The answer as it is to be stored, or None where the project has it already."""
        ever = self._ever.get(answer.image, [])
        counting = [a for a in self._history.given.get(answer.image, ()) if a.label != SKIP]
        if answer.time:
            return self._imported(answer, ever, counting)
        if answer.is_review:
            # Handed over again, it would undo a later change.
            looks = [a for a in ever if a.is_review and a.via == self.name][-1:]
            return None if any(self._text_of(a) == self._text_of(answer) for a in looks) else answer
        if self._own and self._repeats(answer, counting if is_named else ever):
            return None
        return None if self._is_own_latest(answer, counting) else answer

    def _is_own_latest(self, answer: Answered, counting: list[Answered]) -> bool:
        labellers_answers = [
            a for a in counting if labeller_key(a.labeller) == labeller_key(answer.labeller)
        ]
        if not labellers_answers or (labellers_answers[-1].is_prompted and not answer.is_prompted):
            return False
        return self._text_of(labellers_answers[-1]) == self._text_of(answer)

    def _repeats(self, answer: Answered, earlier: list[Answered]) -> bool:
        """A row that was given before is not given again, or it would undo a later change."""
        labeller = labeller_key(answer.labeller)
        from_tables = [
            a for a in earlier if is_own_table(a.via) and labeller_key(a.labeller) == labeller
        ]
        same_name = [a for a in from_tables if a.via == self.name]
        has_one_origin = len({a.in_copy for a in same_name}) == 1
        in_this_table = [a for a in same_name if has_one_origin or a.in_copy == answer.in_copy]
        return any(
            class_key(a.name) == class_key(answer.name) for a in in_this_table[-1:] or from_tables
        )

    def _imported(
        self, answer: Answered, ever: list[Answered], counting: list[Answered]
    ) -> Answered | None:
        """An answer that was written out keeps its time, unless its row has been edited since."""
        # An earlier release wrote whole seconds, and no labeller.
        is_exact = not answer.time.is_integer()
        same = [a for a in ever if abs(a.time - answer.time) < (1e-5 if is_exact else 1)]
        if not same:
            return answer
        if any(self._text_of(a) == self._text_of(answer) for a in same):
            return None
        # The same edit, handed over again, would undo a later change.
        since = (a for a in ever if a.time > same[-1].time and a.via == self.name)
        edited = answer.model_copy(update={"time": 0.0, "labeller": same[-1].labeller})
        if any(self._is_own_latest(edited, [a]) for a in since):
            return None
        return None if self._is_own_latest(edited, counting) else edited


def rows_as_domain(name: str, rows: list[Row]) -> Domain:
    return Domain(name, tuple(Sample(row.path, row.image or "", row.text) for row in rows))
