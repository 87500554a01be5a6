import math

import pytest
import torch

from ida.evidence.scores import (
    SELECTION_SCORE,
    adjusted_mutual_information,
    label_free,
    neighbour_agreement,
)
from tests.clusters import clusters, fit_of


def scores_of(source, labels, target, predicted, sureness=10.0):
    fit = fit_of(source, labels, target)
    return label_free(fit, sureness * torch.eye(len(fit.bias))[predicted])


@pytest.mark.parametrize(
    ("predicted", "sureness", "expected"),
    [
        ([0, 1], 99.0, (0, math.log(2), 1)),
        ([0, 1], 0.0, (-math.log(2), 0, 0.5)),
        ([0, 0], 99.0, (0, 0, 0.5**0.5)),
    ],
)
def test_the_scores_of_two_rows(predicted, sureness, expected):
    source, labels, target, _ = clusters([3, 3], [1, 1])
    scores = scores_of(source, labels, target, torch.tensor(predicted), sureness)
    found = [scores[name] for name in ("entropy", "information_maximisation", "bnm")]
    assert found == pytest.approx(expected, abs=1e-6)


def test_neighbour_agreement_weighs_two_kappas():
    # Chance is 1/2 in both. The target's neighbours agree 4 times in 4, the source's 3 in 4.
    own, in_source = torch.tensor([0, 0, 1, 1]), torch.tensor([[0], [0], [1], [0]])
    neighbours = torch.tensor([[1], [0], [3], [2]])
    assert neighbour_agreement(own, neighbours, in_source) == pytest.approx((2 * 1 + 0.5) / 3)
    assert neighbour_agreement(own, neighbours[:, :0], in_source) == pytest.approx(0.5)


def test_the_selection_score_sees_what_the_others_miss():
    source, labels, target, truth = clusters([20] * 4, [40, 20, 20, 0])
    forced = truth.clone()
    forced[:20] = 3
    right, swapped, filled, collapsed = (
        scores_of(source, labels, target, predicted)
        for predicted in (truth, (truth + 1) % 3, forced, 0 * truth)
    )
    assert right["class_ami"] == swapped["class_ami"] == pytest.approx(1)
    assert filled["information_maximisation"] > right["information_maximisation"]
    assert right[SELECTION_SCORE] == pytest.approx(1, abs=0.01)
    assert max(swapped[SELECTION_SCORE], filled[SELECTION_SCORE]) < 0.8
    assert collapsed[SELECTION_SCORE] == collapsed["class_ami"] == pytest.approx(0)


@pytest.mark.parametrize(
    ("count", "classes", "clusters"), [(2, 2, 2), (7, 3, 1), (9, 40, 40), (50, 2, 3), (3000, 31, 9)]
)
@pytest.mark.parametrize("kept", [0, 0.7, 1])
def test_adjusted_mutual_information_is_that_of_scikit_learn(count, classes, clusters, kept):
    from sklearn.metrics import adjusted_mutual_info_score

    torch.manual_seed(0)
    first = torch.arange(count) ** 2 % classes
    second = torch.where(torch.rand(count) < kept, first, torch.randint(clusters, (count,)))
    expected = adjusted_mutual_info_score(first, second)
    assert adjusted_mutual_information(first, second) == pytest.approx(expected, abs=1e-9)
