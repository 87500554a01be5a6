"""Features in any unit: training sees them centred and scaled, and the model takes them raw."""

from dataclasses import replace
from typing import NamedTuple, Self

import torch
from torch import Tensor

from ida.methods.base import TrainingSet
from ida.models.network import Network

_USUAL_UNITS, _FAR_ORIGIN = (1e-3, 1e3), 20


class Standardisation(NamedTuple):
    origin: Tensor
    unit: float

    @classmethod
    def of(cls, source: Tensor) -> Self:
        return cls(source.mean(0), float(source.var(0, correction=0).mean().sqrt()) or 1.0)

    @property
    def is_unusual(self) -> bool:
        """Whether any method would fail to learn from the features as they are."""
        far = float(self.origin.square().mean().sqrt()) > _FAR_ORIGIN * self.unit
        return far or not _USUAL_UNITS[0] <= self.unit <= _USUAL_UNITS[1]

    def applied_to(self, data: TrainingSet) -> TrainingSet:
        source, target = ((x - self.origin).div_(self.unit) for x in (data.source, data.target))
        return replace(data, source=source, target=target)

    @torch.no_grad()
    def fold_into(self, network: Network) -> None:
        weight, bias = network.bottleneck[0].parameters()
        weight.div_(self.unit)
        bias.sub_(weight @ self.origin.to(weight.device))
