"""How far apart two domains are, before any training."""

from collections.abc import Callable

import numpy as np
from torch import Tensor

from ida.data.domain import Domain
from ida.evidence.bound import a_distance

_MOST_IMAGES = 200
_FEWEST_IMAGES = 4


def describe_distance(source: Domain, target: Domain, embed: Callable[[Domain], Tensor]) -> str:
    if min(len(source), len(target)) < _FEWEST_IMAGES:
        return f"Distance: not measured, as it takes {_FEWEST_IMAGES} images of each domain."
    features = []
    for domain in (source, target):
        some = domain.take(np.random.default_rng(0).permutation(len(domain))[:_MOST_IMAGES])
        features.append(embed(some).flatten(1).float())
    distance = a_distance(features[0], features[1], 0)
    verdict = (
        "a classifier can hardly tell them apart, so adapting may gain little"
        if distance < 0.5
        else "they overlap in part"
        if distance < 1.5
        else "a classifier tells them apart with ease, so adapting is worth a try"
    )
    return f"Distance: {distance:.2f} (A-distance, from 0 for alike to 2 for disjoint): {verdict}."
