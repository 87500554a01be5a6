"""The Prefect flows. Each is served under its own name, from `ida/train` to `ida/predict`."""

import asyncio
import logging
import re
from collections.abc import Callable
from datetime import UTC, datetime
from functools import wraps
from typing import TYPE_CHECKING, Annotated, Any

from prefect import Flow, flow
from prefect.runner import Runner
from prefect.states import Completed, Failed
from prefect.types.entrypoint import EntrypointType
from pydantic import Field

from ida.console import log, turn_telemetry_off
from ida.errors import IdaError, SettingsError
from ida.workspace import Workspace
from pipelines.liveness import alive
from pipelines.parameters import list_of, settings_of
from pipelines.tasks import hide_tracebacks_of_mistakes

if TYPE_CHECKING:
    from pipelines.job import Job

Names = list[str] | str | None
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Seeds = list[Seed] | str | Seed | None
Device = Annotated[str, Field(pattern=r"^(auto|cpu|mps|cuda(:[0-9]+)?)$")] | None
Count = Annotated[int, Field(ge=1)] | None

SERVING = "The deployments are being served."
_POLL_SECONDS = 2

hide_tracebacks_of_mistakes()


def as_flow(work: Callable[..., Any]) -> Flow[Any, Any]:
    """A flow whose death gets noticed, and which ends a user's mistake with one message."""

    @wraps(work)
    def run(*values: Any, **parameters: Any) -> Any:
        turn_telemetry_off()
        log.setLevel(logging.INFO)
        with alive(Workspace()):
            try:
                return work(*values, **parameters)
            except IdaError as error:
                return Failed(message=str(error))

    return flow(name="ida", description=(work.__doc__ or "").partition("\n")[0])(run)


def study_flow(steps: Callable[["Job"], None]) -> Flow[Any, Any]:
    """Make a flow of `steps`, with the flat parameters that all the flows share."""

    def run(
        study: str | None = None,
        tasks: Names = None,
        methods: Names = None,
        seeds: Seeds = None,
        device: Device = None,
        settings: Names = None,
        workers: Count = None,
        scheduler: str | None = None,
    ) -> None:
        """Do the steps. Prefect reads the help below only after such a first line.

        Args:
            study: A built-in study or one of params.yaml. Unset: the one that params.yaml names.
            tasks: Only these of the study's tasks, such as amazon->webcam.
            methods: These methods in place of the study's.
            seeds: These seeds in place of the study's, such as [0, 1], or 0 for that seed alone.
            device: auto, cpu, mps, cuda or cuda:N.
            settings: Any other settings, such as steps=300 about="a blood cell".
            workers: Local Dask workers. Unset: one for each GPU, or else for each core.
            scheduler: The address of a Dask scheduler to use, such as tcp://10.0.0.1:8786.
        """
        from pipelines.job import Job  # imports torch, which serving the flows does not need

        chosen = {"tasks": list_of(tasks), "methods": list_of(methods), "seeds": list_of(seeds)}
        changes = settings_of(settings) | {key: value for key, value in chosen.items() if value}
        with Job(study, changes, device, workers, scheduler) as job:
            steps(job)
            job.publish(steps.__name__)

    # A deployment finds its flow again by this name.
    run.__name__ = run.__qualname__ = steps.__name__
    return as_flow(run).with_options(description=steps.__doc__)


@study_flow
def train(job: "Job") -> None:
    """Train a study's runs, and register a candidate for each source and target."""
    job.run(job.plain_runs())
    job.register()


@study_flow
def evaluate(job: "Job") -> None:
    """Tabulate the accuracies and label-free scores of a study's runs, and register nothing."""
    job.run(job.plain_runs())


@study_flow
def analyse(job: "Job") -> None:
    """Measure the A-distance and the joint error."""
    job.run(job.bound_runs())


