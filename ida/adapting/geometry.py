"""Class means, whitening, regression, sampling and dimension reduction."""

import torch
import torch.nn.functional as F
from torch import Tensor

_POWER_STEPS = 4
_K_MEANS_STEPS = 10
_LEAST_OF_A_CLASS = 5


def centred(x: Tensor) -> Tensor:
    """Less their mean, at length 1."""
    return F.normalize(x - x.mean(0))


def class_means(x: Tensor, labels: Tensor, class_count: int = 0) -> tuple[Tensor, Tensor]:
    """Each class's mean, 0 for an empty one, and its size. There are at least `class_count`."""
    sizes = torch.bincount(labels, minlength=class_count).to(x.dtype)
    sums = x.new_zeros(len(sizes), x.shape[1]).index_add_(0, labels, x)
    return sums / sizes.clamp_min(1)[:, None], sizes


def within_scatter(x: Tensor, labels: Tensor) -> Tensor:
    residuals = x - class_means(x, labels)[0][labels]
    return residuals.T @ residuals


def whitening(scatter: Tensor, ridge: float, rows: int = 0) -> Tensor:
    """A with A' (scatter + ridge * mean eigenvalue * I) A = mean eigenvalue * I.

    A scatter of so many `rows` of about length 1 may be nothing but their rounding error.
    """
    identity = torch.eye(len(scatter))
    unit = scatter.diag().mean().clamp_min(max(1e-5 * rows / len(scatter), 1e-12))
    lower = torch.linalg.cholesky(scatter / unit + ridge * identity)
    return torch.linalg.solve_triangular(lower.T, identity, upper=True)


class Regression:
    """Weighted ridge regression with an intercept, factored once for any number of targets."""

    def __init__(self, x: Tensor, ridge: float, weights: Tensor | None = None) -> None:
        weights = torch.ones(len(x)) if weights is None else weights
        self._shares = weights / weights.sum()
        self._mean = self._shares @ x
        self._centred = x - self._mean
        self._weighted = weights[:, None] * self._centred
        gram = self._weighted.T @ self._centred
        self._lower = torch.linalg.cholesky(gram.double() + ridge * torch.eye(len(gram)))

    def solve(self, y: Tensor) -> tuple[Tensor, Tensor]:
        """The weight and the bias for which `x @ weight + bias` is nearest to y."""
        weight = torch.cholesky_solve((self._weighted.T @ y).double(), self._lower).float()
        return weight, self._shares @ y - self._mean @ weight

    def leverages(self, rows: slice) -> Tensor:
        """How far each of these rows' outputs follows its own target."""
        solved = torch.cholesky_solve(self._weighted[rows].T.double(), self._lower).float()
        return self._shares[rows] + (self._centred[rows] * solved.T).sum(1)


def span(means: Tensor) -> Tensor:
    """An orthonormal basis, in columns, of the differences between the rows."""
    return torch.linalg.qr((means - means.mean(0))[:-1].T).Q


def principal_components(x: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """A basis that spans about the first `count` of them, at a cost linear in x's width."""
    if x.shape[1] <= count:
        return torch.eye(x.shape[1])
    basis = torch.randn(x.shape[1], count, generator=generator)
    for _ in range(_POWER_STEPS):
        basis = torch.linalg.qr(x.T @ (x @ basis)).Q
    return basis


def best_of_each_class(scores: Tensor, labels: Tensor, quotas: Tensor) -> Tensor:
    """The rows of each class's highest scores, up to its quota, rounded up."""
    order = scores.argsort(descending=True, stable=True)
    order = order[labels[order].argsort(stable=True)]
    sizes = torch.bincount(labels, minlength=len(quotas))
    ranks = torch.arange(len(order)) - (sizes.cumsum(0) - sizes)[labels[order]]
    return order[ranks < quotas[labels[order]]]


def stratified_rows(labels: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """About `count` rows in the classes' proportions, with a few of even the rarest."""
    quotas = (torch.bincount(labels) * count / len(labels)).clamp_min(_LEAST_OF_A_CLASS)
    return best_of_each_class(torch.rand(len(labels), generator=generator), labels, quotas)


def k_means(x: Tensor, centres: Tensor) -> Tensor:
    """Each row's cluster, numbered without gaps."""
    for _ in range(_K_MEANS_STEPS):
        clusters = (x @ centres.T - centres.square().sum(1) / 2).argmax(1)
        means, sizes = class_means(x, clusters)
        centres = means[sizes > 0]
    return clusters.unique(return_inverse=True)[1]
