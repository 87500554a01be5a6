"""`ida adapt`: start a project or go on with one, fit its model, and write what is known of it."""

import shlex
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ida.console import log
from ida.data.inputs import describe
from ida.data.wording import counted
from ida.errors import SettingsError
from ida.evidence.accuracy import Evaluation
from ida.models.model import Model
from ida.project.destination import claim
from ida.project.earlier_folder import is_earlier_folder, migrate
from ida.project.fitting.settings import HOLDOUT, merged
from ida.project.options import remembered
from ida.project.outputs import OUTPUTS, Findings, save
from ida.project.predictions import Prediction, predictions_of
from ida.project.project import Project
from ida.project.reading import Labels, Places, listed
from ida.project.shipping import register_model, registry_name, track_fit
from ida.project.starting import new_options, places_of
from ida.workspace import Workspace

_OF_A_BACKBONE = ("weights", "precision", "thorough")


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
    registered: str | None = None
    """The model's address in the registry, if it was registered."""
    verdict: str = "unsure"
    """likely-good, unsure or likely-bad: by the measure, and with none by the estimate."""
    estimated_accuracy: float | None = None
    reasons: list[str] = field(default_factory=list)
    next_step: str = ""
    measure: Evaluation | None = field(default=None, repr=False)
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
    workspace = Workspace()
    if name is not None and not register:
        raise SettingsError("--name chooses the registered model. Add --register, or leave it out.")
    settings |= {k: v for k, v in {"method": method, "seed": seed}.items() if v is not None}
    how: dict[str, Any] = {"root": root, "labels": labels, "register": register, "name": name}
    if target is None:
        project = again(source, out, workspace, more_targets, root, **settings)
        return adapt_project(project, **how)
    with TemporaryDirectory() as scratch:
        folder = (
            Path(scratch) if out is None else claim(Path(out).expanduser(), OUTPUTS, "ida adapt")
        )
        targets = [*listed(target), *listed(more_targets)]
        options = new_options(folder, source, targets, workspace, root=root, **settings)
        if is_earlier_folder(folder):
            migrate(folder, workspace, options[0])
        project = Project(folder, workspace, *options)
        project.learns_encoder = True
        return adapt_project(project, **how, keep=out is not None)


def again(
    folder: Places,
    out: str | Path | None,
    workspace: Workspace,
    more_targets: Places,
    more_root: str | Path | None,
    **changes: Any,
) -> Project:
    """The project in `folder`, with these changes to what it remembers."""
    place, *more_sources = listed(folder) or [None]
    if not isinstance(place, str | Path) or not Project.exists(place):
        raise SettingsError(
            f"'{place}' is no project. Start one with `ida adapt SOURCE TARGET --out DIR`; "
            "`ida adapt DIR` then adapts it again."
        )
    if out is not None and Path(out).expanduser().resolve() != Path(place).expanduser().resolve():
        raise SettingsError(
            f"'{place}' is adapted where it lies. Leave --out out, or add a TARGET."
        )
    project = Project(claim(Path(place).expanduser(), OUTPUTS, "ida adapt"), workspace)
    options = project.options
    if more_sources and options.parent:
        raise SettingsError(f"The source of '{place}' is a saved model, which cannot be pooled.")
    for role, own, more in (
        ("source", options.sources, more_sources),
        ("target", options.targets, more_targets),
    ):
        held = {one.path for one in own}
        own += [p for p in places_of(more, more_root, role, project.folder) if p.path not in held]
    options.method = changes.pop("method", options.method)
    options.seed = changes.pop("seed", options.seed)
    if changes.get("backbone", old := options.settings.get("backbone")) != old:
        options.settings = {k: v for k, v in options.settings.items() if k not in _OF_A_BACKBONE}
    options.settings = merged(options.settings, remembered(merged(changes)))
    project.learns_encoder = bool(changes.get("thorough"))
    return project


def adapt_project(
    project: Project,
    *,
    root: str | Path | None = None,
    labels: Labels | None = None,
    register: bool = False,
    name: str | None = None,
    keep: bool = True,
) -> Adaptation:
    _ = project.settings  # a mistyped one is refused before any image is read
    if new := project.take_in(labels, root):
        log.info("The project has %s more.", counted(new, "answer"))
    inputs, options, earlier = project.inputs, project.options, project.saved_model
    for role, domain in (("Source", inputs.source), ("Target", inputs.target)):
        log.info("%s '%s': %s", role, domain.name, describe(domain))
    given: list[str] = [
        answer.role for answer in project.answers.current().values() if answer.label
    ]
    if given:
        log.info(
            "Answers: %d to learn from, %d to check with.", *map(given.count, ("train", "check"))
        )
    if register:
        name = registry_name(project, name)
        # Only a promotion without a measure needs one, and it would change a measured model.
        if "holdout" not in options.settings and "check" not in given:
            options.settings["holdout"] = HOLDOUT
            vars(project).pop("settings")
    fitted = project.fit()
    log.info("Device: %s, in %s.", fitted.run.device, fitted.run.resolved["precision"])
    findings = Findings(project, None if keep else "DIR")
    if fitted.reason:
        log.info(fitted.reason)
    for warning in findings.warnings:
        log.warning(warning)
    if fitted.suggests_thorough:
        log.info("A closer look may help: ida adapt %s --thorough", findings.where)
    if keep:
        save(project, findings)
    # A quick refit with more answers is no new run until it is registered.
    is_refit = earlier and (given or earlier.card.run_key == fitted.run.key)
    if not (is_refit and fitted.run.is_direct):
        track_fit(project, findings)
    registered, step = None, findings.next_step
    if register:
        registered = register_model(project, name, findings, keep)
        promotion = f"ida promote {shlex.quote(str(name))}"
        step = f"Make it the champion: {promotion}"
        if "check" not in given:
            check = f"ida label {findings.where} --count 50 --check"
            step = f"`{promotion}` needs a measure. Label a random sample: {check}"
    paths, scores = findings.predicted
    return Adaptation(
        model=findings.model,
        predictions=predictions_of(paths, findings.model.decide(scores)),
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
