"""`predictions.csv`, as `ida adapt` and `ida predict` both write it."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

from ida.console import progress_bar
from ida.data.checks import drop_or_refuse_unreadable, report_unreadable
from ida.data.decoding import checked, chunks
from ida.data.domain import Domain
from ida.data.images import UnreadableImage, image_facts
from ida.data.inputs import image_paths, names_features, read_images
from ida.data.spreadsheet import write_csv
from ida.errors import DataError
from ida.models.model import PREDICTION_BATCH, Decisions, Model, Scores
from ida.workspace import Workspace


class Prediction(NamedTuple):
    path: str
    label: str
    confidence: float


Scored = tuple[Sequence[str], Scores]
"""Some paths, and a row of scores for each."""


def predictions_of(paths: Sequence[str], decisions: Decisions) -> list[Prediction]:
    rows = zip(paths, decisions.labels, decisions.confidence.tolist(), strict=True)
    return [Prediction(path, label, round(confidence, 4)) for path, label, confidence in rows]


def readable(images: Domain, skip_unreadable: bool) -> Domain:
    # Using a model leaves no cache behind.
    with TemporaryDirectory() as scratch:
        return drop_or_refuse_unreadable(images, Workspace(Path(scratch)), skip=skip_unreadable)


def predict_to_file(
    model: Model,
    paths: Sequence[Path],
    out: Path,
    root: Path | None,
    skip_unreadable: bool,
    unknown: bool,
    threshold: float | None,
    details: bool,
) -> int:
    """Return the number of rows. Images pass through a batch at a time, however many they are."""
    decide, count = model.decider(unknown, threshold), 0
    if model.backbones and not names_features(paths):
        name = paths[0].name if len(paths) == 1 else "images"
        batches = _scored_files(model, name, lambda: image_paths(paths, root), skip_unreadable)
    else:
        batches = _scored_vectors(model, read_images(paths, root=root))

    def rows() -> Iterator[Sequence[object]]:
        nonlocal count
        for batch, scores in batches:
            count += len(batch)
            predictions = predictions_of(batch, decisions := decide(scores))
            if details:
                more = _details(model.classes, decisions, scores)
                yield from ([*row, *rest] for row, rest in zip(predictions, more, strict=True))
            else:
                yield from predictions

    more = ["runner_up", "unfamiliarity", *(f"p:{name}" for name in model.classes)]
    write_csv(out, [*Prediction._fields, *(more if details else ())], rows())
    return count


def _scored_vectors(model: Model, domain: Domain) -> Iterator[Scored]:
    for rows in chunks(range(len(domain)), 16 * PREDICTION_BATCH):
        part = domain.take(rows)
        yield [sample.path for sample in part.samples], model.classify(part)[1]


def _scored_files(
    model: Model, name: str, files: Callable[[], Iterator[str]], skip: bool
) -> Iterator[Scored]:
    faults: list[str] = []

    def readable_among(paths: Iterator[str] | Sequence[str]) -> Iterator[str]:
        for path, found in checked(paths, image_facts):
            if isinstance(found, str):
                faults.append(f"{path}: {found}")
            else:
                yield path

    # Without `skip`, a damaged file stops the command now, and not after hours.
    total = sum(1 for _ in (files() if skip else readable_among(files()))) + len(faults)
    with progress_bar("Predicting", total, "image") as bar:
        for number, batch in enumerate(chunks(files(), PREDICTION_BATCH)):
            if faults and not skip:
                break
            if not number:
                model.warn_about(batch)
            good = list(readable_among(batch)) if skip else batch
            while good and (skip or not faults):
                try:
                    yield good, model.scores_of_images(good)
                    break
                except UnreadableImage:  # it has vanished or changed since it was checked
                    if good == (good := list(readable_among(good))):
                        raise
            bar.update(len(batch))
    if faults:
        report_unreadable(name, faults, total, skip)


def _details(
    classes: Sequence[str], decisions: Decisions, scores: Scores
) -> Iterator[list[object]]:
    for chosen, p, unfamiliarity in zip(decisions.classes, *scores, strict=True):
        # Behind `unknown`, the runner-up is the likeliest class.
        runner_up = next(number for number in np.argsort(-p, kind="stable") if number != chosen)
        yield [
            classes[runner_up],
            *(round(value, 4) for value in [float(unfamiliarity), *p.tolist()]),
        ]


def require_replaceable(path: Path) -> None:
    """Refuse to write over anything but earlier predictions."""
    if path.is_dir():
        raise DataError(f"'{path}' is a folder. Name a file, such as '{path / 'predictions.csv'}'.")
    if path.is_file():
        with path.open("rb") as file:
            header = file.readline(100).strip().partition(b",runner_up,")[0]
        if header not in (b"", ",".join(Prediction._fields).encode()):
            raise DataError(f"'{path}' holds something else than predictions. Name a new file.")


def write_predictions(path: Path, predictions: Sequence[Prediction]) -> None:
    write_csv(path, Prediction._fields, predictions)
