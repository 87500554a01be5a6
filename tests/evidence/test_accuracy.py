import numpy as np
import pytest

from ida.evidence.accuracy import interval, measure


def test_the_figures_of_six_images():
    found = measure([*"aaaabb"], [*"aaabbc"], "abc")
    assert (found.images, found.absent, found.recall) == (6, ["c"], {"a": 75, "b": 50})
    rates = found.accuracy, found.balanced_accuracy, found.baseline
    assert rates == pytest.approx((400 / 6, 62.5, 400 / 6))
    assert found.confusions == [("a", "b", 1), ("b", "c", 1)]


def test_with_no_mistake_the_interval_starts_at_the_root_of_its_tail():
    assert interval(50, 50) == pytest.approx((100 * 0.025 ** (1 / 50), 100))


@pytest.mark.parametrize("accuracy", [0.36, 0.7, 0.97])
def test_intervals_from_50_labels_hold_the_true_accuracy(accuracy):
    intervals = [interval(right, 50) for right in range(51)]
    draws = np.random.default_rng(0).binomial(50, accuracy, 1000)
    assert sum(intervals[n][0] <= 100 * accuracy <= intervals[n][1] for n in draws) >= 930
