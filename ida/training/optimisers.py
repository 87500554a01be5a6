"""The shared SGD with its schedule, and the Adam optimisers that a method asks for."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import nn

from ida.methods.base import Method
from ida.training.settings import TrainingSettings


def trainable(modules: Iterable[nn.Module]) -> list[nn.Parameter]:
    trainable = (p for module in modules for p in module.parameters() if p.requires_grad)
    return list(dict.fromkeys(trainable))


class Optimisers:
    """Each steps only the parameters that hold a gradient."""

    def __init__(self, method: Method[Any], settings: TrainingSettings, pretrained: bool) -> None:
        self.adams = [
            torch.optim.Adam(trainable(a.modules), a.learning_rate, a.betas, fused=True)
            for a in method.adam()
        ]
        taken = {p for adam in self.adams for p in adam.param_groups[0]["params"]}
        slow = set(trainable(method.pretrained())) if pretrained else set()
        groups: dict[float, list[nn.Parameter]] = {}
        for name, parameter in method.named_parameters():
            if parameter.requires_grad and parameter not in taken:
                share = settings.pretrained_rate if parameter in slow else 1.0
                share *= settings.bias_rate if name.endswith("bias") else 1.0
                groups.setdefault(share * settings.learning_rate, []).append(parameter)
        self.sgd = torch.optim.SGD(
            [{"params": group, "initial_lr": rate} for rate, group in groups.items()]
            or [{"params": [], "initial_lr": 0.0}],
            momentum=settings.momentum,
            nesterov=settings.nesterov and settings.momentum > 0,
            weight_decay=settings.weight_decay,
            fused=True,
        )
        # The fused step wants all buffers or none, and a method's phases reach different layers.
        self._velocities = [
            self.sgd.state[parameter].setdefault("momentum_buffer", torch.zeros_like(parameter))
            for group in groups.values()
            for parameter in group
        ]

    def step(self, progress: float) -> None:
        for group in self.sgd.param_groups:
            group["lr"] = group["initial_lr"] * (1 + 10 * progress) ** -0.75
        for optimiser in (self.sgd, *self.adams):
            optimiser.step()
            optimiser.zero_grad()

    def state_dict(self) -> dict[str, Any]:
        return {"velocities": self._velocities, "adams": [adam.state_dict() for adam in self.adams]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for velocity, stored in zip(self._velocities, state["velocities"], strict=True):
            velocity.copy_(stored)
        for adam, stored in zip(self.adams, state["adams"], strict=True):
            adam.load_state_dict(stored)
