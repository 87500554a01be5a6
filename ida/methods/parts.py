"""The pieces that several methods share."""

import math
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class _ReverseGradient(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor, strength: float) -> Tensor:
        context.strength = strength
        return values.view_as(values)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient * -context.strength, None


def reverse_gradient(values: Tensor, strength: float = 1.0) -> Tensor:
    """The identity going forward; multiplies the gradient by -strength going back."""
    return _ReverseGradient.apply(values, strength)


def ramp(progress: float) -> float:
    """2 / (1 + exp(-10 m)) - 1. It starts at 0, because an untrained adversary gives noise."""
    return math.tanh(5 * progress)


def mlp(*widths: int) -> nn.Sequential:
    """Linear layers with ReLU between them."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        layers += [nn.Linear(inputs, outputs), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers[:-1])


def entropy(logits: Tensor) -> Tensor:
    """H(softmax(logits)) of each row, in nats."""
    log_p = logits.log_softmax(-1)
    return -(log_p.exp() * log_p).sum(-1)


def domain_losses(domain_logits: Tensor) -> Tensor:
    """Each row's cross-entropy, where the first half is source (1) and the rest target (0)."""
    logits = domain_logits.reshape(-1)
    is_source = torch.zeros_like(logits)
    is_source[: len(logits) // 2] = 1
    return F.binary_cross_entropy_with_logits(logits, is_source, reduction="none")


def squared_distances(first: Tensor, second: Tensor) -> Tensor:
    """Between all pairs of rows, from one matrix product, in float32 under mixed precision."""
    with torch.autocast(first.device.type, enabled=False):
        first = first.float()
        second = second.float()
        lengths = (first * first).sum(1, keepdim=True) + (second * second).sum(1)
        return torch.addmm(lengths, first, second.T, alpha=-2).clamp_min(0)


def five_gaussians(distances: Tensor) -> Tensor:
    """The sum of exp(-d / (c m)) for c = 4, 2, 1, 1/2, 1/4; m is the mean d of distinct rows."""
    count = len(distances)
    mean = (distances.detach().sum() / (count * (count - 1))).clamp_min(1e-8)
    total = kernel = (distances / (-4 * mean)).exp()
    for _ in range(4):
        kernel = kernel * kernel  # halves the bandwidth
        total = total + kernel
    return total


def squared_mmd(kernel: Tensor) -> Tensor:
    """The unbiased estimate, from the kernel of B source rows and then B target rows."""
    size = len(kernel) // 2
    blocks = kernel.view(2, size, 2, size).sum((1, 3))
    within = (blocks.diagonal().sum() - kernel.diagonal().sum()) / (size * (size - 1))
    return within - 2 * blocks[0, 1] / size**2


def weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    """Over the last axis; 0 where no row has any weight. A mask spares the wait for a count."""
    return (values * weights).sum(-1) / weights.sum(-1).clamp_min(1e-12)


def domain_mean(values: Tensor, weights: Tensor) -> Tensor:
    """The mean of the two domains' weighted means, so that neither outweighs the other."""
    return weighted_mean(values.view(2, -1), weights.view(2, -1)).mean()


def entropy_weights(logits: Tensor) -> Tensor:
    """1 + exp(-H(p)): 2 for a certain row, and towards 1 for an uncertain one. No gradient."""
    return 1 + (-entropy(logits.detach().float())).exp()


def standardised(x: Tensor) -> Tensor:
    """What a decoder aims at where its paper has an image: x, at a scale that no backbone changes.

    Both domains share the statistics, so the shift between them remains.
    """
    return F.batch_norm(x.detach().float(), None, None, training=True)
