from statistics import NormalDist

import numpy as np
import pytest

from ida.errors import DataError
from ida.evidence.bound import a_distance, joint_error


def gaussian(count, shift, seed):
    return np.random.default_rng(seed).normal(size=(count, 4)) + np.outer(shift, [1, 0, 0, 0])


@pytest.mark.parametrize("gap", [0, 1, 2, 12])
def test_a_distance_of_two_gaussians_is_that_of_their_bayes_error(gap):
    expected = 2 * (1 - 2 * NormalDist().cdf(-gap / 2))
    found = a_distance(gaussian(1000, 0, 0), gaussian(1000, gap, 1))
    assert found == pytest.approx(expected, abs=0.12)


def test_a_larger_domain_gives_the_domain_classifier_no_advantage():
    assert a_distance(gaussian(5000, 0, 0), gaussian(300, 0, 1)) < 0.2


def test_a_distance_is_held_out_where_the_classifier_could_learn_the_samples_by_heart():
    source, target = np.random.default_rng(0).normal(size=(2, 200, 1000))
    assert a_distance(source, target) < 0.25


def test_a_distance_takes_a_few_samples_and_constant_features():
    assert a_distance(np.zeros((4, 384)), np.ones((4, 384))) == 2
    assert a_distance(np.ones((2, 3)), np.ones((5, 3))) == 0
    with pytest.raises(DataError, match="2 samples or more"):
        a_distance(np.ones((1, 3)), np.ones((5, 3)))


def test_joint_error_of_overlapping_classes_is_their_bayes_error():
    labels = np.arange(1000) % 2
    source, target = (gaussian(1000, 2 * labels, seed) for seed in (0, 1))
    expected = 100 * NormalDist().cdf(-1)
    assert joint_error(source, labels, target, labels) == pytest.approx(expected, abs=2.5)


def test_domains_that_disagree_leave_one_of_them_wrong_whatever_their_sizes():
    labels = np.arange(1000) % 2
    source, target = gaussian(1000, 12 * labels, 0), gaussian(100, 12 * labels[:100], 1)
    assert joint_error(source, labels, target, labels[:100]) == 0
    assert joint_error(source, labels, target, 1 - labels[:100]) == pytest.approx(50, abs=2)


def test_the_joint_hypothesis_is_not_linear():
    # Swapped labels in a domain that lies apart make an exclusive or.
    labels = np.arange(400) % 2
    source, target = gaussian(400, 12 * labels, 0), gaussian(400, 12 * labels, 1)
    assert joint_error(source, labels, target + np.array([0, 12, 0, 0]), 1 - labels) < 1
