"""All that a run's training can see: vectors, the source's labels, names and given labels."""

from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits
from torch import Tensor

from ida.adapting import Hints, PseudoLabels
from ida.adapting.open_set import fit_reference, unknown_threshold
from ida.data.domain import Domain
from ida.encoders.devices import threads
from ida.errors import DataError
from ida.methods.base import TrainingSet
from ida.models.reference import Reference
from ida.project.fitting.class_names import name_vectors
from ida.project.fitting.features import outputs_of
from ida.project.fitting.record import remembered_tensors
from ida.project.fitting.run import Run


def training_set(run: Run) -> TrainingSet:
    data = _read(run, run.split_source()[0], run.target.take(adapted_rows(run)))
    if run.settings.frozen_to != "fc7":
        return data

    def label() -> dict[str, Tensor]:
        # On one thread, the result cannot depend on how many cores or workers there are.
        with threads(1), threadpool_limits(1):
            return data.pseudo_labels_from(data.source, data.target, run.seed)._asdict()

    # Frozen features give every method the same pseudo-labels, so they are made once.
    return replace(data, pseudo_labels=PseudoLabels(**remembered_tensors(run.shared_file(), label)))


def whole_set(run: Run) -> TrainingSet:
    """With the source's holdout, and the target images that do not steer the adaptation."""
    by_content = np.argsort([sample.key for sample in run.source.samples], kind="stable")
    return _read(run, run.source.take(by_content), run.target.take(run.target_order))


def reference_of(
    run: Run, data: TrainingSet, source: Tensor, target: Tensor
) -> tuple[Reference, float]:
    """From the whole set's encodings: the reference, and its threshold for `unknown`."""
    with threads(1):
        reference = fit_reference(source, data.source_labels, target, data.hints, run.seed)
        chosen = run.settings.unknown_threshold
        return reference, unknown_threshold(reference) if chosen is None else chosen


def adapted_rows(run: Run) -> NDArray[np.intp]:
    """The target's rows that steer the adaptation, by content: all but those of no known class."""
    keys, labels = [run.target.samples[row].key for row in run.target_order], run.labels.classes
    steers = np.ones(len(keys), bool)
    if run.settings.unknown:

        def find() -> dict[str, Tensor]:
            data = whole_set(run)
            reference, threshold = reference_of(run, data, data.source, data.target)
            return {"familiar": reference.unfamiliarity(data.target) <= threshold}

        steers = remembered_tensors(run.shared_file("familiar"), find)["familiar"].numpy().copy()
    for row, key in enumerate(keys if labels else ()):
        if key in labels:
            steers[row] = labels[key] is not None
    if not steers.any():
        raise DataError(
            f"Every image of '{run.target.name}' counts as unknown, so there is nothing to adapt "
            "to. Raise unknown_threshold, or add target images of the source's classes."
        )
    return run.target_order[steers]


def _read(run: Run, source: Domain, target: Domain) -> TrainingSet:
    given = None
    if run.labels:
        labelled = target.with_labels(run.labels.classes.get(s.key) for s in target.samples)
        given = torch.from_numpy(labelled.class_numbers(run.classes))
    reads_pixels = run.settings.frozen_to == "pixels"
    return TrainingSet(
        source=run.inputs(source),
        source_labels=torch.from_numpy(source.class_numbers(run.classes)),
        target=run.inputs(target),
        pixels=run.backbones[0].spec.preprocessing if reads_pixels else None,
        pretrained=not run.settings.from_scratch,
        hints=Hints(_names(run), given),
    )


def _names(run: Run) -> Tensor | None:
    if run.parent and run.parent.reference:
        # A saved model holds no text tower, so a class that is added now goes without.
        names = run.parent.reference.names
        return F.pad(names, (0, 0, 0, len(run.classes) - len(names))) if names.any() else None
    if not run.reads_names:
        return None
    widths = [x.shape[1] for x in outputs_of(run.target.take([0]), run.extractors, run.workspace)]
    return name_vectors(run.phrases, run.backbones, widths, run.workspace)
