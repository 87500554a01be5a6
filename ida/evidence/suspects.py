"""The source's labels that are probably wrong."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ida.adapting import constants
from ida.adapting.geometry import Regression, centred, principal_components, stratified_rows

MOST_IMAGES = 8192
_FOLDS = 4
_FEWEST_OF_A_CLASS = 4
_LEAST_LEAD = 0.1


class Suspect(NamedTuple):
    row: int
    likelier: int
    lead: float
    """The probability of the likelier class, less that of its label."""


def suspect_labels(x: Tensor, labels: Tensor) -> list[Suspect]:
    """By out-of-fold probabilities, the most suspect first. A very small class is not judged."""
    generator = torch.Generator().manual_seed(0)
    rows = stratified_rows(labels, MOST_IMAGES, generator)
    rows = rows[torch.bincount(labels)[labels[rows]] >= _FEWEST_OF_A_CLASS]
    classes, y = labels[rows].unique(return_inverse=True)
    if len(classes) < 2:
        return []
    x = centred(x[rows].float())
    x = x @ principal_components(x, constants.DIMENSIONS, generator)
    # The rows come class by class, so each fold holds its share of every class.
    folds = torch.arange(len(y)) % _FOLDS
    p = torch.empty(len(y), len(classes))
    balance = len(y) / len(classes) / torch.bincount(y)[y]
    wanted = constants.SHARPNESS * F.one_hot(y)
    for held in (folds == fold for fold in range(_FOLDS)):
        weight, bias = Regression(x[~held], constants.RIDGE, balance[~held]).solve(wanted[~held])
        p[held] = (x[held] @ weight + bias).softmax(1)
    best, likelier = p.max(1)
    lead = best - p.gather(1, y[:, None])[:, 0]
    order = lead.argsort(descending=True, stable=True)[: int((lead > _LEAST_LEAD).sum())]
    return [Suspect(int(rows[i]), int(classes[likelier[i]]), float(lead[i])) for i in order]
