"""Which class is taken for which, as the cells of a matrix."""

from collections import Counter
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from ida.evidence.accuracy import Evaluation

MOST_CLASSES_DRAWN = 65


class Crossing(NamedTuple):
    row: int
    column: int
    samples: int
    share: float
    """Of its row."""


class Matrix(NamedTuple):
    classes: Sequence[str]
    cells: Sequence[Crossing]
    left_out: int


def confusion_matrix(measure: Evaluation) -> Matrix:
    """True against predicted class. Where not all fit, of those with the most mistakes."""
    counts = {(true, said): count for true, said, count in measure.confusions}
    mistakes = Counter(dict.fromkeys(measure.sizes, 0))
    for (true, said), count in counts.items():
        mistakes.update({true: count, said: 0})
    counts |= {(name, name): size - mistakes[name] for name, size in measure.sizes.items()}
    worst = dict(mistakes.most_common(MOST_CLASSES_DRAWN))
    drawn = [name for name in mistakes if name in worst]
    cells = []
    for (row, true), (column, said) in product(enumerate(drawn), repeat=2):
        if count := counts.get((true, said), 0):
            cells.append(Crossing(row, column, count, count / measure.sizes[true]))
    return Matrix(drawn, cells, len(mistakes) - len(drawn))


class Predicted(Protocol):
    @property
    def labels(self) -> NDArray[np.int64]: ...
    @property
    def predicted(self) -> NDArray[np.int64]: ...
    @property
    def outcomes(self) -> Sequence[str]: ...


class Confusion:
    """Counts of (row, column) pairs of classes. Only pairs that occur are held."""

    def __init__(
        self, rows: NDArray[np.int64], columns: NDArray[np.int64], classes: Sequence[str]
    ) -> None:
        known, count = rows >= 0, len(classes)
        pairs, self._counts = np.unique(rows[known] * count + columns[known], return_counts=True)
        self._rows, self._columns = np.divmod(pairs, count)
        self.classes = classes
        self.sizes = np.bincount(rows[known], minlength=count)
        self._right = np.bincount(rows[rows == columns], minlength=count)

    @classmethod
    def of(cls, results: Sequence[Predicted]) -> "Confusion":
        """True against predicted class, summed over the runs."""
        labels, predicted = [r.labels for r in results], [r.predicted for r in results]
        return cls(np.concatenate(labels), np.concatenate(predicted), results[0].outcomes)

    @classmethod
    def of_measure(cls, measure: Evaluation) -> "Confusion":
        cells = [(n, n, round(r * measure.sizes[n] / 100)) for n, r in measure.recall.items()]
        true, said, counts = zip(*cells, *measure.confusions, strict=True)
        numbers = {name: number for number, name in enumerate(dict.fromkeys(true + said))}
        rows, columns = (np.repeat([numbers[n] for n in names], counts) for names in (true, said))
        return cls(rows, columns, list(numbers))

    def accuracy(self, number: int) -> float | None:
        return 100 * self._right[number] / self.sizes[number] if self.sizes[number] else None

    def commonest_mistakes(self, most: int) -> list[tuple[str, str, int]]:
        wrong = np.flatnonzero(self._rows != self._columns)
        return [
            (self.classes[self._rows[i]], self.classes[self._columns[i]], int(self._counts[i]))
            for i in wrong[np.argsort(-self._counts[wrong], kind="stable")[:most]]
        ]

    def matrix(self) -> Matrix:
        """Of the classes with the most mistakes, where all would not fit."""
        worst = np.argsort(self._right - self.sizes, kind="stable")[:MOST_CLASSES_DRAWN]
        places = {int(number): place for place, number in enumerate(np.sort(worst))}
        drawn = np.isin(self._rows, worst) & np.isin(self._columns, worst)
        found = zip(self._rows[drawn], self._columns[drawn], self._counts[drawn], strict=True)
        cells = [
            Crossing(places[row], places[column], int(count), float(count / self.sizes[row]))
            for row, column, count in found
        ]
        return Matrix([self.classes[n] for n in places], cells, len(self.classes) - len(places))
