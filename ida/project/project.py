"""One folder with a source, a target, options, answers and the model that they give."""

import json
import os
import shlex
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from ida.actions.teaching import most_useful, taught_outside, training_labels
from ida.console import log
from ida.data.checks import drop_or_refuse_unreadable
from ida.data.classes import class_key
from ida.data.domain import Domain, Sample, pool
from ida.data.reading import Labels, label_places, require_labels
from ida.data.target_labels import UNKNOWN
from ida.data.wording import counted
from ida.encoders.encoder import Encoder
from ida.errors import ModelError
from ida.evidence.accuracy import Evaluation
from ida.evidence.scoring import NothingToScore, score
from ida.files import cached_digest
from ida.fitting.fitted import Fitted, Progress, fit
from ida.fitting.parent import inherited
from ida.fitting.run import Run
from ida.fitting.settings import RunSettings, checked_settings
from ida.models.model import Model
from ida.project.answer_tables import LabelTable, own_tables
from ida.project.answers import Answer, Answers, Question, Role
from ida.project.destination import locked, reading
from ida.project.earlier_folder import is_earlier_folder, migrate
from ida.project.inbox import Inbox
from ida.project.loading import is_model, open_model, with_questions
from ida.project.material import Inputs, Material
from ida.project.options import OPTIONS, Options, plain_name
from ida.project.reserve import Reserve
from ida.workspace import Workspace

CERTIFICATE = "certificate.json"


