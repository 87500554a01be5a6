import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from ida.labelling import label_target
from ida.labelling.geometry import best_of_each_class, centred, whitening
from ida.labelling.modes import are_coarse
from ida.labelling.neighbours import class_similarities, smooth
from ida.labelling.presence import present_classes
from tests.clusters import clusters


def accuracy(source, labels, target, truth, **options):
    return (
        (label_target(source, labels, target, **options).argmax(1) == truth).float().mean().item()
    )


def test_whitening_adds_the_ridge_to_the_scaled_scatter():
    # The mean eigenvalue is 2, so the diagonal becomes 1.5 + 0.5 and 0.5 + 0.5.
    white = whitening(torch.diag(torch.tensor([3.0, 1.0])), 0.5)
    torch.testing.assert_close(white, torch.diag(torch.tensor([2**-0.5, 1.0])))


def test_each_class_gives_its_best_rows_up_to_its_quota():
    scores, labels = torch.tensor([1.0, 9, 3, 2, 8]), torch.tensor([0, 1, 0, 0, 1])
    assert best_of_each_class(scores, labels, torch.tensor([1.5, 1])).tolist() == [2, 3, 1]


def test_only_mutual_neighbours_pull():
    # Rows 0 and 1: 0.4 * own + 0.6 * other, twice over. Row 2 is nobody's neighbour.
    smoothed = smooth(torch.tensor([[0.0], [1.0], [5.0]]), torch.tensor([[1], [0], [1]]))
    assert smoothed.flatten().tolist() == pytest.approx([0.24, 0.76, 5.0])


def test_a_class_is_as_near_as_its_nearest_row():
    subsample, labels = torch.tensor([[1.0, 0], [0, 1], [0.6, 0.8]]), torch.tensor([1, 0, 0])
    assert class_similarities(subsample[:1], subsample, labels)[0].tolist() == pytest.approx(
        [0.6, 1]
    )


def test_a_rare_class_stays_if_it_is_clear():
    predicted = torch.repeat_interleave(torch.tensor([20, 20, 2, 2, 0, 0]))
    margins = torch.tensor([1.0, 1, 1, 0])[predicted]
    assert present_classes(margins, predicted, 6).tolist() == [True] * 3 + [False] * 3


def test_an_offset_that_misleads_the_nearest_mean_is_removed():
    source, labels, target, truth = clusters([30] * 6, [30] * 6, offset=0.5)
    means = source.view(6, 30, -1).mean(1)
    target = target + 1.2 * (means[0] - means.mean(0))
    assert (torch.cdist(target, means).argmin(1) == truth).float().mean() < 0.7
    assert accuracy(source, labels, target, truth) == 1


@pytest.mark.parametrize(
    "sizes", [[40, 0, 0] * 3, [0] * 8 + [40], [80, 50, 30, 20, 10, 6, 4, 3, 2]], ids=str
)
def test_absent_classes_get_no_row_and_rare_ones_keep_theirs(sizes):
    source, labels, target, truth = clusters([30] * 9, sizes)
    assert label_target(source, labels, target).argmax(1).tolist() == truth.tolist()


def test_coarse_classes_are_found_and_survive_a_spurious_colour():
    source, fine, target, truth = clusters([30] * 24, [20] * 24, noise=0.4)
    labels, generator = fine % 2, torch.Generator().manual_seed(0)
    source[:, 0] += 4 * labels - 2
    target[:, 0] += 4 * torch.randint(2, truth.shape, generator=generator) - 2
    assert are_coarse(centred(source), labels, generator)
    assert accuracy(source, labels, target, truth % 2) > 0.97


def test_two_plain_classes_are_not_split():
    source, labels, _, _ = clusters([100] * 2, [1] * 2)
    assert not are_coarse(centred(source), labels, torch.Generator().manual_seed(0))


def test_rows_beyond_the_anchors_follow_them():
    assert accuracy(*clusters([200] * 5, [500] * 5, width=300), sample_size=100) == 1


def test_the_seed_alone_fixes_the_labels():
    source, labels, target, _ = clusters([20] * 5, [40] * 5, noise=3)
    state = torch.get_rng_state()
    first, again, other = (label_target(source, labels, target, seed, 50) for seed in (1, 1, 2))
    assert first.equal(again) and not first.equal(other)
    assert torch.get_rng_state().equal(state)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    count=st.sampled_from([2, 3, 65]),
    each=st.integers(1, 12),
    rows=st.integers(1, 20),
    width=st.sampled_from([1, 2, 16, 300]),
    varying=st.sampled_from([0, 1, 300]),
)
def test_any_shape_gets_labels_that_the_source_has(count, each, rows, width, varying):
    source, labels, target, _ = clusters([each] * count, [rows] + [0] * (count - 1), width)
    source[:, varying:] = target[:, varying:] = 1
    predicted = label_target(source, 2 * labels, target).argmax(1)
    assert len(predicted) == rows and torch.isin(predicted, 2 * labels).all()


def test_real_alexnet_features_are_labelled_rightly(shared_data):
    from scipy.io import loadmat

    domains = [loadmat(shared_data / "decaf6" / f"{name}_decaf.mat") for name in ("dslr", "webcam")]
    arrays = [a for d in domains for a in (d["feas"], d["labels"].ravel().astype(np.int64))]
    assert accuracy(*map(torch.from_numpy, arrays)) > 0.97
