import pytest

from ida.evidence.diagnosis import warnings_of
from tests.clusters import clusters, fit_of


def warnings(target_sizes, **options):
    source, labels, target, _ = clusters([30] * 6, target_sizes, **options)
    return warnings_of(fit_of(source, labels, target), "abcdef")


@pytest.mark.parametrize("sizes", [[30] * 6, [60, 40, 20, 10, 5, 3], [2] * 6], ids=str)
def test_an_ordinary_target_draws_no_warning(sizes):
    assert warnings(sizes) == []


def test_absent_classes_are_named():
    (warning,) = warnings([30, 0, 30, 0, 30, 30])
    assert "lack 2 of the 6 classes: b, d." in warning


def test_unknown_classes_are_reported_with_their_share():
    (warning,) = warnings([30] * 8)
    assert "no known class: 25%" in warning