class Project:
    """Answers may be given from any thread, also during a fit. All else is for one thread.

    `workspace` holds the registry. `options` are new ones, which are stored with the next model.
    """

    def __init__(
        self, folder: str | Path, workspace: Workspace, options: Options | None = None
    ) -> None:
        self.folder, self.workspace = Path(folder).expanduser(), workspace
        self.answers, self.inbox = Answers(self.folder), Inbox(self.folder)
        self.is_kept = True
        """False for one in a temporary folder."""
        self.learns_encoder = False
        """Whether the next thorough fit starts anew, and not from the saved model's encoder."""
        self.learned = 0
        """The revision of the answers that the latest fit knows."""
        self._saved: tuple[object, Model] | None = None
        if is_earlier_folder(self.folder):
            migrate(self.folder, workspace, options)
        self.use(options or Options.read(self.folder))

    @staticmethod
    def exists(folder: str | Path) -> bool:
        folder = Path(folder).expanduser()
        return (folder / OPTIONS).is_file() or is_earlier_folder(folder)

    @classmethod
    def create(
        cls, folder: Path, source: Any, target: Any, workspace: Workspace, /, **given: Any
    ) -> Self:
        """Read and check the images, and remember them. No image is embedded yet."""
        options = Options.new(folder, source, target, workspace.root, **given)
        project = cls(folder, workspace, options)
        _ = project.inputs
        project.store_options()
        return project

    @property
    def where(self) -> str:
        """The folder, as it stands in a command."""
        return shlex.quote(str(self.folder)) if self.is_kept else "DIR"

    @property
    def name(self) -> str:
        """In the registry, or one that it could have there."""
        return self.options.name or plain_name(self.folder.absolute().name)

    def use(self, options: Options) -> None:
        """Go on with these options. Nothing that was read under the old ones is kept."""
        if not os.path.isdir(options.caches):
            options.caches = str(self.workspace.root)
        self.options, self.material = options, Material(self.folder, options)
        self._fitted: Fitted | None = None
        self._reserve: Reserve | None = None
        for name in ("settings", "inputs"):
            vars(self).pop(name, None)

    def store_options(self) -> None:
        with locked(self.folder):
            self.material.store_parent()
            self.options.write(self.folder)

    @cached_property
    def settings(self) -> RunSettings:
        options = self.options
        values = inherited(self.material.parent, options.settings)
        return checked_settings(values, options.method, options.seed)

    @cached_property
    def inputs(self) -> Inputs:
        return self.material.checked(self.settings, self.answers.current().values())

    @property
    def classes(self) -> tuple[str, ...]:
        """The source's, and then those that answers added, in the order of their first answer."""
        source = (self.material.parent or pool(self.material.sources)).classes
        labels = (answer.label for answer in self.answers.current().values())
        added = [label for label in labels if label and class_key(label) != UNKNOWN]
        spelling: dict[str, str] = {}
        for name in (*source, *added):
            spelling.setdefault(class_key(name), name)
        return tuple(spelling.values())

    def take_in(self, labels: Labels | None = None, root: str | Path | None = None) -> int:
        """Store the answers in the folder's own tables and in `labels`. Return how many are new."""
        stored, given = self.answers.events("table"), label_places(labels)
        own = [file for file in own_tables(self.folder) if cached_digest(file) not in stored]
        tables = [LabelTable(place, self.answers, self.classes) for place in (*own, *given)]
        found: list[Answer] = []
        for number, table in enumerate(tables):
            rows = table.rows(root)
            new = table.new_answers(rows, found)
            found += new if number < len(own) else self._handed_over(rows, new)
        if given:  # bad data are refused before anything is stored
            answers = [*self.answers.current().values(), *found]
            self.inputs = self.material.checked(self.settings, answers)
        self.answers.extend(found)
        for table in tables:
            table.note_stored()
        return sum(answer.label is not None for answer in found)

    def _handed_over(self, rows: Domain, new: list[Answer]) -> list[Answer]:
        """An image that only the labels name joins the target, and so must be readable."""
        require_labels(rows)
        roles, labelled = self.answers.roles(), {s.digest for s in rows.samples if s.label}
        if checks := sum(roles.get(digest) == "check" for digest in labelled):
            count = counted(checks, "answer")
            log.info("%s of '%s' will measure, and not train.", count, rows.name)
        inside = set(filter(self.material.holds, labelled))
        if not (fresh := labelled - inside - roles.keys()):
            return new
        needed = inside | fresh
        images = rows.where(lambda sample: sample.label and sample.digest in needed)
        skip = self.settings.skip_unreadable
        images = drop_or_refuse_unreadable(images, self.material.workspace, skip=skip)
        joining = fresh & {sample.digest for sample in images.samples}
        count = counted(len(joining), "sample")
        log.warning("The target gains %s that only the labels name.", count)
        self.options.joined = sorted({*self.options.joined, *joining})
        unreadable = fresh - joining
        return [answer for answer in new if answer.digest not in unreadable]

    def answer_all(self, labels: Mapping[str, str | None], origin: str = "") -> None:
        """None is a skip, and `unknown` is "none of these". An image of the reserve is a check."""
        spelling = {UNKNOWN: UNKNOWN} | {class_key(name): name for name in self.classes}
        roles, aside, found = self.answers.roles(), self.reserve.hidden(labels), []
        paths = {answer.digest: answer.path for answer in self.answers.history()}
        for digest, label in labels.items():
            name = label and spelling.setdefault(class_key(label), label)
            role = roles.get(digest, "check" if digest in aside else "train")
            path = self.material.path_of(digest) or paths.get(digest) or self.inbox.hold(digest)
            found.append(Answer(digest, os.path.abspath(path), name, role, origin))
        self.answers.extend(found)

    def waiting(self) -> Domain:
        """The images that a served model deferred, and that have no answer yet."""
        given, files = self.answers.current(), self.inbox.images("deferred")
        fresh = [f for f in files if f.stem not in given and not self.material.holds(f.stem)]
        return Domain("deferred", tuple(Sample(str(file), file.stem) for file in fresh))

    def fit(self, progress: Progress = None, revision: int | None = None) -> Fitted:
        """With every answer, or those up to `revision`. After the first, a refit is quick."""
        if self.options.is_outdated(self.folder):
            self.use(Options.read(self.folder))
        self.learned = self.answers.revision if revision is None else revision
        given, material = self.answers.current(self.learned).values(), self.material
        source, target, _ = self.inputs
        classes = (*self.classes, *source.classes)
        more = taught_outside(given, material, self.inputs, self.options.joined)
        if not self._fitted or self._fitted.run.target.samples[len(target) :] != more.samples:
            whole = replace(pool([target, more]), name=target.name) if more else target
            labels = training_labels(given, whole, classes, self.reserve)
            how = self.options.method, self.options.seed, self.settings, material.workspace
            run = Run(source, whole.unlabelled(), *how, labels, material.parent, self._encoder)
            self._fitted = fit(run, progress)
            self.reserve.fill()
        # Twins are known only from the first fit on.
        labels = training_labels(given, self._fitted.run.target, classes, self.reserve)
        if labels.classes != self._fitted.run.labels.classes:
            self._fitted = self._fitted.with_labels(labels)
        return self._fitted

    @property
    def fitted(self) -> Fitted:
        """The latest fit, or else the one behind the saved model: that trains nothing anew."""
        if self._fitted:
            return self._fitted
        return self.fit(revision=self.options.learned if is_model(self.folder) else None)

    @property
    def _encoder(self) -> Encoder | None:
        """What an earlier thorough fit has learned."""
        saved = self.saved_model if self.settings.thorough and not self.learns_encoder else None
        return saved.encoder if saved and saved.encoder.adapter else None

    @property
    def saved_model(self) -> Model | None:
        """None where it is missing or damaged. Read again when another process has replaced it."""
        with suppress(FileNotFoundError, ModelError), reading(self.folder):
            stat = (self.folder / "model" / "model.json").stat()
            if not self._saved or self._saved[0] != (stat.st_ino, stat.st_mtime_ns):
                model = open_model(self.folder, self.material.workspace, self.settings.device)
                self._saved = (stat.st_ino, stat.st_mtime_ns), model
            return self._saved[1]
        return None

    @property
    def model(self) -> Model:
        """Of the latest fit, or else the saved one. It keeps a certificate while it is the same."""
        saved = self.saved_model if self.certificate or not self._fitted else None
        if saved and not self._fitted:
            return with_questions(saved, self.answers)
        model = self.fitted.model
        # A refit may differ from the saved model by rounding, and would then have another digest.
        if saved and saved.card.run_key == model.card.run_key:
            model = replace(saved, seen=model.seen)
        return with_questions(model, self.answers)

    @property
    def certificate(self) -> dict[str, Any] | None:
        """The saved model's."""
        try:
            card = json.loads((self.folder / "model" / "model.json").read_bytes())
            return card["policy"]["certificate"]
        except (OSError, ValueError, KeyError):
            return None

    @property
    def reserve(self) -> Reserve:
        known = self._fitted.vectors if self._fitted else self.saved_model
        seen = known.seen if known else None
        if not self._reserve or self._reserve.seen is not seen:
            images = self.material.measured & {s.digest for s in self.inputs.target.samples}
            self._reserve = Reserve(self.answers, images, seen, self.options.draw)
        return self._reserve

    def ask(
        self, count: int, check: bool = False, seed: int = 0, progress: Progress = None
    ) -> list[Question]:
        """Choose images by the latest fit, and note them, so that none is asked about twice."""
        role: Role = "check" if check else "train"
        with locked(self.folder):
            if check:
                digests = self.reserve.next(count, pending=False)
            else:
                done = set(self.answers.roles())
                digests = most_useful(self.fitted, self.reserve, done, count, seed, progress)
            now = time.time()
            asked = [Question(d, self.material.path_of(d) or "", role, now) for d in digests]
            self.answers.note_questions(asked)
        return asked

    def check_set(self, of_any_time: bool = False) -> Domain:
        """The check answers for the images that the model meets now. A skip has no label."""
        name = "check answers"
        if not self.answers.labelled("check"):
            return Domain(name, ())
        checks = [answer for answer in self.answers.current().values() if answer.role == "check"]
        late = [Answer(digest, "", None, "check") for digest in self.reserve.passed_over()]
        found = self.material.images_of([*checks, *late])
        rows = {s.digest: row for row, s in enumerate(self.inputs.target.samples)}
        counting = rows.keys() if of_any_time else rows.keys() & self.material.measured
        kept = [sample for sample in found.samples if sample.digest in counting]
        images = self.inputs.target.take(rows[s.digest] for s in kept)
        return replace(images.with_labels(s.label for s in kept), name=name)

    def measure(self, labelled: Domain | None = None) -> Evaluation | None:
        """On the check answers, unless others are given. None where there is nothing to score."""
        model = self.model
        labelled = self.check_set() if labelled is None else labelled
        if not labelled.classes:
            return None
        try:
            return score(model, labelled, workspace=self.material.workspace, others=True)
        except NothingToScore:
            return None
