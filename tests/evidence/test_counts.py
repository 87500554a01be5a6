import numpy as np
import pytest

from ida.evidence.counts import class_shares, confusion_rates


def counted(said, true, drawn, classes, **prior):
    is_drawn = np.arange(len(said)) < drawn
    known = np.where(is_drawn, true, -1)
    chances = confusion_rates(np.eye(classes)[said], said, known, is_drawn, **prior)
    return class_shares(chances, said, known, is_drawn)


def test_without_a_prior_each_predicted_class_is_split_as_its_answers_are():
    said, true = (
        np.array([0, 0, 0, 0, 1, 1] + [0] * 8 + [1] * 6),
        np.array([0, 0, 0, 1, 1, 1] + [0] * 14),
    )
    # The 12 that are called 0 hold a quarter of class 1, and the 8 others only that.
    estimate = counted(said, true, 6, 2, prior_answers=1e-9).estimate
    assert estimate == pytest.approx([9 / 20, 11 / 20])


@pytest.mark.parametrize(
    ("shares", "error", "drawn"), [((0.6, 0.39, 0.01), 0.15, 30), ((0.9, 0.08, 0.02), 0.02, 100)]
)
def test_the_intervals_hold_rare_classes_and_samples_without_a_mistake(shares, error, drawn):
    generator, held = np.random.default_rng(0), []
    for _ in range(300):
        true = generator.choice(3, 1000, p=shares)
        # The rare class is never named, and every other mistake goes one way.
        said = np.where((true == 2) | (generator.random(1000) < error), 0, true)
        found, truth = counted(said, true, drawn, 3), np.bincount(true, minlength=3) / 1000
        held.append((found.low <= truth + 1e-12) & (truth <= found.high + 1e-12))
    assert np.mean(held, 0).min() >= 0.95 and (found.high - found.low).max() < 0.4


def test_a_skipped_image_may_be_of_any_class():
    said = np.arange(400) % 2
    whole = counted(said, said, 100, 2)
    gaps = counted(said, np.where(np.arange(400) % 5, said, -1), 100, 2)
    assert gaps.low[0] < whole.low[0] - 0.08 and gaps.high[0] > whole.high[0] + 0.08


def test_a_large_sample_gives_the_estimate_and_the_interval_of_ppi_py():
    from ppi_py import ppi_mean_ci, ppi_mean_pointestimate

    generator = np.random.default_rng(0)
    true = generator.choice(3, 200_000, p=[0.5, 0.3, 0.2])
    said = np.where(generator.random(len(true)) < 0.2, (true + 1) % 3, true)
    found = counted(said, true, 3000, 3)
    for number in range(3):
        parts = [(x == number).astype(float) for x in (true[:3000], said[:3000], said[3000:])]
        # With the weight 1, it is the plain correction; else it is tuned, as a stratified one is.
        low, high = np.ravel(ppi_mean_ci(*parts, alpha=0.05, lam=1))
        assert (found.low[number], found.high[number]) == pytest.approx((low, high), abs=0.002)
        assert found.estimate[number] == pytest.approx(ppi_mean_pointestimate(*parts)[0], abs=0.002)
