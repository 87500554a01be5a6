"""`ida answers`: the answers that stand, as a table, and withdrawing those of one labeller."""

from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from ida.actions.amending import amend
from ida.actions.learning import Learner
from ida.actions.suspects import suspects_of, write_suspect_answers
from ida.console import log
from ida.data.spreadsheet import write_csv
from ida.data.wording import counted, quoted
from ida.errors import DataError, SettingsError, unknown_name
from ida.files import editable
from ida.project.events import Answered, Withdrawn
from ida.project.history import History
from ida.project.intake import take_in
from ida.project.output_folder import writable
from ida.project.people import labeller_key
from ida.project.project import Project
from ida.project.state import Role, State
from ida.storage import with_staged_out
from ida.workspace import Workspace

_COLUMNS = ("path", "label", "role", "time", "labeller", "id")


class Answer(NamedTuple):
    digest: str
    """The image's id."""
    path: str
    """Where the image lies now, or lay last."""
    label: str
    """`unknown` for "none of these"."""
    role: Role
    origin: str
    """What it was asked for: `teach` or `check`. Else it is `volunteered`."""
    time: float
    labeller: str

    @property
    def id(self) -> str:
        return self.digest


@with_staged_out
def answers(
    folder: str | Path,
    out: str | Path | None = None,
    *,
    conflicts: bool = False,
    suspects: bool = False,
    withdraw: str | None = None,
) -> list[Answer]:
    """Each labeller's latest answer for each image. `out` gets them as a table.

    With `conflicts`, only those of the images on which labellers differ. With `suspects`, only
    those that the model contradicts, the most suspect first, in a table for a second look.
    `withdraw` names a labeller whose answers so far no longer count; the model is then fitted
    without them.
    """
    if conflicts and suspects:
        raise SettingsError("--conflicts and --suspects write different tables. Give one of them.")
    project = Project(folder, Workspace())
    file = None if out is None else _table_file(Path(out).expanduser())
    state = None
    try:
        take_in(project)
        state = project.state()
    except DataError as error:  # the answers can be had even where the images cannot
        log.warning("%s", error)
    if withdraw is not None:
        _withdraw(project, withdraw, can_fit=state is not None)
        state = state and project.state()
    standing = standing_answers(project, state, conflicts)
    if suspects:
        return _suspect_answers(project, standing, file)
    if file:
        write_answers(file, standing)
    return standing


def _suspect_answers(project: Project, standing: list[Answer], file: Path | None) -> list[Answer]:
    suspects = suspects_of(Learner(project).latest().fitted, project.state())
    if file:
        write_suspect_answers(file, suspects)
    by_image = {(answer.id, answer.labeller): answer for answer in standing}
    return [by_image[one.id, one.labeller] for one in suspects]


def _table_file(file: Path) -> Path:
    is_record = file.name in ("project.json", "answers.sqlite") or file.suffix == ".jsonl"
    if file.is_dir() or is_record:
        raise DataError(f"'{file}' cannot take the table. Name a file, such as answers.csv.")
    return file


def withdrawal(history: History, name: str) -> Withdrawn:
    known = {labeller_key(labeller): labeller for labeller in history.labellers}
    # A table's name stands for its labeller.
    whose = known.get(labeller_key(name)) or known.get(labeller_key(Path(name).stem))
    if not whose:
        raise SettingsError(unknown_name("labeller", name, history.labellers))
    return Withdrawn(whose=whose)


def _withdraw(project: Project, name: str, can_fit: bool) -> None:
    writable(project.folder)
    event = withdrawal(history := project.history(), name)
    if can_fit:
        amend(project, [event])
    else:
        project.log.add([event])
    count = counted(history.labellers[event.whose], "answer")
    log.info("Withdrew %s of %s. The log keeps them.", count, quoted([event.whose]))


def standing_answers(project: Project, state: State | None, conflicts: bool) -> list[Answer]:
    history = state.history if state else project.history()

    def shown(image: str, answer: Answered) -> Answer:
        path = project.home.located(answer.path)
        label = history.classes.text_of(answer.label)
        role: Role = "check" if image in history.checked else "train"
        if state:
            path = state.path_of(image) or path
            label = state.text_of(answer.label)
            role = state.role(image)
        return Answer(image, path, label or "", role, answer.origin, answer.time, answer.labeller)

    images = history.conflicts if conflicts else history.standing
    return [shown(image, answer) for image in images for answer in history.standing[image].answers]


def write_answers(path: Path, answers: Sequence[Answer]) -> None:
    def row(answer: Answer) -> tuple[object, ...]:
        moment = datetime.fromtimestamp(answer.time, UTC).isoformat(timespec="microseconds")
        return answer.path, answer.label, answer.role, moment, answer.labeller, answer.id

    with editable(path):
        write_csv(path, _COLUMNS, map(row, answers))
