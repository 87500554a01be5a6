"""Searches by cosine among rows of length 1, in chunks that bound the memory."""

import torch
import torch.nn.functional as F
from torch import Tensor

CHUNK = 1024


def nearest(queries: Tensor, rows: Tensor, count: int) -> Tensor:
    """The positions of each query's nearest among `rows`, nearest first."""
    count = min(count, len(rows))
    return torch.cat([(chunk @ rows.T).topk(count).indices for chunk in queries.split(CHUNK)])


def nearest_others(x: Tensor, count: int) -> Tensor:
    """Each row's nearest other rows. A lone row stands in for them itself."""
    return nearest(x, x, count + 1)[:, min(1, len(x) - 1) :]


def neighbour_kappa(x: Tensor, labels: Tensor, most: int) -> float:
    """Cohen's kappa between a row's class and its neighbours'. A small class asks fewer."""
    sizes = torch.bincount(labels)
    step = 1 + len(x) // CHUNK
    near = nearest(x[::step], x, most + 1)[:, 1:]
    probed_labels = labels[::step, None]
    asked = torch.arange(near.shape[1]) < sizes[probed_labels] // 2
    if not asked.any() or len(sizes) == 1:
        return 1.0
    agreed = ((labels[near] == probed_labels) & asked).sum() / asked.sum()
    chance = (sizes / len(labels)).square().sum()
    return float((agreed - chance) / (1 - chance))


def class_similarities(queries: Tensor, rows: Tensor, labels: Tensor) -> Tensor:
    """Each query's cosine to the nearest row of each class."""
    members = rows[labels.argsort(stable=True)].split(torch.bincount(labels).tolist())
    return torch.cat(
        [
            torch.stack([(member @ chunk.T).amax(0) for member in members], dim=1)
            for chunk in queries.split(CHUNK)
        ]
    )


def smooth(x: Tensor, neighbours: Tensor) -> Tensor:
    """Twice, draw each row up to halfway towards the neighbours that have it as a neighbour too.

    One-sided neighbours would drag a rare class into the large one next to it.
    """
    if not neighbours.shape[1]:
        return x
    mutual = (neighbours[neighbours] == torch.arange(len(x))[:, None, None]).any(2)
    weights = mutual / neighbours.shape[1]
    smoothed = x
    for _ in range(2):
        pulled = F.embedding_bag(neighbours, smoothed, per_sample_weights=weights, mode="sum")
        smoothed = (x + pulled) / (1 + weights.sum(1, keepdim=True))
    return smoothed
