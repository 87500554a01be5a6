from ida.evidence.accuracy import measure
from ida.report.confusion import MOST_CLASSES_DRAWN, confusion_matrix


def test_rows_are_true_classes():
    matrix = confusion_matrix(measure("aaaab", "accbb", "abc"))
    assert matrix.classes == ["a", "b", "c"]
    assert matrix.cells == [(0, 0, 1, 0.25), (0, 1, 1, 0.25), (0, 2, 2, 0.5), (1, 1, 1, 1)]


def test_of_hundreds_of_classes_those_with_mistakes_are_drawn():
    labels = [str(number) for number in range(500)]
    matrix = confusion_matrix(measure(labels, [*labels[:498], "499", "498"], labels))
    last = MOST_CLASSES_DRAWN - 1
    assert (matrix.classes[-2:], matrix.left_out) == (["498", "499"], 500 - MOST_CLASSES_DRAWN)
    assert matrix.cells[-1] == (last, last - 1, 1, 1)
