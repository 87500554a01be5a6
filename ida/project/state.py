"""The one immutable snapshot that the commands, Python, the app and the flows all show."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from ida.data.classes import class_key
from ida.data.domain import Coverage, Domain, pool
from ida.data.target_labels import UNKNOWN
from ida.data.wording import command_line, counted, indented, quoted
from ida.evidence.draw import RESERVE_SHARE, Draw, Order, Question
from ida.files import digest_of
from ida.project.catalogue import Catalogue
from ida.project.events import Answered, Label
from ida.project.history import History
from ida.project.inputs import Inputs
from ida.project.places import Home
from ida.project.settings import Settings

Role = Literal["train", "check"]

_NAMED = 5
_NO_BEARING = {"device", "checkpoint_seconds", "skip_unreadable", "weights", "names", "plugins"}
"""Options that say where work is done or where a file lies, which differs from clone to clone."""


@dataclass(frozen=True, eq=False)
class State:
    settings: Settings
    history: History
    catalogue: Catalogue
    inputs: Inputs
    order: Order
    home: Home

    # Classes

    @cached_property
    def _spellings(self) -> dict[str, str]:
        return {class_key(name): name for name in self.inputs.source.classes}

    def text_of(self, label: Label) -> str | None:
        """A class in the source's spelling, `unknown`, or None for a skip."""
        text = self.history.classes.text_of(label)
        return text and self._spellings.get(class_key(text), text)

    @cached_property
    def dropped(self) -> frozenset[str]:
        classes = self.history.classes
        names = (self.text_of(Label(class_id=class_id)) for class_id in classes.dropped)
        return frozenset(name for name in names if name and classes.is_dropped(name))

    @cached_property
    def classes(self) -> tuple[str, ...]:
        """The source's, and then those that were added or answered, in the order that they came."""
        standing = (a for of_image in self.history.standing.values() for a in of_image.answers)
        alive = {answer.label.class_id for answer in standing} | self.history.classes.added
        others = (Label(class_id=i) for i in self.history.classes.names if i in alive)
        names = dict.fromkeys([*self.inputs.source.classes, *map(self.text_of, others)])
        return tuple(name for name in names if name and name not in self.dropped)

    @cached_property
    def class_places(self) -> dict[str, int]:
        """Each class's place among all that the project has ever had. No change moves it."""
        names = [self.text_of(Label(class_id=i)) for i in self.history.classes.names]
        names += [name for name in self.classes if name not in names]
        return {name: names.index(name) for name in self.classes}

    @cached_property
    def only_in_answers(self) -> list[str]:
        """The classes that neither the source has, nor anyone has added."""
        added = {self.text_of(Label(class_id=i)) for i in self.history.classes.added}
        return [name for name in self.classes if name not in {*self._spellings.values(), *added}]

    # Roles

    @cached_property
    def draw(self) -> Draw:
        history = self.history
        checks = {i: q for i, q in history.questions.items() if q.purpose == "check"}
        reserve = RESERVE_SHARE if self.settings.reserve is None else self.settings.reserve
        measuring = (
            standing.answers[0]
            for image, standing in history.standing.items()
            if image in history.checked or self.order.place(image) < reserve
        )
        times = [event.time for event in checks.values()] + [event.time for event in measuring]
        began = min(times, default=float("inf"))
        return Draw(
            self.order,
            reserve,
            present=self.inputs.rows,
            questions={image: Question(q.batch, q.time) for image, q in checks.items()},
            answered=history.blind,
            checked=history.checked,
            skipped=history.skipped,
            stood_for=history.stand_ins,
            later={batch.name for batch in self.settings.live if batch.added > began},
        )

    def role(self, image: str) -> Role:
        return "check" if image in self.draw.set_aside else "train"

    def answers(self, role: Role) -> dict[str, Answered]:
        return {i: answer for i, answer in self.history.settled.items() if self.role(i) == role}

    # Images

    def path_of(self, image: str) -> str | None:
        row = self.inputs.rows.get(image)
        return None if row is None else self.inputs.target.samples[row].path

    def batch_of(self, image: str) -> str:
        return self.inputs.batches[self.inputs.rows[image]]

    def tags_of(self, image: str) -> dict[str, str]:
        batch = next(batch for batch in self.settings.live if batch.name == self.batch_of(image))
        return self.catalogue.tags_of(
            self.inputs.target.samples[self.inputs.rows[image]].path, batch
        )

    def find(self, image: str) -> Domain | None:
        """The image alone, wherever it lies now."""
        if image in self.inputs.rows:
            return self.inputs.target.take([self.inputs.rows[image]])
        for answer in reversed(self.history.given.get(image, ())):
            if outside := self.catalogue.elsewhere(image, answer, self.history.aliases):
                return outside
        return None

    def images(self, wanted: Iterable[str]) -> Domain:
        """Those that are at hand, without labels, and read as the target's images are."""
        if not (at_hand := list(filter(None, map(self.find, sorted(wanted))))):
            return Domain("answers", ())
        images = pool(at_hand).unlabelled()
        scale = self.inputs.target.scale
        scaled = (s._replace(scale=s.scale and (scale or s.scale)) for s in images.samples)
        return replace(images, samples=tuple(scaled))

    @cached_property
    def joined(self) -> set[str]:
        """The images that were handed over with labels, and so count as a part of the target."""
        return {
            i
            for i, answers in self.history.given.items()
            if any(answer.joins for answer in answers)
        }

    @cached_property
    def training(self) -> dict[str, Label]:
        """The training answers whose images are at hand. One outside the target must have been
        handed over, or be of a known class: else it is left from another job."""
        taught = self.answers("train")
        rows = self.inputs.rows
        inside = {image: answer.label for image, answer in taught.items() if image in rows}
        classes = self.history.classes
        chosen = (Label(class_id=class_id) for class_id in classes.added | classes.renamed)
        named = map(self.text_of, {*inside.values(), *chosen})
        known = {*self.inputs.source.classes, *named, UNKNOWN}
        outside = {
            image: answer.label
            for image, answer in taught.items()
            if image not in rows and (image in self.joined or self.text_of(answer.label) in known)
        }
        return inside | {image: label for image, label in outside.items() if self.find(image)}

    # Evidence

    @cached_property
    def check_sample(self) -> Domain:
        """The start of the draw in the batches that it covers. A gap has no label."""
        drawn = self.draw.sample
        removed = sum(image not in self.inputs.rows for image in drawn)
        return self.labelled(drawn).covering(Coverage(self.draw.covered, self.draw.due, removed))

    def labelled(self, images: Iterable[str]) -> Domain:
        """Those that the target holds, as their answers count in a measure. An image of a dropped
        class is of none of the classes."""
        held = dict.fromkeys(image for image in images if image in self.inputs.rows)
        names = (self.text_of(self.history.check_label(image)) for image in held)
        labels = (UNKNOWN if name in self.dropped else name for name in names)
        rows = self.inputs.target.take(self.inputs.rows[image] for image in held)
        return replace(rows.with_labels(labels), name="check answers", declared=())

    # Digests

    def inputs_digest(self, batches: Iterable[str], labels: dict[str, Label]) -> str:
        """Of all that a fit starts from, but for what the classes are called."""
        settings = self.settings
        options = {key: value for key, value in settings.options.items() if key not in _NO_BEARING}
        # A thorough fit that did not pay leaves the same model as none.
        options["thorough"] = bool(options.get("thorough"))
        confirmed = sorted(self.history.confirmed & labels.keys())
        return digest_of(
            [
                self.inputs.source_digest,
                sorted(self.inputs.batch_digests.get(name, "") for name in batches),
                {image: [label.kind, label.class_id] for image, label in labels.items()},
                [settings.method, settings.seed, options],
                *confirmed,
            ]
        )

    @cached_property
    def naming_digest(self) -> str:
        """Of the classes that were added, renamed or dropped. It is empty before the first."""
        classes = self.history.classes
        renamed = {class_id: classes.names[class_id] for class_id in classes.renamed}
        changes = [renamed, sorted(classes.added), sorted(classes.dropped)]
        return digest_of(changes) if any(changes) else ""

    @cached_property
    def teaching_digest(self) -> str:
        """Of all that `ida adapt` makes a model from."""
        return digest_of(
            [self.inputs_digest(self.inputs.images, self.training), self.naming_digest]
        )

    @cached_property
    def evidence_digest(self) -> str:
        """Of all that a model is applied to, measured and proven by."""
        sample = self.check_sample
        proofs = [(attempt.claim, attempt.certificate) for attempt in self.history.attempts]
        reached = self.labelled(sorted(self.history.checked)).digest
        stand = [self.history.still_stands(a) for a in self.history.attempts if a.certificate]
        own_labels = self.inputs.target.classes and self.inputs.target.digest
        tags = {batch.name: batch.tags for batch in self.settings.live}
        batches = [self.inputs.batch_digests, tags]
        return digest_of(
            [sample.digest, sample.coverage, proofs, stand, own_labels, batches, reached]
        )

    @property
    def digest(self) -> str:
        return digest_of([self.teaching_digest, self.evidence_digest])

    # Notices

    def notices(self, where: str) -> list[str]:
        """What waits for a person. `where` is the project's folder."""
        notices = [self._class_notice(name, where) for name in self.only_in_answers]
        for name, count in self.history.proposals.items():
            notices.append(
                f"The new class {quoted([name])} was reported for {counted(count, 'image')}, and "
                f"waits for you. Accept it: {command_line('classes', where, '--add', name)}. "
                "Or --rename it to a class that there is, or --drop it."
            )
        if conflicts := self.history.conflicts:
            lines = sorted(
                self._conflict_line(image, answers) for image, answers in conflicts.items()
            )
            listing = command_line("answers", where, "--conflicts", "--out", "conflicts.csv")
            notices.append(
                f"Labellers differ on {counted(len(lines), 'image')}, whose answers neither train "
                f"nor measure until that is settled:{indented(lines, 2 * _NAMED)}\n"
                f"Run `{listing}`, make its rows agree and hand it back with --labels. Or answer "
                "them in the app, or --withdraw a labeller."
            )
        if swayed := self.history.swayed:
            paths = sorted(self.path_of(image) or image for image in swayed)
            notices.append(
                f"Changed to the model's label after it was shown: {counted(len(paths), 'check')}. "
                "Each counts as it first stood, until another labeller gives that label blind:"
                + indented(paths, _NAMED)
            )
        if missing := self._missing():
            notices.append(
                f"Missing, or replaced by another image: {counted(len(missing), 'image')}. Each "
                f"answer is kept, and counts again when its image is back:"
                + indented(missing, _NAMED)
            )
        return notices

    def _class_notice(self, name: str, where: str) -> str:
        others = [other for other in self.classes if other != name]
        nearest = difflib.get_close_matches(name, others, n=1)
        merge = "--rename it to another"
        if nearest:
            merge = f"if you meant {quoted(nearest)}, --rename it to that"
        return (
            f"Only answers keep the class {quoted([name])} alive: the source has no such class. To "
            f"keep it: {command_line('classes', where, '--add', name)}. Or --drop it, or {merge}."
        )

    def _conflict_line(self, image: str, answers: tuple[Answered, ...]) -> str:
        said = (f"{answer.labeller} says {self.text_of(answer.label)}" for answer in answers)
        return f"{self.path_of(image) or self.home.located(answers[-1].path)}: {', '.join(said)}"

    def _missing(self) -> list[str]:
        """Nobody misses the check images of a batch that has left the target."""
        missing = []
        for image, answer in self.history.settled.items():
            question = self.history.questions.get(image)
            has_left = question and question.batch not in self.inputs.images
            if image in self.inputs.rows or (has_left and self.role(image) == "check"):
                continue
            if not self.find(image):
                missing.append(self.home.located(answer.path))
        return sorted(missing)
