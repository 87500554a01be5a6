"""The one draw: every target image has a place in one random order, and the check sample is the
start of that order. Which images measure follows from their places, and never from a route."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Set
from dataclasses import dataclass
from functools import cached_property, lru_cache
from hashlib import sha256
from heapq import merge
from itertools import accumulate, islice
from typing import NamedTuple

from ida.data.domain import short_id

RESERVE_SHARE = 0.2
MOST_RESERVED = 1000
FEWEST_FOR_A_BATCH = 20
"""The checks that a later batch needs, however small a share of the target it is."""
_PLACES_KEPT = 2**16

Group = Callable[[str], Hashable]
"""The same value for the ids of near-duplicates."""


class Order:
    """Each batch's images by their places, which lie evenly between 0 and 1."""

    def __init__(
        self, batches: Mapping[str, Iterable[str]], seed: int, fixed: Mapping[str, float]
    ) -> None:
        self._seed = seed
        self._fixed = fixed
        self.place = lru_cache(_PLACES_KEPT)(self._place)
        self.batches = {name: sorted(images, key=self._place) for name, images in batches.items()}

    def _place(self, image: str) -> float:
        drawn = int.from_bytes(sha256(f"{self._seed}{image}".encode()).digest()[:8]) / 2**64
        return self._fixed.get(short_id(image), drawn) if self._fixed else drawn

    def reserve_for(self, group: Group) -> float:
        """The place before which a fifth of the groups of near-duplicates start."""
        starts: dict[Hashable, float] = {}
        for image in merge(*self.batches.values(), key=self.place):
            starts.setdefault(group(image), self.place(image))
            if RESERVE_SHARE * len(starts) > MOST_RESERVED:
                break
        places = [0.0, *starts.values(), 1.0]
        count = min(MOST_RESERVED, int(RESERVE_SHARE * len(starts)))
        # Of the places that set just as many aside, the one that suits later batches best.
        return min(max(RESERVE_SHARE, math.nextafter(places[count], 1)), places[count + 1])


class Question(NamedTuple):
    batch: str
    time: float


class Next(NamedTuple):
    """What to ask."""

    images: list[str]
    stand_ins: dict[str, list[str]]
    """For an image that is asked about, its near-duplicates that are not."""


