import pytest
import torch
import torch.nn.functional as F

from ida.evidence.drift import measure_drift
from ida.models.summarising import summarise

WIDTH = 64


def drift_of(sizes, seed=0, offset=0.0, errs=False, strangers=0):
    """A model that `errs` takes every second image of a class for one of the next."""
    generator = torch.Generator().manual_seed(seed)
    centres, move = torch.randn(5, WIDTH, generator=generator).split(4)

    def draw(sizes):
        truth = torch.repeat_interleave(torch.tensor(sizes))
        x = centres[truth] + 0.5 * torch.randn(len(truth), WIDTH, generator=generator)
        return x, truth, (truth + errs * torch.arange(len(truth)) % 2) % 4

    (source, labels, _), (old, _, said), (new, _, classes) = map(draw, ([50] * 4, [50] * 4, sizes))
    new[:strangers] = centres.mean(0) + torch.randn(strangers, WIDTH, generator=generator)
    summary, _ = summarise(source, labels, old, F.one_hot(said).float())
    return measure_drift(summary, new + offset * move, classes, tuple("abcd"))


@pytest.mark.parametrize("errs", [False, True])
@pytest.mark.parametrize("sizes", [[25] * 4, [85, 15, 0, 0], [100, 0, 0, 0], [0, 0, 20, 0]])
def test_no_class_mix_is_drift_however_the_model_errs(sizes, errs):
    found = [drift_of(sizes, seed, errs=errs)[0] for seed in range(25)]
    assert not any(one.drift for one in found)
    assert sum(one.class_mix.changed for one in found) == (0 if sizes[3] else 25)


def test_the_class_shares_are_reported():
    assert drift_of([85, 15, 0, 0])[0].class_shares["a"] == (25, 85)


@pytest.mark.parametrize("sizes", [[25] * 4, [100, 0, 0, 0]])
def test_an_offset_is_drift_and_its_effect_is_its_share_of_the_variance(sizes):
    found = drift_of(sizes, offset=0.25)[0]
    assert found.vectors.changed and not found.unfamiliar.changed
    assert found.vectors.effect == pytest.approx(0.25**2 / 0.5**2, rel=0.45)


def test_many_unfamiliar_images_are_drift_and_come_first_and_a_few_are_not():
    found, order = drift_of([25] * 4, strangers=30)
    assert found.unfamiliar.changed and not found.vectors.changed
    assert found.unfamiliar_shares == pytest.approx((0, 30), abs=2)
    assert set(order[:25]) < set(range(30))
    assert not drift_of([25] * 4, strangers=10)[0].drift
