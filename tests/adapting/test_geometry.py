import pytest
import torch

from ida.adapting.geometry import Regression, best_of_each_class, whitening
from ida.adapting.neighbours import class_similarities, smooth


def test_whitening_adds_the_ridge_to_the_scaled_scatter():
    # The mean eigenvalue is 2, so the diagonal becomes 1.5 + 0.5 and 0.5 + 0.5.
    white = whitening(torch.diag(torch.tensor([3.0, 1.0])), 0.5)
    torch.testing.assert_close(white, torch.diag(torch.tensor([2**-0.5, 1.0])))


def test_the_regression_is_scikit_learns():
    from sklearn.linear_model import Ridge

    values = torch.rand(20, 6, generator=torch.Generator().manual_seed(0))
    x, y, weights = values[:, :3], values[:, 3:5], values[:, 5]
    weight, bias = Regression(x, 0.7, weights).solve(y)
    expected = Ridge(0.7).fit(x.numpy(), y.numpy(), weights.numpy()).predict(x.numpy())
    assert (x @ weight + bias).numpy() == pytest.approx(expected, abs=1e-5)


def test_each_class_gives_its_best_rows_up_to_its_quota():
    scores, labels = torch.tensor([1.0, 9, 3, 2, 8]), torch.tensor([0, 1, 0, 0, 1])
    assert best_of_each_class(scores, labels, torch.tensor([1.5, 1])).tolist() == [2, 3, 1]


def test_only_mutual_neighbours_pull():
    # Rows 0 and 1: half their own and half the other's, twice over. Row 2 is nobody's neighbour.
    smoothed = smooth(torch.tensor([[0.0], [1.0], [5.0]]), torch.tensor([[1], [0], [1]]))
    assert smoothed.flatten().tolist() == pytest.approx([0.25, 0.75, 5.0])


def test_a_class_is_as_near_as_its_nearest_row():
    rows, labels = torch.tensor([[1.0, 0], [0, 1], [0.6, 0.8]]), torch.tensor([1, 0, 0])
    assert class_similarities(rows[:1], rows, labels)[0].tolist() == pytest.approx([0.6, 1])
