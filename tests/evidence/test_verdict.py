import pytest
import torch

from ida.evidence.neighbourhood import neighbourhood
from ida.evidence.verdict import HIGHEST, LINE, judge, misfit
from tests.clusters import clusters, evidence_of


def verdict_of(source, labels, target, predicted, source_accuracy=100):
    evidence = evidence_of(source, labels, target, predicted)
    return judge(evidence, neighbourhood(evidence), source_accuracy)


def test_right_labels_on_a_near_target_are_likely_good():
    verdict = verdict_of(*clusters([40] * 5, [40] * 5))
    assert (verdict.name, verdict.estimated_accuracy) == ("likely-good", HIGHEST)


def test_the_estimate_is_a_line_in_the_two_signs():
    source, labels, target, truth = clusters([40] * 5, [40] * 5)
    verdict = verdict_of(source, labels, target, torch.where(truth == 0, 1, truth))
    assert list(verdict.signs.values()) == pytest.approx([0.8, 0.8], abs=0.01)
    expected = LINE["intercept"] + 0.8 * (LINE["agreement"] + LINE["support"])
    assert verdict.estimated_accuracy == pytest.approx(expected, abs=1)
    assert verdict.name == "unsure"


def test_clear_clusters_that_hardly_resemble_the_classes_are_likely_bad():
    source, labels, _, _ = clusters([40] * 3, [40] * 3)
    _, _, other, _ = clusters([40] * 3, [40] * 3, seed=1)
    evidence = evidence_of(source, labels, other, torch.zeros(120, dtype=torch.int64))
    verdict = verdict_of(source, labels, other, evidence.pseudo_labels.probabilities.argmax(1))
    assert verdict.name == "likely-bad" and "wrong names" in verdict.reasons[-1]


def test_a_model_that_does_not_fit_its_source_is_likely_bad():
    assert misfit(75, 2) is None and "right on 74 %" in misfit(74, 2)
    verdict = verdict_of(*clusters([40] * 5, [40] * 5), source_accuracy=30)
    assert (verdict.name, verdict.estimated_accuracy) == ("likely-bad", 30)


def test_a_handful_of_images_is_never_likely_good():
    assert verdict_of(*clusters([40] * 5, [2] * 5)).name == "unsure"
