"""The labelling from end to end."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ida.labelling.geometry import centred, whitening, within_scatter
from ida.labelling.modes import are_coarse, label_by_modes
from ida.labelling.neighbours import CHUNK, nearest
from ida.labelling.presence import label_present_classes
from ida.labelling.sample import Subsample, draw_subsample, unit

_VOTERS = 5


def label_target(
    source: Tensor, labels: Tensor, target: Tensor, seed: int = 0, sample_size: int = 8192
) -> Tensor:
    """Each target row's class probabilities, from both domains' vectors and the source's labels.

    About `sample_size` rows of each domain are worked on; other target rows follow the nearest.
    """
    generator = torch.Generator().manual_seed(seed)
    subsample = draw_subsample(source, labels, target, sample_size, generator)
    known = centred(subsample.source)
    if are_coarse(known, subsample.labels, generator):
        p = label_by_modes(known, subsample.labels, centred(subsample.target), generator)
    else:
        p = label_present_classes(subsample.source, subsample.labels, subsample.target)
    found = _vote(target, subsample, p) if len(target) > sample_size else torch.empty_like(p)
    found[subsample.target_rows] = p
    return found.new_zeros(len(target), int(labels.max()) + 1).index_copy_(
        1, subsample.classes, found
    )


def _vote(target: Tensor, subsample: Subsample, p: Tensor) -> Tensor:
    white = whitening(within_scatter(subsample.target, p.argmax(1), p.shape[1]), 1.0)
    centre, axes = subsample.target.mean(0) @ white, subsample.basis @ white
    voters = F.normalize(subsample.target @ white - centre)
    queries = (F.normalize(unit(rows) @ axes - centre) for rows in target.split(CHUNK))
    return torch.cat([p[nearest(rows, voters, _VOTERS)].mean(1) for rows in queries])
