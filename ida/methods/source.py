"""Source only: the baseline that every method must beat."""

from ida.methods.base import Batch, Losses, Method, MethodSettings


class SourceOnly(Method[MethodSettings]):
    name = "source"
    citation = "No adaptation: the target is never read"

    def losses(self, batch: Batch, progress: float) -> Losses:
        _, logits = self.network(batch.inputs[: batch.size])
        return {"class": batch.class_loss(logits)}
