"""The open project: answers are stored at once, and one thread keeps the model up with them."""

import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, Literal

from ida.actions.amending import require_usable
from ida.actions.learning import Learned, Learner
from ida.actions.outputs import OUTPUTS, is_fresh, save
from ida.actions.teaching import hidden, most_useful
from ida.console import log
from ida.data.domain import Domain, Sample
from ida.data.spreadsheet import write_csv
from ida.errors import DataError, IdaError, SettingsError
from ida.files import editable
from ida.project.answer_tables import own_tables
from ida.project.events import Event
from ida.project.history import History
from ida.project.intake import take_in
from ida.project.invitations import Invitations
from ida.project.output_folder import claim
from ida.project.project import Project
from ida.project.state import State
from ida.web.app.desk import DESK, Desk
from ida.web.app.forms import NewBatch, SetUp
from ida.web.app.view import View, guesses_of
from ida.web.app.wording import explained
from ida.workspace import Workspace

Stage = Literal["set-up", "reading", "fitting", "ready"]

FIRST_SAMPLE = 400
"""The images of the source, and of the target, from which a large project starts."""
AHEAD = 12
"""Questions at hand, so that nobody waits for a refit."""
_POLL_SECONDS = 0.5
_IDLE_SECONDS = 4.0
_PARTING_SECONDS = 10.0
_AHEAD_FOR_EACH = 6
"""What each further person adds to that."""


