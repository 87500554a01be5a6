import pytest
import torch
import torch.nn.functional as F

from ida.adapting import Adapter
from ida.adapting.signs import HIGHEST, LINE
from ida.evidence.verdict import judge_fit, misfit
from tests.clusters import clusters, fit_of


def verdict_of(source, labels, target, predicted, source_accuracy=100):
    fit = fit_of(source, labels, target)
    return judge_fit(fit, F.one_hot(predicted, len(fit.bias)).float(), source_accuracy)


def test_right_labels_on_a_near_target_are_likely_good():
    verdict = verdict_of(*clusters([40] * 5, [40] * 5))
    assert verdict.name == "likely-good" and 95 < verdict.estimated_accuracy <= HIGHEST


def test_the_estimate_is_a_line_in_the_two_signs():
    source, labels, target, truth = clusters([40] * 5, [40] * 5)
    verdict = verdict_of(source, labels, target, torch.where(truth < 2, 2, truth))
    assert list(verdict.signs.values()) == pytest.approx([0.6, 0.6], abs=0.01)
    expected = LINE["intercept"] + 0.6 * (LINE["agreement"] + LINE["support"])
    assert verdict.estimated_accuracy == pytest.approx(expected, abs=1)
    assert verdict.name != "likely-good"


def test_clear_clusters_that_hardly_resemble_the_classes_are_likely_bad():
    source, labels, _, _ = clusters([40] * 3, [40] * 3)
    verdict = judge_fit(fit_of(source, labels, clusters([40] * 3, [40] * 3, seed=1)[2]))
    assert verdict.name == "likely-bad" and "wrong names" in verdict.reasons[-1]


def test_a_model_that_does_not_fit_its_source_is_likely_bad():
    assert misfit(75, 2) is None and "right on 74 %" in misfit(74, 2)
    verdict = verdict_of(*clusters([40] * 5, [40] * 5), source_accuracy=30)
    assert (verdict.name, verdict.estimated_accuracy) == ("likely-bad", 30)


def test_a_handful_of_images_is_never_likely_good():
    assert verdict_of(*clusters([40] * 5, [2] * 5)).name == "unsure"


@pytest.mark.parametrize("absent", [1, 4])
def test_one_class_for_everything_is_never_likely_good(absent):
    source, labels, target, _ = clusters([40] * (1 + absent), [40] + [0] * absent, offset=0)
    verdict = judge_fit(fit_of(source, labels, target))
    assert verdict.name != "likely-good" and "one class for every image" in verdict.reasons[0]


def test_names_alone_are_likely_good_only_once_answers_bear_them_out():
    names, labels, target, truth = clusters([1] * 3, [40] * 3)
    adapter = Adapter(names[:0], labels[:0], target, 3, names=F.normalize(names))
    assert judge_fit(adapter.fit()).name == "unsure"
    assert (
        judge_fit(adapter.fit(truth.where(torch.arange(120) % 20 == 0, -1))).name == "likely-good"
    )


@pytest.mark.parametrize(("answers", "points"), [(0, 30), (29, 30), (30, 15)])
def test_a_good_estimate_says_how_far_below_it_the_truth_may_lie(answers, points):
    source, labels, target, truth = clusters([40] * 3, [40] * 3)
    answered = torch.arange(120).view(3, 40).T.flatten()[:answers]
    given = torch.full_like(truth, -1).index_copy(0, answered, truth[answered])
    verdict = judge_fit(Adapter(source, labels, target, 3).fit(given))
    low = verdict.estimated_accuracy - points
    assert f"may be {low:.0f} %, or lower still" in verdict.reasons[-1]
