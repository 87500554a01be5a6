import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from ida.adapting import Hints, label_target
from ida.adapting.geometry import best_of_each_class, centred, whitening
from ida.adapting.modes import are_coarse
from ida.adapting.neighbours import class_similarities, smooth
from ida.adapting.probe import fit_names, fit_probe
from ida.adapting.queries import choose_queries, query_vectors
from tests.clusters import clusters


def accuracy(source, labels, target, truth, **options):
    return (
        (label_target(source, labels, target, **options).probabilities.argmax(1) == truth)
        .float()
        .mean()
        .item()
    )


def test_the_probe_learns_a_thousand_classes():
    # Its gradient starts below scikit-learn's own tolerance, which would leave it at zero.
    x = centred(torch.randn(1000, 256, generator=torch.Generator().manual_seed(0)))
    x, labels = torch.cat([x, x]) / 4, torch.arange(2000) % 1000
    assert fit_probe(x, labels, 10.0)(x).argmax(1).equal(labels)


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
    assert label_target(source, labels, target).probabilities.argmax(1).tolist() == truth.tolist()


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
    first, again, other = (
        label_target(source, labels, target, seed, 50).probabilities for seed in (1, 1, 2)
    )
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
    predicted = label_target(source, 2 * labels, target).probabilities.argmax(1)
    assert len(predicted) == rows and torch.isin(predicted, 2 * labels).all()


def test_real_alexnet_features_are_labelled_rightly(shared_data):
    from scipy.io import loadmat

    domains = [loadmat(shared_data / "decaf6" / f"{name}_decaf.mat") for name in ("dslr", "webcam")]
    arrays = [a for d in domains for a in (d["feas"], d["labels"].ravel().astype(np.int64))]
    assert accuracy(*map(torch.from_numpy, arrays)) > 0.97


def test_a_balanced_target_that_has_all_moved_to_one_class_keeps_every_class():
    source, labels, target, truth = clusters([30] * 8, [25] * 8, offset=0)
    means = source.view(8, 30, -1).mean(1)
    target = 0.3 * target + 0.35 * means[0] + 1.5 * torch.ones(48)
    assert (torch.cdist(target, means).argmin(1) == truth).float().mean() < 0.5
    assert accuracy(source, labels, target, truth) > 0.95


@pytest.mark.parametrize(("sources", "targets"), [([45, 3], [45, 3]), ([40, 40], [40, 0])], ids=str)
def test_a_rare_class_survives_and_a_lone_one_is_not_split(sources, targets):
    assert accuracy(*clusters(sources, targets)) == 1


@pytest.mark.parametrize(("scale", "offset"), [(1e-4, 0), (1, 100), (1e4, -3)])
def test_the_unit_of_the_features_does_not_matter(scale, offset):
    source, labels, target, _ = clusters([20] * 5, [30] * 5, noise=2.5)
    plain = label_target(source, labels, target).probabilities
    other = label_target(scale * source + offset, labels, scale * target + offset).probabilities
    assert plain.argmax(1).equal(other.argmax(1))


def test_names_weigh_by_how_well_they_predict_the_source():
    x, labels = torch.eye(2).repeat(10, 1), torch.arange(20) % 2
    assert fit_names(x, labels, torch.eye(2))[1] == pytest.approx(1, abs=1e-3)
    for useless in (torch.eye(2).flip(0), torch.ones(2, 2), None):
        names, weight = fit_names(x, labels, useless)
        assert weight == 0 and not names(x).any()


def test_names_put_right_what_the_source_would_mislead():
    # The second half of the values tells the class loudly, but is swapped in the target.
    labels = torch.arange(120) % 2
    sign, noise = 2.0 * labels[:, None] - 1, torch.randn(2, 120, 8, generator=seeded())
    source, target = (
        torch.cat([sign.expand(-1, 4), loud * sign.expand(-1, 4)], 1) + 0.2 * own
        for loud, own in zip((1.5, -1.5), noise, strict=True)
    )
    names = torch.tensor([[-0.5] * 4 + [0] * 4, [0.5] * 4 + [0] * 4])
    assert accuracy(source, labels, target, labels) < 0.1
    assert accuracy(source, labels, target, labels, hints=Hints(names)) > 0.9


def test_given_labels_outweigh_the_source_and_may_add_a_class():
    source, labels, target, truth = clusters([30] * 4, [30] * 5)
    truth = torch.tensor([1, 0, 2, 3, 4])[truth]
    given = torch.where(torch.arange(150) % 10 == 0, truth, -1)
    assert accuracy(source, labels, target, truth) < 0.5
    assert accuracy(source, labels, target, truth, hints=Hints(given=given)) > 0.97


def test_queries_cover_the_clusters_and_avoid_what_was_asked():
    _, _, target, truth = clusters([1] * 6, [50, 40, 30, 10, 5, 5], noise=0.2)
    vectors, weights = query_vectors(target), torch.ones(len(target))
    first = choose_queries(vectors, weights, 6)
    assert sorted(truth[first].tolist()) == list(range(6)) and truth[first[0]] == 0
    again = choose_queries(vectors, weights, 3, asked=truth < 3)
    assert sorted(truth[again].tolist()) == [3, 4, 5]


def seeded():
    return torch.Generator().manual_seed(0)
