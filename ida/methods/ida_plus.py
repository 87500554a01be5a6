"""IDA with the pseudo-labels of self-training in place of its own, and a cross-entropy on them.

IDA's labels come from the classifier that learned the source's spurious features, and share
its bias. docs/paper.md gives the recipe.
"""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from ida.adapting import LABELLING_VERSION
from ida.methods.base import Batch, Losses, TrainingSet
from ida.methods.ida import Ida, IdaSettings
from ida.methods.self_training import PseudoLabelLoss, SelfTrainingSettings


class IdaPlusSettings(SelfTrainingSettings, IdaSettings):
    intervene: bool = True
    """False drops all of IDA's own losses, and leaves the two cross-entropies."""
    recolour: Annotated[float, Field(ge=0, le=1)] = 0.85
    """The share of images that take another's colour, where a backbone starts from scratch."""


def recoloured(images: Tensor, donors: Tensor) -> Tensor:
    """Each image's shading in its donor's mean colour, as bytes of the shape (N, H, W, 3)."""
    shading = images.float().amax(3, keepdim=True)
    colours = donors.float().mean((1, 2), True)
    return (shading * (colours + 1) / (colours.amax(3, keepdim=True) + 1)).round().byte()


class IdaPlus(Ida):
    name = "ida-plus"
    version = 3 + LABELLING_VERSION
    citation = "IDA, with the pseudo-labels of self-training"
    settings_type = IdaPlusSettings
    variants = {
        **Ida.variants,
        "labels-only": {"intervene": False},
    }
    standardises = True

    settings: IdaPlusSettings

    def prepare(self, data: TrainingSet) -> None:
        super().prepare(data)
        self.pseudo_labels = PseudoLabelLoss(self.settings, self.network, data)
        self._recolours = bool(data.pixels and not data.pretrained and self.settings.recolour)

    def before_step(self, data: TrainingSet, progress: float) -> None:
        self.pseudo_labels.refresh(self.network, data, progress)

    def target_labels(self, batch: Batch, target_logits: Tensor) -> Tensor:
        if self.pseudo_labels.warm:
            return self.pseudo_labels.probabilities[batch.target_rows].argmax(1)
        return super().target_labels(batch, target_logits)

    def losses(self, batch: Batch, progress: float) -> Losses:
        if self._recolours:
            # With nothing pretrained, a colour that gives the label away is all that is learned,
            # and no pseudo-label can undo that. So intervene on it, with the target's colours.
            inputs = batch.inputs
            device = batch.inputs.device
            donors = inputs[torch.randint(batch.size, len(inputs), [len(inputs)], device=device)]
            chosen = torch.rand(len(inputs), 1, 1, 1, device=device) < self.settings.recolour
            batch = batch._replace(inputs=recoloured(inputs, donors).where(chosen, inputs))
        if self.settings.intervene:
            terms, logits = self.terms(batch, progress)
        else:
            _, logits = self.network(batch.inputs)
            terms = {"class": batch.class_loss(logits)}
        target_class = self.pseudo_labels(logits[batch.size :], batch.target_rows)
        return {**terms, "target_class": target_class}
