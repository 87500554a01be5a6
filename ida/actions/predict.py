"""`predictions.csv`, as `ida adapt` and `ida predict` both write it."""

import re
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from ida import storage
from ida.console import log
from ida.data.checks import drop_or_refuse_unreadable, report_unreadable
from ida.data.dask_workers import on_workers
from ida.data.domain import Domain
from ida.data.identities import identified
from ida.data.images import UnreadableImages
from ida.data.inputs import listed_images
from ida.data.reading import Places, listed
from ida.data.spreadsheet import write_csv
from ida.data.wording import name_as_text
from ida.data.workers import chunks, is_spread
from ida.errors import DataError, SettingsError
from ida.files import atomic, keep_if_edited, note_written, scratch_folder
from ida.methods.distillation import MOST_TAUGHT, Distillation
from ida.models.model import Decisions, Model, Scores
from ida.project.loading import home_of, load
from ida.project.project import Project
from ida.workspace import Workspace

_ROWS_AT_ONCE = 16_384
_FEWEST_FOR_A_HINT = 10_000
_TIMED = 32
_PAIRS_GAIN = 4
_WORTH_A_CACHE = 1000
_PARQUET = (".parquet", ".pq")


class Prediction(NamedTuple):
    path: str
    label: str | None
    """None where a certified model defers."""
    confidence: float


class Predicted(NamedTuple):
    counts: Counter[str | None]
    """The rows of each label."""
    defers: bool


def predictions_of(paths: Sequence[str], decisions: Decisions) -> list[Prediction]:
    rows = zip(paths, decisions.labels, decisions.confidence.tolist(), strict=True)
    # Rows share their few thousand different numbers.
    rounded: dict[float, float] = {}
    return [
        Prediction(path, label, rounded.setdefault(value := round(confidence, 4), value))
        for path, label, confidence in rows
    ]


