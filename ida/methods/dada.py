"""DADA: split x into domain-invariant, domain-specific and class-irrelevant parts.

This is not the AAAI 2020 method of the same initials. f is the domain-invariant part of x, and two
branches of 64 units give a domain-specific and a class-irrelevant part. The terms are `class`,
`specific_class`, `identifier` against `confusion` on the irrelevant part, `domain` on f,
`information` (MINE, between f and each other part), `reconstruction` of the standardised x, and
`ring` on the length of x.

Notes, and departures from the paper:
- The released code, for digits, takes eight phases with Adam. Here they are one pass of the shared
  SGD, with weights of our own, and without its two classifier-discrepancy phases.
- The games are adversarial, where that code lets both players descend: the critic raises its
  estimate, the identifier's loss does not train its branch, and the domain loss is DANN's.
- One reconstructor reads all three parts, the critic's scores are bounded, and the ring loss is
  relative to the mean length. On fully cached features the ring loss is a constant.
- Which pairs of parts the paper's mutual information covers is unconfirmed.
"""

import math

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat
from torch import Tensor, nn

from ida.methods.base import Batch, Losses, Method, Width
from ida.methods.dann import DannSettings
from ida.methods.parts import domain_losses, mlp, ramp, reverse_gradient, standardised
from ida.models.network import Network

_CRITIC_BOUND = 5.0


class DadaSettings(DannSettings):
    branch_width: Width = 64
    """Units in the domain-specific part, and in the class-irrelevant one."""
    information: NonNegativeFloat = 0.01
    """How hard the invariant part and the other two shed their mutual information."""
    reconstruction: NonNegativeFloat = 0.01
    """The weight of the squared error in rebuilding x from the three parts."""
    ring: NonNegativeFloat = 0.1
    """The weight of the ring loss on x's length. It acts only where the backbone trains."""


def mutual_information(joint: Tensor, shuffled: Tensor) -> Tensor:
    """MINE's bound along the last axis, from a critic's scores of true and of shuffled pairs."""
    return joint.mean(-1) - shuffled.logsumexp(-1) + math.log(shuffled.shape[-1])


def confusion_loss(logits: Tensor) -> Tensor:
    """The cross-entropy against the uniform distribution; ln K at its least."""
    return -logits.float().log_softmax(1).mean()


def ring_loss(x: Tensor) -> Tensor:
    """The variance of the rows' lengths over their squared mean, so that scale plays no part."""
    lengths = x.float().norm(dim=1)
    return (lengths / lengths.mean().clamp_min(1e-6) - 1).square().mean()


class Critic(nn.Module):
    """Estimates the mutual information of two parts within a domain."""

    def __init__(self, first_width: int, second_width: int) -> None:
        super().__init__()
        self.first = nn.Linear(first_width, 64)
        self.second = nn.Linear(second_width, 64)
        self.score = nn.Sequential(nn.LeakyReLU(), nn.Linear(64, 1))

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        same_rows, other = (
            rows.unflatten(0, (2, -1)) for rows in (self.first(first), self.second(second))
        )
        # A batch is in random order, so the next row is an independent draw.
        scores = self.score(same_rows + torch.stack([other, other.roll(1, 1)])).float().squeeze(3)
        # On a finite batch an unbounded critic can raise the estimate without end.
        joint, shuffled = _CRITIC_BOUND * (scores / _CRITIC_BOUND).tanh()
        return mutual_information(joint, shuffled).mean()


class Dada(Method[DadaSettings]):
    name = "dada"
    citation = (
        'Peng et al., "Domain Agnostic Learning with Disentangled Representations", ICML 2019'
    )
    settings_type = DadaSettings

    def __init__(self, settings: DadaSettings, network: Network) -> None:
        super().__init__(settings, network)
        width = network.feature_dim
        branch = settings.branch_width
        # The domain-specific units, and then the class-irrelevant ones.
        self.branches = nn.Sequential(
            nn.Linear(network.width, 2 * branch), nn.BatchNorm1d(2 * branch), nn.ReLU()
        )
        self.specific_classifier = nn.Linear(branch, network.class_count)
        self.class_identifier = nn.Linear(branch, network.class_count)
        self.discriminator = mlp(width, settings.hidden, settings.hidden, 1)
        self.critics = nn.ModuleList(Critic(width, branch) for _ in range(2))
        self.reconstructor = nn.Linear(width + 2 * branch, network.width)

    def losses(self, batch: Batch, progress: float) -> Losses:
        settings = self.settings
        size = batch.size
        x = self.network.encoder(batch.inputs)
        invariant = self.network.bottleneck(x)
        others = self.branches(x)
        specific, irrelevant = others.chunk(2, 1)

        # The identifier looks for classes in the irrelevant part, which tries to hide them.
        identifier = self.class_identifier
        hidden = F.linear(irrelevant, identifier.weight.detach(), identifier.bias.detach())
        # The critics raise their estimates, and the parts lower them.
        reconstructed, *rest = (
            reverse_gradient(part, settings.information)
            for part in (invariant, specific, irrelevant)
        )
        estimates = [
            critic(reconstructed, part) for critic, part in zip(self.critics, rest, strict=True)
        ]
        opposed = reverse_gradient(invariant, settings.reversal * ramp(progress))
        rebuilt = self.reconstructor(torch.cat([invariant, others], 1)).float()
        return {
            "class": batch.class_loss(self.network.classifier(invariant[:size])),
            "specific_class": batch.class_loss(self.specific_classifier(specific[:size])),
            "identifier": batch.class_loss(identifier(irrelevant[:size].detach())),
            "confusion": confusion_loss(hidden),
            "domain": domain_losses(self.discriminator(opposed)).mean(),
            "information": -torch.stack(estimates).mean(),
            "reconstruction": settings.reconstruction * F.mse_loss(rebuilt, standardised(x)),
            "ring": settings.ring * ring_loss(x),
        }
