"""`ida label` and `ida answers`: questions as a table and as a page, and the answers so far."""

import csv
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ida.console import log, progress_bar
from ida.data.spreadsheet import write_csv
from ida.data.wording import counted
from ida.errors import DataError, SettingsError
from ida.files import set_aside
from ida.project.answer_tables import write_answers
from ida.project.answers import Answer, Question
from ida.project.destination import locked
from ida.project.project import Project
from ida.report.label_page import Item, write_label_page
from ida.workspace import Workspace

MOST_IMAGES = 2000

_GUESSES = 3


class Questions(NamedTuple):
    paths: list[str]
    """As in `predictions.csv`."""
    table: Path
    page: Path


def label(folder: str | Path, count: int = 30, *, check: bool = False, seed: int = 0) -> Questions:
    """Choose `count` images of a project's target: those most worth labelling or, with `check`,
    the next of its random reserve. No image is asked about twice."""
    if not 1 <= count <= MOST_IMAGES:
        raise SettingsError(f"--count cannot be {count}. Give a number from 1 to {MOST_IMAGES:,}.")
    project = Project(folder, Workspace())
    project.take_in()
    is_quick = project.settings.is_direct(project.options.method)
    _ = project.fit() if is_quick else project.fitted
    purpose = "check" if check else "label"
    table, page = project.folder / f"to-{purpose}.csv", project.folder / f"{purpose}.html"
    with locked(project.folder), progress_bar("Choosing", count, "image") as bar:

        def progress(done: int, _total: int) -> None:
            bar.update(done - bar.n)

        asked = project.ask(count, check, seed, progress)
        others = "trained on" if check else "set aside for checking"
        if not asked:
            raise DataError(
                f"Every image of '{project.folder}' has been asked about or {others}. Add target "
                f"images: ida adapt {project.folder} --target MORE"
            )
        if len(asked) < count:
            left = counted(len(asked), "image")
            log.warning("Only %s had not been asked about or %s.", left, others)
        write_label_page(page, table.name, _items(project, asked), _examples(project), check)
        if _holds_work(table):
            log.info("Your answers are stored. Their table is kept as '%s'.", set_aside(table))
        write_csv(table, ("path", "label"), ((question.path, "") for question in asked))
    return Questions([question.path for question in asked], table, page)


def answers(folder: str | Path, out: str | Path | None = None) -> list[Answer]:
    """Each image's latest answer, under the path where it lies now. `out` gets them as a table."""
    project = Project(folder, Workspace())
    paths = {}
    try:
        project.take_in()
        paths = {s.digest: s.path for domain in project.material.targets for s in domain.samples}
    except DataError as error:  # the answers can be had even where the images cannot
        log.warning("%s", error)
    current = project.answers.current().values()
    given = [a._replace(path=paths.get(a.digest, a.path)) for a in current if a.label]
    if out is not None:
        if os.path.isdir(file := Path(out).expanduser()) or file.name == project.answers.file.name:
            raise DataError(f"'{file}' cannot take the table. Name a file, such as answers.csv.")
        write_answers(file, given)
    return given


def _holds_work(table: Path) -> bool:
    """Anything but our own empty rows."""
    if not table.exists():
        return False
    lines = table.read_text(encoding="utf-8", errors="replace").splitlines()
    return lines[:1] != ["path,label"] or any(row[1:] != [""] for row in csv.reader(lines[1:]))


def _items(project: Project, asked: list[Question]) -> list[Item]:
    fitted, offered = project.fitted, set(project.classes)
    target, names = fitted.run.target, fitted.run.classes
    rows = {sample.digest: row for row, sample in enumerate(target.samples)}
    items = []
    for digest, path, *_ in asked:
        shares = fitted.probabilities[rows[digest]]
        best = np.argsort(-shares, kind="stable")[:_GUESSES]
        guesses = [(names[n], float(shares[n])) for n in best if names[n] in offered]
        items.append(Item(path, digest, target.vectors is None, guesses))
    return items


def _examples(project: Project) -> dict[str, list[str]]:
    source, examples = project.inputs.source, {name: list[str]() for name in project.classes}
    for sample in sorted(source.samples, key=lambda sample: sample.key):
        if source.vectors is None and sample.label in examples:
            examples[sample.label].append(sample.path)
    return examples