def predict(
    model: Model | str | Path,
    images: Places,
    out: str | Path,
    *,
    root: str | Path | None = None,
    skip_unreadable: bool = False,
    device: str = "auto",
    unknown: bool | None = None,
    threshold: float | None = None,
    details: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Predicted:
    """Write a row for each image to `out`, a CSV or Parquet file. What the model's project has
    embedded is not read again, and a run that was stopped goes on where it was."""
    if unknown is False and threshold is not None:
        raise SettingsError("--threshold has no effect with --no-unknown. Give only one of them.")
    with storage.staged(Path(out).expanduser()) as file, on_workers(workers, scheduler):
        require_replaceable(file)
        ruled = load(model, device).with_rule(unknown, threshold, warn=True)
        log.info("Device: %s.", ruled.network.classifier.weight.device)
        domain, caches = _read(listed(images), root, model)
        domain, scores = _scored(ruled, domain, caches, skip_unreadable)
        paths = [sample.path for sample in domain.samples]
        counts = write_predictions(file, ruled, paths, scores, details)
    return Predicted(counts, ruled.policy.defer_below is not None)


def _read(
    places: list[Any], root: str | Path | None, model: Model | str | Path
) -> tuple[Domain, Workspace]:
    """The images, and the caches for them: those of the model's project, or else of the current
    folder, where a few images start none."""
    caches = Workspace()
    has_project = not isinstance(model, Model) and Project.exists(home := home_of(model))
    if has_project:
        caches = Project.caches_of(home, caches)
    with storage.listing_once():
        # Predictions name an archive's unpacked files, so those never go to a scratch folder.
        images = listed_images(places, root, caches)
        if len(images) < _WORTH_A_CACHE and not has_project and not caches.features.exists():
            caches = Workspace(scratch_folder())
        return identified(images, caches, pixels=False), caches


def _scored(model: Model, domain: Domain, caches: Workspace, skip: bool) -> tuple[Domain, Scores]:
    """The images that can be read, and their scores."""
    if domain.vectors is None:
        model.require_backbone()
        # Without `skip`, a damaged file stops the command now, and not after hours.
        domain = drop_or_refuse_unreadable(domain, caches, skip=skip)
        for warning in model.warnings_about(domain, caches):
            log.warning(warning)
        _suggest_distilling(model, domain, caches)
    while True:
        try:
            return domain, model.scores_of_domain(domain, caches)
        except UnreadableImages as error:  # they have vanished or changed since they were checked
            faults = error.faults
            lines = [f"{path}: {fault.reason}" for path, fault in faults.items()]
            report_unreadable(domain.name, lines, len(domain), skip)
            domain = domain.take(n for n, s in enumerate(domain.samples) if s.path not in faults)


def _suggest_distilling(model: Model, domain: Domain, caches: Workspace) -> None:
    """Where it would save an hour, at the rate that the model is seen to have here."""
    if model.card.method == Distillation.name or len(domain) < _FEWEST_FOR_A_HINT:
        return
    missing = model.encoder.extractors[0].cache_in(caches).missing(domain.samples)
    if len(missing) < _FEWEST_FOR_A_HINT or is_spread():
        return
    first = replace(domain, samples=tuple(missing[: 2 * _TIMED]))
    with suppress(UnreadableImages):
        model.encoded(first.take(range(_TIMED)), caches)  # builds the engine
        started = time.perf_counter()
        model.encoded(first, caches)
        hours = (time.perf_counter() - started) / _TIMED * len(missing) / 3600
        taught = min(len(missing), MOST_TAUGHT)
        if hours * (1 - 1 / _PAIRS_GAIN - taught / len(missing)) > 1:
            log.info(
                f"These images will take about {hours:.0f} hours. A distilled model is often "
                f"{_PAIRS_GAIN} times as fast, and about as accurate: ida distil MODEL IMAGES "
                "--out DIR. More machines help too: --scheduler."
            )


def write_predictions(
    out: Path, model: Model, paths: Sequence[str], scores: Scores, details: bool = False
) -> Counter[str | None]:
    """Return the rows of each label."""
    counts = Counter[str | None]()
    defers = model.policy.defer_below is not None

    def rows_from(start: int) -> Iterator[Sequence[object]]:
        part = slice(start, start + _ROWS_AT_ONCE)
        some_scores = Scores(*(column[part] for column in scores))
        decisions = model.decide(some_scores)
        counts.update(decisions.labels)
        for number, row in enumerate(predictions_of(paths[part], decisions)):
            guesses = ["|".join(decisions.guesses[number])] if defers else []
            yield [*row, *guesses, *(_details(decisions, some_scores, number) if details else ())]

    header = [*Prediction._fields, "guesses"] if defers else [*Prediction._fields]
    if details:
        header += ["runner_up", "unfamiliarity", *(f"p:{name}" for name in model.classes)]
    write = _write_parquet if out.suffix.lower() in _PARQUET else write_csv
    keep_if_edited(out)
    write(out, header, chain.from_iterable(map(rows_from, range(0, len(paths), _ROWS_AT_ONCE))))
    note_written(out)
    return counts


def _write_parquet(path: Path, header: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    import pyarrow as pa
    from pyarrow import parquet

    texts = "path", "label", "guesses", "runner_up"
    schema = pa.schema([(name, pa.string() if name in texts else pa.float64()) for name in header])
    with atomic(path) as draft, parquet.ParquetWriter(draft, schema) as writer:
        for chunk in chunks(rows, _ROWS_AT_ONCE):
            paths, *others = zip(*chunk, strict=True)
            writer.write_table(
                pa.table([[name_as_text(str(p)) for p in paths], *others], schema=schema)
            )


def _details(decisions: Decisions, scores: Scores, row: int) -> list[object]:
    # Behind `unknown` or a deferral, the runner-up is the likeliest class.
    runner_up = next((name for name in decisions.guesses[row] if name != decisions.labels[row]), "")
    values = [float(scores.unfamiliarity[row]), *scores.probabilities[row].tolist()]
    return [runner_up, *(round(value, 4) for value in values)]


def require_replaceable(path: Path) -> None:
    """Refuse to write over anything but earlier predictions."""
    if path.is_dir():
        raise DataError(f"'{path}' is a folder. Name a file, such as '{path / 'predictions.csv'}'.")
    if path.is_file() and path.stat().st_size and not _holds_predictions(path):
        raise DataError(f"'{path}' holds something else than predictions. Name a new file.")


def _holds_predictions(file: Path) -> bool:
    with file.open("rb") as stream:
        start = stream.readline(100).strip()
    if start.startswith(b"PAR1"):
        from pyarrow import ArrowException, parquet

        try:
            return tuple(parquet.read_schema(file).names[:3]) == Prediction._fields
        except (ArrowException, OSError):
            return False
    # A spreadsheet may have saved it with quotes, another separator and more columns.
    return not start or bool(re.match(rb"\W*path\W+label\W+confidence\b", start))
