"""ALDA: a discriminator learns how far to trust each pseudo-label, and corrects it.

A discriminator with K outputs turns each prediction into a corrected label. `adversarial` moves it
to the true label on the source, and away from the prediction on the target. `discriminator_class`
regularises the discriminator, and `self_training`, linear in p, fits confident target rows to their
corrected labels. There is also `class`.

Notes, and departures from the paper:
- The defaults weaken the adversary and strengthen the self-training: on frozen features, the
  reference's adversary takes the method below source only.
"""

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from ida.methods.base import Batch, Losses, Method, Share
from ida.methods.dann import DannSettings
from ida.methods.parts import mlp, ramp, reverse_gradient, weighted_mean
from ida.models.network import Network


class AldaSettings(DannSettings):
    reversal: NonNegativeFloat = 0.3
    """The reversed gradient, as a share of the ramp. This loss pushes harder than DANN's."""
    threshold: Share = 0.7
    """Target rows count only where their highest probability is above this."""
    self_training: NonNegativeFloat = 1.0
    """The weight of the target's loss under corrected labels, as a share of the ramp."""


def spread(labels: Tensor, trust: Tensor, class_count: int) -> Tensor:
    """Rows with their (N, 1) `trust` on the label, and the rest shared by the other classes."""
    is_label = labels[:, None] == torch.arange(class_count, device=labels.device)
    return torch.where(is_label, trust, (1 - trust) / (class_count - 1))


def corrected_labels(noise_logits: Tensor, predicted: Tensor) -> Tensor:
    trust = noise_logits.float().gather(1, predicted[:, None]).sigmoid()
    return spread(predicted, trust, noise_logits.shape[1])


def correction_losses(corrected: Tensor, goals: Tensor) -> Tensor:
    """Each row's binary cross-entropy on probabilities, summed over the classes."""
    safe = corrected.clamp(1e-7, 1 - 1e-7)
    return -(goals * safe.log() + (1 - goals) * (-safe).log1p()).sum(1)


def unhinged_losses(corrected: Tensor, probabilities: Tensor) -> Tensor:
    """Linear in p, so a wrong label costs a bounded amount."""
    return -(corrected.detach() * probabilities).sum(1)


class Alda(Method[AldaSettings]):
    name = "alda"
    citation = 'Chen et al., "Adversarial-Learned Loss for Domain Adaptation", AAAI 2020'
    settings_type = AldaSettings

    def __init__(self, settings: AldaSettings, network: Network) -> None:
        super().__init__(settings, network)
        hidden = settings.hidden
        self.discriminator = mlp(network.feature_dim, hidden, hidden, network.class_count)

    def losses(self, batch: Batch, progress: float) -> Losses:
        size = batch.size
        labels = batch.source_labels
        strength = ramp(progress)
        features, logits = self.network(batch.inputs)
        probabilities = logits.float().softmax(1)
        confidence, predicted = probabilities.detach().max(1)
        is_source = torch.arange(2 * size, device=labels.device) < size
        kept = (is_source | (confidence > self.settings.threshold)).float()

        # The source rows go through again, detached: the regulariser trains the discriminator only.
        opposed = reverse_gradient(features, self.settings.reversal * strength)
        noise = self.discriminator(torch.cat([opposed, features[:size].detach()]))
        corrected = corrected_labels(noise[: 2 * size], predicted)
        # Source rows aim at their label, and target rows at anything but their prediction.
        aims = torch.cat([labels, predicted[size:]])
        goals = spread(aims, is_source.float()[:, None], self.network.class_count)
        target = weighted_mean(unhinged_losses(corrected, probabilities)[size:], kept[size:])
        return {
            "class": batch.class_loss(logits),
            "adversarial": weighted_mean(correction_losses(corrected, goals), kept),
            "discriminator_class": batch.class_loss(noise[2 * size :]),
            "self_training": self.settings.self_training * strength * target,
        }
