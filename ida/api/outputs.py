"""The folder that `ida adapt` writes."""

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ida.analysis.verdict import Verdict
from ida.api.predictions import Prediction, write_predictions
from ida.api.samples import SAMPLES, write_samples
from ida.api.source_faults import SUSPECTS, find_source_faults, write_suspects
from ida.data.target_labels import TargetLabels
from ida.errors import DataError
from ida.files import write_json
from ida.models.saved import bundle_model
from ida.runs.evaluate import Result
from ida.runs.train import train

METRICS_FORMAT = 1
_OUTPUTS = ("model", "predictions.csv", "metrics.json", "report.html", SAMPLES, SUSPECTS)
_MODEL_FILE = re.compile(
    r"(model|trained-on)\.json|(network|reference|[0-9a-f]{64})\.safetensors|\.DS_Store"
)


def claim(folder: Path) -> Path:
    """Other files in the folder stay. Only an earlier adaptation's outputs are replaced."""
    if (folder / "model" / "network.safetensors").exists():
        in_the_way = [p for p in (folder / "model").iterdir() if not _MODEL_FILE.fullmatch(p.name)]
    else:
        in_the_way = [folder / name for name in _OUTPUTS if (folder / name).exists()]
    if in_the_way:
        raise DataError(
            f"'{in_the_way[0]}' would be replaced, and `ida adapt` did not write it. "
            "Move it, or name another folder for the results."
        )
    return writable(folder)


def writable(folder: Path) -> Path:
    if folder.exists() and not folder.is_dir():
        raise DataError(f"'{folder}' is a file. Name a folder for the results.")
    existing = next(place for place in (folder, *folder.absolute().parents) if place.exists())
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        raise DataError(f"'{existing}' cannot be written to. Name another folder for the results.")
    return folder


def next_step(verdict: Verdict, folder: Path | None) -> str:
    where = shlex.quote(str(folder)) if folder else "DIR"
    if verdict.name == "likely-good":
        return f"Measure it on a random sample: ida label {where} --count 50 --check"
    return f"Label the images that teach it most: ida label {where} --count 30"


def write_outputs(
    folder: Path, result: Result, predictions: Sequence[Prediction], warnings: Sequence[str]
) -> None:
    from ida.report.adaptation import write_adaptation_report

    run, verdict = result.run, result.record.verdict
    assert verdict
    unadapted = replace(run, method="source", labels=TargetLabels())
    baseline = Result(unadapted, train(unadapted), result.target)
    faults = find_source_faults(run)
    with result.shipped_folder() as shipped:
        bundle_model(shipped, folder / "model", [run.workspace.backbones])
    write_predictions(folder / "predictions.csv", predictions)
    summary = {"format": METRICS_FORMAT, "method": result.method, **result.metrics}
    judged = {"verdict": verdict.name, "reasons": verdict.reasons, "warnings": warnings}
    write_json(folder / "metrics.json", summary | judged)
    write_samples(folder / SAMPLES, result)
    write_suspects(folder / SUSPECTS, faults)
    notes = [*filter(None, [result.record.reason]), *warnings]
    step = next_step(verdict, folder)
    write_adaptation_report(folder / "report.html", result, baseline, notes, step, faults)
