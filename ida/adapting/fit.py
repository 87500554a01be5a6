"""A fitted head, with what questions, the verdict and the warnings need to know of it."""

from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from ida.adapting.sample import Sample
from ida.adapting.signs import Signs, signs_of

_ENOUGH_ANSWERS, _STALLED = 30, 85.0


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
