"""Which class is taken for which, as the cells of a matrix."""

from collections import Counter
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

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
