"""One run of a study: fitting it once, tracking it, and reading what it left."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ida.data.domain import Domain
from ida.errors import TrainingError
from ida.evidence.accuracy import EVALUATION_FORMAT
from ida.fitting.fitted import Fitted, fit, stored
from ida.fitting.fitters import Watch
from ida.fitting.record import Record, RunFolder
from ida.fitting.run import Run
from ida.fitting.settings import RunSettings
from ida.fitting.tracked import running
from ida.studies.few_labels import asked_labels, labels_of
from ida.studies.measures import accuracy_on, measure, named_pairs
from ida.studies.tasks import Task
from ida.tracking.entries import Entry

RUN_COLUMNS = ("experiment", "task", "method", "seed")


@dataclass(frozen=True)
class PlannedRun:
    """What is measured is noted in the run's folder, so that a report fits nothing again."""

    study: str
    experiment: str
    task: Task
    method: str
    settings: RunSettings
    analyses: frozenset[str] = frozenset()
    """Any of `bound`, `embed` and `explain`."""

    @property
    def identity(self) -> dict[str, object]:
        """The first columns of a table of runs."""
        values = self.experiment, self.task.name, self.method, self.task.seed
        return dict(zip(RUN_COLUMNS, values, strict=True))

    @property
    def name(self) -> str:
        return f"{self.experiment} {self.task.name} {self.method} seed {self.task.seed}"

    @property
    def target(self) -> Domain:
        """With its labels, which go to evaluation alone."""
        return self.task.domains[1]

    @cached_property
    def run(self) -> Run:
        source, target = self.task.domains
        workspace = self.task.loader.workspace
        run = Run(
            source, target.unlabelled(), self.method, self.task.seed, self.settings, workspace
        )
        count, at_random = labels_of(self.task.shift)
        return run.with_labels(asked_labels(run, target, count, at_random)) if count else run

    def __getstate__(self) -> dict[str, Any]:
        # A worker makes the run anew, as it resolves its settings for the device that it finds.
        return {name: value for name, value in vars(self).items() if name != "run"}

    @property
    def folder(self) -> RunFolder:
        return RunFolder.of(self.run)

    @property
    def entry(self) -> Entry:
        """The run's place in MLflow. Two studies that share a run each list it."""
        about = [self.run.key, self.method, self.target.digest, self.task.name]
        return Entry(self.run.workspace, self.study, about)

    def is_done(self) -> bool:
        return self.folder.record() is not None and self.entry.is_finished()

    def execute(self, tags: Mapping[str, str] | None = None) -> None:
        """Fit the run unless its key is finished, score it, and track it."""
        entry = self.entry
        tags = {"experiment": self.experiment, **(tags or {})}
        with entry.lock():
            if entry.is_finished():
                entry.log_metrics(self.metrics(self._fit_if_new()))
                entry.add_tags(tags)  # a run keeps its link to the flow that trained it
                return
            tags["reused"] = str(self.folder.record() is not None).lower()
            with running(entry, self.run, self.task.name, tags) as losses:
                fitted = self._fit_if_new(lambda history: losses.log(history.losses))
                record = self.record()
                losses.log(record.history.losses, now=True)
                entry.log_metrics({**self.metrics(fitted), "seconds": record.seconds})
                entry.add_tags({"chosen": record.chosen} if record.chosen else {})
                entry.log_folder(self.folder.model, "model")

    def _fit_if_new(self, watch: Watch = None) -> Fitted | None:
        return None if self.folder.record() else stored(self.run, watch)

    def record(self) -> Record:
        if record := self.folder.record():
            return record
        raise TrainingError(
            f"There is no result of {self.method} on {self.task.name}, seed {self.task.seed}. "
            "Train it first, with `ida study`, or `dvc repro --force` under DVC."
        )

    def fitted(self) -> Fitted:
        """It never trains. Not kept, as a study holds hundreds of runs."""
        self.record()
        return fit(self.run)

    def metrics(self, fitted: Fitted | None = None) -> dict[str, float | None]:
        """Rates in percent, then what needs no label. A fit that is at hand spares loading it."""
        metrics = self._measured(fitted)["metrics"]
        if unseen := self.task.unseen_domain:
            about = [EVALUATION_FORMAT, unseen.digest]
            metrics["unseen_accuracy"] = self.folder.remember(
                "accuracy", about, lambda: accuracy_on(fitted or self.fitted(), unseen)
            )
        return metrics

    def true_and_predicted(self) -> list[tuple[str, str]]:
        return named_pairs(self.run, self.target, self._measured()["predicted"])

    def _measured(self, fitted: Fitted | None = None) -> dict[str, Any]:
        about = [EVALUATION_FORMAT, self.target.digest]
        return self.folder.remember(
            "result", about, lambda: measure(fitted or self.fitted(), self.target)
        )
