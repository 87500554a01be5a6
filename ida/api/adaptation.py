"""Adapting a classifier from a user's labelled images to their unlabelled ones."""

import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ida.api.predictions import Prediction, predictions_of, write_predictions
from ida.api.reading import Places, read_checked
from ida.console import log
from ida.errors import DataError
from ida.files import write_json
from ida.models.saved import Model, bundle_model
from ida.runs.evaluate import Result
from ida.runs.execute import execute
from ida.runs.run import Run
from ida.runs.settings import checked_settings
from ida.runs.train import train
from ida.workspace import Workspace

METRICS_FORMAT = 1
_STUDY = "adapt"
_OUTPUTS = ("model", "predictions.csv", "metrics.json", "report.html")
_MODEL_FILE = re.compile(r"model\.json|(network|[0-9a-f]{64})\.safetensors|\.DS_Store")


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


def adapt(
    source: Places,
    target: Places,
    out: str | Path | None = None,
    *,
    method: str = "auto",
    seed: int = 0,
    root: str | Path | None = None,
    register: bool = False,
    **settings: Any,
) -> Adaptation:
    """Train on `source` for use on `target`: each a folder, list, table or feature file, or a
    list of those. `out` gets the model, predictions, metrics and a report.

    Any other keyword is a setting, such as `backbone="resnet18"` or `ida={"margin": 5}`.
    """
    workspace = Workspace()
    # A saved model predicts in float32. Features cached in bfloat16 would give it other labels.
    defaults = {"precision": "auto" if settings.get("cut") == "pixels" else "float32"}
    chosen = checked_settings({**defaults, "holdout": 0.1 * register, **settings}, method, seed)
    folder = None if out is None else _claim(Path(out).expanduser())
    source_domain, target_domain, warnings = read_checked(
        source, target, root, chosen.skip_unreadable, workspace
    )
    for warning in warnings:
        log.warning(warning)
    run = Run(source_domain, target_domain.unlabelled(), method, seed, chosen, workspace)
    task = f"{source_domain.name}->{target_domain.name}"
    result = execute(run, target_domain, _STUDY, task)
    reason = [result.record.reason] if result.record.reason else []
    for note in reason:
        log.info(note)
    for warning in result.record.warnings:
        log.warning(warning)
    adaptation = Adaptation(
        model=result.model,
        predictions=predictions_of(target_domain, result.decisions),
        metrics=result.metrics,
        method=result.record.chosen or method,
        warnings=warnings + result.record.warnings,
    )
    if folder:
        unadapted = replace(run, method="source")
        baseline = Result(unadapted, train(unadapted), target_domain)
        _write(folder, adaptation, result, baseline, [*reason, *adaptation.warnings])
    if register:
        from ida.runs import registration

        return replace(adaptation, registered=registration.register(result, _STUDY, task))
    return adaptation


def _claim(folder: Path) -> Path:
    """Other files in the folder stay. Only an earlier adaptation's outputs are replaced."""
    if folder.exists() and not folder.is_dir():
        raise DataError(f"'{folder}' is a file. Name a folder for the results.")
    if (folder / "model" / "network.safetensors").exists():
        in_the_way = [p for p in (folder / "model").iterdir() if not _MODEL_FILE.fullmatch(p.name)]
    else:
        in_the_way = [folder / name for name in _OUTPUTS if (folder / name).exists()]
    if in_the_way:
        raise DataError(
            f"'{in_the_way[0]}' would be replaced, and `ida adapt` did not write it. "
            "Move it, or name another folder for the results."
        )
    existing = next(place for place in (folder, *folder.absolute().parents) if place.exists())
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        raise DataError(f"'{existing}' cannot be written to. Name another folder for the results.")
    return folder


def _write(
    folder: Path, adaptation: Adaptation, result: Result, baseline: Result, notes: list[str]
) -> None:
    from ida.report.adaptation import write_adaptation_report

    bundle_model(result.run.folder.model, folder / "model", [result.run.workspace.backbones])
    write_predictions(folder / "predictions.csv", adaptation.predictions)
    summary = {"format": METRICS_FORMAT, "method": adaptation.method, **adaptation.metrics}
    write_json(folder / "metrics.json", {**summary, "warnings": adaptation.warnings})
    write_adaptation_report(folder / "report.html", result, baseline, notes)
