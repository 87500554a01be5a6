import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from ida.adapting import Adapter, adapter
from ida.adapting.geometry import centred
from ida.adapting.modes import are_coarse
from ida.adapting.names import name_classifier
from ida.adapting.queries import choose
from tests.clusters import answers, clusters, fit_of, share_right


def seeded():
    return torch.Generator().manual_seed(0)


def accuracy(source, labels, target, truth, **options):
    return share_right(fit_of(source, labels, target, **options), target, truth)


def names_of(x, classes):
    return F.normalize(torch.stack([x[classes == c].mean(0) for c in classes.unique()]))


def test_an_offset_that_misleads_the_nearest_mean_is_removed():
    source, labels, target, truth = clusters([30] * 6, [30] * 6, offset=0.5)
    means = source.view(6, 30, -1).mean(1)
    target = target + 1.2 * (means[0] - means.mean(0))
    assert (torch.cdist(target, means).argmin(1) == truth).float().mean() < 0.7
    assert accuracy(source, labels, target, truth) == 1


def test_a_balanced_target_that_has_all_moved_to_one_class_keeps_every_class():
    source, labels, target, truth = clusters([30] * 8, [25] * 8, offset=0)
    means = source.view(8, 30, -1).mean(1)
    target = 0.3 * target + 0.35 * means[0] + 1.5 * torch.ones(48)
    assert (torch.cdist(target, means).argmin(1) == truth).float().mean() < 0.5
    assert accuracy(source, labels, target, truth) > 0.95


@pytest.mark.parametrize(
    ("sources", "targets"),
    [
        ([30] * 9, [40, 0, 0] * 3),
        ([30] * 9, [0] * 8 + [40]),
        ([30] * 9, [80, 50, 30, 20, 10, 6, 4, 3, 2]),
        ([45, 3], [45, 3]),
        ([40, 40], [40, 0]),
        ([20] * 3, [0, 1, 0]),
        ([20] * 3, [0, 1, 1]),
        ([1] * 3, [5] * 3),
        ([3] * 300, [2] * 300),
    ],
    ids=lambda sizes: str(sizes[:9]),
)
def test_any_class_mix_is_labelled_rightly(sources, targets):
    assert accuracy(*clusters(sources, targets)) == 1


def test_a_class_that_the_target_lacks_is_still_known():
    source, labels, target, _ = clusters([30] * 4, [30, 30, 30, 0], offset=0.2)
    assert share_right(fit_of(source, labels, target), source, labels) == 1


def test_clusters_that_are_not_the_classes_are_not_followed():
    source, stain, target, _ = clusters([40] * 6, [40] * 6, noise=1, offset=0)
    labels = torch.arange(240) % 2
    source[:, 0], target[:, 0] = (x[:, 0] / 4 + 2 * labels for x in (source, target))
    fit = fit_of(source, labels, target)
    assert fit.sample.labelling.clustered == 0 and share_right(fit, target, labels) > 0.95
    assert fit_of(source, stain, target).sample.labelling.clustered == 1


def test_coarse_classes_are_found_and_survive_a_spurious_colour():
    source, fine, target, truth = clusters([30] * 24, [20] * 24, noise=0.4)
    labels = fine % 2
    source[:, 0] += 4 * labels - 2
    target[:, 0] += 4 * torch.randint(2, truth.shape, generator=seeded()) - 2
    assert are_coarse(centred(source), labels, seeded())
    assert accuracy(source, labels, target, truth % 2) > 0.97


def test_the_head_does_not_learn_the_colour_back_from_the_source():
    # With more modes than dimensions, only the colour parts the source's classes by a plane.
    source, fine, target, truth = clusters([60] * 30, [6] * 30, width=16, noise=0.2)
    colours = torch.randint(2, truth.shape, generator=seeded())
    source[:, 0], target[:, 0] = 1.4 * (fine % 2) - 0.7, 1.4 * colours - 0.7
    said = fit_of(source, fine % 2, target).logits.argmax(1)
    assert (said == colours).float().mean() < 0.7
    assert (said == truth % 2).float().mean() > 0.6


