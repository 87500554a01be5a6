"""Means in which some rows count for more than others, or not at all."""

from torch import Tensor

from ida.methods.parts import entropy


def weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    """Over the last axis; 0 where no row has any weight. A mask spares the wait for a count."""
    return (values * weights).sum(-1) / weights.sum(-1).clamp_min(1e-12)


def domain_mean(values: Tensor, weights: Tensor) -> Tensor:
    """The mean of the two domains' weighted means, so that neither outweighs the other."""
    return weighted_mean(values.view(2, -1), weights.view(2, -1)).mean()


def entropy_weights(logits: Tensor) -> Tensor:
    """1 + exp(-H(p)): 2 for a certain row, and towards 1 for an uncertain one. No gradient."""
    return 1 + (-entropy(logits.detach().float())).exp()
