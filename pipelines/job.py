"""What one flow run does with a study: pick its runs, have them done, and show the outcome."""

import os
import re
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

from prefect import runtime
from prefect.artifacts import create_link_artifact, create_table_artifact
from prefect.utilities.urls import url_for

from ida.console import log
from ida.encoders.devices import find_device
from ida.errors import SettingsError
from ida.files import digest_of
from ida.studies.analyses import analyse_run
from ida.studies.candidates import candidate_runs, register_candidate
from ida.studies.plan import plan_study
from ida.studies.planned_run import PlannedRun
from ida.studies.results import metrics_of, results_of, summary, write_rows
from ida.studies.stages import AFTER_TRAINING, BEFORE_TRAINING, features
from ida.studies.workers import failures_among, pending, raise_failures, worker_count
from ida.tracking.entries import close_abandoned
from ida.tracking.store import is_served, tracking_uri
from pipelines.cluster import Cluster, in_the_flow
from pipelines.tasks import MLFLOW_UI, as_task


class Job(ExitStack):
    def __init__(
        self,
        study: str | None,
        changes: dict[str, Any],
        device: str | None,
        workers: int | None,
        scheduler: str | None,
    ) -> None:
        super().__init__()
        how = {key: value for key, value in {"device": device, "workers": workers}.items() if value}
        self.plan = plan_study(study, changes | how)
        find_device(self.plan.settings.device)
        close_abandoned(self.plan.workspace)
        self.callback(close_abandoned, self.plan.workspace)
        self._changes = changes
        self._cluster = Cluster(worker_count(self.plan, runs_per_gpu=1), scheduler, self)
        self._runs: Sequence[PlannedRun] = ()
        self._candidates: Sequence[PlannedRun] = ()
        self._failures: dict[str, str] = {}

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
        plan = replace(self.plan, runs=tuple(runs))
        for stage in BEFORE_TRAINING:
            if stage is features:
                self._cluster.extract(plan)
            as_task(stage.__name__, partial(stage, plan))
        self._execute(runs)

    def report(self) -> None:
        """A study that the parameters have changed gets its own folder, beside the real one's."""
        if self._failures:
            return
        plan = self.plan
        if self._changes:
            plan = replace(plan, name=f"{plan.name}-{digest_of(self._changes)[:8]}")
        for stage in AFTER_TRAINING:
            stage(plan)

    def register(self) -> None:
        """A task with a failed run gets no candidate: the choice would be among fewer methods."""
        failed = {(p.task.data, p.task.name) for p in self._runs if p.name in self._failures}
        whole = (p for p in self._runs if (p.task.data, p.task.name) not in failed)
        self._candidates = candidate_runs(whole)
        self._execute(self._candidates)
        table = []
        for planned in self._finished(self._candidates):
            uri = as_task("register", partial(register_candidate, planned))
            log.info("Registered %s: %s.", uri, planned.method)
            table.append({"model": uri, "method": planned.method, "mlflow": _page_of(planned)})
        if table:
            create_table_artifact(table, "candidates", "The registered versions")

    def publish(self, flow: str) -> None:
        """Show what did finish, and then fail if anything did not."""
        if done := self._finished(self._runs):
            results = results_of(done)
            path = self.plan.workspace.reports(self.plan.name) / "flows" / f"{flow}.csv"
            write_rows(results, path)
            table = [{**p.identity, **metrics_of(p), "mlflow": _page_of(p)} for p in done]
            create_table_artifact(table, f"{flow}-results", f"The runs of {self.plan.name}")
            log.info("Results: %s\n\n%s", path, summary(results))
        raise_failures(self._failures, len(self._runs) + len(self._candidates))

    def _finished(self, runs: Sequence[PlannedRun]) -> list[PlannedRun]:
        return [planned for planned in runs if planned.name not in self._failures]

    def _execute(self, runs: Sequence[PlannedRun]) -> None:
        todo = {planned.name: planned for planned in pending(runs)}
        done = [planned for planned in runs if planned.name not in todo]
        log.info("%d runs, %d of them done before.", len(runs), len(done))
        ended = chain(in_the_flow(_do, done), self._cluster.run(_do, list(todo.values())))
        self._failures |= failures_among(ended, "Runs", len(runs))


def _do(planned: PlannedRun) -> None:
    """Train and analyse a run, and link its pages in MLflow and Prefect to each other."""
    tags = {
        "prefect.flow_run_id": str(runtime.flow_run.id),
        "prefect.task_run_id": str(runtime.task_run.id),
    }
    if page := url_for("flow-run", runtime.flow_run.id):
        # MLflow shows this tag as the run's description, where the link can be clicked.
        tags |= {"prefect.url": page, "mlflow.note.content": f"[The flow run in Prefect]({page})"}
    planned.execute(tags)
    analyse_run(planned)
    if (link := _page_of(planned)).startswith("http"):
        # Prefect's pages name an artifact by its key, which takes few kinds of character.
        key = re.sub("[^a-z0-9]+", "-", f"mlflow {planned.name}".lower())
        create_link_artifact(link, "The run in MLflow", key, "The run's metrics and settings")


def _page_of(planned: PlannedRun) -> str:
    """The run's page in MLflow, or its id where no address is known."""
    workspace = planned.run.workspace
    logged = planned.entry.find()
    site = tracking_uri(workspace) if is_served(workspace) else os.environ.get(MLFLOW_UI)
    if not logged or not site:
        return logged.run_id if logged else ""
    scheme, _, rest = site.rstrip("/").partition("://")
    site = f"{scheme}://{rest.rpartition('@')[2]}"  # without any password
    return f"{site}/#/experiments/{logged.experiment_id}/runs/{logged.run_id}"