def test_two_plain_classes_are_not_split():
    source, labels, _, _ = clusters([100] * 2, [1] * 2)
    assert not are_coarse(centred(source), labels, seeded())


def test_a_quiet_earlier_depth_counts_beside_a_loud_output():
    source, labels, target, truth = clusters([30] * 4, [30] * 4)
    noise = 100 * torch.randn(2, 120, 64, generator=seeded())
    domains = torch.cat([noise[0], source], 1), labels, torch.cat([noise[1], target], 1), truth
    assert accuracy(*domains) < 0.5
    assert accuracy(*domains, groups=(64, 48)) == 1


def test_rows_beyond_the_sample_are_labelled_asked_about_and_answered(monkeypatch):
    monkeypatch.setattr(adapter, "SAMPLE_SIZE", 100)
    source, labels, target, truth = clusters([200] * 5, [100] * 5 + [1], width=300)
    fitter = Adapter(source, labels, target, 5)
    fit = fitter.fit()
    assert share_right(fit, target[:-1], truth[:-1]) == 1 and 500 not in fit.sample.rows
    assert sorted(choose(fit, 999, truth > 2, truth == 3)) == list(range(400, 501))
    assert share_right(fitter.fit(answers(truth, [500]), 6), target, truth) == 1


def test_the_seed_alone_fixes_the_head_whatever_was_fitted_before():
    source, labels, target, truth = clusters([20] * 5, [40] * 5, width=300, noise=5)
    state, told = torch.get_rng_state(), answers(truth, [3, 50])
    used, fresh, other = (Adapter(source, labels, target, 5, seed=seed) for seed in (1, 1, 2))
    used.fit(answers(truth, [7]), steers=truth < 4)
    assert used.fit(told).weight.equal(fresh.fit(told).weight)
    assert not used.fit(told).weight.equal(other.fit(told).weight)
    assert torch.get_rng_state().equal(state)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(
    count=st.sampled_from([1, 2, 3, 65]),
    each=st.integers(1, 12),
    rows=st.integers(1, 20),
    width=st.sampled_from([1, 2, 16, 300]),
    varying=st.sampled_from([0, 1, 300]),
    answered=st.integers(0, 2),
)
def test_any_shape_gets_labels_that_the_source_has(count, each, rows, width, varying, answered):
    source, labels, target, _ = clusters([each] * count, [rows] + [0] * (count - 1), width)
    source[:, varying:] = target[:, varying:] = 1
    told = torch.where(torch.arange(rows) < answered, 0, -1)
    fit = Adapter(source, 2 * labels, target, 2 * count).fit(told)
    assert fit.probabilities.isfinite().all()
    assert torch.isin(fit.probabilities.argmax(1), 2 * labels).all()
    assert len(choose(fit, 3, told < 0, told == 0)) == min(3, int((told < 0).sum()))


@pytest.mark.parametrize(("scale", "offset"), [(1e-4, 0), (1, 100), (1e4, -3)])
def test_the_unit_of_the_features_does_not_matter(scale, offset):
    source, labels, target, _ = clusters([20] * 5, [30] * 5, noise=2.5)
    other = fit_of(scale * source + offset, labels, scale * target + offset).probabilities
    torch.testing.assert_close(
        other, fit_of(source, labels, target).probabilities, atol=0.01, rtol=0
    )


def test_real_alexnet_features_are_labelled_rightly(shared_data):
    from scipy.io import loadmat

    domains = [loadmat(shared_data / "decaf6" / f"{name}_decaf.mat") for name in ("dslr", "webcam")]
    arrays = [a for d in domains for a in (d["feas"], d["labels"].ravel().astype(np.int64))]
    assert accuracy(*map(torch.from_numpy, arrays)) > 0.97


def test_the_mean_confidence_is_the_estimated_accuracy():
    fit = fit_of(*clusters([30] * 5, [30] * 5, noise=2.5)[:3])
    estimate = fit.agreement_scores(fit.logits).accuracy
    assert 30 < estimate < 95
    assert 100 * fit.probabilities.amax(1).mean() == pytest.approx(estimate, abs=0.1)


