"""IDA with target labels from the target's own structure, and a cross-entropy on them.

IDA's labels come from the classifier that learned the source's spurious features, and share
its bias. docs/ida-plus.md gives the recipe.
"""

from typing import Annotated, Any, ClassVar

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveInt
from torch import Tensor

from ida.methods.base import Batch, Losses, MethodSettings, TrainingSet
from ida.methods.ida import Ida, IdaSettings


class IdaPlusSettings(IdaSettings):
    intervene: bool = True
    """False drops all of IDA's own losses, and leaves the two cross-entropies."""
    labellings: PositiveInt = 5
    """How often the target is labelled while the backbone trains. Frozen, once is enough."""
    warm_up: Annotated[float, Field(ge=0, lt=1)] = 0.3
    """The share of the run that a backbone from scratch spends as plain IDA."""


class IdaPlus(Ida):
    name = "ida-plus"
    version = 3
    citation = "IDA, with labels after Wang and Breckon, AAAI 2020"
    settings_type: ClassVar[type[MethodSettings]] = IdaPlusSettings
    variants: ClassVar[dict[str, dict[str, Any]]] = {
        **Ida.variants,
        "labels-only": {"intervene": False},
    }

    settings: IdaPlusSettings
    labels: Tensor
    labelled: Tensor
    """How many labellings are behind us."""

    def prepare(self, data: TrainingSet) -> None:
        super().prepare(data)
        self._start = 0.0 if data.pretrained else self.settings.warm_up
        self._labellings = self.settings.labellings if len(self.network.encoder) else 1
        self._warm = False
        self.register_buffer("labels", torch.zeros(len(data.target), dtype=torch.int64))
        self.register_buffer("labelled", torch.tensor(0))

    def before_step(self, data: TrainingSet, progress: float) -> None:
        self._warm = progress >= self._start
        due = 1 + int(self._labellings * (progress - self._start) / (1 - self._start))
        if self._warm and self.labelled < due:
            source, target = data.encode(self.network)
            seed = int(torch.randint(2**31, ()))
            self.labels.copy_(data.pseudo_labels_from(source, target, seed).argmax(1))
            self.labelled.fill_(due)

    def target_labels(self, batch: Batch, target_logits: Tensor) -> Tensor:
        if self._warm:
            return self.labels[batch.target_rows]
        return super().target_labels(batch, target_logits)

    def losses(self, batch: Batch, progress: float) -> Losses:
        if self.settings.intervene:
            terms, logits = self.terms(batch, progress)
        else:
            _, logits = self.network(batch.inputs)
            terms = {"class": F.cross_entropy(logits[: batch.size], batch.source_labels)}
        pseudo_labelled = F.cross_entropy(logits[batch.size :], self.labels[batch.target_rows])
        return {**terms, "target_class": pseudo_labelled * self._warm}
