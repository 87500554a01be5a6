"""`predictions.csv`, as `ida adapt` and `ida predict` both write it."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

from ida.data.checks import drop_or_refuse_unreadable
from ida.data.domain import Domain
from ida.data.inputs import read_images
from ida.data.spreadsheet import write_csv
from ida.errors import DataError
from ida.models.model import Decisions, Model, Scores
from ida.workspace import Workspace


class Prediction(NamedTuple):
    path: str
    label: str
    confidence: float


def predictions_of(domain: Domain, decisions: Decisions) -> list[Prediction]:
    rows = zip(domain.samples, decisions.labels, decisions.confidence.tolist(), strict=True)
    return [Prediction(s.path, label, round(confidence, 4)) for s, label, confidence in rows]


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
    """Return the number of rows."""
    images = readable(read_images(paths, root=root), skip_unreadable)
    decisions, scores = model.classify(images, unknown, threshold)
    predictions = predictions_of(images, decisions)
    if details:
        more = ["runner_up", "unfamiliarity", *(f"p:{name}" for name in model.classes)]
        rows = zip(predictions, _details(model.classes, decisions, scores), strict=True)
        write_csv(out, [*Prediction._fields, *more], ([*row, *rest] for row, rest in rows))
    else:
        write_predictions(out, predictions)
    return len(predictions)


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