def test_names_weigh_by_how_well_they_predict_the_source():
    x, labels = torch.eye(2).repeat(10, 1), torch.arange(20) % 2
    assert name_classifier(x, labels, torch.eye(2))[1] == pytest.approx(1, abs=1e-3)
    for useless in (torch.eye(2).flip(0), torch.ones(2, 2)):
        columns, weight = name_classifier(x, labels, useless)
        assert weight == 0 and not columns.any()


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
    assert accuracy(source, labels, target, labels, names=names) > 0.9


def test_names_alone_gain_from_the_targets_clusters():
    source, labels, target, truth = clusters([1] * 6, [40] * 6, noise=1.3, offset=0.5)
    fitter = Adapter(source[:0], labels[:0], target, 6, names=F.normalize(source))
    assert ((target @ fitter.source_only()[0].T).argmax(1) == truth).float().mean() < 0.95
    assert share_right(fitter.fit(), target, truth) > 0.98


def test_a_class_without_images_is_found_by_its_name_unless_names_do_badly():
    source, labels, target, truth = clusters([30] * 5, [30] * 5)
    names, domains = names_of(source, labels), (source[:120], labels[:120], target, 5)
    assert share_right(Adapter(*domains, names=names).fit(), target, truth) == 1
    misnamed = Adapter(*domains, names=names.roll(1, 0)).fit()
    assert share_right(misnamed, target[:120], truth[:120]) == 1


def test_one_answer_adds_a_class():
    source, labels, target, truth = clusters([30] * 4, [30] * 5, noise=0.8)
    fit = Adapter(source, labels, target, 4).fit(answers(truth, [149]), 5)
    assert share_right(fit, target, truth) > 0.98


@pytest.mark.parametrize("meaning", [[1, 0, 2, 3], [1, 2, 3, 0]], ids=str)
def test_answers_outweigh_the_source(meaning):
    source, labels, target, truth = clusters([30] * 4, [30] * 4)
    truth = torch.tensor(meaning)[truth]
    fit = Adapter(source, labels, target, 4).fit(answers(truth, range(0, 120, 4)))
    assert share_right(fit, target, truth) == 1


def test_fifteen_chosen_answers_mend_two_swapped_classes_and_add_one():
    source, labels, target, truth = clusters([40] * 4, [40] * 5)
    truth, fitter = torch.tensor([1, 0, 2, 3, 4])[truth], Adapter(source, labels, target, 4)
    told = torch.full_like(truth, -1)
    for _ in range(3):
        rows = choose(fitter.fit(told, 5), 5, truth >= 0, told >= 0)
        told[rows] = truth[rows]
    assert share_right(fitter.fit(told, 5), target, truth) > 0.99


def test_rows_that_do_not_steer_leave_the_rest_alone():
    source, labels, target, truth = clusters([30] * 3, [20] * 3 + [200])
    fit = Adapter(source, labels, target, 3).fit(steers=truth < 3)
    assert sorted(fit.sample.rows[~fit.sample.set_aside].tolist()) == list(range(60))
    assert share_right(fit, target[:60], truth[:60]) == 1


@pytest.mark.parametrize(("noise", "stalls"), [(0.5, False), (6, True)])
def test_a_thorough_fit_is_suggested_where_thirty_answers_leave_the_model_poor(noise, stalls):
    source, labels, target, truth = clusters([40] * 3, [60] * 3, noise=noise)
    fitter = Adapter(source, labels, target, 3)
    assert not fitter.fit().suggests_thorough
    assert fitter.fit(answers(truth, range(0, 180, 6))).suggests_thorough == stalls


def test_questions_find_a_rare_new_class_and_come_one_at_a_time():
    source, labels, target, truth = clusters([30] * 4, [80, 60, 40, 20, 6])
    fit, everything, steps = fit_of(source, labels, target), truth >= 0, []
    chosen = choose(fit, 12, everything, ~everything, progress=lambda *step: steps.append(step))
    assert 4 in truth[chosen[:2]] and set(truth[chosen].tolist()) == set(range(5))
    assert steps == [(done, 12) for done in range(1, 13)]
    assert choose(fit, 7, everything, answers(truth, chosen[:5]) >= 0) == chosen[5:]
    assert set(truth[choose(fit, 30, truth < 3, truth == 0)].tolist()) == {1, 2}
