"""What one flow run does with a study: pick its runs, have them done, and show the outcome."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, Self

from prefect.artifacts import create_table_artifact

from ida.console import log, turn_telemetry_off
from ida.data.spreadsheet import write_csv
from ida.encoders.devices import find_device
from ida.errors import SettingsError
from ida.files import digest_of
from ida.studies.candidates import candidate_runs, register_candidate
from ida.studies.plan import Plan, PlannedRun, plan_study
from ida.studies.preparation import missing_features
from ida.studies.results import Row, summary
from ida.studies.stages import STAGES, run_stages
from ida.studies.workers import Executor, in_this_process, pending, worker_count
from ida.tracking.entries import close_abandoned
from pipelines.cluster import Cluster
from pipelines.parameters import list_of, settings_of
from pipelines.tasks import Outcome, as_task, run_here


class Job(ExitStack):
    def __init__(
        self,
        study: str | None,
        selection: Mapping[str, Any],
        settings: Sequence[str] | str | None,
        device: str | None,
        workers: int | None,
        scheduler: str | None,
    ) -> None:
        super().__init__()
        turn_telemetry_off()
        log.setLevel(logging.INFO)
        chosen = {key: listed for key, typed in selection.items() if (listed := list_of(typed))}
        self._changes = settings_of(settings) | chosen
        how = {key: value for key, value in {"device": device, "workers": workers}.items() if value}
        self.plan = plan_study(study, self._changes | how)
        find_device(self.plan.settings.device)
        self._cluster = Cluster(worker_count(self.plan, runs_per_gpu=1), scheduler, self)
        self._executor = Executor[Outcome]()
        self._registered: list[dict[str, str]] = []
        self._runs: Sequence[PlannedRun] = ()

    def __enter__(self) -> Self:
        close_abandoned(self.plan.workspace)
        self.callback(close_abandoned, self.plan.workspace)
        return super().__enter__()

    def plain_runs(self, *experiments: str) -> list[PlannedRun]:
        """The runs of these experiments, or of all, without their analyses."""
        runs = [p for p in self.plan.runs if not experiments or p.experiment in experiments]
        if not runs:
            raise SettingsError(
                f"No chosen run of '{self.plan.name}' is in the experiments "
                f"{', '.join(experiments)}. Add one of those to the study, or choose other tasks."
            )
        return [replace(planned, analyses=frozenset()) for planned in runs]

    def bound_runs(self) -> list[PlannedRun]:
        """The tasks that were named; else those that the study lists under `bound`; else all."""
        listed = [p for p in self.plan.runs if "bound" in p.analyses]
        runs = self.plan.runs if "tasks" in self._changes or not listed else listed
        return [replace(planned, analyses=frozenset(["bound"])) for planned in runs]

    def run(self, runs: Sequence[PlannedRun]) -> None:
        """The study's stages up to its training, with the features and the runs on the workers."""
        self._runs = runs
        retried = {name: partial(_stage_as_task, name) for name in STAGES}
        own = retried | {"features": self._features, "train": lambda _: self._execute(runs)}
        run_stages(replace(self.plan, runs=tuple(runs)), "download", "train", **own)

    def _features(self, plan: Plan) -> None:
        self._cluster.extract(missing_features(plan))
        _stage_as_task("features", plan)

    def register(self) -> None:
        """A task with a failed run gets no candidate: the choice would be among fewer methods."""
        outcomes, failures = self._executor.outcomes, self._executor.failures
        failed = {planned.task for planned in self._runs if planned.name in failures}
        chosen = candidate_runs(p for p in self._runs if p.task not in failed)
        self._execute(chosen)
        for planned in (planned for planned in chosen if planned.name in outcomes):
            uri = as_task("register", partial(register_candidate, planned))
            log.info("Registered %s: %s.", uri, planned.method)
            link = outcomes[planned.name].link
            self._registered.append({"model": uri, "method": planned.method, "mlflow": link})

    def report(self) -> None:
        """A study that the parameters have changed gets its own folder, beside the real one's."""
        if self._executor.failures:
            return
        plan = self.plan
        if self._changes:
            plan = replace(plan, name=f"{plan.name}-{digest_of(self._changes)[:8]}")
        run_stages(plan, first="analyse")

    def publish(self, flow: str) -> None:
        """Show what did finish, and then fail if anything did not."""
        outcomes = self._executor.outcomes
        done = [outcomes[p.name] for p in self._runs if p.name in outcomes]
        if rows := [row for outcome in done for row in outcome.rows]:
            path = self.plan.workspace.reports(self.plan.name) / "flows" / f"{flow}.csv"
            write_csv(path, Row._fields, rows)
            table = [_table_line(outcome) for outcome in done]
            create_table_artifact(table, f"{flow}-results", f"The runs of {self.plan.name}")
            log.info("Results: %s\n\n%s", path, summary(rows))
        if self._registered:
            create_table_artifact(self._registered, "candidates", "The registered versions")
        self._executor.raise_failures()

    def _execute(self, runs: Sequence[PlannedRun]) -> None:
        todo = {planned.name: planned for planned in pending(runs)}
        done = [planned for planned in runs if planned.name not in todo]
        log.info("%d runs, %d of them done before.", len(runs), len(done))
        ended = chain(in_this_process(run_here, done), self._cluster.run(list(todo.values())))
        self._executor.run(ended, "Runs", len(runs))


def _stage_as_task(name: str, plan: Plan) -> None:
    def stage() -> None:
        STAGES[name](plan)

    as_task(name, stage)


def _table_line(outcome: Outcome) -> dict[str, Any]:
    head = dict(zip(Row._fields[:4], outcome.rows[0], strict=False))
    return {**head, **{row.metric: row.value for row in outcome.rows}, "mlflow": outcome.link}
