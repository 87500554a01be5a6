"""The rows that a fit works on, and all that is known of them before any answer."""

from dataclasses import dataclass
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from ida.adapting.constants import Constants
from ida.adapting.geometry import Regression
from ida.adapting.labeller import Labelling
from ida.adapting.space import Space

_POOL = 4096


@dataclass(frozen=True, eq=False)
class Sample:
    space: Space
    source: Tensor
    labels: Tensor
    target: Tensor
    rows: Tensor
    """Where the target's rows stand in the whole target. Their order is random."""
    labelling: Labelling
    constants: Constants
    names_alone: bool

    @cached_property
    def head(self) -> Regression:
        """On the source's rows and then the target's, each domain where it lies."""
        light = self.constants.source_weight
        weights = torch.tensor([light] * len(self.source) + [1.0] * len(self.target))
        return Regression(
            torch.cat([self.source, self.target]), light * self.constants.ridge, weights
        )

    @cached_property
    def likeness(self) -> Tensor:
        """From 0 to 1, between the target's first rows: those among which questions are chosen."""
        graph = self.labelling.graph
        x = torch.cat([graph.whitened[:_POOL], F.normalize(graph.smoothed[:_POOL])], 1)
        return (x @ x.T).div_(2).sub_(1).mul_(self.constants.locality).exp_()
