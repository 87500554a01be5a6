"""A project with `answers.sqlite` and `project.json`, both of format 1. The first is only read."""

import json
import math
import os
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from ida.data.classes import class_key
from ida.data.domain import short_id
from ida.data.target_labels import UNKNOWN
from ida.data.training_index import TrainingIndex
from ida.errors import DataError, ModelError
from ida.evidence.draw import Order
from ida.project import events
from ida.project.answer_tables import is_own_table
from ida.project.events import NONE_OF_THESE, SKIP, Basis, Event, Label
from ida.project.history import History
from ida.project.loading import TRAINING_INDEX
from ida.project.log import Log
from ida.project.migration.upgraded import Upgraded, hold_once
from ida.project.places import Home, Place
from ida.project.settings import Batch, Settings
from ida.project.settings_file import SETTINGS, damaged, stored_form, with_paths
from ida.project.stamp import Stamp, answers_digest

DATABASE = "answers.sqlite"

_TABLES = ("answers", "questions", "reserve", "events")
_TICK = 1e-6


class _Answer(NamedTuple):
    digest: str
    path: str
    label: str | None
    role: str
    origin: str
    time: float
    retracted: bool


def upgrade(folder: Path, home: Home, log: Log) -> Upgraded | None:
    options: dict[str, Any] = stored_form(folder) if (folder / SETTINGS).is_file() else {}
    has_orphans = not options and (folder / DATABASE).is_file()
    if options.get("format") != 1 and not has_orphans:
        return None
    try:
        earlier = _Earlier(folder, options, home)
        settings = earlier.settings() if options else None
    except (KeyError, TypeError, IndexError) as error:
        raise damaged(folder) from error
    batches = tuple(batch.name for batch in settings.batches) if settings else ()
    hold_once(log, earlier.events(settings, batches))
    return Upgraded(settings, earlier.stamp(batches))