class Session:
    def __init__(
        self,
        folder: Path,
        workspace: Workspace,
        invitations: Invitations | None = None,
        arrivals: Sequence[NewBatch] = (),
    ) -> None:
        self.folder = folder
        self.workspace = workspace
        self.invitations = invitations
        self.arrivals = arrivals
        self.desk = Desk(folder / DESK if invitations else None)
        self.stage: Stage = "reading" if Project.exists(folder) else "set-up"
        self.asked = SetUp()
        self.error = ""
        self.failures = 0
        """Two in a row may have the same message."""
        self.table_fault = ""
        """Why a table that lies in the folder cannot be taken in."""
        self.progress: tuple[int, int] | None = None
        self.queue: list[str] = []
        self.queues = 0
        """How often the questions have been chosen."""
        self.waiting: dict[str, list[tuple[str, float]]] = {}
        """The first images that a served model has deferred, each with its guesses."""
        self.waiting_count = 0
        self._learner: Learner | None = None
        self._view: View | None = None
        self._learned: Learned | None = None
        self._met: State | None = None
        """The snapshot that the view and the queue were made for."""
        self._samples: dict[str, Sample] = {}
        self._unsaved_since: float | None = None
        self._is_new = self._is_closed = self._lacks_report = False
        self._must_train = self._wants_questions = False
        self._tables: object = None
        self._reader: threading.Thread | None = None
        self._may_replace = False
        """Whether the person has done something here that replaces a certified or a kept model."""
        self._lock = threading.RLock()
        self._wake = threading.Event()
        self._worker = threading.Thread(target=self._work, name="refit", daemon=True)
        self._worker.start()

    @property
    def learner(self) -> Learner:
        if not self._learner:
            raise SettingsError("The project is not open yet. Wait until its data are checked.")
        return self._learner

    @property
    def project(self) -> Project:
        return self.learner.project

    @property
    def view(self) -> View:
        if not self._view:
            raise SettingsError("There is no model yet. Wait until the images are read.")
        return self._view

    @property
    def learned(self) -> Learned:
        """Behind the view."""
        assert self.view and self._learned
        return self._learned

    @property
    def revision(self) -> int:
        """It grows with each event, whoever adds it."""
        return len(self.project.history().events)

    @property
    def is_behind(self) -> bool:
        return self._met is not self.project.state()

    @property
    def is_partial(self) -> bool:
        """Whether the model is a first one, from a sample of the images."""
        return self._learner is not None and self._learner.project.is_partial

    def require_whole(self) -> None:
        if self.is_partial:
            raise SettingsError(
                "This needs all the images, and they are still being read. Meanwhile, you can "
                "teach the first model."
            )

    @property
    def is_untrained(self) -> bool:
        """Whether a method that trains only on request has something to learn."""
        is_latest = self.learned.stamp.teaching == self.project.state().teaching_digest
        return not is_latest and not self.learner.is_quick

    @property
    def folder_model(self) -> Literal["same", "saving", "older"]:
        """How the model in the project's folder compares with the one on show."""
        if self._unsaved_since is not None:
            return "saving"
        return "same" if self.project.stamp.inputs == self.learned.stamp.inputs else "older"

    def hidden(self, images: Iterable[str]) -> set[str]:
        return hidden(self.project.state(), self.learner.group, images)

    def sample(self, digest: str) -> Sample | None:
        now = self.project.state()
        if digest in now.inputs.rows:
            return now.inputs.target.samples[now.inputs.rows[digest]]
        if sample := self._samples.get(digest):
            return sample
        if digest not in (given := now.history.given):
            return None
        return Sample(self.project.home.located(given[digest][-1].path), digest)

    def set_up(self, asked: SetUp) -> None:
        if self.stage != "set-up":
            raise SettingsError("This project is set up already. Reload the page.")
        if not asked.target or not (asked.source or asked.names):
            raise SettingsError("Name the target, and either a source or the classes.")
        self.asked = asked
        self.retry(is_new=True)

    def retry(self, is_new: bool = False) -> None:
        """After a failure, and to take the latest model where that is not done unasked."""
        self._met = None
        if self.stage == "set-up":
            self._is_new, self.stage = is_new, "reading"
        elif not self.error:
            self._may_replace = True
        self.error, self._must_train = "", self.stage == "ready"
        self._wake.set()

    def record(self, events: Sequence[Event], replaces: bool) -> int:
        """They are on disk when this returns the revision. `replaces` says that the person means
        the next model to take the place of a certified or a kept one."""
        self._may_replace |= replaces
        self.project.log.add(events)
        self._wake.set()
        return self.revision

    def amend(self, events: Sequence[Event]) -> None:
        """Record them, unless the images could not be used after them."""
        with self._lock:
            require_usable(self.project, events)
            self.record(events, replaces=True)

    def note_change(self, replaces: bool) -> None:
        """Of the project's files, by another `Project`."""
        self._may_replace |= replaces
        self._met, self.error = None, ""
        self._wake.set()

    def note_proof(self) -> None:
        """An earlier word that a model may be replaced does not hold for this one."""
        self._may_replace = False

    def want_questions(self) -> None:
        self._wants_questions = True

    @contextmanager
    def current(self) -> Iterator[Learned]:
        """For this thread alone: the fit that knows every answer."""
        _ = self.view
        with self._lock:
            self._catch_up()
            yield self.learned

    def save(self, report: bool = False) -> None:
        """Put the model on show into the folder.

        A report takes seconds, in which the model could not learn.
        """
        self.require_whole()
        with self._lock:
            save(self.learner, self._fit, report)
            self._unsaved_since, self._lacks_report = None, not report

    def _fit(self) -> Learned:
        if self.learner.is_quick or self._must_train:
            return self.learner.latest()
        # What was trained on request may not be saved yet.
        unsaved = self._learned if self._unsaved_since else None
        if unsaved and unsaved.applied.run.source is self.project.state().inputs.source:
            return unsaved
        return self.learner.in_use()

    def stop(self) -> None:
        """A thread that is still inside torch when Python exits aborts the process."""
        self._is_closed = True
        self._wake.set()
        for thread in filter(None, (self._worker, self._reader)):
            thread.join(_PARTING_SECONDS)

    def close(self) -> None:
        """The command line then finds the model that the app last showed."""
        self.stop()
        if self.stage == "ready" and not (self.error or self.is_partial):
            with self.current():
                if self._unsaved_since is not None or self._lacks_report:
                    log.info("Saving the model and its report.")
                    self.store(report=True)

    def _work(self) -> None:
        while not self._is_closed:
            try:
                with self._lock:
                    if self.stage == "reading":
                        self._open()
                    if self.stage != "set-up" and not self.error:
                        self._take_in_tables()
                        self._catch_up()
                        self._read_inbox()
                        if self.is_partial and not self._reader:
                            self._reader = threading.Thread(target=self._read_the_rest, daemon=True)
                            self._reader.start()
                        since = self._unsaved_since
                        if since is not None and time.monotonic() - since > _IDLE_SECONDS:
                            self.store(report=False)
            except Exception as error:  # the thread must outlive it, and the person must hear
                self.error, self.failures = explained(error), self.failures + 1
                self.stage = "ready" if self._view else "set-up"
            self._wake.wait(_POLL_SECONDS)
            self._wake.clear()

    def _open(self) -> None:
        self._learner = self.progress = None
        at_most = FIRST_SAMPLE if self._may_start_from_a_sample() else None
        if self._is_new:
            project = self._create(at_most)
        else:
            project = Project(self.folder, self.workspace, at_most=at_most)
        take_in(project)
        inputs = project.state().inputs
        self._samples = {sample.digest: sample for sample in inputs.source.samples}
        self._learner, self.stage = Learner(project, self._note_progress), "fitting"

    def _may_start_from_a_sample(self) -> bool:
        """A model or a measure that is there speaks of all the images, and a sample cannot."""
        if not Project.exists(self.folder):
            return True
        history = Project(self.folder, self.workspace).history()
        has_checks = any(question.purpose == "check" for question in history.questions.values())
        return not (has_checks or history.attempts or (self.folder / "model").exists())

    def _read_the_rest(self) -> None:
        """Behind the first model. The whole project then takes the place of its sample."""
        try:
            learner = Learner(Project(self.folder, self.workspace), self._note_progress)
            take_in(learner.project)
            learner.latest()
        except Exception as error:  # the person must hear, and may try again
            if not self._is_closed:
                self.error, self.failures = explained(error), self.failures + 1
            self._reader = None
            return
        with self._lock:
            self._learner, self._met, self._reader = learner, None, None
        self._wake.set()

    def _create(self, at_most: int | None) -> Project:
        asked = self.asked
        options = dict[str, Any]()
        claim(self.folder, OUTPUTS, "ida open")
        if Project.exists(self.folder):
            before = Project(self.folder, self.workspace).settings
            options = {"method": before.method, "seed": before.seed, **before.options}
        if asked.skip_unreadable:
            options["skip_unreadable"] = True
        if not (source := asked.source):
            with editable(table := self.folder / "classes.csv"):
                write_csv(table, ["class"], ([name] for name in asked.names))
            source = str(table)
        return Project.create(self.folder, source, asked.target, self.workspace, at_most, **options)

    def _catch_up(self) -> None:
        project = self.project
        earlier = self._view
        project.reload()
        if (state := project.state()) is self._met:
            if self._wants_questions and earlier:
                self._choose_questions(earlier)
            return
        learned = self._fit()
        self._must_train = False
        is_same = earlier and earlier.fitted is learned.applied
        view = earlier if earlier and is_same else View(learned.applied, earlier, state.inputs)
        if (
            not earlier
            or earlier.fitted.run.source is not view.fitted.run.source
            or earlier.target is not view.target
        ):
            # A screen may still show images that have left the target.
            shown = chain(view.target.samples, earlier.target.samples if earlier else ())
            others = (sample for sample in shown if sample.digest not in state.inputs.rows)
            samples = chain(view.fitted.run.source.samples, others)
            self._samples |= {sample.digest: sample for sample in samples}
        if view is not earlier or self._lacks_questions(state.history):
            self._choose_questions(view)
        self._learned, self._view = learned, view
        if not self.is_partial and self._is_stale_on_disk(learned):
            self._unsaved_since = time.monotonic()
            # After a kill, the folder is brought up to date before anything is shown.
            if not earlier and project.saved_model:
                self.store(report=False)
        self._met, self.stage = state, "ready"
        if not self._reader:
            self.progress = None

    def _take_in_tables(self) -> None:
        """Those that a person has moved into the folder, or has saved there."""
        tables = [(file, file.stat().st_mtime_ns) for file in own_tables(self.folder)]
        if tables != self._tables:
            self._tables, self.table_fault = tables, ""
            try:
                take_in(self.project)
            except DataError as error:
                self.table_fault = explained(error)

    def _lacks_questions(self, history: History) -> bool:
        return sum(image not in history.given for image in self.queue) < AHEAD

    def _choose_questions(self, view: View) -> None:
        state = self.project.state()
        hands = list(self.desk.hands("train").values())
        given = state.history.given
        self._wants_questions = False
        held = [image for hand in hands for image in hand if image not in given]
        # One who works alone is looking at their first open question, and gets the rest anew.
        done = {*given, *(held if len(hands) > 1 else held[:1])}
        count = AHEAD + _AHEAD_FOR_EACH * max(0, len(hands) - 1)
        queue = most_useful(view.fitted, state, self.learner.group, done, count)
        self.queue, self.queues = queue, self.queues + (queue != self.queue)

    @property
    def is_protected(self) -> bool:
        """Answers from elsewhere, such as a guest's, end no certificate and undo no refresh."""
        project = self.project
        return not self._may_replace and bool(project.certificate or project.stamp.is_kept)

    def _is_stale_on_disk(self, learned: Learned) -> bool:
        project = self.project
        is_behind = project.stamp.teaching != learned.stamp.teaching and not self.is_protected
        return is_behind or not is_fresh(project) or not (self.folder / "model").is_dir()

    def store(self, report: bool) -> None:
        """Bring the folder up to date. A model that is protected stays."""
        if not self.is_protected:
            self.save(report)
            return
        save(self.learner, self.learner.in_use, report)
        self._unsaved_since, self._lacks_report = None, not report

    def _note_progress(self, done: int, total: int) -> None:
        if self._is_closed and (not self._view or self._reader):
            raise IdaError("Stopped while the images were read.")
        self.progress = done, total

    def _read_inbox(self) -> None:
        """The images that a served model deferred, and that have no answer yet."""
        state = self.project.state()
        files = self.project.inbox.images("deferred")
        met = state.history.given.keys() | {f.stem for f in files if f.stem in state.inputs.rows}
        waiting = Domain(
            "deferred", tuple(Sample(str(f), f.stem) for f in files if f.stem not in met)
        )
        first = waiting.take(range(min(AHEAD, len(waiting))))
        if not first:
            self.waiting = {}
        elif [sample.digest for sample in first.samples] != list(self.waiting):
            model = self.view.fitted.model
            workspace = self.project.caches
            shares = model.scores(model.encode(first, workspace)).probabilities
            self._samples |= {sample.digest: sample for sample in first.samples}
            self.waiting = {
                sample.digest: guesses_of(p, model.classes)
                for sample, p in zip(first.samples, shares, strict=True)
            }
        self.waiting_count = len(waiting)
