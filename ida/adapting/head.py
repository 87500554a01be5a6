"""The linear head: a ridge regression on the source's labels and the target's posterior."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ida.adapting import constants
from ida.adapting.geometry import Regression
from ida.adapting.posterior import Posterior
from ida.adapting.subset import Subset


def fit_head(sample: Subset, posterior: Posterior, start: Tensor | None) -> tuple[Tensor, Tensor]:
    """The weight and the bias, in the sample's space. Each domain stays where it lies.

    With a parent's outputs for the target's rows as a `start`, it is what must be added to them.
    """
    answers = int((posterior.labels >= 0).sum())
    taught = answers / (answers + constants.HALF_TAUGHT)
    # Before any answer, a labelling that is hardly believed is still the best that there is.
    p = posterior.probabilities(sample.belief ** (1 - taught))
    known = 1 - p[:, -1]
    wanted = p[:, :-1] / p[:, :-1].sum(1, keepdim=True).clamp_min(1e-30)

    y = constants.SHARPNESS * torch.cat([F.one_hot(sample.labels, wanted.shape[1]), wanted])
    if start is not None:
        y[: len(sample.source)] = 0
        y[len(sample.source) :] -= start
    source_weights = _source_weights(sample, float(known.sum()), taught)
    # An answer that the others do not lead to may be true, but teaches a plane only noise.
    borne_out = posterior.trust * (posterior.logits.softmax(1) * p).sum(1)
    target_weights = _balanced(known, wanted, taught) * (1 + constants.ANSWER_WEIGHT * borne_out)
    x = torch.cat([sample.source, sample.target])
    weights = torch.cat([source_weights, target_weights])
    ridge = constants.SOURCE_WEIGHT * constants.RIDGE * (1 + taught)
    return Regression(x, ridge, weights).solve(y)


def _balanced(weights: Tensor, wanted: Tensor, taught: float) -> Tensor:
    """Answers show which classes are really rare, and those then come to count more."""
    sizes = weights @ wanted
    balanced = weights * (wanted @ (sizes + 1) ** -(constants.BALANCE * taught))
    return balanced * weights.sum() / balanced.sum().clamp_min(1e-30)


def _source_weights(sample: Subset, target_total: float, taught: float) -> Tensor:
    """A source that would teach a spurious feature counts less, but must still be fitted. A class
    with few source images counts more, as they may be all that is known of it."""
    linear = sample.labelling.linear
    members = sample.labels.bincount()
    light = constants.SOURCE_WEIGHT * max(linear, constants.SOURCE_WEIGHT)
    of_a_class = constants.TAUGHT_SOURCE * target_total / (members > 0).sum()
    return (taught * linear * of_a_class / members[sample.labels]).clamp_min(light)
