"""The two linear classifiers: a probe on the source's labels, and the classes' names."""

import math
import warnings
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

_ITERATIONS = 50
_TOLERANCE, _USUAL_CLASSES = 1e-4, 64
_NAME_SCALES = (0.0, *(1.5**power for power in range(15)))
_LEAST_NAME_WEIGHT = 0.05
"""Names that explain less than this do so by chance."""


class Probe(NamedTuple):
    weight: Tensor
    bias: Tensor

    def __call__(self, x: Tensor) -> Tensor:
        return x @ self.weight + self.bias


def fit_probe(x: Tensor, labels: Tensor, c: float, weights: Tensor | None = None) -> Probe:
    """Logistic regression. No class up to the highest label may be empty."""
    from sklearn.linear_model import LogisticRegression

    if (count := int(labels.max()) + 1) == 1:
        return Probe(torch.zeros(x.shape[1], 1), torch.zeros(1))
    # With two classes scikit-learn fits one logit, whose penalty is twice that of a pair.
    # A class's gradient shrinks with its share: among thousands, it starts below the tolerance.
    tolerance = _TOLERANCE * min(1, _USUAL_CLASSES / count)
    model = LogisticRegression(C=2 * c if count == 2 else c, max_iter=_ITERATIONS, tol=tolerance)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # capped on purpose
        model.fit(x.numpy(), labels.numpy(), None if weights is None else weights.numpy())
    weight, bias = torch.tensor(model.coef_.T).float(), torch.tensor(model.intercept_).float()
    halves = torch.tensor([-0.5, 0.5]) if count == 2 else torch.ones(count)
    return Probe(weight * halves, bias * halves)


def fit_names(x: Tensor, labels: Tensor, names: Tensor | None) -> tuple[Probe, float]:
    """The names as a classifier, at the scale that best predicts the source's labels, and their
    weight: the share of the labels' uncertainty that they remove, with all classes alike."""
    count = int(labels.max()) + 1
    if names is not None and count > 1:
        similarities, balance = x @ names.T, 1 / (count * torch.bincount(labels)[labels])
        loss, scale = min(
            (
                float(F.cross_entropy(scale * similarities, labels, reduction="none") @ balance),
                scale,
            )
            for scale in _NAME_SCALES
        )
        if (weight := 1 - loss / math.log(count)) >= _LEAST_NAME_WEIGHT:
            return Probe(scale * names.T, torch.zeros(count)), weight
    return Probe(torch.zeros(x.shape[1], count), torch.zeros(count)), 0.0
