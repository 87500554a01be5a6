"""Correcting the pseudo-labels with the few target labels that a user has given."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ida.adapting.geometry import centred
from ida.adapting.probe import fit_probe

_HOPELESS = 0.4
"""Pseudo-labels that miss this share of the given labels give way to the probe altogether."""
_LENGTH_SCALE, _NOISE = 0.3, 0.1
"""Of the Gaussian process that carries a correction to similar images, in cosines."""


def labelled_probe(
    source: Tensor, labels: Tensor, target: Tensor, given: Tensor, p: Tensor, c: float
) -> Tensor:
    """The target's logits from a probe in which the given labels weigh as much as the source.

    The source loses its say on classes where they contradict `p`, which is what it taught.
    """
    rows = given >= 0
    count, pairs = int(rows.sum()), torch.stack([given[rows], p[rows].argmax(1)])
    tried, contradicted = (
        classes.flatten().bincount(minlength=p.shape[1])
        for classes in (pairs, pairs[:, pairs[0] != pairs[1]])
    )
    # Six contradictions in six silence a class. Up to half are taken for hard images.
    excess = (2 * contradicted / tried.clamp_min(1) - 1).relu()
    say = (-contradicted * excess**2).exp()[labels]
    weights = torch.cat([say, torch.full([count], max(1, len(source) / count))])
    classes, numbers = torch.cat([labels, given[rows]]).unique(return_inverse=True)
    logits = fit_probe(torch.cat([source, target[rows]]), numbers, c, weights)(target)
    return logits.new_full((len(target), int(classes[-1]) + 1), -1e4).index_copy_(
        1, classes, logits
    )


def corrected(p: Tensor, probe: Tensor, target: Tensor, given: Tensor) -> Tensor:
    """`p` knew no target label, so these test it: the more it misses, the less it counts."""
    rows, count = given >= 0, p.shape[1]
    truth = F.one_hot(given[rows], count).float()
    missed = (p[rows].argmax(1) != given[rows]).float()
    # Class by class too, so that a new class is not lost among many that were right.
    missed_of_class = missed @ truth / truth.sum(0).clamp_min(1)
    p = p.lerp(
        probe, (probe @ missed_of_class).clamp(missed.mean() / _HOPELESS).clamp_max(1)[:, None]
    )

    placed = centred(target)
    kernel = ((placed @ placed[rows].T - 1) / _LENGTH_SCALE).exp()
    gram = kernel[rows] + _NOISE * torch.eye(len(truth))
    p = (p + kernel @ torch.linalg.solve(gram, truth - p[rows])).clamp_min(1e-6)
    p[rows] = truth
    return p / p.sum(1, keepdim=True)
