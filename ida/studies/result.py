"""A study's stored run, and its scores. The target's labels are first read here."""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ida.data.domain import Domain
from ida.data.target_labels import UNKNOWN
from ida.errors import TrainingError
from ida.evidence.accuracy import EVALUATION_FORMAT
from ida.evidence.metrics import label_metrics
from ida.evidence.scoring import NothingToScore, score
from ida.models.model import Model, Scores
from ida.project.fitting.fitted import Fitted, Watch, fit
from ida.project.fitting.record import Record, RunFolder
from ida.project.fitting.run import Run


@dataclass(frozen=True, eq=False)
class Result:
    """What is measured is noted in the run's folder, so that a report fits nothing again."""

    run: Run
    target: Domain
    """The run's target, with whatever evaluation labels it has."""
    at_hand: Fitted | None = field(default=None, repr=False)

    @property
    def folder(self) -> RunFolder:
        return RunFolder.of(self.run)

    @cached_property
    def record(self) -> Record:
        run = self.run
        if record := self.folder.record():
            return record
        raise TrainingError(
            f"There is no result of {run.method} on {run.source.name}->{run.target.name}, seed "
            f"{run.seed}. Train it first, with `ida study`, or `dvc repro --force` under DVC."
        )

    @property
    def method(self) -> str:
        return self.record.chosen or self.run.method

    @cached_property
    def model(self) -> Model:
        return self.folder.load(self.run)

    def fitted(self) -> Fitted:
        """It never trains. Not kept, as a report holds hundreds of results."""
        _ = self.record
        return self.at_hand or fit(self.run)

    @property
    def outcomes(self) -> tuple[str, ...]:
        """What `labels` and `predicted` count in."""
        return (*self.run.classes, UNKNOWN) if self.run.unknown else self.run.classes

    @cached_property
    def labels(self) -> NDArray[np.int64]:
        """Each target sample's true class; -1 where it has none, or its label was trained on."""
        trained = [sample.key in self.run.labels.classes for sample in self.target.samples]
        return np.where(trained, -1, self.target.class_numbers(self.outcomes))

    @property
    def predicted(self) -> NDArray[np.int64]:
        return np.array(self._measured["predicted"])[np.argsort(self.run.target_order)]

    @property
    def metrics(self) -> dict[str, float | None]:
        """Rates in percent, None where there are no labels; then what needs no label."""
        return dict(self._measured["metrics"])

    def accuracy_on(self, domain: Domain) -> float:
        """In percent, on the labelled images of a domain that training never saw."""

        def measure() -> float:
            labelled = domain.take(row for row, s in enumerate(domain.samples) if s.label)
            return score(self.fitted().model, labelled, workspace=self.run.workspace).accuracy

        return self.folder.remember("accuracy", [EVALUATION_FORMAT, domain.digest], measure)

    @cached_property
    def _measured(self) -> dict[str, Any]:
        def measure() -> dict[str, Any]:
            fitted = self.fitted()
            predicted = fitted.decisions.classes[self.run.target_order].tolist()
            return {"metrics": self._on_labels(fitted) | fitted.metrics, "predicted": predicted}

        return self.folder.remember("result", [EVALUATION_FORMAT, self.target.digest], measure)

    def _on_labels(self, fitted: Fitted) -> dict[str, float | None]:
        rows = np.flatnonzero(self.labels >= 0)
        labelled, found = self.target.take(rows), None
        with suppress(NothingToScore):
            x, workspace = fitted.target_x[rows], self.run.workspace
            found = (
                score(fitted.model, labelled, vectors=x, workspace=workspace) if len(rows) else None
            )
        scores = Scores(*(part[rows] for part in fitted.scores))
        right = fitted.decisions.classes[rows] == self.labels[rows]
        papers = {"per_image_accuracy": 100 * float(right.mean())} if len(rows) else {}
        return label_metrics(found, labelled, scores, self.run.classes) | papers


def stored(run: Run, target: Domain, watch: Watch = None) -> Result:
    """Fit the run as a user would, unless its key is finished, and keep it."""
    folder = RunFolder.of(run)
    if folder.record():
        return Result(run, target)
    fitted = fit(run, watch=watch)
    with folder.lock():
        if not folder.record():
            fitted.keep(run)
    return Result(run, target, fitted)
