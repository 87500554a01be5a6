"""Two domains of Gaussian clusters, for the tests of labelling and of what builds on it."""

import torch
import torch.nn.functional as F

from ida.adapting import label_target
from ida.evidence.evidence import Evidence
from ida.models.inference import Outputs


def clusters(source_sizes, target_sizes, width=48, noise=0.5, offset=0.5, seed=0):
    """Source, its labels, target, its labels. The whole target is moved by one random vector."""
    generator = torch.Generator().manual_seed(seed)
    centres = torch.randn(len(target_sizes), width, generator=generator)
    drawn = []
    for sizes, strength in ((source_sizes, 0), (target_sizes, offset)):
        labels = torch.repeat_interleave(torch.tensor(sizes))
        scatter = noise * torch.randn(len(labels), width, generator=generator)
        shift = strength * torch.randn(width, generator=generator)
        drawn += [centres[labels] + scatter + shift, labels]
    return drawn


def evidence_of(source, labels, target, predicted, sureness=10.0):
    """Of a network whose F is its input, and that predicts as given."""
    count = int(labels.max()) + 1
    source_logits, target_logits = (sureness * F.one_hot(y, count) for y in (labels, predicted))
    return Evidence(
        source,
        target,
        Outputs(source, source_logits),
        Outputs(target, target_logits),
        labels,
        label_target(source, labels, target),
    )
