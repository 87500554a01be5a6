import numpy as np

from ida.evidence import risk


def test_someone_who_tries_a_floor_after_every_answer_seldom_passes_one_that_is_not_met():
    wrong = (np.random.default_rng(0).random((400, 500)) < 0.2).cumsum(1)
    looks = range(10, 501, 10)
    passed = [any(risk.clears_floor(n, own[n - 1], 0.8) for n in looks) for own in wrong]
    assert np.mean(passed) <= 0.025 and risk.clears_floor(100, 5, 0.8)


def test_four_mistakes_in_twenty_refute_five_percent_and_three_do_not():
    assert risk.refutes(np.array([20, 20, 0]), np.array([4, 3, 0]), 0.05).tolist() == [1, 0, 0]
