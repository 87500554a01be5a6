"""One folder with a source, a target, options, answers and the model that they give."""

import json
import os
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from ida.console import log
from ida.data.checks import drop_or_refuse_unreadable
from ida.data.classes import class_key
from ida.data.domain import Domain, Sample, pool
from ida.data.target_labels import UNKNOWN, is_unknown
from ida.data.wording import counted
from ida.encoders.encoder import Encoder
from ida.errors import DataError, ModelError
from ida.evidence.scoring import Evaluation, NothingToScore, score
from ida.files import cached_digest
from ida.models.model import Model
from ida.project import answer_tables
from ida.project.answers import Answer, Answers, Question, Role
from ida.project.destination import locked, reading
from ida.project.earlier_folder import is_earlier_folder, migrate
from ida.project.fitting.fitted import Fitted, Progress, fit
from ida.project.fitting.parent import inherited
from ida.project.fitting.run import Run
from ida.project.fitting.settings import RunSettings, checked_settings
from ida.project.inbox import Inbox
from ida.project.loading import is_model, open_model, with_questions
from ida.project.material import Material
from ida.project.options import OPTIONS, Options
from ida.project.reading import Inputs, Labels, checked_pair, label_places, require_labels
from ida.project.reserve import Reserve
from ida.project.starting import new_options, store_parent
from ida.project.teaching import most_useful, training_labels, with_answered_images
from ida.workspace import Workspace

CERTIFICATE = "certificate.json"


