"""`ida label`: questions as a table, and as a page."""

import csv
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ida.actions.learning import Learner
from ida.actions.outputs import bring_up_to_date
from ida.actions.steps import MOST_QUESTIONS
from ida.actions.teaching import ask_checks, most_useful, question
from ida.console import log, progress_bar
from ida.data.spreadsheet import write_csv
from ida.data.wording import counted
from ida.errors import DataError, SettingsError
from ida.evidence.advice import ROUND
from ida.files import digest_of, set_aside
from ida.fitting.fitted import Fitted
from ida.project.intake import take_in
from ida.project.output_folder import locked, writable
from ida.project.project import Project
from ida.project.state import State
from ida.report.label_page import Item, Origin, write_label_page
from ida.workspace import Workspace

_GUESSES = 3
_COLUMNS = ("path", "label", "id")
_BEYOND_THE_ROOM = (
    "These checks reach past some of your training answers, which then measure instead. "
    "The model is fitted without them, and to certify it is a new attempt."
)


class Questions(NamedTuple):
    paths: list[str]
    """As in `predictions.csv`."""
    table: Path
    page: Path


def label(
    folder: str | Path, count: int | None = None, *, check: bool = False, seed: int = 0
) -> Questions:
    """Choose `count` images of a project's target: those most worth labelling, which were not asked
    about before or, with `check`, the next of its random draw that have no answer.

    Unless set, `count` is that of the checks that are due, or else 30.
    """
    if count is not None and not 1 <= count <= MOST_QUESTIONS:
        raise SettingsError(
            f"--count cannot be {count}. Give a number from 1 to {MOST_QUESTIONS:,}."
        )
    project = Project(folder, Workspace())
    writable(project.folder)
    take_in(project)
    due = sum(project.state().draw.due.values()) if check else 0
    count = count or min(due, MOST_QUESTIONS) or ROUND
    learner = Learner(project)
    if project.saved_model:
        bring_up_to_date(learner)
    fitted = (learner.latest() if learner.is_quick else learner.in_use()).applied
    project.tell_state()
    purpose = "check" if check else "label"
    table = project.folder / f"to-{purpose}.csv"
    page = project.folder / f"{purpose}.html"
    with locked(project.folder):
        project.store()
        if check:
            room = project.state().draw.room
            asked = ask_checks(project, learner.group, count, for_a_table=True)
            if len(asked) > room:
                log.warning(_BEYOND_THE_ROOM)
        else:
            asked = _ask_for_teaching(learner, fitted, count, seed)
        _require_some(project, len(asked), count, check)
        state = project.state()
        items = _items(state, fitted, asked)
        history = state.history
        origin = Origin(
            digest_of(history.events[0].id)[:16], state.class_places, history.first_answered
        )
        write_label_page(page, table.name, items, _examples(state), check, origin)
        if _holds_work(table):
            log.info("Your answers are stored. Their table is kept as '%s'.", set_aside(table))
        write_csv(table, _COLUMNS, ((item.path, "", item.digest) for item in items))
    return Questions([item.path for item in items], table, page)


def _ask_for_teaching(learner: Learner, fitted: Fitted, count: int, seed: int) -> list[str]:
    project = learner.project
    state = learner.project.state()
    done = state.history.questions.keys() | state.history.given.keys()
    with progress_bar("Choosing", count, "image") as bar:

        def progress(chosen: int, _total: int) -> None:
            bar.update(chosen - bar.n)

        asked = most_useful(fitted, state, learner.group, done, count, seed, progress)
    project.log.add(question(project, state, image, "teach") for image in asked)
    return asked


def _require_some(project: Project, available: int, count: int, check: bool) -> None:
    done = "answered" if check else "asked about or set aside for checking"
    if not available:
        raise DataError(
            f"Every image of '{project.folder}' has been {done}. Add target images: "
            f"{project.command('adapt', '--target', 'MORE')}"
        )
    if available < count:
        log.warning("Only %s had not been %s.", counted(available, "image"), done)


def _holds_work(table: Path) -> bool:
    """Anything but our own empty rows."""
    if not table.exists():
        return False
    lines = table.read_text(encoding="utf-8", errors="replace").splitlines()
    header, *rows = csv.reader(lines or [""])
    is_ours = tuple(header) in (_COLUMNS, _COLUMNS[:2])
    return not is_ours or any(row[1:2] != [""] or len(row) != len(header) for row in rows)


def _items(state: State, fitted: Fitted, asked: list[str]) -> list[Item]:
    target = state.inputs.target
    names = fitted.classes
    offered = set(state.classes)
    items = []
    for image in asked:
        row = state.inputs.rows[image]
        shares = fitted.probabilities[row]
        best = np.argsort(-shares, kind="stable")[:_GUESSES]
        guesses = [(names[n], float(shares[n])) for n in best if names[n] in offered]
        items.append(Item(target.samples[row].path, image, target.vectors is None, guesses))
    return items


def _examples(state: State) -> dict[str, list[str]]:
    source = state.inputs.source
    examples = {name: list[str]() for name in state.classes}
    for sample in sorted(source.samples, key=lambda sample: sample.key):
        if source.vectors is None and sample.label in examples:
            examples[sample.label].append(sample.path)
    return examples
