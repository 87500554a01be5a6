"""The folder that `ida adapt` writes."""

import shlex
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from ida.data.target_labels import TargetLabels
from ida.evidence.verdict import Verdict
from ida.files import write_json
from ida.models.saved import bundle_model
from ida.project.destination import replacing
from ida.project.fitting.evaluate import Result
from ida.project.fitting.train import train
from ida.project.predictions import Prediction, write_predictions
from ida.project.samples import SAMPLES, write_samples
from ida.project.source_faults import SUSPECTS, find_source_faults, write_suspects

METRICS_FORMAT = 1
OUTPUTS = ("model", "predictions.csv", "metrics.json", "report.html", SAMPLES, SUSPECTS)


def next_step(verdict: Verdict, folder: Path | None) -> str:
    where = shlex.quote(str(folder)) if folder else "DIR"
    if verdict.name == "likely-good":
        return f"Measure it on a random sample: ida label {where} --count 50 --check"
    return f"Label the images that teach it most: ida label {where} --count 30"


def write_outputs(
    folder: Path, result: Result, predictions: Sequence[Prediction], warnings: Sequence[str]
) -> None:
    from ida.project.reporting import write_adaptation_report

    run, verdict = result.run, result.record.verdict
    assert verdict
    unadapted = replace(run, method="source", labels=TargetLabels())
    baseline = Result(unadapted, train(unadapted), result.target)
    faults = find_source_faults(unadapted)
    summary = {"format": METRICS_FORMAT, "method": result.method, **result.metrics}
    judged = {"verdict": verdict.name, "reasons": verdict.reasons, "warnings": warnings}
    notes, step = [*filter(None, [result.record.reason]), *warnings], next_step(verdict, folder)
    with replacing(folder, run.workspace.runs) as draft, ThreadPoolExecutor(1) as beside:
        # Verifying and copying a backbone waits on the disk, and the report on the processor.
        bundled = beside.submit(_bundle, result, draft / "model")
        write_predictions(draft / "predictions.csv", predictions)
        write_json(draft / "metrics.json", summary | judged)
        write_samples(draft / SAMPLES, result)
        write_suspects(draft / SUSPECTS, faults)
        write_adaptation_report(draft / "report.html", result, baseline, notes, step, faults)
        bundled.result()


def _bundle(result: Result, destination: Path) -> None:
    with result.shipped_folder() as shipped:
        bundle_model(shipped, destination, [result.run.workspace.backbones])
