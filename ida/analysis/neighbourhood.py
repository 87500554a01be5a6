"""Each target image's nearest images in both domains, by the backbone's vectors.

A frozen backbone gives every method the same neighbours, so they can judge between methods.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ida.analysis.evidence import Evidence
from ida.labelling.geometry import centred
from ida.labelling.neighbours import nearest, nearest_others
from ida.labelling.presence import SourceFrame
from ida.labelling.sample import draw_subsample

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
    frame = SourceFrame(subsample.source, subsample.labels)
    own_centre = frame.has_own_centre(subsample.target, frame.origin)
    target = F.normalize(
        subsample.target - (subsample.target.mean(0) if own_centre else frame.origin)
    )
    logits = evidence.target.logits[subsample.target_rows]
    count = _TARGET_NEIGHBOURS if len(target) > _TARGET_NEIGHBOURS * len(subsample.classes) else 0
    in_target = nearest_others(target, _TARGET_NEIGHBOURS)[:, :count]
    in_source = nearest(target, centred(subsample.source), _SOURCE_NEIGHBOURS)
    return Neighbourhood(
        logits, logits.argmax(1)[in_target], subsample.classes[subsample.labels[in_source]]
    )
