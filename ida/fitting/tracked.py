"""A run's entry in MLflow. Nothing is imported of MLflow until there is something to write."""

from collections.abc import Mapping
from contextlib import AbstractContextManager

from ida.fitting.fitted import Fitted
from ida.fitting.run import Run
from ida.tracking.entries import Entry, LossLogger
from ida.workspace import Workspace

Tags = Mapping[str, str] | None
Metrics = Mapping[str, float | None]


def lineage(run: Run, experiment: str, task: str) -> dict[str, str]:
    digests = (backbone.spec.digest or "none" for backbone in run.encoder.backbones)
    return {
        "study": experiment,
        "task": task,
        "method": run.method,
        "seed": str(run.seed),
        "run_key": run.key,
        "source_digest": run.source.digest,
        "target_digest": run.target.content_digest,
        "weights_digest": "+".join(digests) or "none",
    }


def running(entry: Entry, run: Run, task: str, tags: Tags) -> AbstractContextManager[LossLogger]:
    """Enter it with the entry's lock held."""
    described = {**lineage(run, entry.experiment, task), **(tags or {})}
    settings = {**run.resolved, "method": run.method, "seed": run.seed}
    return entry.running(f"{task} {run.method} seed {run.seed}", described, settings)


def track(
    fitted: Fitted,
    experiment: str,
    task: str,
    workspace: Workspace,
    metrics: Metrics,
    tags: Tags = None,
) -> Entry:
    """Log the run once. Later calls add the metrics that are new or have changed."""
    run = fitted.run
    entry = Entry(workspace, experiment, [run.key, run.method, task])
    chosen = {"chosen": fitted.method} if fitted.method != run.method else {}
    with entry.lock():
        if not entry.is_finished():
            with running(entry, run, task, {**chosen, **(tags or {})}) as losses:
                losses.log(fitted.history.losses, now=True)
                entry.log_metrics({"seconds": fitted.seconds})
        entry.log_metrics(metrics)
        entry.add_tags(tags or {})
    return entry
