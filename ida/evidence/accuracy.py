"""How often a model is right in some trials, and how sure that figure is."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel, Field

from ida.data.domain import Sample
from ida.data.wording import counted, indented, quoted

EVALUATION_FORMAT = 2
_WORTH_SAYING = 0.5
"""The points between the two readings of near-duplicates."""

_LISTED = 30
_MOST_ANSWERS = 20_000


def checks_due(due: Mapping[str, int]) -> str:
    """As in `'week 3' has 20 checks due`."""
    said = [f"{quoted([name])} has {counted(count, 'check')} due" for name, count in due.items()]
    return ", ".join(said)


class Mistake(NamedTuple):
    sample: Sample
    true: str
    said: str
    confidence: float


class Slice(BaseModel):
    """The images that share a value of a tag."""

    name: str
    size: int
    images: int = 0
    """Its trials."""
    accuracy: float | None = None
    interval: tuple[float, float] | None = None
    """It starts where it would if the model were wrong on every skipped image."""
    due: int = 0
    """The checks that its batches lack."""

    @property
    def wrong(self) -> int:
        return round(self.images * (1 - (self.accuracy or 0) / 100))

    def line(self) -> str:
        said = "not measured"
        if self.interval:
            low, high = self.interval
            said = f"{self.accuracy:.1f} % of {counted(self.images, 'image')}"
            said += f" ({low:.1f} to {high:.1f} %)"
        return f"{self.name}: {said}" + f"; {counted(self.due, 'check')} due" * bool(self.due)


class Evaluation(BaseModel):
    """All rates are in percent."""

    format: int = EVALUATION_FORMAT
    images: int
    """The trials: an image counts once, and so does a group of near-duplicates."""
    left_out: int = 0
    """Images whose labels trained the model."""
    twins_of_trained: int = 0
    twins: int = 0
    """Images for which a near-duplicate stands."""
    repeats: int = 0
    skipped: int = 0
    """Trials without a label. They are not among `images`."""
    chosen: int = 0
    """Trials that were chosen for teaching."""
    unknown: int = 0
    """Trials of none of the classes."""
    accuracy: float
    """Where the model defers an image of a known class, that of its best guess."""
    interval: tuple[float, float] | None
    """None where the draw is not random."""
    balanced_accuracy: float
    baseline: float
    """The accuracy of always naming the commonest class."""
    answered: float | None = None
    """The share that a certified model does not defer."""
    error_of_answered: float | None = None
    recall: dict[str, float]
    sizes: dict[str, int] = {}
    """The trials of each class."""
    confusions: list[tuple[str, str, int]]
    """The true class, the predicted one and the count; the commonest first."""
    absent: list[str] = []
    """The model's classes that no image has."""
    covers: list[str] = []
    """The batches that the images were drawn from, where a project drew them."""
    due: dict[str, int] = {}
    """Its other batches, each with the check answers that it lacks."""
    readings: dict[str, float] = {}
    """Where near-duplicates were drawn: the accuracy over `scenes` and over `images`."""
    by: str | None = None
    slices: list[Slice] = []
    worst: str | None = None
    """The slice that is measurably worse than the others, if one is."""
    mistakes: list[Mistake] = Field([], exclude=True, repr=False)

    @property
    def right(self) -> int:
        return round(self.accuracy * self.images / 100)

    @property
    def lowest(self) -> float | None:
        """The interval's lower end, if the model were wrong on every skipped image."""
        if not self.interval:
            return None
        return min(self.interval[0], interval(self.right, self.images + self.skipped)[0])

    def headline(self) -> str:
        said = f"{self.accuracy:.1f} % of {counted(self.images, 'image')}"
        if self.interval:
            said += " (95 % interval {:.1f} to {:.1f} %)".format(*self.interval)
        return said

    def remarks(self) -> list[str]:
        """What a reader must know beside the accuracy."""
        said = [f"It covers {quoted(self.covers)}; {checks_due(self.due)}."] if self.due else []
        if self.worst is not None:
            (line,) = (one.line() for one in self.slices if one.name == self.worst)
            said.append(f"One {self.by} is measurably worse than the others. {line}.")
        if self.readings and np.ptp(list(self.readings.values())) >= _WORTH_SAYING:
            said.append(
                "With near-duplicates, it is right on {images:.1f} % of these images, and on "
                "{scenes:.1f} % of the scenes that it was not taught. The lower counts.".format(
                    **self.readings
                )
            )
        if not self.interval:
            said.append(
                f"No interval: {counted(self.chosen, 'image')} of these were chosen for teaching, "
                "and not at random."
            )
        if self.answered is not None:
            error = self.error_of_answered
            said.append(
                f"It answers {self.answered:.1f} % of these by itself"
                + ("" if error is None else f", and {error:.1f} % of those answers are wrong")
                + ". The accuracy judges a deferred image by the best guess"
                + (", or as right where it is of none of the classes." if self.unknown else ".")
            )
        if self.skipped:
            worst = 100 * self.right / (self.images + self.skipped)
            said.append(
                f"Skipped, or without a label: {self.skipped:,}. If the model is wrong on those, "
                f"its accuracy is {worst:.1f} %."
            )
        counts = {
            "Of none of the classes, and wrong wherever the model names one": self.unknown,
            "Left out, as their labels were trained on": self.left_out,
            "Left out, as a near-duplicate was trained on": self.twins_of_trained,
            "Not counted again, as near-duplicates of a counted image": self.twins,
            "Not counted again, as repeated rows": self.repeats,
        }
        return said + [f"{what}: {count:,}" for what, count in counts.items() if count]

    def _evenness(self) -> list[str]:
        in_slices = sum(one.images for one in self.slices)
        if len(self.covers) < 2 or in_slices <= self.images + self.twins:
            return []
        return [f"The accuracy uses {self.images:,} of these checks, to sample all batches evenly."]

    def lines(self) -> list[str]:
        said = [f"Accuracy: {self.accuracy:.1f} % of {counted(self.images, 'image')}"]
        if self.interval:
            said.append("95 % interval: {:.1f} to {:.1f} %".format(*self.interval))
        ranked = sorted(self.recall.items(), key=lambda item: item[1])
        recall = [f"{name}: {rate:.1f} % of {self.sizes.get(name, 0):,}" for name, rate in ranked]
        said += [
            *self.remarks(),
            *[f"By {self.by}:{indented([one.line() for one in self.slices])}"] * bool(self.slices),
            *self._evenness(),
            f"Balanced accuracy: {self.balanced_accuracy:.1f} %",
            f"Always naming the commonest class: {self.baseline:.1f} %",
            f"Recall by class, the lowest first:{indented(recall, _LISTED)}",
        ]
        if confusions := [f"{true} taken for {other}: {n}" for true, other, n in self.confusions]:
            said.append(f"Confusions:{indented(confusions, _LISTED // 3)}")
        if self.absent:
            said.append(f"Not measured, as there is no image: {quoted(self.absent)}")
        return said


