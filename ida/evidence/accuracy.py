"""How often a model is right on labelled images, and how sure that figure is."""

from collections import Counter
from collections.abc import Sequence

from pydantic import BaseModel

EVALUATION_FORMAT = 1


class Evaluation(BaseModel):
    """All rates are in percent."""

    format: int = EVALUATION_FORMAT
    images: int
    left_out: int = 0
    """Images whose labels trained the model."""
    unknown: int = 0
    """Images labelled `unknown` that were not scored."""
    accuracy: float
    interval: tuple[float, float]
    balanced_accuracy: float
    baseline: float
    """The accuracy of always naming the commonest class."""
    recall: dict[str, float]
    confusions: list[tuple[str, str, int]]
    """The true class, the predicted one and the count; the commonest first."""
    absent: list[str] = []
    """The model's classes that no image has."""


def interval(right: int, count: int) -> tuple[float, float]:
    """Clopper and Pearson's 95 % interval, which holds its level at any count."""
    from scipy.stats import binomtest

    low, high = binomtest(right, count).proportion_ci(0.95, "exact")
    return 100 * float(low), 100 * float(high)


def measure(truth: Sequence[str], predicted: Sequence[str], classes: Sequence[str]) -> Evaluation:
    pairs, sizes = Counter(zip(truth, predicted, strict=True)), Counter(truth)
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
        confusions=[(true, said, n) for (true, said), n in pairs.most_common() if true != said],
        absent=[name for name in classes if name not in sizes],
    )
