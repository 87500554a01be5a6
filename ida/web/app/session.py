"""The open project: answers are stored at once, and one thread keeps the model up with them."""

import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from ida.actions.learning import Learned, Learner
from ida.actions.outputs import OUTPUTS, is_fresh, save
from ida.actions.teaching import hidden, most_useful, review
from ida.console import log
from ida.data.domain import Domain, Sample
from ida.data.spreadsheet import write_csv
from ida.errors import DataError, IdaError, SettingsError, is_disk_full
from ida.files import editable
from ida.project.destination import claim
from ida.project.events import Origin
from ida.project.history import History
from ida.project.intake import take_in
from ida.project.project import Project
from ida.project.state import State
from ida.web.app.view import View, guesses_of, named
from ida.workspace import Workspace

Stage = Literal["set-up", "reading", "fitting", "ready"]

AHEAD = 12
"""Questions at hand, so that nobody waits for a refit."""
_POLL_SECONDS, _IDLE_SECONDS, _PARTING_SECONDS = 0.5, 4.0, 10.0
_ORIGINS: dict[str, Origin] = {"teach": "teach", "browse": "volunteered", "check": "check"}


class SetUp(BaseModel):
    source: str = ""
    names: list[str] = []
    target: str = ""
    skip_unreadable: bool = False


def explained(error: Exception) -> str:
    if isinstance(error, IdaError):
        return str(error)
    if is_disk_full(error):
        return "The disk is full. Free some room, and try again."
    if isinstance(error, OSError) and error.filename is not None:
        return f"Cannot use '{error.filename}': {error.strerror}. Mend that, and try again."
    log.error("This is a fault in ida.", exc_info=error)
    return f"Something failed in ida ({type(error).__name__}). Its terminal has the details."


