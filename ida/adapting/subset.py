"""The rows that a fit works on, and all that is known of them before any answer."""

from dataclasses import dataclass
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from ida.adapting import constants
from ida.adapting.labeller import Labelling
from ida.adapting.space import Space
from ida.adapting.strangeness import strangeness

_POOL = 4096


@dataclass(frozen=True, eq=False)
class Subset:
    space: Space
    source: Tensor
    labels: Tensor
    target: Tensor
    rows: Tensor
    """Where the target's rows stand in the whole target. Their order is random."""
    labelling: Labelling
    names_alone: bool
    set_aside: Tensor
    """The rows that seem to be of no known class, and so did not steer the others' logits."""
    whole: "Subset | None" = None
    """Where some are set aside: the sample as it was before."""

    @cached_property
    def belief(self) -> float:
        """From 0 to 1: how far the labelling's support lies above chance, and a little at least."""
        classes = self.labelling.classes
        logits = self.labelling.logits
        support = self.labelling.support(classes[logits.argmax(1)], ~self.set_aside)
        return max((len(classes) * support - 1) / max(1, len(classes) - 1), 1 / len(logits))

    @cached_property
    def strangeness(self) -> Tensor:
        return self.whole.strangeness if self.whole else strangeness(self.labelling, self.labels)

    @cached_property
    def likeness(self) -> Tensor:
        """From 0 to 1, between the target's first rows: those among which questions are chosen."""
        graph = self.labelling.graph
        x = torch.cat([graph.whitened[:_POOL], F.normalize(graph.smoothed[:_POOL])], 1)
        return (x @ x.T).sub_(2).mul_(constants.LOCALITY).exp_()
