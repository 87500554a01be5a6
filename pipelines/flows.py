"""The Prefect flows. Each is served under its own name, from `ida/train` to `ida/refresh`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

from prefect import Flow, flow, serve
from prefect.states import Completed, Failed
from prefect.types.entrypoint import EntrypointType
from pydantic import Field

from ida.errors import IdaError
from ida.workspace import Workspace
from pipelines.liveness import alive
from pipelines.tasks import hide_tracebacks_of_mistakes

if TYPE_CHECKING:
    from pipelines.job import Job

Names = list[str] | str | None
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Seeds = list[Seed] | str | Seed | None
Device = Annotated[str, Field(pattern=r"^(auto|cpu|mps|cuda(:[0-9]+)?)$")] | None
Count = Annotated[int, Field(ge=1)] | None

_POLL_SECONDS = 2

hide_tracebacks_of_mistakes()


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
    ) -> Any:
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
        with alive(Workspace()):
            from pipelines.job import Job  # imports torch, which serving the flows does not need

            chosen = {"tasks": tasks, "methods": methods, "seeds": seeds}
            try:
                with Job(study, chosen, settings, device, workers, scheduler) as job:
                    steps(job)
                    job.publish(steps.__name__)
            except IdaError as error:
                return Failed(message=str(error))
        return None

    # A deployment finds its flow again by this name.
    run.__name__ = run.__qualname__ = steps.__name__
    return flow(name="ida", description=steps.__doc__)(run)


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


@flow(
    name="ida", description="Test new images for drift, adapt to them, and keep the better model."
)
def refresh(
    name: str,
    images: str,
    check_set: str | None = None,
    labels: str | None = None,
    min_accuracy: float | None = None,
    settings: Names = None,
    unmeasured: bool = False,
) -> Any:
    """One round of a shipped model's upkeep.

    Args:
        name: The registered model, or the folder of a project.
        images: Today's images: a folder, a list, a table or a feature file.
        check_set: Labelled images of the new kind, for the promotion check.
        labels: Target labels to train on.
        min_accuracy: Your own floor on the check set, in percent.
        settings: Any settings of `ida adapt`, each as KEY=VALUE.
        unmeasured: With nothing to measure on, let the label-free checks promote it.
    """
    with alive(Workspace()):
        from pipelines.refresh import run_refresh  # imports torch, as `Job` does

        try:
            options = {"check_set": check_set, "labels": labels, "min_accuracy": min_accuracy}
            said = run_refresh(name, images, settings, **options, unmeasured=unmeasured)
            return Completed(message=said)
        except IdaError as error:
            return Failed(message=str(error))


FLOWS: tuple[Flow[Any, Any], ...] = (train, evaluate, analyse, generalize, study, refresh)


def serve_all() -> None:
    deployments: list[Any] = [
        served.to_deployment(served.fn.__name__, entrypoint_type=EntrypointType.MODULE_PATH)
        for served in FLOWS
    ]
    serve(
        *deployments,
        print_starting_message=False,
        pause_on_shutdown=False,
        query_seconds=_POLL_SECONDS,
    )
