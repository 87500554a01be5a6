"""Grouping the images of no known class, so that a new class shows at once."""

from torch import Tensor

from ida.models.summarising import summarise as summarise

_GROUP_DISTANCE = 0.6
"""1 less the mean cosine at which two groups still join."""

fit_reference = unknown_threshold = None


def look_alikes(placed: Tensor) -> list[list[int]]:
    """Groups of rows that resemble each other, the largest first."""
    from sklearn.cluster import AgglomerativeClustering

    placed = placed / placed.norm(dim=1, keepdim=True).clamp_min(1e-12)
    if len(placed) < 2:
        return [[0]] * len(placed)
    clusters = AgglomerativeClustering(
        None, metric="precomputed", linkage="average", distance_threshold=_GROUP_DISTANCE
    ).fit_predict((1 - placed @ placed.T).clamp_min(0).numpy())
    groups = [(clusters == number).nonzero()[0].tolist() for number in range(clusters.max() + 1)]
    return sorted(groups, key=len, reverse=True)
