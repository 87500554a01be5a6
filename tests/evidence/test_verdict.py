import pytest
import torch
import torch.nn.functional as F

from ida.adapting import Adapter
from ida.adapting.agreement import HIGHEST
from ida.evidence.verdict import judge_fit, misfit
from tests.clusters import clusters, fit_of


def verdict_of(source, labels, target, predicted, source_accuracy=100):
    fit = fit_of(source, labels, target)
    return judge_fit(fit, F.one_hot(predicted, len(fit.bias)).float(), source_accuracy)


def test_a_high_estimate_is_no_good_verdict():
    verdict = verdict_of(*clusters([40] * 5, [40] * 5))
    assert verdict.name == "unsure" and 95 < verdict.estimated_accuracy <= HIGHEST


def test_the_estimate_follows_the_accuracy_of_spoilt_labels():
    source, labels, target, truth = clusters([40] * 5, [40] * 5)
    for spoilt, accuracy in ((0, 100), (1, 80), (2, 60), (3, 40)):
        verdict = verdict_of(source, labels, target, torch.where(truth < spoilt, 4, truth))
        assert verdict.estimated_accuracy == pytest.approx(accuracy, abs=8)


def test_clear_clusters_that_hardly_resemble_the_classes_are_likely_bad():
    source, labels, _, _ = clusters([40] * 3, [40] * 3)
    verdict = judge_fit(fit_of(source, labels, clusters([40] * 3, [40] * 3, seed=1)[2]))
    assert verdict.name == "likely-bad" and "wrong names" in verdict.reasons[-1]


def test_a_model_that_does_not_fit_its_source_is_likely_bad():
    assert misfit(75, 2) is None and "right on 74 %" in misfit(74, 2)
    verdict = verdict_of(*clusters([40] * 5, [40] * 5), source_accuracy=30)
    assert (verdict.name, verdict.estimated_accuracy) == ("likely-bad", 30)


def test_a_handful_of_images_is_too_few():
    assert "too few to judge by" in verdict_of(*clusters([40] * 5, [2] * 5)).reasons[0]


@pytest.mark.parametrize(("absent", "estimate"), [(1, 75), (4, 60)])
def test_one_class_for_everything_is_doubted_until_answers_bear_it_out(absent, estimate):
    source, labels, target, truth = clusters([40] * (1 + absent), [40] + [0] * absent, offset=0)
    adapter = Adapter(source, labels, target, 1 + absent)
    fit = adapter.fit()
    verdict = judge_fit(fit)
    assert "one class to 100% of the images" in verdict.reasons[0]
    assert verdict.estimated_accuracy == estimate
    assert fit.probabilities.amax(1).mean() == pytest.approx(estimate / 100, abs=0.01)
    answered = judge_fit(adapter.fit(truth.where(torch.arange(40) < 12, -1)))
    assert answered.estimated_accuracy > 90 and "one class" not in answered.reasons[0]


def test_names_alone_are_in_doubt_until_answers_bear_them_out():
    names, labels, target, truth = clusters([1] * 3, [40] * 3)
    adapter = Adapter(names[:0], labels[:0], target, 3, names=F.normalize(names))
    answers = truth.where(torch.arange(120) % 20 == 0, -1)
    doubts = ["names mean" in judge_fit(adapter.fit(given)).reasons[0] for given in (None, answers)]
    assert doubts == [True, False]
