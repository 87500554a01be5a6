"""A folder with `samples.npz` and `asked.json`, both of format 1, becomes a project."""

import csv
import json
import os
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ida.data.domain import Domain
from ida.data.tables import written_labels
from ida.errors import DataError, IdaError
from ida.files import cached_digest
from ida.models.model import Model
from ida.project.answer_tables import own_tables
from ida.project.answers import Answers, Question, Role
from ida.project.destination import locked
from ida.project.loading import open_model
from ida.project.material import Material
from ida.project.options import OPTIONS, Options, Place
from ida.project.reading import read_places
from ida.workspace import Workspace

_SAMPLES, _ASKED = "samples.npz", "asked.json"


def is_earlier_folder(folder: Path) -> bool:
    return (folder / _SAMPLES).is_file() and not (folder / OPTIONS).exists()


def migrate(folder: Path, workspace: Workspace, options: Options | None = None) -> None:
    """Its tables are then taken in like any others. No file of it is changed.

    Where the user has given `options` again, they need not be guessed.
    """
    with locked(folder):
        samples, asked = _read(folder)
        paths = samples["paths"].tolist()
        file = paths[0].rpartition("#")[0] or paths[0]
        # The nearest first: a copy of the project has its own copy of the images.
        starts = [*folder.absolute().parents, workspace.root, Path(str(samples["folder"]))]
        start = next((start for start in starts if (start / file).exists()), starts[-1])
        targets = _target(paths, start, bool(samples["has_images"]), workspace)
        tabled = _note_questions(folder, samples, asked, targets, workspace)
        if options:
            options.written = _unedited(folder, samples)
            return
        model, source = open_model(folder, workspace), None
        # Answers that stand in no table live on only in the model.
        if set(samples["digests"][samples["trained"]].tolist()) <= tabled:
            source = _source(samples["examples"], start, model, workspace)
        options = Options(
            sources=[source] if source else [],
            targets=targets,
            parent=None if source else str(folder),
            settings=_settings(model) if source else {},
            caches=str(start),
            homes=[os.path.abspath(folder)],
            written=_unedited(folder, samples),
        )
        Material(folder, options).store_parent()
        options.write(folder)


def _read(folder: Path) -> tuple[dict[str, Any], set[str]]:
    try:
        with np.load(folder / _SAMPLES) as stored:
            samples = dict(stored)
        file = folder / _ASKED
        return samples, set(json.loads(file.read_bytes())["digests"] if file.exists() else ())
    except (KeyError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise DataError(
            f"'{folder / _SAMPLES}' or its {_ASKED} is damaged. Delete both, and run `ida adapt "
            f"SOURCE TARGET --out {folder}`: the answers in its tables are kept."
        ) from error


def _unedited(folder: Path, samples: dict[str, Any]) -> dict[str, str]:
    """The outputs that may be replaced. A table is one only if it says what the model said."""
    names, table = ["metrics.json", "report.html"], folder / "predictions.csv"
    said = zip(samples["paths"], samples["classes"][samples["suggestions"][:, 0]], strict=True)
    with suppress(OSError, ValueError), table.open(encoding="utf-8", newline="") as file:
        if [(path, label) for path, label, _ in csv.reader(file)][1:] == list(said):
            names.append(table.name)
    return {name: cached_digest(folder / name) for name in names if (folder / name).is_file()}


def _place(path: str, start: Path) -> Place:
    return Place(path=os.path.normpath(start / path), written=path, landmark=("", ""))


def _whole(path: str, start: Path, workspace: Workspace) -> Domain | None:
    with suppress(IdaError):
        return read_places(start / path, None, "target", workspace)[0]
    return None


def _target(paths: Sequence[str], start: Path, images: bool, workspace: Workspace) -> list[Place]:
    """The folder that holds just these images; failing that, each of them."""
    if not images:
        return [_place(file, start) for file in dict.fromkeys(p.rpartition("#")[0] for p in paths)]
    with suppress(ValueError):
        common = os.path.commonpath(paths)
        found = _whole(common, start, workspace) if common else None
        if common and (found is None or len(found) <= len(paths)):
            return [_place(common, start)]
    return [_place(path, start) for path in paths]


def _note_questions(
    folder: Path,
    samples: dict[str, Any],
    asked: set[str],
    places: list[Place],
    workspace: Workspace,
) -> set[str]:
    """Return the short digests that have a label in a table.

    What was asked and stands in no check table counts as chosen for teaching.
    """
    now: dict[str, str] = {}
    with suppress(IdaError):
        there = [place.path for place in places if os.path.exists(place.path)]
        domains = read_places(there, None, "target", workspace)
        now = {s.digest[:16]: s.digest for domain in domains for s in domain.samples}
    rows = {table: written_labels(table, samples["classes"]) for table in own_tables(folder)}
    checks = {p for t, own in rows.items() if t.name.startswith("to-check") for p, _ in own}
    listed = {path for own in rows.values() for path, _ in own}
    labelled = {path for own in rows.values() for path, label in own if label}
    questions, tabled = [], set()
    columns = (samples[key].tolist() for key in ("paths", "digests", "trained"))
    for path, short, trained in zip(*columns, strict=True):
        role: Role = "check" if path in checks and not trained else "train"
        if trained or short in asked or path in listed:
            questions.append(Question(now.get(short, short), path, role, 0.0))
        tabled |= {short} if path in labelled else set()
    Answers(folder).note_questions(questions)
    return tabled


def _source(examples: Any, start: Path, model: Model, workspace: Workspace) -> Place | None:
    """The folder of the examples, if it holds the very images that trained the model."""
    paths = [path for path in examples.flatten().tolist() if path]
    if not (paths and model.seen and os.path.isabs(paths[0]) == os.path.isabs(paths[-1])):
        return None
    found = _whole(common := os.path.commonpath(paths), start, workspace)
    if not found or found.name != model.card.source or not set(found.classes) <= set(model.classes):
        return None
    is_same = model.seen.holds(sample.digest for sample in found.samples).all()
    return _place(common, start) if is_same and _settings(model) else None


def _settings(model: Model) -> dict[str, Any]:
    """None for a model whose weights came from a file, which its card does not name."""
    from ida.encoders.backbones import find_backbones

    name = "+".join(spec.name for spec in model.card.backbones)
    with suppress(IdaError):
        if [b.spec.digest for b in find_backbones(name)] == [
            s.digest for s in model.card.backbones
        ]:
            return {"backbone": name, "cut": model.card.cut}
    return {}
