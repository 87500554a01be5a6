"""Which target images to ask a user about."""

import warnings
from collections.abc import Callable

import torch
from torch import Tensor

from ida.adapting.adapter import Fit
from ida.adapting.geometry import DIMENSIONS, centred, principal_components
from ida.adapting.labeller import PseudoLabels

_SURE = 0.2
"""The weight of an image that no candidate doubts: a bad model's worst mistakes are sure ones."""


def query_weights(pseudo: PseudoLabels) -> Tensor:
    """For each of `pseudo.rows`: higher, the more the candidates disagree or hesitate."""
    confidence, predicted = pseudo.probabilities[pseudo.rows].max(1)
    return _SURE + (pseudo.votes != predicted[:, None]).float().mean(1) + 1 - confidence


def query_vectors(x: Tensor) -> Tensor:
    """What `choose_queries` needs of the encodings, in few dimensions."""
    x = centred(x.float())
    return x @ principal_components(x, DIMENSIONS, torch.Generator().manual_seed(0))


def choose_queries(
    vectors: Tensor, weights: Tensor, count: int, asked: Tensor | None = None, seed: int = 0
) -> list[int]:
    """The row nearest the centre of each of `count` weighted k-means clusters, heaviest first.

    Rows that are `asked` already are not chosen, and those that resemble them weigh less.
    """
    from sklearn.cluster import KMeans

    rows = torch.arange(len(vectors))
    if asked is not None and asked.any():
        weights = weights * (1 - (vectors @ vectors[asked].T).amax(1)).clamp_min(1e-3)
        rows = rows[~asked]
    if count >= len(rows):
        return rows[weights[rows].argsort(descending=True, stable=True)].tolist()
    x, weights = vectors[rows], weights[rows]
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # of identical rows
        clusters = KMeans(count, n_init=3, random_state=seed).fit(x.numpy(), None, weights.numpy())
    sizes = torch.bincount(torch.tensor(clusters.labels_), weights, minlength=count)
    distances = torch.cdist(torch.tensor(clusters.cluster_centers_), x)
    chosen = []
    for cluster in sizes.argsort(descending=True, stable=True):
        chosen.append(int(distances[cluster].argmin()))
        distances[:, chosen[-1]] = torch.inf
    return rows[chosen].tolist()


def choose(
    fit: Fit,
    count: int,
    allowed: Tensor,
    asked: Tensor,
    seed: int = 0,
    progress: Callable[[int, int], None] | None = None,
) -> list[int]:
    x, free = query_vectors(fit.target), allowed & ~asked
    kernel = ((x @ x.T - 1) / 0.3).exp()
    covered = kernel[asked].amax(0) if asked.any() else torch.zeros(len(x))
    doubt, chosen = _SURE + 1 - fit.probabilities.amax(1), []
    for done in range(min(count, int(free.sum()))):
        chosen.append(int(((kernel - covered).relu() @ doubt).masked_fill(~free, -1).argmax()))
        free[chosen[-1]], covered = False, covered.maximum(kernel[chosen[-1]])
        if progress:
            progress(done + 1, count)
    return chosen
