"""`predictions.csv`, as `ida adapt` and `ida predict` both write it."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ida.console import progress_bar
from ida.data.checks import report_unreadable
from ida.data.decoding import checked, chunks
from ida.data.domain import Domain
from ida.data.images import UnreadableImage, image_facts
from ida.data.inputs import image_paths, names_features, read_images
from ida.data.spreadsheet import write_csv
from ida.errors import DataError
from ida.files import keep_if_edited, note_written
from ida.models.model import PREDICTION_BATCH, Decisions, Model, Scores


class Prediction(NamedTuple):
    path: str
    label: str | None
    """None where a certified model defers."""
    confidence: float


Scored = tuple[Sequence[str], Scores]
"""Some paths, and a row of scores for each."""


def predictions_of(paths: Sequence[str], decisions: Decisions) -> list[Prediction]:
    rows = zip(paths, decisions.labels, decisions.confidence.tolist(), strict=True)
    return [Prediction(path, label, round(confidence, 4)) for path, label, confidence in rows]


def predict_to_file(
    model: Model, paths: Sequence[Path], out: Path, root: Path | None, skip: bool, details: bool
) -> Counter[str | None]:
    """Return the rows of each label. Images pass through a batch at a time, however many."""
    if model.backbones and not names_features(paths):
        batches = _scored_files(model, paths, root, skip)
    else:
        batches = _scored_vectors(model, read_images(paths, root=root))
    return write_scored(out, model, batches, details)


def write_scored(
    out: Path, model: Model, batches: Iterable[Scored], details: bool = False
) -> Counter[str | None]:
    counts, defers = Counter[str | None](), model.policy.defer_below is not None

    def rows() -> Iterator[Sequence[object]]:
        for paths, scores in batches:
            decisions = model.decide(scores)
            counts.update(decisions.labels)
            for number, row in enumerate(predictions_of(paths, decisions)):
                guesses = ["|".join(decisions.guesses[number])] if defers else []
                yield [*row, *guesses, *(_details(decisions, scores, number) if details else ())]
        # Only now, so that an edit made while the images were read is kept too.
        keep_if_edited(out)

    header = [*Prediction._fields, "guesses"] if defers else [*Prediction._fields]
    if details:
        header += ["runner_up", "unfamiliarity", *(f"p:{name}" for name in model.classes)]
    write_csv(out, header, rows())
    note_written(out)
    return counts


def _scored_vectors(model: Model, domain: Domain) -> Iterator[Scored]:
    for part in map(domain.take, chunks(range(len(domain)), 16 * PREDICTION_BATCH)):
        yield [sample.path for sample in part.samples], model.scores(model.encode(part))


def _scored_files(
    model: Model, places: Sequence[Path], root: Path | None, skip: bool
) -> Iterator[Scored]:
    name = places[0].name if len(places) == 1 else "images"
    total = sum(1 for _ in image_paths(places, root))

    def unreadable(paths: Iterable[str]) -> set[str]:
        faults = [(path, why) for path, why in checked(paths, image_facts) if isinstance(why, str)]
        if faults:
            report_unreadable(name, [f"{path}: {why}" for path, why in faults], total, skip)
        return {path for path, _ in faults}

    # Without `skip`, a damaged file stops the command now, and not after hours.
    left_out = unreadable(image_paths(places, root))
    with progress_bar("Predicting", total, "image") as bar:
        for number, batch in enumerate(chunks(image_paths(places, root), PREDICTION_BATCH)):
            if not number:
                model.warn_about(batch)
            while good := [path for path in batch if path not in left_out]:
                try:
                    yield good, model.scores_of_images(good)
                    break
                except UnreadableImage:  # it has vanished or changed since it was checked
                    if not (changed := unreadable(good)):
                        raise
                    left_out |= changed
            bar.update(len(batch))


def _details(decisions: Decisions, scores: Scores, row: int) -> list[object]:
    # Behind `unknown` or a deferral, the runner-up is the likeliest class.
    runner_up = next((name for name in decisions.guesses[row] if name != decisions.labels[row]), "")
    values = [float(scores.unfamiliarity[row]), *scores.probabilities[row].tolist()]
    return [runner_up, *(round(value, 4) for value in values)]


def require_replaceable(path: Path) -> None:
    """Refuse to write over anything but earlier predictions."""
    if path.is_dir():
        raise DataError(f"'{path}' is a folder. Name a file, such as '{path / 'predictions.csv'}'.")
    if path.is_file():
        with path.open("rb") as file:
            header = file.readline(100).strip()
        # A spreadsheet may have saved it with quotes, another separator and more columns.
        if header and not re.match(rb"\W*path\W+label\W+confidence\b", header):
            raise DataError(f"'{path}' holds something else than predictions. Name a new file.")