class Session:
    def __init__(self, folder: Path, workspace: Workspace) -> None:
        self.folder, self.workspace = folder, workspace
        self.stage: Stage = "reading" if Project.exists(folder) else "set-up"
        self.asked, self.error = SetUp(), ""
        self.progress: tuple[int, int] | None = None
        self.queue: list[str] = []
        self.waiting: list[dict[str, Any]] = []
        self.waiting_count = 0
        self._learner: Learner | None = None
        self._view: View | None = None
        self._learned: Learned | None = None
        self._met: State | None = None
        """The snapshot that the view and the queue were made for."""
        self._samples: dict[str, Sample] = {}
        self._unsaved_since: float | None = None
        self._is_new = self._is_closed = self._lacks_report = False
        self._must_train = False
        self._may_replace = False
        """Whether the person has done something here that replaces a certified or a kept model."""
        self._lock, self._wake = threading.RLock(), threading.Event()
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
        given = self.project.history().given
        if (sample := self._samples.get(digest)) or digest not in given:
            return sample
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

    def answer(self, labels: Mapping[str, str | None], retracted: list[str], screen: str) -> int:
        """They are on disk when this returns the revision."""
        project, digests = self.project, [*labels, *retracted]
        if not Project.exists(self.folder):
            raise DataError(f"'{self.folder}' has gone. Run `ida open` on its new place.")
        if not all(map(self.sample, digests)):
            raise DataError("That image is no longer part of this project. Reload the page.")
        # An answer that was given in sight of the model's guess must not measure it.
        aside = self.hidden(digests)
        misplaced = {digest for digest in digests if (digest in aside) != (screen == "check")}
        if any(labels.get(digest, "retracted") is not None for digest in misplaced):
            use = "taught the model" if screen == "check" else "been set aside for Check"
            raise DataError(f"That image, or a copy of it, has {use} meanwhile. Skip it.")
        placed = {digest: label for digest, label in labels.items() if digest not in misplaced}
        self._may_replace |= screen != "check"
        review(project, placed, _ORIGINS[screen], f"app: {screen}", retracted)
        self._wake.set()
        return self.revision

    def note_answers(self) -> None:
        self._may_replace, self._met = True, None
        self._wake.set()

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
        self._worker.join(_PARTING_SECONDS)

    def close(self) -> None:
        """The command line then finds the model that the app last showed."""
        self.stop()
        if self.stage == "ready" and not self.error:
            with self.current():
                if self._unsaved_since is not None or self._lacks_report:
                    log.info("Saving the model and its report.")
                    self._store(report=True)

    def _work(self) -> None:
        while not self._is_closed:
            try:
                with self._lock:
                    if self.stage == "reading":
                        self._open()
                    if self.stage != "set-up" and not self.error:
                        self._catch_up()
                        self._read_inbox()
                        since = self._unsaved_since
                        if since is not None and time.monotonic() - since > _IDLE_SECONDS:
                            self._store(report=False)
            except Exception as error:  # the thread must outlive it, and the person must hear
                self.error = explained(error)
                self.stage = "ready" if self._view else "set-up"
            self._wake.wait(_POLL_SECONDS)
            self._wake.clear()

    def _open(self) -> None:
        self._learner = self.progress = None
        project = self._create() if self._is_new else Project(self.folder, self.workspace)
        take_in(project)
        inputs = project.state().inputs
        self._samples = {s.digest: s for s in (*inputs.source.samples, *inputs.target.samples)}
        self._learner, self.stage = Learner(project, self._note_progress), "fitting"

    def _create(self) -> Project:
        asked, options = self.asked, dict[str, Any]()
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
        return Project.create(self.folder, source, asked.target, self.workspace, **options)

    def _catch_up(self) -> None:
        project, earlier = self.project, self._view
        project.reload()
        if (state := project.state()) is self._met:
            return
        learned = self._fit()
        self._must_train = False
        is_same = earlier and earlier.fitted is learned.applied
        view = earlier if earlier and is_same else View(learned.applied, earlier)
        if not earlier or earlier.target is not view.target:
            samples = (*view.fitted.run.source.samples, *view.target.samples)
            self._samples |= {sample.digest: sample for sample in samples}
        if view is not earlier or self._lacks_questions(state.history):
            self._choose_questions(view)
        self._learned, self._view = learned, view
        if self._is_stale_on_disk(learned):
            self._unsaved_since = time.monotonic()
            # After a kill, the folder is brought up to date before anything is shown.
            if not earlier and project.saved_model:
                self._store(report=False)
        self._met, self.stage, self.progress = state, "ready", None

    def _lacks_questions(self, history: History) -> bool:
        return sum(image not in history.given for image in self.queue) < AHEAD

    def _choose_questions(self, view: View) -> None:
        state = self.project.state()
        given = state.history.given
        # The person is already looking at the first open question.
        showing = [image for image in self.queue if image not in given and image in view.rows][:1]
        done, count = {*showing, *given}, AHEAD - len(showing)
        self.queue = showing + most_useful(view.fitted, state, self.learner.group, done, count)

    @property
    def _is_protected(self) -> bool:
        """Answers from elsewhere, such as a service's, end no certificate and undo no refresh."""
        project = self.project
        return not self._may_replace and bool(project.certificate or project.stamp.is_kept)

    def _is_stale_on_disk(self, learned: Learned) -> bool:
        project = self.project
        is_behind = project.stamp.teaching != learned.stamp.teaching and not self._is_protected
        return is_behind or not is_fresh(project) or not (self.folder / "model").is_dir()

    def _store(self, report: bool) -> None:
        if not self._is_protected:
            self.save(report)
            return
        save(self.learner, self.learner.in_use, report)
        self._unsaved_since, self._lacks_report = None, not report

    def _note_progress(self, done: int, total: int) -> None:
        if self._is_closed and not self._view:
            raise IdaError("Stopped while the images were read.")
        self.progress = done, total

    def _read_inbox(self) -> None:
        """The images that a served model deferred, and that have no answer yet."""
        state, files = self.project.state(), self.project.inbox.images("deferred")
        met = state.history.given.keys() | {f.stem for f in files if f.stem in state.inputs.rows}
        waiting = Domain(
            "deferred", tuple(Sample(str(f), f.stem) for f in files if f.stem not in met)
        )
        first = waiting.take(range(min(AHEAD, len(waiting))))
        if not first:
            self.waiting = []
        elif [sample.digest for sample in first.samples] != [item["id"] for item in self.waiting]:
            model, workspace = self.view.fitted.model, self.project.caches
            shares = model.scores(model.encode(first, workspace)).probabilities
            self._samples |= {sample.digest: sample for sample in first.samples}
            self.waiting = [
                named(sample) | {"name": "", "guesses": guesses_of(p, model.classes)}
                for sample, p in zip(first.samples, shares, strict=True)
            ]
        self.waiting_count = len(waiting)
