"""An earlier model's head, as the start of a fit that has only its summary for a source.

The summary keeps little of what answers have taught, and the head keeps all of it.
"""

from dataclasses import replace
from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor

from ida.adapting import constants
from ida.adapting.subset import Subset


class Parent(NamedTuple):
    weight: Tensor
    bias: Tensor
    """With `weight`, the calibrated head on the raw vectors."""
    has_drifted: bool
    """Whether the target is unlike the images that it was adapted to."""

    def relabelled(self, sample: Subset, x: Tensor) -> Subset:
        """`x` has the sample's raw vectors. Only after drift has its own labelling a say."""
        labelling = sample.labelling
        logits = F.linear(x, self.weight, self.bias)[:, labelling.classes]
        if self.has_drifted:
            logits = constants.PARENT * (logits - logits.mean(0)) + sample.belief * labelling.logits
        # A prior is the logits times the belief in them, and these are calibrated already.
        belief = replace(sample, labelling=labelling._replace(logits=logits)).belief
        return replace(sample, labelling=labelling._replace(logits=logits / belief))

    def head(self, x: Tensor, class_count: int) -> tuple[Tensor, Tensor]:
        """Scaled as a regression on its own labels of `x` would be. New classes get zeros."""
        weight = self.weight - self.weight.mean(0)
        bias = self.bias - self.bias.mean()
        logits = F.linear(x, weight, bias)
        scale = constants.SHARPNESS * logits.amax(1).sum() / logits.square().sum().clamp_min(1e-12)
        bias = scale * bias + constants.SHARPNESS / len(bias)
        new = class_count - len(bias)
        return F.pad(scale * weight, (0, 0, 0, new)), F.pad(bias, (0, new))
