"""A user's sources, targets and labels, read, matched and checked before anything is trained."""

import os
from collections.abc import Iterable, Mapping, Sized
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from ida.console import log
from ida.data.checks import drop_or_refuse_unreadable, of_source_classes, validate, with_pixel_scale
from ida.data.classes import class_name
from ida.data.domain import Domain, pool
from ida.data.folders import is_image_name, samples_of
from ida.data.inputs import from_arrays, match_domains, read_domain, read_images
from ida.data.shortcuts import colour_shortcut
from ida.data.target_labels import TargetLabels, is_unknown, target_labels
from ida.data.vectors import feature_rows
from ida.data.wording import counted, quoted
from ida.errors import DataError, ModelError
from ida.models.model import Model
from ida.workspace import Workspace

Places = str | Path | Iterable[str | Path]
Labels = Places | Mapping[str, str] | Mapping[Path, str]
"""Labelled images in any form that a source may have, or a class for each path."""


class Inputs(NamedTuple):
    source: Domain
    target: Domain
    """With any labels that it has, which only score the result."""
    labels: TargetLabels
    warnings: list[str]


def listed(places: Places) -> list[Any]:
    if isinstance(places, str | os.PathLike) or hasattr(places, "columns"):
        return [places]
    return list(places)


def read_places(places: Places, root: str | Path | None, role: str) -> list[Domain]:
    """A domain for each place, and one for all the single image files."""
    domains, files = [], []
    for place in listed(places):
        if hasattr(place, "columns"):
            with TemporaryDirectory() as scratch:
                place.to_csv(table := Path(scratch) / "table.csv", index=False)
                domains.append(read_domain(table, root=root, name=role))
        elif not isinstance(place, str | os.PathLike):
            raise DataError(
                f"The {role} holds a {type(place).__name__}, which is no path. Remove it."
            )
        elif is_image_name(str(place)) and not os.path.isdir(place):
            files.append(os.fspath(place))
        else:
            domains.append(read_domain(os.fspath(place), root=root))
    return domains + ([replace(read_images(files), name=role)] if files else [])


def read_checked(
    source: Places | Model,
    target: Places,
    root: str | Path | None,
    skip: bool,
    workspace: Workspace,
    labels: Labels | None = None,
    open_set: bool = False,
) -> Inputs:
    """The pooled source and target. A saved model gives its reference as the source."""
    targets = read_places(target, root, "target")
    if isinstance(source, Model):
        remembered = remembered_source(source, pool(targets))
        # Matched by its classes alone: its rows are vectors, also where the target holds images.
        sources = [replace(remembered, vectors=None) if source.backbones else remembered]
    else:
        # Each source may come from another camera, and so gets its own pixel scale.
        sources = [with_pixel_scale(d, workspace) for d in read_places(source, root, "source")]
    is_empty = isinstance(labels, Sized) and not len(labels)
    handed_over = None if labels is None or is_empty else read_labelled(labels, root)
    added = (
        [name for name in handed_over.classes if not is_unknown(name, ())] if handed_over else []
    )
    warnings: list[str] = []
    source_domain, target_domain = match_domains(sources, targets, added, open_set, warnings.append)
    given = TargetLabels()
    if handed_over:
        given = target_labels(handed_over, source_domain.classes)
        target_domain = _with(target_domain, handed_over)
    if isinstance(source, Model):
        source_domain = remembered

    readable, faults = [], []
    for domain in (source_domain, target_domain):
        # Both sides are checked before either is refused, so one message lists every file.
        try:
            readable.append(drop_or_refuse_unreadable(domain, workspace, skip=skip))
        except DataError as error:
            faults.append(str(error))
    if faults:
        raise DataError("\n".join(faults))
    source_domain, target_domain = readable
    kept = {sample.key for sample in target_domain.samples}
    given = TargetLabels({key: name for key, name in given.classes.items() if key in kept})
    checked = of_source_classes(target_domain, source_domain)
    warnings += validate(source_domain, checked, workspace, isinstance(source, Model))
    if shortcut := colour_shortcut(source_domain, checked, workspace):
        warnings.append(shortcut)
    return Inputs(source_domain, target_domain, given, warnings)


def read_labelled(labels: Labels, root: str | Path | None) -> Domain:
    """The samples that have a label. Rows left empty are passed over."""
    # A Series of places is numbered, and one of classes has the paths for its index.
    if hasattr(labels, "dropna") and not hasattr(labels, "columns"):
        series: Any = labels
        labels = series if series.index.dtype.kind == "i" else series.dropna().to_dict()
    if isinstance(labels, Mapping):
        entries = [(str(path), class_name(label)) for path, label in labels.items()]
        domain = feature_rows("labels", entries, [Path()]) or Domain("labels", samples_of(entries))
    else:
        domain = pool(read_places(labels, root, "labels"))
    if not domain.classes:
        raise DataError(
            f"'{domain.name}' holds no label. Fill in its column 'label', or arrange the images "
            "as <class>/<image>."
        )
    return domain.take(row for row, sample in enumerate(domain.samples) if sample.label)


def _with(target: Domain, labelled: Domain) -> Domain:
    held = {sample.key for sample in target.samples}
    outside = {s.key: row for row, s in enumerate(labelled.samples) if s.key not in held}
    if not outside:
        return target
    log.warning("The target gains %s that only the labels name.", counted(len(outside), "sample"))
    return replace(pool([target, labelled.take(outside.values()).unlabelled()]), name=target.name)


def remembered_source(model: Model, target: Domain) -> Domain:
    reference = model.require_reference("be adapted without its source")
    if model.card.cut != "fc7":
        raise ModelError(
            "This model's backbone was trained, and its reference would not follow more training. "
            "Adapt from the source's images."
        )
    if bool(model.backbones) != (target.vectors is None):
        takes = "images" if model.backbones else f"vectors of {model.card.width} values"
        raise DataError(f"This model takes {takes}, which '{target.name}' does not hold.")
    names = [model.classes[number] for number in reference.source_labels.tolist()]
    if unseen := sorted(set(model.classes) - set(names)):
        raise ModelError(
            f"This model was distilled without an image of {quoted(unseen)}. Adapt its teacher, "
            "and distil that again."
        )
    vectors = reference.vectors(reference.source).numpy()
    return from_arrays(model.card.source or "model", vectors, names)
