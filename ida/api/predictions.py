"""`predictions.csv`, as `ida adapt` and `ida predict` both write it."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from ida.data.checks import drop_or_refuse_unreadable
from ida.data.domain import Domain
from ida.data.inputs import read_images
from ida.data.spreadsheet import write_csv
from ida.errors import DataError
from ida.models.saved import Decisions, Model
from ida.workspace import Workspace


class Prediction(NamedTuple):
    path: str
    label: str
    confidence: float


def predictions_of(domain: Domain, decisions: Decisions) -> list[Prediction]:
    rows = zip(domain.samples, decisions.labels, decisions.confidence.tolist(), strict=True)
    return [Prediction(s.path, label, round(confidence, 4)) for s, label, confidence in rows]


def predict_files(
    model: Model, paths: Sequence[Path], root: Path | None, skip_unreadable: bool
) -> list[Prediction]:
    # Predicting leaves no cache behind.
    with TemporaryDirectory() as scratch:
        images = read_images(paths, root=root)
        images = drop_or_refuse_unreadable(images, Workspace(Path(scratch)), skip=skip_unreadable)
    return predictions_of(images, model.card.decide(model.predict_proba(images)))


def require_replaceable(path: Path) -> None:
    """Refuse to write over anything but earlier predictions."""
    if path.is_dir():
        raise DataError(f"'{path}' is a folder. Name a file, such as '{path / 'predictions.csv'}'.")
    if path.is_file():
        with path.open("rb") as file:
            if file.readline(100).strip() not in (b"", ",".join(Prediction._fields).encode()):
                raise DataError(f"'{path}' holds something else than predictions. Name a new file.")


def write_predictions(path: Path, predictions: Sequence[Prediction]) -> None:
    write_csv(path, Prediction._fields, predictions)
