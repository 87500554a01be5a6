"""The open project: answers are stored at once, and one thread keeps the model up with them."""

import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel

from ida.actions.outputs import OUTPUTS, save
from ida.actions.teaching import most_useful
from ida.console import log
from ida.data.domain import Sample
from ida.data.spreadsheet import write_csv
from ida.errors import DataError, IdaError, SettingsError, is_disk_full
from ida.files import editable
from ida.project.answers import Answer
from ida.project.destination import claim
from ida.project.material import Inputs
from ida.project.options import OPTIONS, Options
from ida.project.project import Project
from ida.web.app.view import View, guesses_of, named
from ida.workspace import Workspace

Stage = Literal["set-up", "reading", "fitting", "ready"]

AHEAD = 12
"""Questions at hand, so that nobody waits for a refit."""
_POLL_SECONDS, _IDLE_SECONDS, _PARTING_SECONDS = 0.5, 4.0, 10.0


class SetUp(BaseModel):
    source: str = ""
    names: list[str] = []
    target: str = ""
    skip_unreadable: bool = False


class Given(NamedTuple):
    revision: int
    answers: dict[str, Answer]
    classes: tuple[str, ...]
    added: set[str]
    """The classes that the source lacks."""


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
    inputs: Inputs
    """From the stage `fitting` on."""

    def __init__(self, folder: Path, workspace: Workspace) -> None:
        self.folder, self.workspace = folder, workspace
        self.stage: Stage = "reading" if Project.exists(folder) else "set-up"
        self.asked, self.error = SetUp(), ""
        self.progress: tuple[int, int] | None = None
        self.is_quick = True
        """Whether the model refits after each answer. A method that trains does so on request."""
        self.learned = -1
        """The revision of the answers that the view and the queue know."""
        self.queue: list[str] = []
        self.waiting: list[dict[str, Any]] = []
        self.waiting_count = 0
        self._project: Project | None = None
        self._view: View | None = None
        self._given: Given | None = None
        self._samples: dict[str, Sample] = {}
        self._is_new, self._options_time = False, 0
        self._unsaved_since: float | None = None
        self._answered_here = self._lacks_report = self._is_closed = False
        self._lock, self._wake = threading.RLock(), threading.Event()
        self._worker = threading.Thread(target=self._work, name="refit", daemon=True)
        self._worker.start()

    @property
    def project(self) -> Project:
        if not self._project:
            raise SettingsError("The project is not open yet. Wait until its data are checked.")
        return self._project

    @property
    def view(self) -> View:
        if not self._view:
            raise SettingsError("There is no model yet. Wait until the images are read.")
        return self._view

    @property
    def given(self) -> Given:
        project, given = self.project, self._given
        revision = project.answers.revision
        if not given or given.revision != revision:
            classes = project.classes
            added = set(classes) - set(self.inputs.source.classes)
            given = Given(revision, project.answers.current(revision), classes, added)
        self._given = given
        return given

    def sample(self, digest: str) -> Sample | None:
        if (sample := self._samples.get(digest)) or digest not in self.given.answers:
            return sample
        return Sample(self.given.answers[digest].path, digest)

    def set_up(self, asked: SetUp) -> None:
        if self.stage != "set-up":
            raise SettingsError("This project is set up already. Reload the page.")
        if not asked.target or not (asked.source or asked.names):
            raise SettingsError("Name the target, and either a source or the classes.")
        self.asked = asked
        self.retry(is_new=True)

    def retry(self, is_new: bool = False) -> None:
        """After a failure, and to train a method that does not refit by itself."""
        self.error, self.learned = "", -1
        if self.stage == "set-up":
            self._is_new, self.stage = is_new, "reading"
        self._wake.set()

    def answer(self, labels: Mapping[str, str | None], retracted: list[str], origin: str) -> int:
        """They are on disk when this returns the revision."""
        project, digests = self.project, [*labels, *retracted]
        if not Project.exists(self.folder):
            raise DataError(f"'{self.folder}' has gone. Run `ida open` on its new place.")
        if not all(map(self.sample, digests)):
            raise DataError("That image is no longer part of this project. Reload the page.")
        # An answer that was given in sight of the model's guess must not measure it.
        aside = project.reserve.hidden(digests)
        misplaced = {digest for digest in digests if (digest in aside) != (origin == "check")}
        if any(labels.get(digest, "retracted") is not None for digest in misplaced):
            use = "taught the model" if origin == "check" else "been set aside for Check"
            raise DataError(f"That image, or a copy of it, has {use} meanwhile. Skip it.")
        project.answer_all({d: labels[d] for d in labels if d not in misplaced}, f"app: {origin}")
        for digest in retracted:
            project.answers.retract(digest)
        return self.note_answers()

    def note_answers(self) -> int:
        self._answered_here = True
        self._wake.set()
        return self.project.answers.revision

    @contextmanager
    def current(self) -> Iterator[Project]:
        """The project for this thread alone, with a fit that knows every answer."""
        _ = self.view
        with self._lock:
            self._catch_up()
            yield self.project

    def save(self, report: bool = False) -> None:
        """A report takes seconds, in which the model could not learn."""
        with self._lock:
            self._unsaved_since, self._lacks_report = None, not report
            save(self.project, report=report)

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
                    self.save(report=True)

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
                            self.save()
            except Exception as error:  # the thread must outlive it, and the person must hear
                self.error = explained(error)
                self.stage = "ready" if self._view else "set-up"
            self._wake.wait(_POLL_SECONDS)
            self._wake.clear()

    def _open(self) -> None:
        self._project = self._given = self.progress = None
        project = self._create() if self._is_new else Project(self.folder, self.workspace)
        project.take_in()
        source, target, _ = self.inputs = project.inputs
        self._samples = {sample.digest: sample for sample in (*source.samples, *target.samples)}
        self._project, self.stage = project, "fitting"

    def _create(self) -> Project:
        asked, options = self.asked, dict[str, Any]()
        claim(self.folder, OUTPUTS, "ida open")
        if (self.folder / OPTIONS).is_file():
            before = Options.read(self.folder)
            options = {"method": before.method, "seed": before.seed, **before.settings}
        if asked.skip_unreadable:
            options["skip_unreadable"] = True
        if not (source := asked.source):
            with editable(table := self.folder / "classes.csv"):
                write_csv(table, ["class"], ([name] for name in asked.names))
            source = str(table)
        return Project.create(self.folder, source, asked.target, self.workspace, **options)

    def _catch_up(self) -> None:
        project, earlier = self.project, self._view
        revision, stored = project.answers.revision, (self.folder / OPTIONS).stat().st_mtime_ns
        if (revision, stored) == (self.learned, self._options_time):
            return
        self.is_quick = project.settings.is_direct(project.options.method)
        if self.is_quick or (earlier and self.learned < 0):
            fitted = project.fit(self._note_progress, revision)
        else:
            fitted = project.fitted
        view = earlier if earlier and earlier.fitted is fitted else View(fitted, earlier)
        if not earlier or earlier.target is not view.target:
            samples = (*fitted.run.source.samples, *view.target.samples)
            self._samples |= {sample.digest: sample for sample in samples}
            self.inputs, self._given = project.inputs, None
        # The person is already looking at the first open question.
        given = self.given.answers
        showing = [d for d in self.queue if d not in given and d in view.rows][:1]
        if view is not earlier or sum(d not in given for d in self.queue) < AHEAD:
            done = {*showing, *project.answers.current()}
            self.queue = showing + most_useful(fitted, project.reserve, done, AHEAD - len(showing))
        # Answers from elsewhere, such as a service's corrections, do not end a certificate.
        is_ours = self._answered_here or (earlier and not project.certificate)
        if (is_ours and revision != self.learned) or not (self.folder / "model").is_dir():
            self._unsaved_since = time.monotonic()
        self._view, self.learned, self._options_time = view, revision, stored
        self.stage, self.progress = "ready", None

    def _note_progress(self, done: int, total: int) -> None:
        if self._is_closed and not self._view:
            raise IdaError("Stopped while the images were read.")
        self.progress = done, total

    def _read_inbox(self) -> None:
        waiting = self.project.waiting()
        first = waiting.take(range(min(AHEAD, len(waiting))))
        if not first:
            self.waiting = []
        elif [sample.digest for sample in first.samples] != [item["id"] for item in self.waiting]:
            model, workspace = self.view.fitted.model, self.project.material.workspace
            shares = model.scores(model.encode(first, workspace)).probabilities
            self._samples |= {sample.digest: sample for sample in first.samples}
            self.waiting = [
                named(sample) | {"name": "", "guesses": guesses_of(p, model.classes)}
                for sample, p in zip(first.samples, shares, strict=True)
            ]
        self.waiting_count = len(waiting)
