"""MCC: penalise pairs of classes that share probability on the same target images.

The loss terms are `class`, and `confusion`: the off-diagonal share of the target batch's class
correlations.

Notes, and departures from the paper:
- It pushes every class to be used, which can hurt where the target lacks some.
"""

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from ida.methods.base import Batch, Losses, Method, MethodSettings
from ida.methods.parts import entropy_weights


class MccSettings(MethodSettings):
    confusion: NonNegativeFloat = 1.0
    """The weight of the class confusion."""
    temperature: PositiveFloat = 2.5
    """Softens the target's predictions before their confusion is measured."""


def class_confusion(logits: Tensor) -> Tensor:
    """The mean share of a row of P^T diag(w) P that lies off the diagonal."""
    probabilities = logits.float().softmax(1)
    weighted = probabilities * entropy_weights(logits)[:, None]
    # P's rows sum to 1, so the matrix's diagonal and row sums need no matrix; w's scale cancels.
    diagonal = (weighted * probabilities).sum(0)
    total = weighted.sum(0)
    return torch.mean((total - diagonal) / (total + 1e-12))


class Mcc(Method[MccSettings]):
    name = "mcc"
    citation = 'Jin et al., "Minimum Class Confusion for Versatile Domain Adaptation", ECCV 2020'
    settings_type = MccSettings

    def losses(self, batch: Batch, progress: float) -> Losses:
        _, logits = self.network(batch.inputs)
        confusion = class_confusion(logits[batch.size :] / self.settings.temperature)
        return {
            "class": batch.class_loss(logits),
            "confusion": self.settings.confusion * confusion,
        }
