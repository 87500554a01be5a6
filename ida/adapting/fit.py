"""A fitted head, with what questions, the verdict and the warnings need to know of it."""

from dataclasses import dataclass
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from ida.adapting import constants
from ida.adapting.geometry import Regression
from ida.adapting.labeller import Labelling
from ida.adapting.signs import Signs, signs_of
from ida.adapting.space import Space

_POOL = 4096
_ENOUGH_ANSWERS, _STALLED = 30, 85.0


@dataclass(frozen=True, eq=False)
class Sample:
    """The rows that a fit works on, and all that is known of them before any answer."""

    space: Space
    source: Tensor
    labels: Tensor
    target: Tensor
    rows: Tensor
    """Where the target's rows stand in the whole target. Their order is random."""
    labelling: Labelling
    names_alone: bool

    @cached_property
    def head(self) -> Regression:
        """On the source's rows and then the target's, each domain where it lies."""
        # A source that would teach a spurious feature counts less, but must still be fitted.
        light = constants.SOURCE_WEIGHT * max(self.labelling.linear, constants.SOURCE_WEIGHT)
        weights = torch.tensor([light] * len(self.source) + [1.0] * len(self.target))
        ridge = constants.SOURCE_WEIGHT * constants.RIDGE
        return Regression(torch.cat([self.source, self.target]), ridge, weights)

    @cached_property
    def likeness(self) -> Tensor:
        """From 0 to 1, between the target's first rows: those among which questions are chosen."""
        graph = self.labelling.graph
        x = torch.cat([graph.whitened[:_POOL], F.normalize(graph.smoothed[:_POOL])], 1)
        return (x @ x.T).div_(2).sub_(1).mul_(constants.LOCALITY).exp_()


@dataclass(frozen=True, eq=False)
class Fit:
    weight: Tensor
    bias: Tensor
    """With `weight`, the calibrated head on the raw vectors."""
    target: Tensor
    """The whole target's raw vectors."""
    sample: Sample
    given: Tensor
    posterior: Tensor
    """The class probabilities behind the head. Like `given`, for the sample's rows."""

    @cached_property
    def logits(self) -> Tensor:
        return self.target @ self.weight.T + self.bias

    @cached_property
    def probabilities(self) -> Tensor:
        return self.logits.softmax(1)

    @property
    def name_weight(self) -> float:
        return self.sample.labelling.name_weight

    @property
    def suggests_thorough(self) -> bool:
        """Many answers have not made the model good, so the vectors lack what parts the classes."""
        enough = int((self.given >= 0).sum()) >= max(_ENOUGH_ANSWERS, 2 * len(self.bias))
        return enough and self.signs(self.logits).accuracy < _STALLED

    def signs(self, logits: Tensor) -> Signs:
        """Of any network's logits for the whole target."""
        predicted = logits[self.sample.rows].argmax(1)
        return signs_of(self.sample.labelling, self.posterior, self.given, predicted)
