"""`ida adapt`: start a project or go on with one, fit its model, and write what is known of it."""

import shlex
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ida.actions.findings import Findings
from ida.actions.outputs import OUTPUTS, save
from ida.actions.predict import Prediction, predictions_of
from ida.actions.ship import register_model, registry_name, track_fit
from ida.console import log
from ida.data.inputs import describe
from ida.data.reading import Labels, Places, listed
from ida.data.wording import counted
from ida.errors import SettingsError
from ida.evidence.accuracy import Evaluation
from ida.fitting.settings import HOLDOUT
from ida.models.model import Model
from ida.project.destination import claim
from ida.project.options import Options
from ida.project.project import Project
from ida.workspace import Workspace


@dataclass(frozen=True)
class Adaptation:
    model: Model = field(repr=False)
    predictions: list[Prediction] = field(repr=False)
    """(path, label, confidence) for each target image."""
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
    **settings: Any,
) -> Adaptation:
    """Learn from `source` for use on `target`: each a folder, list, table or feature file, or a
    list of those, or a DataFrame. `target` may also be image files, and `source` a saved model or
    class names. `out` is the project, which keeps the answers and gets the model and the report.

    With a project alone, as in `adapt("DIR")`, it adapts again with all that the project holds,
    and adds `more_targets` to its target.
    `labels` are target labels to train on, and `name` is the registered model's. Any other
    keyword is a setting, such as `about="fruit"`, `unknown=True` or `ida={"margin": 5}`.
    """
    if name is not None and not register:
        raise SettingsError("--name chooses the registered model. Add --register, or leave it out.")
    settings |= {k: v for k, v in {"method": method, "seed": seed}.items() if v is not None}
    with TemporaryDirectory() as scratch:
        if target is None:
            folder, *more_sources = listed(source) or [None]
            project = Project(_claim_project(folder, out), Workspace())
            project.options.change(more_sources, more_targets, root, **settings)
        else:
            folder = Path(scratch) if out is None else _claim(out)
            targets = [*listed(target), *listed(more_targets)]
            options = Options.new(folder, source, targets, Path.cwd(), root=root, **settings)
            project = Project(folder, Workspace(), options)
            project.is_kept = out is not None
        project.learns_encoder = bool(settings.get("thorough"))
        _ = project.settings  # a mistyped one is refused before any image is read
        if new := project.take_in(labels, root):
            log.info("The project has %s more.", counted(new, "answer"))
        return adapt_project(project, register, name)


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


def adapt_project(project: Project, register: bool = False, name: str | None = None) -> Adaptation:
    """With the answers that it has taken in."""
    inputs, options, earlier = project.inputs, project.options, project.saved_model
    for role, domain in (("Source", inputs.source), ("Target", inputs.target)):
        log.info("%s '%s': %s", role, domain.name, describe(domain))
    taught, checks = project.answers.labelled("train"), project.answers.labelled("check")
    if taught or checks:
        log.info("Answers: %d to learn from, %d to check with.", len(taught), len(checks))
    if register:
        name = registry_name(project, name)
        # Only a promotion without a measure needs one, and it would change a measured model.
        if "holdout" not in options.settings and not checks:
            options.settings["holdout"] = HOLDOUT
            del project.settings
    fitted = project.fit()
    log.info("Device: %s, in %s.", fitted.run.device, fitted.run.resolved["precision"])
    findings = save(project) if project.is_kept else Findings(project)
    if fitted.reason:
        log.info(fitted.reason)
    for warning in findings.warnings:
        log.warning(warning)
    if fitted.suggests_thorough and "thorough" not in options.settings:
        log.info("A closer look may help: ida adapt %s --thorough", project.where)
    # A quick refit with more answers is no new run until it is registered.
    is_refit = earlier and (taught or checks or earlier.card.run_key == fitted.run.key)
    if not (is_refit and fitted.run.is_direct):
        track_fit(project, findings)
    registered, step = None, findings.next_step
    if register:
        registered = register_model(project, name, findings)
        promotion = f"ida promote {shlex.quote(str(name))}"
        step = f"Make it the champion: {promotion}"
        if not checks:
            check = f"ida label {project.where} --count 50 --check"
            step = f"`{promotion}` needs a measure. Label a random sample: {check}"
    return Adaptation(
        model=findings.model,
        predictions=predictions_of(findings.paths, findings.model.decide(findings.scores)),
        metrics=findings.metrics,
        method=fitted.method,
        warnings=findings.warnings,
        registered=registered,
        verdict=findings.verdict.name,
        estimated_accuracy=findings.verdict.estimated_accuracy,
        reasons=findings.verdict.reasons,
        next_step=step,
        measure=findings.measure,
    )