class _Earlier:
    def __init__(self, folder: Path, options: dict[str, Any], home: Home) -> None:
        self._options = options
        self._home = home
        self._tables = _read(folder / DATABASE)
        self._answers = [_Answer._make(row) for row in self._tables["answers"]]
        self._card: dict[str, Any] = {}
        self._seen: TrainingIndex | None = None
        with suppress(OSError, ValueError, ModelError):
            self._card = json.loads((folder / "model" / "model.json").read_bytes())
            self._seen = TrainingIndex.load(folder / TRAINING_INDEX)
        self._homes: list[str] = options.get("homes", [home.folder])
        home.earlier = list(self._homes)

    def _located(self, path: str, holding: str = ".") -> str:
        """A stored path is absolute, and may have moved with the project."""
        for start in reversed(self._homes):
            moved = os.path.join(self._home.folder, os.path.relpath(path, start), holding)
            if os.path.exists(os.path.normpath(moved)):
                return os.path.normpath(
                    os.path.join(self._home.folder, os.path.relpath(path, start))
                )
        return path

    def _stored(self, path: str) -> str:
        """As the log has it: from where the project lay when the path was written."""
        return os.path.relpath(path, self._homes[-1]) if os.path.isabs(path) else path

    def _place(self, old: dict[str, Any]) -> Place:
        return Place(
            path=self._located(old["path"]),
            written=None if os.path.isabs(old["written"]) else old["written"],
            root=old["root"] and self._located(old["root"]),
            implied=old["implied"],
            landmark=old["landmark"],
        )

    def settings(self) -> Settings:
        options = self._options
        order = Order({}, options["draw"], {})
        reserved = [order.place(digest) for (digest,) in self._tables["reserve"]]
        settings = Settings(
            caches=self._located(options["caches"], "data"),
            sources=tuple(map(self._place, options["sources"])),
            options=with_paths(options["settings"], self._located),
            reserve=math.nextafter(max(reserved), 1) if reserved else None,
            **{key: options[key] for key in ("parent", "method", "seed", "draw", "name")},
        )
        settings = settings.with_targets([self._place(old) for old in options["targets"]])
        # A batch that the checks have not come to is outside the measure until they do.
        checks = [row for row in self._tables["questions"] if row[2] == "check"]
        reached = {self._batch_of(path, settings) for _, path, *_ in checks}
        later = {"added": min((moment for *_, moment in checks), default=0.0) + 1}
        batches = (
            b if b.name in reached and not self._is_unmeasured(b) else b.model_copy(update=later)
            for b in settings.batches
        )
        return settings.changed(batches=tuple(batches)) if checks else settings

    def _is_unmeasured(self, batch: Batch) -> bool:
        """After drift, only the newest images were measured."""
        measured = {
            self._located(old["path"]) for old in self._options["targets"] if old["measured"]
        }
        return measured.isdisjoint(batch.paths)

    def events(self, settings: Settings | None, batches: tuple[str, ...]) -> Iterator[Event]:
        answers = list(self._answer_events())
        yield from answers
        for digest, path, role, moment in self._tables["questions"]:
            yield events.Asked(
                image=digest,
                purpose="check" if role == "check" else "teach",
                path=self._stored(path),
                written="" if os.path.isabs(path) else path,
                batch=self._batch_of(path, settings),
                time=moment or _TICK,
            )
        yield from self._near_duplicates()
        for kind, key, moment in self._tables["events"]:
            if kind == "table":
                yield events.TableRead(name="", digest=key, time=moment)
        yield from self._attempts(History(answers), settings, batches)

    def _batch_of(self, path: str, settings: Settings | None) -> str:
        for batch in settings.batches if settings else ():
            starts = (start for p in batch.places for start in (p.written, p.path) if start)
            if any(
                path == start or path.startswith((f"{start}/", f"{start}#")) for start in starts
            ):
                return batch.name
        return ""

    def _answer_events(self) -> Iterator[Event]:
        """The latest answer counted, whoever gave it, so each is a review of those before it."""
        asked = {digest for digest, *_ in self._tables["questions"]}
        joined = set(self._options.get("joined", ()))
        latest = 0.0
        for answer in self._answers:
            # Their order was that of the rows, whatever the clock said.
            latest = max(answer.time, latest + _TICK)
            if answer.retracted:
                yield events.Retracted(image=answer.digest, of_everyone=True, time=latest)
                continue
            is_taught = answer.digest in asked or answer.origin == "app: teach"
            is_own = answer.origin.startswith("app: ") or is_own_table(answer.origin)
            yield events.Answered(
                image=answer.digest,
                label=self._label(answer.label),
                name=answer.label or "",
                origin="check"
                if answer.role == "check"
                else "teach"
                if is_taught
                else "volunteered",
                via=answer.origin,
                path=self._stored(answer.path),
                is_review=True,
                joins=answer.digest in joined,
                time=latest,
                labeller="" if is_own else Path(answer.origin).stem,
            )

    def _label(self, text: str | None) -> Label:
        if text is None:
            return SKIP
        is_class = UNKNOWN in map(class_key, self._card.get("classes", ()))
        if class_key(text) == UNKNOWN and not is_class:
            return NONE_OF_THESE
        return Label(class_id=class_key(text))

    def _near_duplicates(self) -> Iterator[Event]:
        """The order passed over what had taught, and asked about near-duplicates once."""
        roles = {digest: role for digest, _, role, _ in self._tables["questions"]}
        roles |= {answer.digest: answer.role for answer in self._answers}
        group_of: dict[str, int] = {}
        members: dict[int, list[str]] = {}
        if training_index := self._seen:
            ids = training_index.digests[training_index.in_target].astype(str).tolist()
            group_of = dict(zip(ids, training_index.target_groups.tolist(), strict=True))
            for image, group in group_of.items():
                members.setdefault(group, []).append(image)
        checks = {short_id(digest) for digest, role in roles.items() if role == "check"}
        last: dict[str, float] = {}
        for digest, role in roles.items():
            short = short_id(digest)
            others = set(members.get(group_of.get(short, -1), ())) - {short} - checks
            if role != "check":
                last |= dict.fromkeys([short, *sorted(others)], 1.0)
            elif others:
                yield events.StandsFor(image=digest, others=sorted(others), time=_TICK)
        if last:
            yield events.Placed(places=last, time=_TICK)

    def _attempts(
        self, history: History, settings: Settings | None, batches: tuple[str, ...]
    ) -> Iterator[Event]:
        """Only the certificate's attempt has a known outcome. The others count as failed."""
        tried = {key: moment for kind, key, moment in self._tables["events"] if kind == "attempt"}
        if certificate := self._card.get("policy", {}).get("certificate"):
            start = f"{certificate['model']} {certificate['max_error']:g} "
            claim = next((key for key in reversed(tried) if key.startswith(start)), start)
            checks = {i: a for i, a in history.settled.items() if i in history.checked}
            measured = (
                [b for b in settings.batches if not self._is_unmeasured(b)] if settings else []
            )
            yield events.Attempted(
                claim=claim,
                certificate=certificate | {"covers": [batch.name for batch in measured]},
                batches=batches,
                # A claim ends with the time of its first check answer, or 0 for another set.
                is_inherited=not claim.endswith(" 0.0"),
                sample={short_id(image): answer.label for image, answer in checks.items()},
                time=tried.pop(claim, 0.0),
            )
        for claim, moment in tried.items():
            yield events.Attempted(claim=claim, time=moment)

    def stamp(self, batches: tuple[str, ...]) -> Stamp:
        """The saved model knows the answers up to a revision, as far as they trained."""
        known = History(list(self._answer_events())[: self._options.get("learned", 0)])
        taught = {i: a.label for i, a in known.settled.items() if i not in known.checked}
        if self._seen:
            trained = self._seen.holds(taught).tolist()
            taught = {i: taught[i] for i, did in zip(taught, trained, strict=True) if did}
        return Stamp(
            run_key=self._card.get("run_key", ""),
            basis=Basis(batches=batches, labels=taught),
            answers=answers_digest(known),
            files=self._options.get("written", {}),
        )


def _read(file: Path) -> dict[str, list[list[Any]]]:
    tables: dict[str, list[list[Any]]] = {name: [] for name in _TABLES}
    if not file.is_file() or not file.stat().st_size:
        return tables
    try:
        # On a copy, as SQLite would first undo a write that a kill had cut short.
        with closing(_copy_of(file)) as database:
            for name in _TABLES:
                rows = database.execute(f"SELECT * FROM {name} ORDER BY rowid").fetchall()
                tables[name] = [[_text(cell) for cell in row] for row in rows]
    except sqlite3.DatabaseError as error:
        raise DataError(
            f"The answers in '{file}' cannot be read ({error}). Nothing was changed. Restore the "
            "file from a backup."
        ) from error
    return tables


def _copy_of(file: Path) -> sqlite3.Connection:
    memory = sqlite3.connect(":memory:")
    with TemporaryDirectory() as scratch:
        for part in file.parent.glob(f"{file.name}*"):
            shutil.copyfile(part, Path(scratch, part.name))
        with closing(sqlite3.connect(Path(scratch, file.name))) as copy:
            copy.backup(memory)
    return memory


def _text(cell: object) -> object:
    """A file name that is not valid UTF-8 was stored as bytes."""
    return os.fsdecode(cell) if isinstance(cell, bytes) else cell
