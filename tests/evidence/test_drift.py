import pytest
import torch
import torch.nn.functional as F

from ida.evidence.drift import measure_drift
from tests.clusters import clusters


def drift_of(sizes, offset=0.0, unfamiliar=0, seed=0):
    old, old_classes, new, new_classes = clusters([100] * 4, sizes, offset=offset, seed=seed)
    is_new = torch.arange(400 + len(new)) >= 400
    flags = is_new & (torch.arange(len(is_new)) % 10 < unfamiliar)
    placed, classes = F.normalize(torch.cat([old, new])), torch.cat([old_classes, new_classes])
    return measure_drift(placed, classes, flags, is_new, tuple("abcd"))


@pytest.mark.parametrize("seed", range(5))
def test_a_changed_class_mix_is_reported_and_is_not_drift(seed):
    same, other = drift_of([25] * 4, seed=seed), drift_of([85, 15, 0, 0], seed=seed)
    assert not (same.drift or same.class_mix.changed or other.drift)
    assert other.class_mix.changed and other.class_shares["a"] == (25, 85)


def test_an_offset_is_drift_and_its_effect_is_its_share_of_the_variance():
    found = drift_of([25] * 4, offset=0.25)
    assert found.vectors.changed and not found.unfamiliar.changed
    assert found.vectors.effect == pytest.approx(0.25**2 / 0.5**2, rel=0.45)


def test_many_more_unfamiliar_images_are_drift_and_a_few_are_not():
    assert drift_of([25] * 4, unfamiliar=3).unfamiliar_shares == pytest.approx((0, 30))
    assert drift_of([25] * 4, unfamiliar=3).drift and not drift_of([25] * 4, unfamiliar=1).drift