class Project:
    """Answers may be given from any thread, also during a fit. All else is for one thread.

    `workspace` holds the registry. `options` are new ones, which are stored with the next model.
    """

    def __init__(
        self,
        folder: str | Path,
        workspace: Workspace,
        options: Options | None = None,
        parent: Model | None = None,
    ) -> None:
        self.folder, self.workspace = Path(folder).expanduser(), workspace
        self.answers, self.inbox = Answers(self.folder), Inbox(self.folder)
        self.learns_encoder = False
        """Whether the next thorough fit starts anew, and not from the saved model's encoder."""
        self.learned = 0
        """The revision of the answers that the latest fit knows."""
        self._saved: tuple[object, Model] | None = None
        self.use(options or self._stored_options(), parent)
        self._stored = None if options else self._meaning()

    @staticmethod
    def exists(folder: str | Path) -> bool:
        folder = Path(folder).expanduser()
        return (folder / OPTIONS).is_file() or is_earlier_folder(folder)

    @classmethod
    def create(
        cls, folder: str | Path, source: Any, target: Any, workspace: Workspace, **options: Any
    ) -> Self:
        """Read and check the images, and remember them. No image is embedded yet."""
        project = cls(folder, workspace, *new_options(folder, source, target, workspace, **options))
        _ = project.inputs
        project.store_options()
        return project

    def use(self, options: Options, parent: Model | None = None) -> None:
        """Go on with these options. Nothing that was read under the old ones is kept."""
        if not os.path.isdir(options.caches):
            options.caches = str(self.workspace.root)
        self.options, self.material = options, Material(self.folder, options, parent)
        self._fitted: Fitted | None = None
        self._pending: list[Answer] = []
        self._reserve: tuple[object, Reserve] | None = None
        for name in ("settings", "inputs", "_unlabelled"):
            vars(self).pop(name, None)

    def store_options(self) -> None:
        with locked(self.folder):
            store_parent(self.folder, self.material.parent, self.material.workspace)
            self.options.write(self.folder)
        self._stored = self._meaning()

    def _stored_options(self) -> Options:
        if is_earlier_folder(self.folder):
            migrate(self.folder, self.workspace)
        if not (self.folder / OPTIONS).is_file():
            raise DataError(
                f"'{self.folder}' is no project. Name the --out folder of an `ida adapt`, or start "
                f"one: ida adapt SOURCE TARGET --out {self.folder}"
            )
        return Options.read(self.folder)

    def _meaning(self) -> object:
        """Of the stored options: all that bears on the model."""
        return Options.read(self.folder).model_dump(exclude={"written", "learned", "name"})

    @cached_property
    def settings(self) -> RunSettings:
        options = self.options
        values = inherited(self.material.parent, options.settings)
        return checked_settings(values, options.method, options.seed)

    @cached_property
    def inputs(self) -> Inputs:
        material, given = self.material, [*self.answers.current().values(), *self._pending]
        return checked_pair(
            material.sources,
            material.targets,
            material.workspace,
            skip=self.settings.skip_unreadable,
            added=[a.label for a in given if a.label and not is_unknown(a.label, ())],
            open_set=self.settings.unknown or any(a.label == UNKNOWN for a in given),
            is_model=material.parent is not None,
        )

    @property
    def classes(self) -> tuple[str, ...]:
        """The source's, and then those that answers added, in the order of their first answer."""
        source = (self.material.parent or pool(self.material.sources)).classes
        names = {class_key(name): name for name in reversed(source)}
        classes = list(dict.fromkeys(names[class_key(name)] for name in source))
        for answer in self.answers.current().values():
            if answer.label and class_key(answer.label) not in (*names, UNKNOWN):
                classes.append(names.setdefault(class_key(answer.label), answer.label))
        return tuple(classes)

    def take_in(self, labels: Labels | None = None, root: str | Path | None = None) -> int:
        """Store the answers in the folder's own tables and in `labels`. Return how many are new."""
        seen, given = self.answers.events("table"), label_places(labels)
        own = answer_tables.own_tables(self.folder)
        places = [table for table in own if cached_digest(table) not in seen] + given
        if not places:
            return 0
        classes, found = self.classes, list[Answer]()
        for place in places:
            rows = answer_tables.read_rows(place, root, self.answers, classes)
            new = answer_tables.new_answers(rows, place, self.answers, classes, found)
            found += self._handed_over(rows, new) if any(place is one for one in given) else new
        self._pending = found
        if given:
            _ = self.inputs  # refuses bad data before anything is stored
        self.answers.extend(found)
        for place in places:
            answer_tables.note_table(place, self.answers)
        return sum(answer.label is not None for answer in found)

    def _handed_over(self, rows: Domain, new: list[Answer]) -> list[Answer]:
        """An image that only the labels name joins the target, and so must be readable."""
        require_labels(rows)
        roles, labelled = (
            self.answers.roles(),
            rows.take(i for i, s in enumerate(rows.samples) if s.label),
        )
        if checks := sum(roles.get(sample.digest) == "check" for sample in labelled.samples):
            count = counted(checks, "answer")
            log.info("%s of '%s' will measure, and not train.", count, rows.name)
        outside = {s.digest for s in labelled.samples if not self.material.holds(s.digest)}
        if not (fresh := outside - roles.keys()):
            return new
        stored = outside - fresh
        kept = labelled.take(i for i, s in enumerate(labelled.samples) if s.digest not in stored)
        skip = self.settings.skip_unreadable
        kept = drop_or_refuse_unreadable(kept, self.material.workspace, skip=skip)
        joining = fresh & {sample.digest for sample in kept.samples}
        log.warning(
            "The target gains %s that only the labels name.", counted(len(joining), "sample")
        )
        self.options.joined = sorted({*self.options.joined, *joining})
        unreadable = fresh - joining
        return [answer for answer in new if answer.digest not in unreadable]

    def take_in_asked(self, table: Path) -> tuple[int, int]:
        """Only the rows that this project has asked about, with no file opened for the others.

        Return how many answers are new, and how many rows are not this project's.
        """
        asked = answer_tables.asked_rows(table, self.answers, classes := self.classes)
        rows = Domain(table.stem, tuple(filter(None, asked)))
        self.answers.extend(found := answer_tables.new_answers(rows, table, self.answers, classes))
        if len(rows) == len(asked):
            answer_tables.note_table(table, self.answers)
        return sum(answer.label is not None for answer in found), len(asked) - len(rows)

    def answer(self, digest: str, label: str | None, origin: str = "") -> None:
        self.answer_all({digest: label}, origin)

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
        if self._stored is not None and self._stored != self._meaning():
            self.use(self._stored_options())
            self._stored = self._meaning()
        self.learned = self.answers.revision if revision is None else revision
        given, source = self.answers.current(self.learned).values(), self.inputs.source
        taught = [answer for answer in given if answer.label and answer.role == "train"]
        material, options, classes = self.material, self.options, (*self.classes, *source.classes)
        target = with_answered_images(
            self._unlabelled, taught, material, source.classes, options.joined
        )
        fitted = self._fitted
        if not fitted or fitted.run.target.samples != target.samples:
            labels = training_labels(given, target, classes, self.reserve)
            how = options.method, options.seed, self.settings, material.workspace
            run = Run(source, target, *how, labels, material.parent, self._encoder)
            self._fitted = fitted = fit(run, progress)
            self.reserve.fill()
        # Twins are known only from the first fit on.
        labels = training_labels(given, target, classes, self.reserve)
        if labels.classes != fitted.run.labels.classes:
            self._fitted = fitted = fitted.with_labels(labels)
        return fitted

    @property
    def fitted(self) -> Fitted:
        """The latest fit, or else the one behind the saved model: that trains nothing anew."""
        if self._fitted:
            return self._fitted
        return self.fit(revision=self.options.learned if is_model(self.folder) else None)

    @cached_property
    def _unlabelled(self) -> Domain:
        return self.inputs.target.unlabelled()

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
        fitted = self._fitted
        seen = fitted.vectors.seen if fitted else (saved := self.saved_model) and saved.seen
        if not self._reserve or self._reserve[0] is not seen:
            digests, numbers = (seen.digests.astype(str), seen.groups) if seen else ([], [])
            groups = dict(zip(*(np.asarray(x).tolist() for x in (digests, numbers)), strict=True))
            images = self.material.measured & {s.digest for s in self.inputs.target.samples}
            self._reserve = seen, Reserve(self.answers, images, groups, self.options.draw)
        return self._reserve[1]

    def questions(
        self,
        count: int,
        check: bool = False,
        *,
        pending: bool = True,
        showing: Collection[str] = (),
        seed: int = 0,
        progress: Progress = None,
    ) -> list[str]:
        """The images to ask about next, by the latest fit. It notes no question.

        `pending` ones were asked about in a table, and have no answer yet. Those that are
        `showing` count as answered.
        """
        if check:
            return self.reserve.next(count, pending)
        done = {*showing, *(self.answers.current() if pending else self.answers.roles())}
        return most_useful(self.fitted, self.reserve, done, count, seed, progress)

    def ask(self, count: int, check: bool = False, **how: Any) -> list[Question]:
        """Note them as asked, so that no image is asked about twice."""
        role: Role = "check" if check else "train"
        with locked(self.folder):
            digests = self.questions(count, check, pending=False, **how)
            asked = [
                Question(d, self.material.path_of(d) or "", role, time.time()) for d in digests
            ]
            self.answers.note_questions(asked)
        return asked

    def check_set(self, of_any_time: bool = False) -> Domain:
        """The check answers for the images that the model meets now. A skip has no label."""
        material, given = self.material, self.answers.current().values()
        checks = [answer for answer in given if answer.role == "check"]
        if not any(answer.label for answer in checks):
            return Domain("check answers", ())
        late = [Answer(digest, "", None, "check") for digest in self.reserve.passed_over()]
        found = material.images_of([*checks, *late], "check answers")
        rows = {s.digest: row for row, s in enumerate(self.inputs.target.samples)}
        kept = [s for s in found.samples if s.digest in rows]
        kept = [s for s in kept if of_any_time or s.digest in material.measured]
        images = self.inputs.target.take(rows[s.digest] for s in kept)
        return replace(images.with_labels(s.label for s in kept), name=found.name)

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
