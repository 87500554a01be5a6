"""Scoring a finished run. The target's labels travel beside the run, and are first read here."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ida.analysis.calibration import calibration_error
from ida.data.domain import Domain
from ida.errors import TrainingError
from ida.models.saved import Decisions, Model, read_card
from ida.runs.record import Record
from ida.runs.run import Run
from ida.runs.train import finished


@dataclass(frozen=True, eq=False)
class Result:
    run: Run
    record: Record
    target: Domain
    """The run's target, with whatever evaluation labels it has."""

    @cached_property
    def model(self) -> Model:
        return self.run.saved_model()

    @cached_property
    def probabilities(self) -> NDArray[np.float32]:
        """A row for each of the target's samples, in the target's own order."""
        return self.run.folder.probabilities()[np.argsort(self.run.target_order)]

    @cached_property
    def decisions(self) -> Decisions:
        return read_card(self.run.folder.model).decide(self.probabilities)

    @cached_property
    def labels(self) -> NDArray[np.int64]:
        """Each target sample's true class, or -1 where it is not scored."""
        return self.target.class_numbers(self.run.classes)

    @cached_property
    def metrics(self) -> dict[str, float | None]:
        """Accuracies in percent, None where there are no labels; then the label-free scores."""
        scored, accuracy, error = self.labels >= 0, None, None
        if scored.any():
            correct = (self.decisions.classes == self.labels)[scored]
            accuracy = 100 * float(correct.mean())
            error = calibration_error(self.decisions.confidence[scored], correct)
        return {
            "source_accuracy": self.record.source_accuracy,
            "holdout_accuracy": self.record.holdout_accuracy,
            "target_accuracy": accuracy,
            "calibration_error": error,
            **self.record.scores,
        }

    def accuracy_on(self, domain: Domain) -> float:
        """In percent, on the labelled images of a domain that training never saw."""

        def measure() -> float:
            labels = domain.class_numbers(self.run.classes)
            decided = self.model.card.decide(self.model.probabilities(self.run.inputs(domain)))
            return 100 * float((decided.classes == labels)[labels >= 0].mean())

        return self.run.folder.remember("accuracy", domain.digest, measure)


def load_result(run: Run, target: Domain) -> Result:
    """For those who only read: it never trains."""
    if record := finished(run):
        return Result(run, record, target)
    raise TrainingError(
        f"There is no result of {run.method} on {run.source.name}->{run.target.name}, seed "
        f"{run.seed}. Train it first, with `ida study`, or `dvc repro --force` under DVC."
    )