def interval(right: int, count: int) -> tuple[float, float]:
    """Clopper and Pearson's 95 % interval, which holds its level at any count."""
    from scipy.special import betaincinv

    low = betaincinv(right, count - right + 1, 0.025) if right else 0
    high = betaincinv(right + 1, count - right, 0.975) if right < count else 1
    return 100 * float(low), 100 * float(high)


def answers_needed(evaluation: Evaluation, suffices: Callable[[int, int], bool]) -> int | None:
    """How many more, at the same rate, give right answers and trials that suffice, if any would."""
    count = evaluation.images + evaluation.skipped
    for more in np.unique(np.geomspace(1, _MOST_ANSWERS, 2000).astype(int) - 1).tolist():
        if suffices((count + more) * evaluation.right // count, count + more):
            return more
    return None


def measure(truth: Sequence[str], predicted: Sequence[str], classes: Sequence[str]) -> Evaluation:
    """The arithmetic alone, with each pair as a trial. `scoring.score` decides what a trial is."""
    pairs = Counter(zip(truth, predicted, strict=True))
    sizes = Counter(truth)
    right = sum(pairs[name, name] for name in sizes)
    present = [name for name in dict.fromkeys([*classes, *sizes]) if name in sizes]
    recall = {name: 100 * pairs[name, name] / sizes[name] for name in present}
    return Evaluation(
        images=len(truth),
        accuracy=100 * right / len(truth),
        interval=interval(right, len(truth)),
        balanced_accuracy=sum(recall.values()) / len(recall),
        baseline=100 * max(sizes.values()) / len(truth),
        recall=recall,
        sizes={name: sizes[name] for name in present},
        confusions=[(true, said, n) for (true, said), n in pairs.most_common() if true != said],
        absent=[name for name in classes if name not in sizes],
    )
