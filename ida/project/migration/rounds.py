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

from ida.data.domain import Domain, short_id
from ida.data.layouts.tables import written_labels
from ida.data.reading import read_places
from ida.encoders.backbones import find_backbones
from ida.errors import DataError, IdaError
from ida.evidence.draw import Order
from ida.files import cached_digest
from ida.models.model import Model
from ida.project.answer_tables import own_tables
from ida.project.events import Asked, Placed
from ida.project.loading import open_model
from ida.project.log import Log
from ida.project.migration.upgraded import Upgraded, hold_once
from ida.project.places import Home, Place
from ida.project.settings import Settings
from ida.project.settings_file import SETTINGS
from ida.project.stamp import Stamp
from ida.workspace import Workspace

_SAMPLES = "samples.npz"
_ASKED = "asked.json"


def is_of_rounds(folder: Path) -> bool:
    return (folder / _SAMPLES).is_file() and not (folder / SETTINGS).exists()


def upgrade(folder: Path, home: Home, log: Log, workspace: Workspace, is_new: bool) -> Upgraded:
    """Its tables are then taken in like any others. No file of it is changed."""
    samples = _read(folder)
    paths = samples["paths"].tolist()
    file = paths[0].rpartition("#")[0] or paths[0]
    # The nearest first: a copy of the project has its own copy of the images.
    starts = [*folder.absolute().parents, workspace.root, Path(str(samples["folder"]))]
    start = next((start for start in starts if (start / file).exists()), starts[-1])
    targets = _target(paths, start, bool(samples["has_images"]), workspace)
    settings = Settings(caches=str(start)).with_targets(targets)
    now = _digests_now(targets, workspace)
    questions, is_tabled = _questions(folder, samples, now, home, start)
    hold_once(log, [*questions, _placed(questions, now)])
    stamp = Stamp(files=_unedited(folder, samples))
    if is_new:
        return Upgraded(settings, stamp)
    model = open_model(folder, workspace)
    # Answers that stand in no table live on only in the model.
    source = is_tabled and _source(samples["examples"], start, model, workspace)
    if source and (options := _settings(model)):
        return Upgraded(settings.changed(sources=(source,), options=options), stamp)
    return Upgraded(settings.changed(parent=str(folder)), stamp, str(folder))


def _placed(questions: list[Asked], now: dict[str, str]) -> Placed:
    """Its checks were a random draw of their own, and so swap places with the start of this one.
    What has taught comes last."""
    order = Order({"": now.values()}, 0, {})
    checks = [question.image for question in questions if question.purpose == "check"]
    start = order.batches[""][: len(checks)]
    places = {}
    late = sorted(set(checks) - set(start))
    early = sorted(set(start) - set(checks))
    for check, other in zip(late, early, strict=False):
        places[short_id(check)] = order.place(other)
        places[short_id(other)] = order.place(check)
    taught = (question.image for question in questions if question.purpose == "teach")
    return Placed(places=places | dict.fromkeys(map(short_id, taught), 1.0))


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
    names = ["metrics.json", "report.html"]
    table = folder / "predictions.csv"
    said = zip(samples["paths"], samples["classes"][samples["suggestions"][:, 0]], strict=True)
    with suppress(OSError, ValueError), table.open(encoding="utf-8", newline="") as file:
        if [(path, label) for path, label, _ in csv.reader(file)][1:] == list(said):
            names.append(table.name)
    return {name: cached_digest(folder / name) for name in names if (folder / name).is_file()}


def _place(path: str, start: Path) -> Place:
    written = None if os.path.isabs(path) else path
    return Place(path=os.path.normpath(start / path), written=written, landmark=("", ""))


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
        folder_found = _whole(common, start, workspace) if common else None
        if common and (folder_found is None or len(folder_found) <= len(paths)):
            return [_place(common, start)]
    return [_place(path, start) for path in paths]


def _digests_now(places: list[Place], workspace: Workspace) -> dict[str, str]:
    """The whole digest for each short one."""
    with suppress(IdaError):
        there = [place.path for place in places if os.path.exists(place.path)]
        domains = read_places(there, None, "target", workspace)
        return {short_id(s.digest): s.digest for domain in domains for s in domain.samples}
    return {}


def _questions(
    folder: Path, samples: dict[str, Any], now: dict[str, str], home: Home, start: Path
) -> tuple[list[Asked], bool]:
    """Also whether each image that trained has its label in a table.

    What was asked and stands in no check table counts as chosen for teaching.
    """
    rows = {table: written_labels(table, samples["classes"]) for table in own_tables(folder)}
    checks = {
        p for t, table_rows in rows.items() if t.name.startswith("to-check") for p, _ in table_rows
    }
    listed = {path for table_rows in rows.values() for path, _ in table_rows}
    labelled = [path for table_rows in rows.values() for path, label in table_rows if label]
    questions = []
    columns = (samples[key].tolist() for key in ("paths", "digests", "trained"))
    for path, short, trained in zip(*columns, strict=True):
        if trained or short in samples["asked"] or path in listed:
            question = Asked(
                image=now.get(short, short),
                purpose="check" if path in checks and not trained else "teach",
                path=home.stored(str(start / path)),
                written="" if os.path.isabs(path) else path,
            )
            questions.append(question)
    tabled = samples["digests"][np.isin(samples["paths"], labelled)]
    return questions, set(samples["digests"][samples["trained"]]) <= set(tabled)


def _source(examples: Any, start: Path, model: Model, workspace: Workspace) -> Place | None:
    """The folder of the examples, if it holds the very images that trained the model."""
    paths = [path for path in examples.flatten().tolist() if path]
    if not (paths and model.training_index and os.path.isabs(paths[0]) == os.path.isabs(paths[-1])):
        return None
    whole_folder = _whole(common := os.path.commonpath(paths), start, workspace)
    if (
        not whole_folder
        or whole_folder.name != model.card.source
        or not set(whole_folder.classes) <= set(model.classes)
    ):
        return None
    is_same = model.training_index.holds(sample.digest for sample in whole_folder.samples).all()
    return _place(common, start) if is_same else None


def _settings(model: Model) -> dict[str, Any]:
    """Empty for a model whose weights came from a file, which its card does not name."""
    name = "+".join(spec.name for spec in model.card.backbones)
    with suppress(IdaError):
        published = [backbone.spec.digest for backbone in find_backbones(name)]
        if published == [spec.digest for spec in model.card.backbones]:
            return {"backbone": name, "cut": model.card.cut}
    return {}