@dataclass(frozen=True, eq=False)
class Draw:
    order: Order
    reserve: float
    """The place at which the reserve ends."""
    present: Collection[str]
    """The images that the target holds."""
    questions: Mapping[str, Question]
    """Those for checking."""
    answered: Set[str]
    """By whatever route."""
    checked: Set[str]
    """Answered as a check, here or in another copy of the project."""
    skipped: Set[str]
    stood_for: Collection[str]
    """The short ids of the images that have a stand-in."""
    later: Set[str]
    """The batches that came after checking began."""

    @cached_property
    def batches(self) -> dict[str, list[str]]:
        """With the images that were removed after they were asked about, which may be the hard
        ones. A batch that has lost all of those was replaced, and starts anew."""
        asked: dict[str, list[str]] = {}
        for image, question in self.questions.items():
            asked.setdefault(question.batch, []).append(image)
        batches = dict(self.order.batches)
        for name in batches.keys() & asked.keys():
            removed = [image for image in asked[name] if image not in self.present]
            if 0 < len(removed) < len(asked[name]):
                batches[name] = sorted([*batches[name], *removed], key=self.order.place)
        return batches

    @cached_property
    def _ends(self) -> dict[str, int]:
        """For each batch, the length of its start up to the last question that was answered."""
        places = (self.order.place(image) for image in self.checked & self.answered)
        furthest = max(places, default=0.0)
        return {name: self._end_of(images, furthest) for name, images in self.batches.items()}

    def _end_of(self, images: list[str], furthest: float) -> int:
        reserved = images[: bisect_left(images, self.reserve, key=self.order.place)]
        # Answers that nobody asked for are a random sample only where they leave no image out.
        end = len(reserved) if all(map(self._has_answer, reserved)) else 0
        answers = 0
        for count in range(1, bisect_right(images, furthest, key=self.order.place) + 1):
            image = images[count - 1]
            answers += self._has_answer(image)
            # The checks of a project with another seed lie scattered, and reach nothing here.
            is_in_turn = image in self.questions or 2 * answers >= count
            if image in self.checked and image in self.answered and is_in_turn:
                end = max(end, count)
        return end

    def _has_answer(self, image: str) -> bool:
        return image in self.answered or short_id(image) in self.stood_for

    @cached_property
    def _passed_over(self) -> set[str]:
        """The questions without an answer that came before an answered one of any batch."""
        asked = sorted(self.questions, key=self.order.place, reverse=True)
        times = [self.questions[i].time if i in self.answered else -math.inf for i in asked]
        latest_beyond = accumulate(times, max)
        pairs = zip(asked, latest_beyond, strict=True)
        return {image for image, time in pairs if time >= self.questions[image].time}

    def _is_open(self, image: str) -> bool:
        """Whether it could be asked about, and has yet to be put before a person."""
        is_gap = image in self.skipped or image in self._passed_over
        return image in self.present and not is_gap and not self._has_answer(image)

    def _reach(self, batch: str) -> float:
        """The place before which no image of the batch is open."""
        rest = islice(self.batches[batch], self._ends[batch], None)
        return next(map(self.order.place, filter(self._is_open, rest)), math.inf)

    def _start(self, ends: Mapping[str, int]) -> list[str]:
        """Of some batches together, as far as all of them were reached."""
        reach = min(map(self._reach, ends), default=0.0)
        lasts = (self.batches[name][end - 1] for name, end in ends.items() if end)
        last = max(map(self.order.place, lasts), default=-1.0)
        sample = []
        for image in merge(*(self.batches[name] for name in ends), key=self.order.place):
            if self.order.place(image) >= reach or self.order.place(image) > last:
                break
            sample.append(image)
        return sample

    @cached_property
    def _coverage(self) -> tuple[dict[str, int], dict[str, list[str]]]:
        """The covered batches with their ends, and the others with their images that are due."""
        first = [name for name in self.batches if name not in self.later] or list(self.batches)[:1]
        covered = {name: self._ends[name] for name in first}
        if self.answered.isdisjoint(self._start(covered)):
            return {}, {}
        due = {}
        for name in (name for name in self.batches if name not in first):
            images = self.batches[name]
            # Enough to keep the sample at its size, so that a new batch never weakens a measure.
            sample = self._start(covered)
            widened = islice(merge(sample, images, key=self.order.place), len(sample))
            share = len(set(widened) - set(sample))
            needed = min(len(images), max(share, FEWEST_FOR_A_BATCH))
            if lacking := list(filter(self._is_open, images[self._ends[name] : needed])):
                due[name] = lacking
            else:
                covered[name] = max(needed, self._ends[name])
        return covered, due

    @property
    def covered(self) -> tuple[str, ...]:
        return tuple(self._coverage[0])

    @property
    def due(self) -> dict[str, int]:
        """The batches that the sample does not cover, each with the checks that it lacks."""
        return {name: len(images) for name, images in self._coverage[1].items()}

    @cached_property
    def sample(self) -> list[str]:
        """The check sample of the covered batches, with its gaps."""
        return self._start(self._coverage[0])

    def start_of(self, batch: str) -> list[str]:
        """As far as that batch was reached, whether the sample covers it or not."""
        return self.batches[batch][: (self._ends | self._coverage[0])[batch]]

    @cached_property
    def left(self) -> int:
        """The images that could still be asked about."""
        return sum(not self._has_answer(image) for image in self.present)

    @cached_property
    def set_aside(self) -> set[str]:
        """The images whose answers measure, and never train."""
        images_aside = {*self.sample, *self.checked}
        for name, end in (self._ends | self._coverage[0]).items():
            images = self.batches[name]
            reserved = bisect_left(images, self.reserve, key=self.order.place)
            images_aside.update(images[: max(end, reserved)])
        return images_aside

    @cached_property
    def room(self) -> float:
        """The further checks that can be asked before one passes a training answer."""
        taught = (image for image in self.answered - self.set_aside if image in self.present)
        first = min(map(self.order.place, taught), default=None)
        if first is None:
            return math.inf
        starts = (
            images[: bisect_left(images, first, key=self.order.place)]
            for images in self.order.batches.values()
        )
        # A new batch's due checks are asked first, and take the other batches no further.
        due = self._coverage[1].values()
        return sum(not self._has_answer(image) for image in set().union(*starts, *due))

    def next(self, count: int, group: Group, again: bool) -> Next:
        """The checks that are due come first. With `again`, gaps are offered again."""
        asked = {group(image): image for image in self.questions if image in self.present}
        upcoming = Next([], {})
        for image in self._unanswered():
            if len(upcoming.images) == count:
                break
            if image not in self.questions and asked.setdefault(group(image), image) != image:
                upcoming.stand_ins.setdefault(asked[group(image)], []).append(image)
            elif again or image not in self.skipped:
                upcoming.images.append(image)
        return upcoming

    def _unanswered(self) -> Iterator[str]:
        due = dict.fromkeys(merge(*self._coverage[1].values(), key=self.order.place))
        yield from due
        for image in merge(*self.order.batches.values(), key=self.order.place):
            if image not in due and not self._has_answer(image):
                yield image
