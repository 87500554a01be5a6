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
from ida.data.reading import read_places
from ida.data.tables import written_labels
from ida.encoders.backbones import find_backbones
from ida.errors import DataError, IdaError
from ida.files import cached_digest
from ida.models.model import Model
from ida.project.answer_tables import own_tables
from ida.project.answers import Answers, Question, Role
from ida.project.destination import locked
from ida.project.loading import open_model
from ida.project.material import Material
from ida.project.options import OPTIONS, Options, Place
from ida.workspace import Workspace

_SAMPLES, _ASKED = "samples.npz", "asked.json"


def is_earlier_folder(folder: Path) -> bool:
    return (folder / _SAMPLES).is_file() and not (folder / OPTIONS).exists()


def migrate(folder: Path, workspace: Workspace, options: Options | None = None) -> None:
    """Its tables are then taken in like any others. No file of it is changed.

    Where the user has given `options` again, they need not be guessed.
    """
    with locked(folder):
        samples = _read(folder)
        paths = samples["paths"].tolist()
        file = paths[0].rpartition("#")[0] or paths[0]
        # The nearest first: a copy of the project has its own copy of the images.
        starts = [*folder.absolute().parents, workspace.root, Path(str(samples["folder"]))]
        start = next((start for start in starts if (start / file).exists()), starts[-1])
        targets = _target(paths, start, bool(samples["has_images"]), workspace)
        is_tabled = _note_questions(folder, samples, _digests_now(targets, workspace))
        if options:
            options.written = _unedited(folder, samples)
            return
        options = Options(targets=targets, caches=str(start), homes=[os.path.abspath(folder)])
        options.written, model = _unedited(folder, samples), open_model(folder, workspace)
        # Answers that stand in no table live on only in the model.
        source = is_tabled and _source(samples["examples"], start, model, workspace)
        if source and (settings := _settings(model)):
            options.sources, options.settings = [source], settings
        else:
            options.parent = str(folder)
        Material(folder, options).store_parent()
        options.write(folder)


def _read(folder: Path) -> dict[str, Any]:
    """The arrays, and under `asked` the short digests that were asked about."""
    try:
        file = folder / _ASKED
        asked = json.loads(file.read_bytes())["digests"] if file.exists() else ()
        with np.load(folder / _SAMPLES) as stored:
            return dict(stored, asked=set(asked))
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


def _digests_now(places: list[Place], workspace: Workspace) -> dict[str, str]:
    """The whole digest for each short one."""
    with suppress(IdaError):
        there = [place.path for place in places if os.path.exists(place.path)]
        domains = read_places(there, None, "target", workspace)
        return {s.digest[:16]: s.digest for domain in domains for s in domain.samples}
    return {}


def _note_questions(folder: Path, samples: dict[str, Any], now: dict[str, str]) -> bool:
    """Return whether each image that trained has its label in a table.

    What was asked and stands in no check table counts as chosen for teaching.
    """
    rows = {table: written_labels(table, samples["classes"]) for table in own_tables(folder)}
    checks = {p for t, own in rows.items() if t.name.startswith("to-check") for p, _ in own}
    listed = {path for own in rows.values() for path, _ in own}
    labelled = [path for own in rows.values() for path, label in own if label]
    questions = []
    columns = (samples[key].tolist() for key in ("paths", "digests", "trained"))
    for path, short, trained in zip(*columns, strict=True):
        role: Role = "check" if path in checks and not trained else "train"
        if trained or short in samples["asked"] or path in listed:
            questions.append(Question(now.get(short, short), path, role, 0.0))
    Answers(folder).note_questions(questions)
    tabled = samples["digests"][np.isin(samples["paths"], labelled)]
    return set(samples["digests"][samples["trained"]]) <= set(tabled)


def _source(examples: Any, start: Path, model: Model, workspace: Workspace) -> Place | None:
    """The folder of the examples, if it holds the very images that trained the model."""
    paths = [path for path in examples.flatten().tolist() if path]
    if not (paths and model.seen and os.path.isabs(paths[0]) == os.path.isabs(paths[-1])):
        return None
    found = _whole(common := os.path.commonpath(paths), start, workspace)
    if not found or found.name != model.card.source or not set(found.classes) <= set(model.classes):
        return None
    is_same = model.seen.holds(sample.digest for sample in found.samples).all()
    return _place(common, start) if is_same else None


def _settings(model: Model) -> dict[str, Any]:
    """Empty for a model whose weights came from a file, which its card does not name."""
    name = "+".join(spec.name for spec in model.card.backbones)
    with suppress(IdaError):
        published = [backbone.spec.digest for backbone in find_backbones(name)]
        if published == [spec.digest for spec in model.card.backbones]:
            return {"backbone": name, "cut": model.card.cut}
    return {}
