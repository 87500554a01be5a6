"""A student learns a teacher's answers, after Hinton, Vinyals and Dean, "Distilling the Knowledge
in a Neural Network", 2015. It adapts nothing, so it is not among the named methods."""

import torch.nn.functional as F
from torch import Tensor

from ida.methods.base import Batch, Losses, Method, MethodSettings, TrainingSet

MOST_TAUGHT = 20_000
"""More images would teach a student little, and its teacher would have to read them all."""


class Distillation(Method[MethodSettings]):
    """The labelled rows carry the teacher's classes, and `answers` has its probabilities for the
    target's rows."""

    name = "distillation"
    answers: Tensor

    def prepare(self, data: TrainingSet) -> None:
        self.register_buffer("answers", data.pseudo_labels_from(self.network), persistent=False)

    def losses(self, batch: Batch, progress: float) -> Losses:
        _, logits = self.network(batch.inputs)
        return {
            # An unsure teacher's probabilities are nearly flat, and alone would teach little.
            "class": batch.class_loss(logits),
            "soft_class": F.cross_entropy(logits[batch.size :], self.answers[batch.target_rows]),
        }
