"""Each target image's nearest images in both domains, by the backbone's vectors.

A frozen backbone gives every method the same neighbours, so they can judge between methods.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from ida.adapting.neighbours import nearest, nearest_others
from ida.adapting.sample import draw_subsample
from ida.adapting.shift import Shift
from ida.evidence.evidence import Evidence

_SAMPLE = 2048
_TARGET_NEIGHBOURS = 5
_SOURCE_NEIGHBOURS = 3


class Neighbourhood(NamedTuple):
    """A row for each image of a seeded sample of the target; neighbours come nearest first."""

    logits: Tensor
    target_classes: Tensor
    """Predicted for its target neighbours. No columns where classes have too few images."""
    source_classes: Tensor
    """The labels of its source neighbours."""

    @property
    def predicted(self) -> Tensor:
        return self.logits.argmax(1, keepdim=True)


def neighbourhood(evidence: Evidence) -> Neighbourhood:
    domains = evidence.source_x, evidence.source_labels, evidence.target_x
    subsample = draw_subsample(*domains, _SAMPLE, torch.Generator().manual_seed(0))
    shift = Shift(subsample)
    mix = evidence.pseudo_labels.probabilities.mean(0)[subsample.classes]
    target = shift.target(mix / mix.sum().clamp_min(1e-12))
    logits = evidence.target.logits[subsample.target_rows]
    count = _TARGET_NEIGHBOURS if len(target) > _TARGET_NEIGHBOURS * len(subsample.classes) else 0
    in_target = nearest_others(target, _TARGET_NEIGHBOURS)[:, :count]
    in_source = nearest(target, shift.source, _SOURCE_NEIGHBOURS)
    return Neighbourhood(
        logits, logits.argmax(1)[in_target], subsample.classes[subsample.labels[in_source]]
    )
