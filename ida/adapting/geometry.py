"""Class means, whitening and dimension reduction."""

import torch
import torch.nn.functional as F
from torch import Tensor

DIMENSIONS = 256
"""The principal components that are kept of a backbone's vectors."""
_POWER_STEPS = 4


def centred(x: Tensor) -> Tensor:
    """Less their mean, at length 1."""
    return F.normalize(x - x.mean(0))


def class_means(x: Tensor, labels: Tensor, class_count: int) -> tuple[Tensor, Tensor]:
    """Each class's mean, 0 for an empty one, and its size."""
    sizes = torch.bincount(labels, minlength=class_count).to(x.dtype)
    sums = x.new_zeros(class_count, x.shape[1]).index_add_(0, labels, x)
    return sums / sizes.clamp_min(1)[:, None], sizes


def within_scatter(x: Tensor, labels: Tensor, class_count: int) -> Tensor:
    residuals = x - class_means(x, labels, class_count)[0][labels]
    return residuals.T @ residuals


def whitening(scatter: Tensor, ridge: float, floor: float = 1e-12) -> Tensor:
    """A with A' (scatter + ridge * mean eigenvalue * I) A = mean eigenvalue * I.

    A mean eigenvalue below `floor` is taken for rounding error.
    """
    identity = torch.eye(len(scatter))
    lower = torch.linalg.cholesky(
        scatter / scatter.diag().mean().clamp_min(floor) + ridge * identity
    )
    return torch.linalg.solve_triangular(lower.T, identity, upper=True)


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


def k_means(x: Tensor, centres: Tensor) -> Tensor:
    """Each row's cluster, numbered without gaps."""
    for _ in range(10):
        clusters = torch.cdist(x, centres).argmin(1)
        means, sizes = class_means(x, clusters, len(centres))
        centres = means[sizes > 0]
    return clusters.unique(return_inverse=True)[1]
