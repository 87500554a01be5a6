"""Two domains of Gaussian clusters, for the tests of labelling and of what builds on it."""

import torch

from ida.adapting import Adapter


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


def fit_of(source, labels, target, **options):
    return Adapter(source, labels, target, int(labels.max()) + 1, **options).fit()


def answers(truth, rows):
    return torch.full_like(truth, -1).index_copy(0, torch.as_tensor(rows), truth[rows])


def share_right(fit, target, truth):
    """Of the head as it is saved."""
    return ((target.float() @ fit.weight.T + fit.bias).argmax(1) == truth).float().mean().item()
