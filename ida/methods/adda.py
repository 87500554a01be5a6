"""ADDA: freeze a source model, and train a target encoder to imitate its features.

Stage 1 has `class` alone. Stage 2 freezes that model and alternates `domain`, for the
discriminator, with `imitation`, the inverted-label loss for a target copy of E and M.

Notes, and departures from the paper:
- The stages share the one budget, 70 % and 30 %, and the learning rate restarts between them.
- The saved model holds the target encoder, so it is not meant for source images.
- That encoder's BatchNorm takes the target's statistics. On frozen features that is the whole gain,
  and the weight of `imitation` hardly matters.
"""

from collections.abc import Sequence
from copy import deepcopy
from typing import Annotated

import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat
from torch import Tensor, nn

from ida.methods.base import Batch, Losses, Method, MethodSettings, Phase, TrainingSet, Width
from ida.methods.parts import domain_losses, mlp
from ida.models.network import Network


class AddaSettings(MethodSettings):
    source_share: Annotated[float, Field(gt=0, lt=1)] = 0.7
    """The share of the steps that train the source model; the rest adapt."""
    imitation: NonNegativeFloat = 0.1
    """The weight of the target encoder's loss. No label holds that encoder, so keep it small."""
    hidden: Width = 256
    """Units in each of the discriminator's two hidden layers."""


def imitation_loss(target_domain_logits: Tensor) -> Tensor:
    """The cross-entropy with the label inverted: target rows should pass as source."""
    return F.softplus(-target_domain_logits.float()).mean()


class Adda(Method[AddaSettings]):
    """The network is the source model in stage 1, and goes on as the target's in stage 2."""

    name = "adda"
    citation = 'Tzeng et al., "Adversarial Discriminative Domain Adaptation", CVPR 2017'
    settings_type = AddaSettings

    def __init__(self, settings: AddaSettings, network: Network) -> None:
        super().__init__(settings, network)
        self.source_network = deepcopy(network).requires_grad_(False)
        self.discriminator = mlp(network.feature_dim, settings.hidden, settings.hidden, 1)
        self._source_frozen = False

    # Checkpointed through these two, because reading a buffer would wait for the device.
    def get_extra_state(self) -> Tensor:
        return torch.tensor(self._source_frozen)

    def set_extra_state(self, state: Tensor) -> None:
        self._source_frozen = bool(state)

    def before_step(self, data: TrainingSet, progress: float) -> None:
        self.source_network.eval()
        if progress >= self.settings.source_share and not self._source_frozen:
            self.source_network.load_state_dict(self.network.state_dict())
            self._source_frozen = True

    def schedule(self, progress: float) -> float:
        share = self.settings.source_share
        return progress / share if progress < share else (progress - share) / (1 - share)

    def phases(self, progress: float) -> Sequence[Phase]:
        if progress < self.settings.source_share:
            return (Phase(self.classify),)
        target_encoder: list[nn.Module] = [self.network.encoder, self.network.bottleneck]
        return Phase(self.discriminate, [self.discriminator]), Phase(self.imitate, target_encoder)

    def classify(self, batch: Batch, progress: float) -> Losses:
        logits = self.network(batch.inputs[: batch.size])[1]
        return {"class": batch.class_loss(logits)}

    def discriminate(self, batch: Batch, progress: float) -> Losses:
        source, target = batch.inputs.chunk(2)
        with torch.no_grad():
            features = torch.cat([self.source_network(source)[0], self.network(target)[0]])
        return {"domain": 2 * domain_losses(self.discriminator(features)).mean()}

    def imitate(self, batch: Batch, progress: float) -> Losses:
        judged = self.discriminator(self.network(batch.inputs[batch.size :])[0])
        return {"imitation": self.settings.imitation * imitation_loss(judged)}
