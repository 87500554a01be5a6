"""CDAN: show the discriminator the outer product of prediction and feature.

The loss terms are `class`, and `domain` on the full multilinear map p ⊗ f, with p detached.
`cdan/entropy` is CDAN+E: a row counts 1 + exp(-H(p)), normalised within its domain.

Notes, and departures from the paper:
- The discriminator's first layer has 32 units, because its cost grows with the number of classes.
- The entropy weights are detached; the authors reverse a gradient through them.
"""

import torch
from torch import Tensor, nn

from ida.methods.base import Batch, Losses, Method, Width
from ida.methods.dann import DannSettings
from ida.methods.parts import (
    domain_losses,
    domain_mean,
    entropy_weights,
    mlp,
    ramp,
    reverse_gradient,
)
from ida.models.network import Network


class CdanSettings(DannSettings):
    hidden: Width = 256
    """Units in the discriminator's second hidden layer."""
    multilinear: Width = 32
    """Units in its first, which reads the whole outer product and so sets a step's cost."""
    entropy: bool = False
    """CDAN+E: certain rows count for more in the domain loss."""


class Multilinear(nn.Module):
    """A linear layer on flatten(p outer f), as sum_k p_k W_k f, which never builds the product."""

    def __init__(self, class_count: int, width: int, outputs: int) -> None:
        super().__init__()
        self.by_class = nn.Linear(width, class_count * outputs, bias=False)
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, probabilities: Tensor, features: Tensor) -> Tensor:
        each = self.by_class(features).unflatten(1, (-1, len(self.bias)))
        return (probabilities[:, :, None] * each).sum(1) + self.bias


class Cdan(Method[CdanSettings]):
    name = "cdan"
    citation = 'Long et al., "Conditional Adversarial Domain Adaptation", NeurIPS 2018'
    settings_type = CdanSettings
    variants = {"entropy": {"entropy": True}}

    def __init__(self, settings: CdanSettings, network: Network) -> None:
        super().__init__(settings, network)
        self.joint = Multilinear(network.class_count, network.feature_dim, settings.multilinear)
        self.discriminator = mlp(settings.multilinear, settings.hidden, 1)

    def losses(self, batch: Batch, progress: float) -> Losses:
        features, logits = self.network(batch.inputs)
        opposed = reverse_gradient(features, self.settings.reversal * ramp(progress))
        # Source rows too are conditioned on their prediction, not their label.
        hidden = self.joint(logits.detach().softmax(1), opposed).relu()
        rows = domain_losses(self.discriminator(hidden))
        weighted = self.settings.entropy
        return {
            "class": batch.class_loss(logits),
            "domain": domain_mean(rows, entropy_weights(logits)) if weighted else rows.mean(),
        }
