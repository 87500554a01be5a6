"""What follows from the log alone: whose answers stand, and what was asked and tried."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple, TypeVar

from ida.data.domain import short_id
from ida.project.classes import Classes
from ida.project.events import (
    SKIP,
    Answered,
    Asked,
    Attempted,
    Event,
    GoalSet,
    Label,
    Placed,
    Retracted,
    SamePicture,
    Shown,
    StandsFor,
    Withdrawn,
)
from ida.project.people import labeller_key

Kind = TypeVar("Kind")


class Standing(NamedTuple):
    """What stands for one image."""

    answers: tuple[Answered, ...]
    """Each labeller's latest, the earliest first."""
    settled: Answered | None
    """The latest of the majority. None for a conflict."""


class History:
    """Keys are the ids that images have today."""

    def __init__(self, events: Sequence[Event]) -> None:
        self.events = events

    def of_kind(self, kind: type[Kind]) -> list[Kind]:
        return [event for event in self.events if isinstance(event, kind)]

    @cached_property
    def classes(self) -> Classes:
        return Classes.of(self.events)

    @cached_property
    def aliases(self) -> dict[str, str]:
        """The id for the digest of each file that holds an earlier image's picture."""
        links: dict[str, str] = {}

        def root(image: str) -> str:
            while image in links:
                image = links[image]
            return image

        for event in self.of_kind(SamePicture):
            if root(event.image) != root(event.same_as):
                links[root(event.image)] = root(event.same_as)
        return {digest: root(digest) for digest in links}

    def id_of(self, digest: str) -> str:
        return self.aliases.get(digest, digest)

    @cached_property
    def given(self) -> dict[str, list[Answered]]:
        """Each image's answers and skips that were neither taken back nor withdrawn."""
        given: dict[str, list[Answered]] = {}
        for event in self.events:
            if isinstance(event, Answered):
                image = self.id_of(event.image)
                given[image] = [*given.pop(image, ()), event]
            elif isinstance(event, Retracted):
                image = self.id_of(event.image)
                others = _without(given.get(image, []), event.labeller)
                if event.answer:
                    others = [one for one in given.get(image, []) if one.id != event.answer]
                given[image] = [] if event.of_everyone else others
            elif isinstance(event, Withdrawn):
                given = {image: _without(answers, event.whose) for image, answers in given.items()}
        return {image: answers for image, answers in given.items() if answers}

    @cached_property
    def standing(self) -> dict[str, Standing]:
        """The image that was answered last comes last."""
        by_image = {}
        for image, given in self.given.items():
            latest: dict[str, Answered] = {}
            for answer in filter(self._counts, given):
                if answer.is_review:
                    latest.clear()
                latest.pop(labeller_key(answer.labeller), None)
                latest[labeller_key(answer.labeller)] = answer
            if answers := tuple(latest.values()):
                by_image[image] = Standing(answers, self._majority(answers))
        return by_image

    def _counts(self, answer: Answered) -> bool:
        return answer.label != SKIP and not self._waits(answer)

    def _waits(self, answer: Answered) -> bool:
        return answer.is_proposal and answer.label.class_id not in self.classes.accepted

    def _majority(self, answers: Sequence[Answered]) -> Answered | None:
        if len(answers) == 1:
            return answers[0]
        names = [self.classes.text_of(answer.label) for answer in answers]
        ((name, votes),) = Counter(names).most_common(1)
        agreeing = [
            answer
            for answer, answered_name in zip(answers, names, strict=True)
            if answered_name == name
        ]
        return agreeing[-1] if 2 * votes > len(answers) else None

    @cached_property
    def settled(self) -> dict[str, Answered]:
        return {
            image: standing.settled for image, standing in self.standing.items() if standing.settled
        }

    @cached_property
    def conflicts(self) -> dict[str, tuple[Answered, ...]]:
        return {
            image: standing.answers
            for image, standing in self.standing.items()
            if not standing.settled
        }

    @cached_property
    def confirmed(self) -> set[str]:
        """The images whose label was given twice: by two people, or on a second look. A table of
        predictions that was handed back is no look."""
        images = set()
        for image, settled in self.settled.items():
            if len(self.given[image]) > 1:
                looks = (answer for answer in self.given[image] if not answer.is_prompted)
                if sum(self._is_same(answer.label, settled.label) for answer in looks) > 1:
                    images.add(image)
        return images

    @cached_property
    def volunteered(self) -> set[str]:
        """The images that have an answer, though nobody was asked about them."""
        given = self.given.items()
        return {
            image for image, answers in given if all(a.origin == "volunteered" for a in answers)
        }

    @cached_property
    def skipped(self) -> set[str]:
        """The images that someone has skipped, and that have no answer."""
        skips = {
            image for image, answers in self.given.items() if any(a.label == SKIP for a in answers)
        }
        return skips - self.standing.keys()

    @cached_property
    def proposals(self) -> Counter[str]:
        """The classes that wait to be accepted, each with its number of images."""
        waiting = {
            (image, answer.label.class_id)
            for image, answers in self.given.items()
            for answer in filter(self._waits, answers)
            if answer.label.class_id not in self.classes.dropped
        }
        return Counter(self.classes.names[class_id] for _, class_id in sorted(waiting))

    @cached_property
    def labellers(self) -> Counter[str]:
        """Each with the number of images that they have an answer for."""
        spellings: dict[str, str] = {}
        counts: Counter[str] = Counter()
        for answers in self.given.values():
            names = (answer.labeller for answer in answers if answer.label != SKIP)
            counts.update({spellings.setdefault(labeller_key(name), name) for name in names})
        return counts

    @cached_property
    def questions(self) -> dict[str, Asked]:
        """For each image the first, or the first for checking where it had both purposes."""
        questions: dict[str, Asked] = {}
        for question in self.of_kind(Asked):
            earlier = questions.setdefault(self.id_of(question.image), question)
            if (earlier.purpose, question.purpose) == ("teach", "check"):
                questions[self.id_of(question.image)] = question
        return questions

    @cached_property
    def checked(self) -> set[str]:
        """The images that were ever answered as a check."""
        checks = (a for a in self.of_kind(Answered) if a.origin == "check" and a.label != SKIP)
        return {self.id_of(answer.image) for answer in checks}

    @cached_property
    def chosen(self) -> set[str]:
        """The images that were asked about or answered, and not as a random draw."""
        met = self.questions.keys() | self.given.keys()
        drawn = {image for image, asked in self.questions.items() if asked.purpose == "check"}
        return met - drawn - self.checked

    @cached_property
    def stand_ins(self) -> dict[str, str]:
        """By short id: the near-duplicate whose answer holds for it."""
        events = self.of_kind(StandsFor)
        return {other: self.id_of(event.image) for event in events for other in event.others}

    @cached_property
    def places(self) -> dict[str, float]:
        return {image: place for e in self.of_kind(Placed) for image, place in e.places.items()}

    @cached_property
    def attempts(self) -> list[Attempted]:
        return self.of_kind(Attempted)

    @cached_property
    def goal(self) -> float | None:
        """The error that was last said to be acceptable, in percent."""
        return next((event.max_error for event in reversed(self.of_kind(GoalSet))), None)

    @cached_property
    def wanted_error(self) -> float | None:
        """The goal, or else the error of the latest attempt, whose claim names it second."""
        return self.goal or (float(self.attempts[-1].claim.split()[1]) if self.attempts else None)

    @cached_property
    def guessed_rightly(self) -> list[bool]:
        """For each image that the app taught with, in turn: whether the model had it right."""
        asked = [
            (answers[0], i)
            for i, answers in self.given.items()
            if answers[0].guess and i in self.settled
        ]
        return [
            self._is_same(first.guess or SKIP, self.settled[image].label)
            for first, image in sorted(asked, key=lambda pair: pair[0].time)
        ]

    @cached_property
    def first_answered(self) -> dict[str, float]:
        return {self.id_of(a.image): a.time for a in reversed(self.of_kind(Answered))}

    @cached_property
    def blind(self) -> set[str]:
        """The images that have an answer which the model's label did not prompt."""
        standing = self.standing.items()
        return {
            image for image, verdict in standing if not all(a.is_prompted for a in verdict.answers)
        }

    @cached_property
    def swayed(self) -> dict[str, Label]:
        """The check answers that were changed to the model's label after it was shown, as they
        stood before. That holds until someone who had not answered gives the label too."""
        images = {short_id(image): image for image in self.settled}
        first_shown: dict[str, tuple[float, Label]] = {}
        for shown in self.of_kind(Shown):
            for short, (guess, stood) in shown.labels.items():
                answer = self.settled.get(images.get(short, ""))
                if (
                    answer
                    and self._is_same(answer.label, guess)
                    and not self._is_same(guess, stood)
                ):
                    first_shown.setdefault(images[short], (shown.time, stood))
        return {
            i: stood for i, (time, stood) in first_shown.items() if not self._is_confirmed(i, time)
        }

    def _is_same(self, one: Label, other: Label) -> bool:
        return self.classes.text_of(one) == self.classes.text_of(other)

    def _is_confirmed(self, image: str, shown_at: float) -> bool:
        before = (a for a in self.of_kind(Answered) if a.time < shown_at and a.label != SKIP)
        earlier = {labeller_key(a.labeller) for a in before if self.id_of(a.image) == image}
        return any(
            self._is_same(answer.label, self.settled[image].label)
            for answer in self.standing[image].answers
            if labeller_key(answer.labeller) not in earlier and not answer.is_prompted
        )

    def check_label(self, image: str) -> Label:
        """What a check counts as: its own answer, or that of its stand-in, or else a skip."""
        if image not in self.blind:
            image = self.stand_ins.get(short_id(image), image)
        if image not in self.blind or image not in self.settled:
            return SKIP
        return self.swayed.get(image, self.settled[image].label)

    def still_stands(self, attempt: Attempted) -> bool:
        """Whether every answer that the attempt was judged on is unchanged."""
        images = {short_id(image): image for image in self.standing}
        return all(
            self._is_same(label, self.check_label(images.get(short, short)))
            for short, label in attempt.sample.items()
            if label != SKIP
        )


def _without(answers: list[Answered], labeller: str) -> list[Answered]:
    key = labeller_key(labeller)
    return [answer for answer in answers if labeller_key(answer.labeller) != key]
