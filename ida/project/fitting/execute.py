"""One run from start to end. DVC, Prefect and the command line all call `execute`."""

from collections.abc import Mapping

from ida.data.domain import Domain
from ida.project.fitting.evaluate import Result
from ida.project.fitting.run import Run
from ida.project.fitting.train import finished, train
from ida.tracking.entries import Entry


def entry_of(run: Run, target: Domain, study: str, task: str) -> Entry:
    """The run's place in MLflow. Two studies that share a run each list it."""
    identity = [run.key, run.method, target.digest, task]
    return Entry(run.workspace, study, identity)


def is_done(run: Run, target: Domain, study: str, task: str) -> bool:
    return finished(run) is not None and entry_of(run, target, study, task).is_finished()


def lineage(run: Run, study: str, task: str) -> dict[str, str]:
    return {
        "study": study,
        "task": task,
        "method": run.method,
        "seed": str(run.seed),
        "run_key": run.key,
        "source_digest": run.source.digest,
        "target_digest": run.target.content_digest,
        "weights_digest": "+".join(b.spec.digest or "none" for b in run.backbones) or "none",
    }


def execute(
    run: Run, target: Domain, study: str, task: str, tags: Mapping[str, str] | None = None
) -> Result:
    """Train unless the key is finished, evaluate, and track. `target` has the evaluation labels."""
    entry = entry_of(run, target, study, task)
    with entry.lock():
        if entry.is_finished():
            result = Result(run, train(run), target)
            entry.log_metrics(result.metrics)
            entry.add_tags(tags or {})  # a run keeps its link to the flow that trained it
            return result
        reused = str(finished(run) is not None).lower()
        described = {**lineage(run, study, task), "reused": reused, **(tags or {})}
        settings = {**run.resolved, "method": run.method, "seed": run.seed}
        with entry.running(f"{task} {run.method} seed {run.seed}", described, settings) as losses:
            result = Result(run, train(run, lambda history: losses.log(history.losses)), target)
            losses.log(result.record.history.losses, now=True)
            entry.log_metrics({**result.metrics, "seconds": result.record.seconds})
            if result.method != run.method:
                entry.log(tags={"chosen": result.method})
            entry.log_folder(run.folder.model, "model")
        return result
