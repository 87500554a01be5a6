"""MDD: a second classifier agrees on the source and disagrees on the target; features resist.

The loss terms are `class`, and `disparity`: a second classifier agrees with C on the source and
disagrees on the target, and the features resist.

Notes, and departures from the paper:
- C stays linear, and the second classifier has one hidden layer of 256 units. The reference gives
  both a hidden layer of 1024, on 1024 features.
"""

import torch.nn.functional as F
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from ida.methods.base import Batch, Losses, Method, MethodSettings, Width
from ida.methods.parts import mlp, ramp, reverse_gradient
from ida.models.network import Network


class MddSettings(MethodSettings):
    margin: PositiveFloat = 4.0
    """gamma: the weight of agreeing on the source, against 1 for disagreeing on the target."""
    reversal: NonNegativeFloat = 0.1
    """The reversed gradient, as a share of the ramp."""
    hidden: Width = 256
    """Units in the second classifier's hidden layer."""


def disparity_loss(rival_logits: Tensor, predicted: Tensor, margin: float) -> Tensor:
    """gamma * mean -log p'[yhat] on the source, plus mean -log(1 - p'[yhat]) on the target."""
    source, target = F.cross_entropy(rival_logits.float(), predicted, reduction="none").chunk(2)
    disagreement = (1e-6 - (-target).expm1()).clamp_max(1)
    return margin * source.mean() - disagreement.log().mean()


class Mdd(Method[MddSettings]):
    name = "mdd"
    citation = 'Zhang et al., "Bridging Theory and Algorithm for Domain Adaptation", ICML 2019'
    settings_type = MddSettings

    def __init__(self, settings: MddSettings, network: Network) -> None:
        super().__init__(settings, network)
        self.rival = mlp(network.feature_dim, settings.hidden, network.class_count)

    def losses(self, batch: Batch, progress: float) -> Losses:
        features, logits = self.network(batch.inputs)
        rival = self.rival(reverse_gradient(features, self.settings.reversal * ramp(progress)))
        return {
            "class": batch.class_loss(logits),
            "disparity": disparity_loss(rival, logits.argmax(1), self.settings.margin),
        }
