"""The one path to a model: fit each candidate, calibrate it, and select one.

Finished keys are read back, and interrupted ones resume.
"""

import time
from collections.abc import Callable
from typing import TypeVar

import torch
from filelock import FileLock

from ida.encoders.devices import explaining_out_of_memory, find_device, seeded
from ida.evidence.scores import SCORING_VERSION
from ida.files import atomic, link_folder
from ida.methods.base import TrainingSet
from ida.methods.registry import find_method
from ida.models.inference import evaluating
from ida.models.model import Card, Model
from ida.models.network import Network
from ida.models.saved import read_card, trainable_suffix, write_card
from ida.project.fitting.calibrate import calibrate
from ida.project.fitting.record import Record
from ida.project.fitting.run import Run
from ida.project.fitting.selection import select
from ida.project.fitting.standardisation import Standardisation
from ida.project.fitting.training_set import training_set
from ida.training.history import History
from ida.training.trainer import Trainer

Watch = Callable[[History], None]
Argument = TypeVar("Argument")


def finished(run: Run) -> Record | None:
    record = run.folder.record()
    is_scored = record and record.scoring_version == SCORING_VERSION
    return record if is_scored and run.folder.has_probabilities() else None


def train(run: Run, watch: Watch | None = None) -> Record:
    """`watch` follows the losses of the run's own key, and not those of its other candidates."""
    records = {
        name: _once(candidate, _fit_and_calibrate, watch if candidate.key == run.key else None)
        for name, candidate in run.candidates.items()
    }
    # A list of one has its candidate's key, and so is finished by now.
    return _once(run, _keep_selected, records)


def _once(run: Run, step: Callable[[Run, Argument], Record], argument: Argument) -> Record:
    if record := finished(run):
        return record
    run.folder.path.mkdir(parents=True, exist_ok=True)
    # Whoever comes second waits here, and then finds the run finished.
    with FileLock(run.folder.path / ".lock"):
        return finished(run) or step(run, argument)


def _fit_and_calibrate(run: Run, watch: Watch | None) -> Record:
    device = find_device(run.settings.device)
    with explaining_out_of_memory(device):
        data = training_set(run)
        if older := run.folder.record():
            return calibrate(run, run.saved_model(), data, older.history, older.seconds)
        model, history, seconds = fit(run, data, device, watch)
        return calibrate(run, model, data, history, seconds)


def fit(
    run: Run, data: TrainingSet, device: torch.device, watch: Watch | None = None
) -> tuple[Model, History, float]:
    settings, cut = run.settings, run.settings.frozen_to
    method_type, _ = find_method(run.method, settings.plugins)
    standard = None
    if cut == "fc7" and (method_type.standardises or "standardised" in run.resolved):
        standard = Standardisation.of(data.source)
        data = standard.applied_to(data)
    with seeded(run.seed, device):
        suffix, sample = trainable_suffix(run.backbones, cut), data.source[:1]
        with evaluating(suffix):
            width = suffix(data.pixels.centre(sample) if data.pixels else sample).shape[1]
        network = Network(suffix, width, len(run.classes), settings.bottleneck)
        method = method_type(settings.of_method(run.method), network)
        clock = time.process_time if device.type == "cpu" else time.perf_counter
        started = clock()
        trainer = Trainer(method, data, settings, run.seed, device)
        history = trainer.fit(run.folder.checkpoint, watch, f"{run.method}, seed {run.seed}")
        seconds = clock() - started
        network = method.export().eval()
    if standard:
        standard.fold_into(network)
    card = Card(
        classes=run.classes,
        backbones=tuple(backbone.spec for backbone in run.backbones),
        cut=cut,
        width=network.width,
        bottleneck=network.bottleneck_kind,
        method=run.method,
        run_key=run.key,
        precisions=tuple(extractor.precision for extractor in run.extractors),
        pixel_scale=run.pixel_scale,
    )
    return Model(card, network, run.backbones), history, seconds


def _keep_selected(run: Run, records: dict[str, Record]) -> Record:
    name, reason = select(records)
    kept = run.candidates[name].folder
    with atomic(run.folder.model) as draft:
        link_folder(kept.model, draft)
        write_card(read_card(draft).model_copy(update={"run_key": run.key}), draft)
    changes = {
        "key": run.key,
        "method": run.method,
        "chosen": name,
        "reason": f"{run.method} {reason}",
        "seconds": sum(record.seconds for record in records.values()),
    }
    record = records[name].model_copy(update=changes)
    run.folder.finish(record, kept.probabilities())
    return record
