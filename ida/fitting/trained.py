"""A run of the trainer. A finished key is read back, and an interrupted one resumes."""

import math
import time
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from ida.data.rows import taken, whole
from ida.encoders.devices import explaining_out_of_memory, seeded
from ida.encoders.views import view_vectors
from ida.evidence.scores import SELECTION_SCORE
from ida.fitting.embeddings import Embeddings
from ida.fitting.fitted import Fitted
from ida.fitting.fitters import Watch
from ida.fitting.record import RunFolder
from ida.fitting.run import Run
from ida.fitting.selection import select
from ida.methods.base import TrainingSet
from ida.methods.registry import find_method
from ida.models.inference import evaluating
from ida.models.model import Model
from ida.models.network import Network
from ida.models.saved import trainable_suffix
from ida.training.history import History
from ida.training.trainer import Trainer

_MOST_TARGET_ROWS = 2**16
_MOST_TARGET_VALUES = 2**31
_MOST_CROPS = 7
_ENOUGH_ROWS = 20_000
_SMALLEST_UNIT = 1e-3
_LARGEST_UNIT = 1e3
_FAR_ORIGIN = 20


def trained(run: Run, inputs: Embeddings, watch: Watch) -> Fitted:
    """`inputs` are the frozen prefix's outputs: the vectors themselves, unless the rest trains."""
    folder = RunFolder.of(run)
    with folder.lock(), explaining_out_of_memory(run.device):
        if record := folder.record():
            network = folder.load(run).network
            history = record.history
            seconds = record.seconds
        else:
            data = _taught(run, run.teacher, inputs) if run.teacher else _training_set(run, inputs)
            network, history, seconds = train(run, data, folder.checkpoint, watch)
        embeddings = inputs.through(network)
        fitted = Fitted(run, embeddings, embeddings.fit(run), network, run.method, seconds, history)
        if not record:
            fitted.keep(run)
    return fitted


def selected(run: Run, inputs: Embeddings) -> Fitted:
    """Train each of the run's candidates, and keep one by its label-free score."""
    fits = {name: trained(candidate, inputs, None) for name, candidate in run.candidates.items()}
    name, reason = select({name: one.label_free[SELECTION_SCORE] for name, one in fits.items()})
    seconds = sum(one.seconds for one in fits.values())
    return replace(fits[name], run=run, seconds=seconds, reason=reason)


def _training_set(run: Run, inputs: Embeddings) -> TrainingSet:
    """All that training can see. Target rows of no known class are not in it."""
    familiar = inputs.steering(run)
    steers = ~run.refused if familiar is None else (familiar & ~run.refused) | (run.given >= 0)
    if not steers.any():
        steers = ~steers
    # The rows are ordered by their digests, so the first are a random sample.
    most = min(_MOST_TARGET_ROWS, _MOST_TARGET_VALUES // math.prod(inputs.target.shape[1:]))
    steers = steers & ((steers.cumsum(0) <= most) | (run.given >= 0))
    rows = slice(None) if steers.all() else steers
    return TrainingSet(
        *inputs.source,
        whole(taken(inputs.target, rows)),
        run.pixels,
        pretrained=not run.settings.from_scratch,
        given=run.given[rows] if run.labels else None,
        pseudo_labels=inputs.fit(run).probabilities[rows] if run.settings.frozen else None,
    )


def _taught(run: Run, teacher: Model, inputs: Embeddings) -> TrainingSet:
    """Both sides are the source's images and their crops, with the teacher's answers."""
    source = run.source.take(run.split.trained)
    (x, labels) = inputs.source
    answers = torch.from_numpy(teacher.scores(teacher.encode(source, run.workspace)).probabilities)
    if crops := min(_MOST_CROPS, _ENOUGH_ROWS // len(x)) * run.settings.augment:
        pictures = [sample.picture for sample in source.samples]
        views = view_vectors(pictures, crops, run.encoder, run.seed)
        x = torch.cat([x[:, None], views], 1).flatten(0, 1)
    labels, answers = (values.repeat_interleave(1 + crops, 0) for values in (labels, answers))
    return TrainingSet(x, labels, x, pseudo_labels=answers)


def train(
    run: Run, data: TrainingSet, checkpoint: Path | None = None, watch: Watch = None
) -> tuple[Network, History, float]:
    """The network, its losses, and the seconds that it took."""
    settings = run.settings
    device = run.device
    method_type, _ = find_method(run.method, settings.plugins)
    scale = _scale(data.source, method_type.standardises) if settings.frozen else None
    if scale:
        origin, unit = scale
        source, target = ((x - origin).div_(unit) for x in (data.source, data.target))
        data = replace(data, source=source, target=target)
    with seeded(run.seed, device):
        suffix = trainable_suffix(run.encoder.backbones, settings.frozen_to)
        with evaluating(suffix):
            sample = data.source[:1]
            width = suffix(data.pixels.centre(sample) if data.pixels else sample).shape[1]
        network = Network(suffix, width, len(run.classes), settings.bottleneck)
        method = method_type(settings.of_method(run.method), network)
        clock = time.process_time if device.type == "cpu" else time.perf_counter
        started = clock()
        trainer = Trainer(method, data, settings, run.seed, device)
        history = trainer.fit(checkpoint, watch, f"{run.method}, seed {run.seed}")
        seconds = clock() - started
        network = method.export().eval()
    if scale:
        # Training saw the features centred and scaled, and the model takes them raw.
        weight, bias = (parameter.detach() for parameter in network.bottleneck[0].parameters())
        weight.div_(unit)
        bias.sub_(weight @ origin.to(weight.device))
    return network, history, seconds


def _scale(source: Tensor, always: bool) -> tuple[Tensor, float] | None:
    """The features' origin and unit, if any method would fail to learn from them as they are."""
    origin = source.mean(0)
    unit = float(source.var(0, correction=0).mean().sqrt()) or 1.0
    is_far = float(origin.square().mean().sqrt()) > _FAR_ORIGIN * unit
    is_usual = _SMALLEST_UNIT <= unit <= _LARGEST_UNIT and not is_far
    return (origin, unit) if always or not is_usual else None
