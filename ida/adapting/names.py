"""What the classes' names add: a classifier of their own, and images for a class that has none."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from ida.adapting.geometry import best_of_each_class

_SCALES = (0.0, *(1.5**power for power in range(16)))


def name_classifier(x: Tensor, labels: Tensor, names: Tensor) -> tuple[Tensor, float]:
    """The names as a classifier's columns, and their weight: the share of the labels' uncertainty
    that they remove at their best scale, with all classes alike. They count by its root."""
    if len(names) == 1:
        return 0 * names.T, 0.0
    similarities = x @ names.T
    balance = 1 / (len(names) * torch.bincount(labels)[labels])
    loss, scale = min(
        (float(F.cross_entropy(scale * similarities, labels, reduction="none") @ balance), scale)
        for scale in _SCALES
    )
    weight = 1 - loss / math.log(len(names)) if scale else 0.0
    return math.sqrt(max(0.0, weight)) * scale * names.T, weight


def nearest_names(x: Tensor, names: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's nearest name, and the clearer half of each name's rows. Zeros are no name."""
    cosines = F.normalize(x[:, : names.shape[1]]) @ names.T
    # Some names are near to every image. The mean holds that, but also the class mix.
    best, classes = (cosines - cosines.mean(0) / 2).masked_fill(~names.any(1), -2).topk(2)
    lead = best[:, 0] - best[:, 1]
    classes = classes[:, 0]
    return classes, best_of_each_class(lead, classes, torch.bincount(classes) / 2)
