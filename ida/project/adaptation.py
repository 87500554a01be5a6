"""Adapting a classifier from a user's labelled images to their unlabelled ones."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ida.console import log
from ida.data.decoding import decode
from ida.data.inputs import describe
from ida.encoders.devices import find_device
from ida.encoders.framing import framing_warnings
from ida.errors import SettingsError
from ida.models.model import Model
from ida.project.destination import claim
from ida.project.fitting.evaluate import Result
from ida.project.fitting.execute import execute
from ida.project.fitting.features import with_default_precision
from ida.project.fitting.run import Run
from ida.project.fitting.settings import HOLDOUT, checked_settings
from ida.project.loading import is_model, load
from ida.project.outputs import OUTPUTS, next_step, write_outputs
from ida.project.predictions import Prediction, predictions_of
from ida.project.reading import Labels, Places, listed, read_checked
from ida.project.source_faults import SUSPECTS, require_only_suspects
from ida.workspace import Workspace

_STUDY = "adapt"


@dataclass(frozen=True)
class Adaptation:
    model: Model = field(repr=False)
    predictions: list[Prediction] = field(repr=False)
    """(path, label, confidence) for each target image."""
    metrics: dict[str, float | None]
    """Accuracies in percent, None where there are no labels, and the label-free scores."""
    method: str
    """The method that trained the model: for `auto`, the one that it chose."""
    warnings: list[str]
    registered: str | None = None
    """The model's address in the registry, if it was registered."""
    verdict: str = "unsure"
    """likely-good, unsure or likely-bad, judged without the target's labels."""
    estimated_accuracy: float | None = None
    reasons: list[str] = field(default_factory=list)
    next_step: str = ""


def adapt(
    source: Places,
    target: Places,
    out: str | Path | None = None,
    *,
    method: str = "auto",
    seed: int = 0,
    root: str | Path | None = None,
    register: bool = False,
    labels: Labels | None = None,
    name: str | None = None,
    **settings: Any,
) -> Adaptation:
    """Train on `source` for use on `target`: each a folder, list, table or feature file, or a
    list of those, or a DataFrame. `target` may also be image files, and `source` a saved model.
    `out` gets the model, predictions, metrics
    and a report. `labels` are target labels to train on, and `name` is the registered model's.

    Any other keyword is a setting, such as `about="fruit"`, `unknown=True` or `ida={"margin": 5}`.
    """
    source, target = listed(source), listed(target)
    workspace, address = Workspace(), _model_among(source)
    if name is not None and not register:
        raise SettingsError("--name chooses the registered model. Add --register, or leave it out.")
    parent = load(address) if address else None
    values = {"holdout": HOLDOUT * register, **settings, **_inherited(parent, settings)}
    chosen = checked_settings(values, method, seed)
    folder = None if out is None else claim(Path(out).expanduser(), OUTPUTS, "ida adapt")
    if folder:
        require_only_suspects(folder / SUSPECTS)
    read = read_checked(
        parent or source, target, root, chosen.skip_unreadable, workspace, labels, chosen.unknown
    )
    for role, domain in (("Source", read.source), ("Target", read.target)):
        log.info("%s '%s': %s", role, domain.name, describe(domain))
    if register:
        from ida.project.fitting import registration

        name = registration.name_for(name, address, read.source, read.target, workspace)
        if not values.keys() & {"backbone", "weights", "cut"}:
            kept = registration.champions_backbone(name, workspace)
            chosen = checked_settings({**values, **kept}, method, seed)
    chosen = with_default_precision(chosen, settings)
    run = Run(
        read.source, read.target.unlabelled(), method, seed, chosen, workspace, read.labels, parent
    )
    warnings = [*read.warnings, *_ignored(run), *_framing(run)]
    log.info("Device: %s, in %s.", find_device(chosen.device), run.resolved["precision"])
    for warning in warnings:
        log.warning(warning)
    task = f"{run.source.name}->{run.target.name}"
    result = execute(run, read.target, _STUDY, task)
    if result.record.reason:
        log.info(result.record.reason)
    for warning in result.record.warnings:
        log.warning(warning)
    adaptation = _adaptation(result, warnings, folder)
    if folder:
        write_outputs(folder, result, adaptation.predictions, adaptation.warnings)
    if register:
        uri = registration.register(result, _STUDY, task, name, address)
        return replace(adaptation, registered=uri)
    return adaptation


def _model_among(source: Places) -> str | None:
    models = [str(p) for p in listed(source) if isinstance(p, str | Path) and is_model(p)]
    if models and len(listed(source)) > 1:
        raise SettingsError(
            f"The model '{models[0]}' cannot be pooled. Give it as the only source."
        )
    return models[0] if models else None


def _inherited(parent: Model | None, settings: Mapping[str, Any]) -> dict[str, Any]:
    if parent is None or not parent.backbones or parent.card.cut != "fc7":
        return {}
    backbone = "+".join(spec.name for spec in parent.card.backbones)
    own = {"backbone": backbone, "weights": None, "cut": "fc7"}
    for key in (key for key in own if settings.get(key) not in (None, own[key])):
        raise SettingsError(
            f"A saved model brings its own frozen backbone, {backbone}. Leave '{key}' unset, or "
            "adapt from the source's images."
        )
    return own


def _framing(run: Run) -> Iterator[str]:
    specs = [backbone.spec for backbone in run.backbones]
    for domain in (run.source, run.target):
        if known := decode(domain, run.workspace).facts:
            facts = [known[sample.digest] for sample in domain.samples]
            these = f"the {len(domain):,} images of '{domain.name}'"
            yield from framing_warnings(these, facts, specs, domain.scale)


def _ignored(run: Run) -> list[str]:
    if run.reads_names or not (run.settings.about or run.settings.names):
        return []
    why = "A saved model keeps its names, and" if run.parent else "This backbone"
    return [
        f"{why} has no text tower to use, so --about and --names are ignored. "
        "They need source images and the frozen backbone siglip2."
    ]


def _adaptation(result: Result, warnings: list[str], folder: Path | None) -> Adaptation:
    verdict = result.record.verdict
    assert verdict
    return Adaptation(
        model=result.shipped_model,
        predictions=predictions_of([s.path for s in result.target.samples], result.decisions),
        metrics=result.metrics,
        method=result.method,
        warnings=warnings + result.record.warnings,
        verdict=verdict.name,
        estimated_accuracy=verdict.estimated_accuracy,
        reasons=verdict.reasons,
        next_step=next_step(verdict, folder),
    )
