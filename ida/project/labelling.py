"""`ida label`: which target images to label, as a table and as a page."""

import csv
import json
from itertools import count as numbers
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ida.console import log
from ida.data.spreadsheet import write_csv
from ida.data.wording import counted
from ida.errors import DataError, SettingsError
from ida.files import write_json
from ida.project.samples import Samples, read_samples
from ida.report.label_page import Item, write_label_page

MOST_IMAGES = 2000
_ASKED = "asked.json"


class Questions(NamedTuple):
    paths: list[str]
    """As in `predictions.csv`."""
    table: Path
    page: Path


def label(folder: str | Path, count: int = 30, *, check: bool = False, seed: int = 0) -> Questions:
    """Choose `count` images of an adaptation's target: those most worth labelling or, with
    `check`, a random sample for measuring. No image is asked about twice."""
    if not 1 <= count <= MOST_IMAGES:
        raise SettingsError(f"--count cannot be {count}. Give a number from 1 to {MOST_IMAGES:,}.")
    folder = Path(folder).expanduser()
    samples, before = read_samples(folder), _asked_before(folder / _ASKED)
    taken = samples.trained | np.isin(samples.digests, before)
    # A copy of an image would get the same answer.
    first = np.zeros(len(taken), bool)
    first[np.unique(samples.digests, return_index=True)[1]] = True
    if check:
        free = np.flatnonzero(first & ~taken)
        free = free[np.argsort(samples.digests[free])]
        rows = np.random.default_rng([seed, len(before)]).permutation(free)[:count].tolist()
    else:
        rows = _most_useful(samples, first, taken, count, seed)
    if not rows:
        raise DataError(
            f"Every image of '{folder}' has been asked about or trained on. Add target images, or "
            f"delete '{folder / _ASKED}' to ask again."
        )
    if len(rows) < count:
        log.warning("Only %s had not been asked about yet.", counted(len(rows), "image"))

    kind = "check" if check else "label"
    questions = Questions(
        samples.paths[rows].tolist(), folder / f"to-{kind}.csv", folder / f"{kind}.html"
    )
    _set_aside(questions.table)
    write_label_page(
        questions.page, questions.table.name, _items(samples, rows, check), _classes(samples), check
    )
    write_csv(questions.table, ("path", "label"), ((path, "") for path in questions.paths))
    write_json(folder / _ASKED, {"format": 1, "digests": before + samples.digests[rows].tolist()})
    return questions


def _most_useful(
    samples: Samples, first: NDArray[np.bool_], taken: NDArray[np.bool_], count: int, seed: int
) -> list[int]:
    import torch

    from ida.adapting.queries import choose_queries

    kept = first[samples.rows]
    pool = samples.rows[kept]
    vectors, weights = (torch.from_numpy(x[kept]) for x in (samples.vectors, samples.weights))
    return pool[
        choose_queries(vectors, weights, count, torch.from_numpy(taken[pool]), seed)
    ].tolist()


def _asked_before(path: Path) -> list[str]:
    try:
        return list(json.loads(path.read_bytes())["digests"])
    except FileNotFoundError:
        return []
    except (ValueError, KeyError, TypeError) as error:
        raise DataError(
            f"'{path}' is damaged. Delete it; images may then be asked again."
        ) from error


def _set_aside(table: Path) -> None:
    """A table that holds anything but our own empty rows is someone's work."""
    if not table.exists():
        return
    lines = table.read_text(encoding="utf-8", errors="replace").splitlines()
    if lines[:1] == ["path,label"] and all(row[1:] == [""] for row in csv.reader(lines[1:])):
        return
    names = (table.with_stem(f"{table.stem}-{number}") for number in numbers(1))
    kept = table.rename(next(name for name in names if not name.exists()))
    log.warning("Your answers in '%s' are kept as '%s'. Give both files.", table, kept)


def _file(samples: Samples, path: str) -> Path | None:
    return Path(str(samples.folder)) / path if samples.has_images and path else None


def _items(samples: Samples, rows: list[int], check: bool) -> list[Item]:
    def suggestions(row: int) -> list[tuple[int, float]]:
        pairs = zip(
            samples.suggestions[row].tolist(), samples.probabilities[row].tolist(), strict=True
        )
        return [] if check else list(pairs)

    paths = samples.paths[rows].tolist()
    return [
        Item(p, _file(samples, p), suggestions(row)) for p, row in zip(paths, rows, strict=True)
    ]


def _classes(samples: Samples) -> dict[str, list[Path]]:
    return {
        name: [file for path in examples if (file := _file(samples, path))]
        for name, examples in zip(samples.classes.tolist(), samples.examples.tolist(), strict=True)
    }
