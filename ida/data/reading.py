"""A user's sources, targets and labels, in any form that Python or a command gives them."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ida import storage
from ida.data.classes import class_name
from ida.data.domain import Domain, pool
from ida.data.folders import is_image_name, samples_of
from ida.data.identities import identified
from ida.data.inputs import read_domain, read_images
from ida.data.vectors import feature_rows
from ida.errors import DataError
from ida.workspace import Workspace

Places = str | Path | Iterable[str | Path]
Labels = Places | Mapping[str, str] | Mapping[Path, str]
"""Labelled images in any form that a source may have, or a class for each path."""


def listed(places: Places) -> list[Any]:
    if isinstance(places, str | os.PathLike) or hasattr(places, "columns"):
        return [places]
    return list(places)


def checked_path(place: Any, role: str) -> str:
    if not isinstance(place, str | os.PathLike):
        raise DataError(f"The {role} holds a {type(place).__name__}, which is no path. Remove it.")
    return storage.address(place)


def is_image_file(path: str) -> bool:
    return is_image_name(path) and not os.path.isdir(path)


def read_places(
    places: Places,
    root: str | Path | None,
    role: str,
    workspace: Workspace | None = None,
    at_most: int | None = None,
) -> list[Domain]:
    """A domain for each place, and one for all the single image files."""
    domains = []
    files = []
    how: dict[str, Any] = {"root": root, "names": role == "source", "workspace": workspace}
    for place in listed(places):
        if hasattr(place, "columns"):
            with TemporaryDirectory() as scratch:
                place.to_csv(table := Path(scratch) / "table.csv", index=False)
                domains.append(read_domain(table, name=role, **how))
        elif is_image_file(checked_path(place, role)):
            files.append(os.fspath(place))
        else:
            domains.append(read_domain(os.fspath(place), **how, at_most=at_most))
    return domains + (
        [replace(read_images(files, workspace=workspace), name=role)] if files else []
    )


def label_places(labels: Labels | None) -> list[Any]:
    """Each on its own: a path, a DataFrame, or a class for each path."""
    # A Series of places is numbered, and one of classes has the paths for its index.
    if hasattr(labels, "dropna") and not hasattr(labels, "columns"):
        series: Any = labels
        labels = series if series.index.dtype.kind == "i" else series.dropna().to_dict()
    places = [] if labels is None else [labels] if isinstance(labels, Mapping) else listed(labels)
    return [place for place in places if isinstance(place, str | os.PathLike) or len(place)]


def read_labelled(
    labels: Labels,
    root: str | Path | None,
    classes: Sequence[str] = (),
    workspace: Workspace | None = None,
) -> Domain:
    """Rows left empty stay, without a label."""
    domains = []
    for place in label_places(labels):
        if isinstance(place, Mapping):
            entries = [(str(path), class_name(label)) for path, label in place.items()]
            rows = feature_rows("labels", entries, [Path()])
            domains.append(rows or identified(Domain("labels", samples_of(entries)), workspace))
        else:
            domains += read_places(place, root, "labels", workspace)
    return pool([domain.knowing(classes) for domain in domains] or [Domain("labels", ())])


def require_labels(domain: Domain) -> Domain:
    if not domain.classes:
        raise DataError(
            f"'{domain.name}' holds no label. Fill in its column 'label', or arrange the images "
            "as <class>/<image>."
        )
    return domain
