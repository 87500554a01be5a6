"""A user's method. Each hook bears on its losses or its model, so a dropped one shows."""

import copy

import torch
import torch.nn.functional as F
from torch import nn

from ida.methods import Adam, Batch, Losses, Method, MethodSettings, Phase, ramp, reverse_gradient


class HookedSettings(MethodSettings):
    weight: float = 1.0


class Hooked(Method[HookedSettings]):
    name = "hooked"
    settings_type = HookedSettings
    variants = {"strong": {"weight": 3.0}}

    def __init__(self, settings, network):
        super().__init__(settings, network)
        self.critic = nn.Linear(256, 1)

    def prepare(self, data):
        self.register_buffer("visits", torch.zeros(len(data.target)))

    def before_step(self, data, progress):
        self.visits.mul_(0.9)

    def losses(self, batch: Batch, progress: float) -> Losses:
        features, logits = self.network(batch.inputs)
        sides = self.critic(reverse_gradient(features, ramp(progress))).flatten()
        is_target = (torch.arange(2 * batch.size) >= batch.size).float()
        self.visits[batch.target_rows] += 1
        return {
            "class": F.cross_entropy(logits[: batch.size], batch.source_labels),
            "domain": self.settings.weight * F.binary_cross_entropy_with_logits(sides, is_target),
            "visits": self.visits.max(),
        }

    def shrink(self, batch: Batch, progress: float) -> Losses:
        return {"shrink": 0.01 * self.network(batch.inputs)[1].square().mean()}

    def phases(self, progress):
        return Phase(self.losses), Phase(self.shrink, trains=[self.network.classifier])

    def adam(self):
        return [Adam([self.critic], learning_rate=1e-3)]

    def schedule(self, progress):
        return 2 * progress % 1

    def pretrained(self):
        return [self.network.bottleneck]

    def export(self):
        network = copy.deepcopy(self.network)
        network.classifier.weight.data.mul_(2)
        return network
