"""`ida adapt`: start a project or go on with one, fit its model, and write what is known of it."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ida.actions.assessment import Assessment
from ida.actions.learning import Learner
from ida.actions.outputs import OUTPUTS, save
from ida.actions.predict import Prediction, predictions_of
from ida.actions.ship import register_model, registry_name, track_fit
from ida.console import log
from ida.data.dask_workers import on_workers
from ida.data.inputs import describe
from ida.data.reading import Labels, Places, listed
from ida.data.wording import command_line, counted
from ida.errors import SettingsError
from ida.evidence.accuracy import Evaluation
from ida.models.model import Decisions, Model
from ida.project.intake import take_in
from ida.project.output_folder import claim
from ida.project.project import Project
from ida.workspace import Workspace


@dataclass(frozen=True)
class Adaptation:
    model: Model = field(repr=False)
    metrics: dict[str, float | None]
    """Accuracies in percent, None where there are no labels, and the label-free scores."""
    method: str
    """The method that gave the model."""
    warnings: list[str]
    registered: str | None
    """The model's address in the registry, if it was registered."""
    verdict: str
    """likely-good, unsure or likely-bad: by the measure, and with none by the estimate."""
    estimated_accuracy: float
    reasons: list[str]
    next_step: str
    measure: Evaluation | None = field(repr=False)
    """On the check answers, or on the target's own labels."""
    _paths: list[str] = field(repr=False)
    _decisions: Decisions = field(repr=False, compare=False)

    @cached_property
    def predictions(self) -> list[Prediction]:
        """(path, label, confidence) for each target image."""
        return predictions_of(self._paths, self._decisions)


def adapt(
    source: Places,
    target: Places | None = None,
    out: str | Path | None = None,
    *,
    method: str | None = None,
    seed: int | None = None,
    root: str | Path | None = None,
    register: bool = False,
    labels: Labels | None = None,
    name: str | None = None,
    more_targets: Places = (),
    labeller: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    **settings: Any,
) -> Adaptation:
    """Learn from `source` for use on `target`: each a folder, list, table or feature file, or a
    list of those, or a DataFrame. `target` may also be image files, and `source` a saved model or
    class names. `out` is the project, which keeps the answers and gets the model and the report.

    With a project alone, as in `adapt("DIR")`, it adapts again with all that the project holds,
    and adds `more_targets` to its target.
    `labels` are target labels from `labeller`, and `name` is the registered model's. The
    images are read on `workers` processes, or on the Dask cluster at `scheduler`. Any other
    keyword is a setting, such as `about="fruit"`, `unknown=True` or `ida={"margin": 5}`.
    """
    if name is not None and not register:
        raise SettingsError("--name chooses the registered model. Add --register, or leave it out.")
    settings |= {k: v for k, v in {"method": method, "seed": seed}.items() if v is not None}
    with TemporaryDirectory() as scratch, on_workers(workers, scheduler):
        if target is None:
            folder, *more_sources = listed(source) or [None]
            project = Project(_claim_project(folder, out), Workspace())
            project.extend(more_sources, more_targets, root, None, **settings)
        else:
            folder = Path(scratch) if out is None else _claim(out)
            project = Project(folder, Workspace(), is_new=True)
            project.is_kept = out is not None
            project.start(source, [*listed(target), *listed(more_targets)], root, **settings)
        _ = project.run_settings  # a mistyped one is refused before any image is read
        project.catalogue()
        if new := take_in(project, labels, root, labeller):
            log.info("The project has %s more.", counted(new, "answer"))
        learner = Learner(project)
        learner.teaches_encoder = bool(settings.get("thorough"))
        return adapt_project(learner, register, name)


def _claim(folder: str | Path) -> Path:
    return claim(Path(folder).expanduser(), OUTPUTS, "ida adapt")


def _claim_project(place: Any, out: str | Path | None) -> Path:
    if not isinstance(place, str | Path) or not Project.exists(place):
        raise SettingsError(
            f"'{place}' is no project. Start one with `ida adapt SOURCE TARGET --out DIR`; "
            "`ida adapt DIR` then adapts it again."
        )
    if out is not None and Path(out).expanduser().resolve() != Path(place).expanduser().resolve():
        raise SettingsError(
            f"'{place}' is adapted where it lies. Leave --out out, or add a TARGET."
        )
    return _claim(place)


def adapt_project(learner: Learner, register: bool = False, name: str | None = None) -> Adaptation:
    """With the answers that its project has taken in."""
    project = learner.project
    inputs = project.state().inputs
    earlier = project.stamp.run_key
    for role, domain in (("Source", inputs.source), ("Target", inputs.target)):
        log.info("%s '%s': %s", role, domain.name, describe(domain))
    if register:
        name = registry_name(project, name)
    assessment = (
        save(learner, learner.latest) if project.is_kept else Assessment(learner, learner.latest())
    )
    state = assessment.state
    fitted = assessment.learned.fitted
    _tell(assessment)
    # A quick refit with more answers is no new run until it is registered.
    is_refit = earlier and (state.history.standing or earlier == fitted.run.key)
    if not (is_refit and learner.is_quick):
        track_fit(assessment)
    registered = None
    step = assessment.next_step
    if register:
        registered = register_model(assessment, name)
        promotion = command_line("promote", name)
        step = f"Make it the champion: {promotion}"
        if not state.check_sample.classes:
            check = project.command("label", "--count", 50, "--check")
            step = f"`{promotion}` needs a measure. Label a random sample: {check}"
    return Adaptation(
        model=assessment.model,
        metrics=assessment.metrics,
        method=fitted.method,
        warnings=assessment.warnings,
        registered=registered,
        verdict=assessment.verdict.name,
        estimated_accuracy=assessment.verdict.estimated_accuracy,
        reasons=assessment.verdict.reasons,
        next_step=step,
        measure=assessment.measure,
        _paths=assessment.paths,
        _decisions=assessment.decisions,
    )


def _tell(assessment: Assessment) -> None:
    project = assessment.project
    state = assessment.state
    fitted = assessment.fitted
    taught = state.answers("train")
    checks = state.answers("check")
    if taught or checks:
        log.info("Answers: %d to learn from, %d to check with.", len(taught), len(checks))
    log.info("Device: %s, in %s.", fitted.run.device, fitted.run.resolved["precision"])
    if fitted.reason:
        log.info(fitted.reason)
    project.tell_state()
    project.tell("model", assessment.warnings)
    if count := len(project.notices.unrepeated):
        log.info("%s from before: %s", counted(count, "standing notice"), project.command("status"))
    if fitted.suggests_thorough and "thorough" not in state.settings.options:
        log.info("A closer look may help: %s", project.command("adapt", "--thorough"))
