"""MSTN: DANN, plus a pull between the two domains' moving class centroids.

DANN's terms, and `semantic`: the mean squared gap between the domains' moving class centroids, with
the target's classes predicted.

Notes, and departures from the paper:
- A class that a batch lacks keeps its centroid; in the authors' code it shrinks towards zero.
- A class that a domain has never shown stays out of the gap.
"""

import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn

from ida.methods.base import Batch, Losses, Method, Share
from ida.methods.dann import DannSettings
from ida.methods.parts import domain_losses, mlp, ramp, reverse_gradient
from ida.models.network import Network


class MstnSettings(DannSettings):
    semantic: NonNegativeFloat = 5.0
    """The weight of the centroids' mean squared gap, as a share of the ramp."""
    memory: Share = 0.7
    """The share of a centroid that a step keeps."""


class CentroidGap(nn.Module):
    centroids: Tensor

    def __init__(self, class_count: int, width: int, memory: float) -> None:
        super().__init__()
        self.memory = memory
        self.register_buffer("centroids", torch.zeros(2, class_count, width))

    def forward(self, features: Tensor, source_labels: Tensor, target_logits: Tensor) -> Tensor:
        """Move the centroids towards the batch's, and give the domains' mean squared gap."""
        labels = torch.stack([source_labels, target_logits.argmax(1)])
        classes = torch.arange(self.centroids.shape[1], device=labels.device)
        members = (labels[:, None] == classes[:, None]).float()
        counts = members.sum(2, keepdim=True)
        means = members @ features.float().unflatten(0, (2, -1)) / counts.clamp_min(1)
        # A class that the batch lacks keeps its centroid.
        moved = self.centroids + (1 - self.memory) * (counts > 0) * (means - self.centroids)
        if self.training:
            self.centroids.copy_(moved.detach())
        # One that a domain has never shown has no centroid there to pull towards.
        shown = (moved != 0).any(2, keepdim=True).all(0)
        return ((moved[0] - moved[1]) * shown).square().mean()


class Mstn(Method[MstnSettings]):
    name = "mstn"
    citation = (
        'Xie et al., "Learning Semantic Representations for Unsupervised Domain Adaptation", '
        "ICML 2018"
    )
    settings_type = MstnSettings

    def __init__(self, settings: MstnSettings, network: Network, extra_width: int = 0) -> None:
        super().__init__(settings, network)
        width = network.feature_dim + extra_width
        self.discriminator = mlp(width, settings.hidden, settings.hidden, 1)
        self.gap = CentroidGap(network.class_count, width, settings.memory)

    def losses(self, batch: Batch, progress: float) -> Losses:
        features, logits = self.network(batch.inputs)
        return self.align(batch, features, logits, ramp(progress))

    def align(self, batch: Batch, features: Tensor, logits: Tensor, strength: float) -> Losses:
        judged = self.discriminator(reverse_gradient(features, self.settings.reversal * strength))
        gap = self.gap(features, batch.source_labels, logits[batch.size :])
        return {
            "class": batch.class_loss(logits),
            "domain": domain_losses(judged).mean(),
            "semantic": self.settings.semantic * strength * gap,
        }
