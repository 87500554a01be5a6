"""Warnings for a user who has no target labels."""

from collections.abc import Collection, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ida.adapting import Fit
from ida.adapting.geometry import centred, class_means, span
from ida.adapting.neighbours import nearest_others

_SAMPLE = 1024
_NAMED = 8
_FAR_OFFSET = 0.4
_FAR_COSINE = 0.5
_UNFAMILIAR = 0.6
_MANY_UNKNOWN = 0.15
_ENOUGH_IMAGES = 30


def warnings_of(fit: Fit, classes: Sequence[str], dropped: Collection[str] = ()) -> list[str]:
    sample = fit.sample
    warnings = []
    # Not a trained network's own predictions: most methods force every class on the target.
    predicted = set(fit.logits.argmax(1).tolist())
    absent = [name for n, name in enumerate(classes) if n not in predicted and name not in dropped]
    if absent:
        rest = f" and {len(absent) - _NAMED} more" if len(absent) > _NAMED else ""
        warnings.append(
            f"The target seems to lack {len(absent)} of the {len(classes)} classes: "
            f"{', '.join(absent[:_NAMED])}{rest}. If it does hold them, they are taken for other "
            "classes: teach with `ida label`, or hand over a few of each with --labels."
        )

    # Intermediate layers see a new camera as strongly as a new class. An added class is no longer
    # new.
    source, target = (x[:, : sample.space.output] for x in (sample.source, sample.target))
    target = target[torch.isin(fit.posterior.probabilities().argmax(1), sample.labels)][:_SAMPLE]
    offset = _offset(source, sample.labels, target)
    target = F.normalize(target - source.mean(0))
    to_source = (target @ centred(source).T).amax(1)
    is_near = offset < _FAR_OFFSET or to_source.median() > _FAR_COSINE
    # In a far target every group is unlike the source, and the verdict speaks of that.
    share = _unknown_share(target, to_source) if is_near and len(target) >= _ENOUGH_IMAGES else 0
    if share > _MANY_UNKNOWN:
        warnings.append(
            f"The target seems to hold images of no known class: {share:.0%} of it resembles "
            "nothing in the source. Look at the report's unfamiliar images. Add any new class "
            "with --labels, or set such images apart with --unknown."
        )
    return warnings


def _offset(source: Tensor, labels: Tensor, target: Tensor) -> float:
    """The squared distance between the domains' means, as a share of the source's variance.

    The part that other class proportions could explain is left out.
    """
    between = span(class_means(source, labels)[0][labels.unique()])
    shift = target.mean(0) - source.mean(0)
    shift = shift - shift @ between @ between.T
    return float(shift.square().sum() / source.var(0).sum().clamp_min(1e-12))


def _unknown_share(target: Tensor, to_source: Tensor) -> float:
    """The share of the target in groups that are close to each other but not to the source.

    An odd image of a known class is far from everything, and so does not count.
    """
    neighbours = nearest_others(target, 5)
    to_target = (target[:, None] * target[neighbours]).sum(2).mean(1)
    outer, inner = (x + x[neighbours].sum(1) for x in (to_source, to_target))
    familiarity = outer / inner.clamp_min(1e-6)
    return float((familiarity < _UNFAMILIAR * familiarity.quantile(0.9)).float().mean())
