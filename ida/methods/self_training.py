"""Self-training: a cross-entropy on the source's labels, and one on the target's pseudo-labels.

The pseudo-labels come from the target's own structure and the classes' names, and not from the
network, which would hand on its own bias. docs/paper.md gives the recipe.
"""

import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor, nn

from ida.adapting import LABELLING_VERSION
from ida.methods.base import Batch, Losses, Method, MethodSettings, Share, TrainingSet
from ida.models.network import Network


class SelfTrainingSettings(MethodSettings):
    labellings: PositiveInt = 5
    """How often the target is labelled while the backbone trains. Frozen, once is enough."""
    warm_up: Share = 0.7
    """The share of the run that a backbone from scratch spends without pseudo-labels."""


class PseudoLabelLoss(nn.Module):
    """Holds the target's pseudo-labels, and makes them anew at even intervals."""

    probabilities: Tensor
    labelled: Tensor
    """How many labellings are behind us."""

    def __init__(self, settings: SelfTrainingSettings, network: Network, data: TrainingSet) -> None:
        super().__init__()
        self._start = 0.0 if data.pretrained else settings.warm_up
        self._labellings = settings.labellings if len(network.encoder) else 1
        self.warm = False
        self.register_buffer("probabilities", torch.zeros(len(data.target), network.class_count))
        self.register_buffer("labelled", torch.tensor(0))
        # Read from the device once after a start or a resume, and not in every step.
        self._done: int | None = None

    def refresh(self, network: Network, data: TrainingSet, progress: float) -> None:
        self.warm = progress >= self._start
        due = 1 + int(self._labellings * (progress - self._start) / (1 - self._start))
        self._done = int(self.labelled) if self._done is None else self._done
        if self.warm and self._done < due:
            pseudo_labels = data.pseudo_labels_from(network, int(torch.randint(2**31, ())))
            self.probabilities.copy_(pseudo_labels)
            self.labelled.fill_(due)
            self._done = due

    def forward(self, logits: Tensor, rows: Tensor) -> Tensor:
        """0 before the first labelling."""
        return F.cross_entropy(logits, self.probabilities[rows])


class SelfTraining(Method[SelfTrainingSettings]):
    name = "self-training"
    version = LABELLING_VERSION
    citation = "Pseudo-labels after Wang and Breckon, AAAI 2020, with a probe and the class names"
    settings_type = SelfTrainingSettings
    standardises = True

    def prepare(self, data: TrainingSet) -> None:
        self.pseudo_labels = PseudoLabelLoss(self.settings, self.network, data)

    def before_step(self, data: TrainingSet, progress: float) -> None:
        self.pseudo_labels.refresh(self.network, data, progress)

    def losses(self, batch: Batch, progress: float) -> Losses:
        _, logits = self.network(batch.inputs)
        return {
            "class": batch.class_loss(logits),
            "target_class": self.pseudo_labels(logits[batch.size :], batch.target_rows),
        }
