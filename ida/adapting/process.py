"""Gaussian process classification, at the mode of its posterior (Rasmussen and Williams, 2006).

A label that the prior expects changes little. One that surprises it is carried to similar images.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from ida.adapting import constants
from ida.adapting.geometry import class_means
from ida.adapting.subset import Subset

MOST_ANSWERS = 1024
"""A bound on the work. The probe and the head learn from further answers too."""

_STEPS = 30
_CURVATURE = 0.25
"""About the most that a cross-entropy bends. Taken as the Hessian, it is factored only once."""
_LEAST_WEIGHT = 1e-3
_FEWEST_FOLDS, _MOST_FOLDS, _WORK = 3, 12, 1024
"""Many labels need few folds, and would make more of them slow."""


class Process:
    """Over all rows of the graph, with labels for `rows` among them."""

    def __init__(self, sample: Subset, prior: Tensor, rows: Tensor, labels: Tensor) -> None:
        graph = sample.labelling.graph
        plain = F.normalize(graph.smoothed)
        nearby = (constants.LOCALITY * (graph.whitened @ graph.whitened[rows].T - 1)).exp()
        wholes = _class_wide(sample, rows, labels)
        self._kernel = constants.CORRECTION * (nearby + plain @ plain[rows].T + wholes)
        self._among = self._kernel[rows]
        self._prior = prior
        self._rows = rows
        self._labels = labels

    def logits(self, weights: Tensor) -> Tensor:
        """Of all rows. A label's weight counts as so many answers."""
        every = torch.ones(len(self._rows), 1)
        coefficients = self._mode(self._inverse(weights), every)[:, 0]
        return self._prior + self._kernel @ coefficients

    def held_out(self, weights: Tensor, count: int) -> Tensor:
        """The logits of the first `count` labelled rows, each from a fit without its own fold. They
        are flatter where the other labels say little about the row."""
        fold_count = min(count, max(_FEWEST_FOLDS, min(_MOST_FOLDS, _WORK // len(weights))))
        rows = torch.arange(count)
        folds = rows % fold_count
        is_kept = torch.ones(len(weights), fold_count)
        is_kept[rows, folds] = 0
        inverse = self._inverse(weights)
        added = self._among[:count] @ self._mode(inverse, is_kept).flatten(1)
        logits = self._prior[self._rows[:count]] + added.view(count, fold_count, -1)[rows, folds]
        variances = (1 / inverse.diagonal() - _noise(weights))[:count, None].clamp_min(0)
        return logits / (1 + math.pi / 8 * variances).sqrt()

    def _mode(self, inverse: Tensor, is_kept: Tensor) -> Tensor:
        """(labelled rows, fits, classes): the coefficient of each row's kernel in the logits. Each
        column of `is_kept` is one fit, and says which labels it reads."""
        prior = self._prior[self._rows, None]
        wanted = F.one_hot(self._labels, prior.shape[2])[:, None]
        steps = is_kept[..., None] / _CURVATURE
        added = before = torch.zeros(*is_kept.shape, prior.shape[2])
        for step in range(_STEPS):
            ahead = added + step / (step + 3) * (added - before)  # Nesterov's momentum
            aim = ahead + steps * (wanted - (prior + ahead).softmax(2))
            coefficients = inverse @ aim.flatten(1)
            before = added
            added = (self._among @ coefficients).view_as(aim)
        return coefficients.view_as(added)

    def _inverse(self, weights: Tensor) -> Tensor:
        lower = torch.linalg.cholesky(self._among + torch.diag(_noise(weights)))
        return torch.cholesky_inverse(lower)


def _class_wide(sample: Subset, rows: Tensor, labels: Tensor) -> Tensor:
    """The part of the kernel by which a predicted class moves as one, if it is a cluster. That is
    likely where the probe had no say in its name, or where answers agree on another name for it."""
    labelling = sample.labelling
    classes = labelling.classes
    logits = labelling.logits
    top, predicted = (logits - logits.mean(1, keepdim=True)).max(1)
    usual = class_means(top[:, None], predicted, len(classes))[0][predicted[rows]]
    # An answer overrules its image's class as far as the labelling was sure of that image.
    sureness = (logits[rows].amax(1, keepdim=True) - logits[rows]) / usual.clamp_min(1e-9)
    overruling = (labels[:, None] == classes) * sureness.clamp_max(1).square()
    members = F.one_hot(predicted[rows], len(classes)).float().T
    # One answer alone may be a slip, so it takes a pair.
    agreeing = ((members @ overruling).square() - members @ overruling.square()).sum(1)
    pairs = members.sum(1) * (members.sum(1) - 1)
    variances = 1 - labelling.linear + constants.RENAMING * agreeing / pairs.clamp_min(1)
    p = logits.softmax(1)
    return labelling.clustered * (p * variances) @ p[rows].T


def _noise(weights: Tensor) -> Tensor:
    """The variance of a label, were it a Gaussian measurement of the logits."""
    return 1 / (_CURVATURE * weights.clamp_min(_LEAST_WEIGHT))
