"""Taking tables of answers into a project's log."""

from collections.abc import Collection
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ida.console import log
from ida.data.checks import drop_or_refuse_unreadable
from ida.data.domain import pool
from ida.data.reading import Labels, label_places, require_labels
from ida.data.wording import counted
from ida.errors import SettingsError
from ida.project.answer_tables import LabelTable, Row, is_table, own_tables, rows_as_domain
from ida.project.events import Answered, Event
from ida.project.history import History
from ida.project.project import Project


def take_in(
    project: Project,
    labels: Labels | None = None,
    root: str | Path | None = None,
    labeller: str | None = None,
) -> int:
    """Store the answers in the folder's own tables and in `labels`. Return how many are new.

    Where any of it cannot be used, nothing is stored.
    """
    places = label_places(labels)
    if labeller is not None and not places:
        raise SettingsError("--labeller names who gave the --labels. Add those, or leave it out.")
    known = _target_ids(project) if places else set()
    named = {Path(place).expanduser().resolve() for place in places if is_table(place)}
    events: list[Event] = []

    def history() -> History:
        return History([*project.log.events(), *events]) if events else project.history()

    for file in own_tables(project.folder):
        table = LabelTable(file, history(), project.home)
        if file.resolve() not in named and not table.is_stored:
            events += table.new_answers(table.rows(root), project.log.user, is_named=False)
            events += table.read_event()
    with TemporaryDirectory() as scratch:
        for place in places:
            place, name = _as_file(place, Path(scratch))
            table = LabelTable(place, history(), project.home, known, labeller, name)
            events += _handed_over(project, table, root, known)
            events += table.read_event()
    if places:
        project.inputs_with(history())
        project.log.add(events)
    elif events:
        project.log.note(events)
    answers = [event for event in events if isinstance(event, Answered)]
    if places:
        _say_which_measure(project, answers)
    return len(answers)


def take_in_asked(project: Project, table: LabelTable) -> int:
    """Store only the rows that were asked about. Return how many answers are new."""
    asked = [row for row in table.bound if row.image in project.history().questions]
    answers = table.new_answers(asked, project.log.user, is_named=True)
    if events := [*answers, *(table.read_event() if table.is_asked else ())]:
        project.log.note(events)
    return len(answers)


def _target_ids(project: Project) -> set[str]:
    batches = project.catalogue().batches.values()
    history = project.history()
    return {history.id_of(sample.digest) for batch in batches for sample in batch.samples}


def _as_file(place: Any, scratch: Path) -> tuple[Any, str | None]:
    """A DataFrame becomes a table without a name."""
    if not hasattr(place, "columns"):
        return place, None
    place.to_csv(file := scratch / "table.csv", index=False)
    return file, ""


def _handed_over(
    project: Project, table: LabelTable, root: str | Path | None, known: Collection[str]
) -> list[Answered]:
    """An image that only the labels name joins the target, and so must be readable."""
    rows = table.rows(root)
    require_labels(rows_as_domain(Path(table.name).stem or "labels", rows))
    history = project.history()
    met = history.questions.keys() | history.given.keys()
    labelled = [row for row in rows if row.text]
    strangers = [r for r in labelled if r.sample and r.image not in known and r.image not in met]
    joining = _readable(project, table.name, labelled, strangers)
    if joining:
        count = counted(len(joining), "sample")
        log.warning("The target gains %s that only the labels name.", count)
    unreadable = {row.image for row in strangers} - joining
    answers = table.new_answers(rows, project.log.user, is_named=True)
    return [
        answer.model_copy(
            update={"joins": answer.image in joining, "pixels": project.pixels_of(answer.image)}
        )
        for answer in answers
        if answer.image not in unreadable
    ]


def _readable(project: Project, name: str, rows: list[Row], strangers: list[Row]) -> set[str]:
    """The ids of the strangers that can be read."""
    if not strangers:
        return set()
    # With the other rows, so that skipping is refused only where nothing at all would be left.
    images = pool([row.sample for row in rows if row.sample]).named(Path(name).stem or "labels")
    skip = project.run_settings.skip_unreadable
    images = drop_or_refuse_unreadable(images, project.caches, skip=skip)
    if images.vectors is None:
        project.pictures.meet(images.samples, project.caches)
    readable = {project.history().id_of(sample.digest) for sample in images.samples}
    return {row.image for row in strangers if row.image and row.image in readable}


def _say_which_measure(project: Project, answers: list[Answered]) -> None:
    state = project.state()
    if state.settings.reserve is None:
        return
    if count := len({a.image for a in answers if state.role(a.image) == "check"}):
        log.info("%s of these will measure, and not train.", counted(count, "answer"))