@study_flow
def generalize(job: "Job") -> None:
    """Run the generalization tests: unseen domains, mixed targets and coloured domains."""
    job.run(job.plain_runs("generalization", "agnostic", "colored"))


@study_flow
def study(job: "Job") -> None:
    """Train, analyse and report a whole study, and register its candidates."""
    job.run(job.plan.runs)
    job.report()
    job.register()


@as_flow
def refresh(
    name: str,
    images: str,
    check_set: str | None = None,
    labels: str | None = None,
    min_accuracy: float | None = None,
    settings: Names = None,
    unmeasured: bool = False,
) -> Any:
    """Test new images for drift, adapt to them, and keep the better model.

    Args:
        name: The registered model, or the folder of a project.
        images: Today's images: a folder, a list, a table or a feature file.
        check_set: Labelled images of the new kind, for the promotion check.
        labels: Target labels to train on.
        min_accuracy: Your own floor on the check set, in percent.
        settings: Any settings of `ida adapt`, each as KEY=VALUE.
        unmeasured: With nothing to measure on, let the label-free checks promote it.
    """
    from ida.actions.refresh import refresh_registered  # imports torch, as `Job` does

    given = settings_of(settings)
    options: dict[str, Any] = {
        "check_set": check_set,
        "labels": labels,
        "min_accuracy": min_accuracy,
        "unmeasured": unmeasured,
    }
    for key in given.keys() & {"name", "images", "out", *options}:
        raise SettingsError(f"'{key}' is not a setting. Give it as a parameter, or leave it out.")
    folder = re.sub(r"[^\w-]", "_", name)
    out = Workspace().reports("refresh") / folder / f"{datetime.now(UTC):%Y-%m-%d-%H%M%S}"
    done = refresh_registered(name, images, out, **options, **given)
    said = list(done.why)
    if done.adaptation and (uri := done.adaptation.registered):
        outcome = "not promoted, as there is no check set and `unmeasured` is not set"
        said.append(f"{uri} was {done.decision.outcome if done.decision else outcome}.")
    for line in [*said, *(done.decision.why if done.decision else ())]:
        log.info(line)
    message = " ".join([*said, f"See {out}."] if out.exists() else said)
    return Failed(message=message) if done.refuted else Completed(message=message)


@as_flow
def predict(
    model: str,
    images: Names,
    out: str,
    workers: Count = None,
    scheduler: str | None = None,
    skip_unreadable: bool = False,
    details: bool = False,
    device: Device = None,
) -> Any:
    """Classify images, and write a row for each. A run that died goes on where it stopped.

    Args:
        model: A project, a model's folder, or models:/NAME@ALIAS.
        images: Folders, lists or tables, on a disk or in a bucket.
        out: The .csv or .parquet file to write, on a disk or in a bucket.
        workers: The processes of this machine that read the images.
        scheduler: The address of a Dask cluster that reads them.
        skip_unreadable: Go on without the images that cannot be read.
        details: Add the runner-up, the unfamiliarity and all probabilities.
        device: auto, cpu, mps, cuda or cuda:N.
    """
    from ida.actions import predict as predicting  # imports torch, as `Job` does

    how: dict[str, Any] = {"workers": workers, "scheduler": scheduler, "device": device or "auto"}
    how |= {"skip_unreadable": skip_unreadable, "details": details}
    done = predicting.predict(model, images or (), out, **how)
    return Completed(message=f"Wrote {done.counts.total():,} rows to {out}.")


FLOWS: tuple[Flow[Any, Any], ...] = (train, evaluate, analyse, generalize, study, refresh, predict)


def serve_all() -> None:
    runner = Runner(pause_on_shutdown=False, query_seconds=_POLL_SECONDS)
    for served in FLOWS:
        deployment: Any = served.to_deployment(
            served.fn.__name__, entrypoint_type=EntrypointType.MODULE_PATH
        )
        runner.add_deployment(deployment)
    print(SERVING, flush=True)
    asyncio.run(runner.start())
