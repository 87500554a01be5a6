"""`ida evaluate`: a model's accuracy on its project's check answers, or on labelled images."""

import shlex
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from ida.console import log
from ida.data.checks import drop_or_refuse_unreadable
from ida.data.domain import Domain, pool
from ida.errors import DataError, IdaError
from ida.evidence.scoring import Evaluation, score
from ida.files import digest_of, keep_if_edited, note_written, write_json
from ida.models.model import Model
from ida.project.answer_tables import LabelTable, is_table
from ida.project.answers import Answer
from ida.project.earlier_folder import is_earlier_folder
from ida.project.loading import home_of, open_model
from ida.project.outputs import save
from ida.project.project import Project
from ida.project.reading import Labels, label_places, read_labelled, require_labels
from ida.workspace import Workspace


def evaluate(
    model: Model | str | Path,
    labelled: Labels | None = None,
    out: str | Path | None = None,
    *,
    unknown: bool | None = None,
    root: str | Path | None = None,
    skip_unreadable: bool = False,
    device: str = "auto",
) -> Evaluation:
    """Score the model on what did not train it. `out` gets the JSON.

    Without `labelled`, `model` is a project, and its check answers are used.
    """
    workspace, file = Workspace(), None if out is None else Path(out).expanduser()
    if file and file.exists() and not (file.is_file() and b'"left_out"' in file.read_bytes()):
        raise DataError(f"'{file}' holds something else than an evaluation. Name a new file.")
    project = None
    if not isinstance(model, Model):
        home = home_of(model)
        # An earlier release's folder becomes a project only when its answers are needed.
        if Project.exists(home) and (labelled is None or not is_earlier_folder(home)):
            project = Project(home, workspace)
        model = open_model(model, workspace, device)
    if model.seen is None:
        log.warning(
            "This model lies apart from its project, so the images that trained it are not known, "
            "and none is left out. Make sure that these are others."
        )
    if labelled is None:
        images = _check_answers(project)
    else:
        images = read_check_set(labelled, root, model.classes, workspace, project, skip_unreadable)
    caches = project.material.workspace if project else None
    found = score(model, images, unknown=unknown, workspace=caches, others=labelled is None)
    if project:
        _bring_up_to_date(project, model)
    if file:
        keep_if_edited(file)
        write_json(file, found.model_dump())
        note_written(file)
    return found


def _check_answers(project: Project | None) -> Domain:
    if project is None:
        raise DataError("Name labelled images, or a project in place of the model.")
    project.take_in()
    if not (images := project.check_set()).classes:
        raise DataError(
            f"'{project.folder}' has no check answers for the images of its target. Draw some: "
            f"ida label {shlex.quote(str(project.folder))} --count 50 --check"
        )
    return images


def _bring_up_to_date(project: Project, model: Model) -> None:
    """The report and `metrics.json` may not go on giving an estimate beside a measure."""
    given = project.answers.current().values()
    checks = [(answer.digest, answer.label) for answer in given if answer.role == "check"]
    key = digest_of([model.card.run_key, checks])
    if checks and key not in project.answers.events("reported"):
        with suppress(IdaError):  # the measure stands even where the source has gone
            if project.fitted.run.key == model.card.run_key:
                save(project)
        project.answers.note_event("reported", key)


def read_check_set(
    labelled: Labels,
    root: str | Path | None,
    classes: Sequence[str],
    workspace: Workspace,
    project: Project | None,
    skip_unreadable: bool = False,
) -> Domain:
    """A project stands for its check answers. A table that a project wrote names the images that
    it asked about, whatever lies at their paths now, and the project keeps its answers."""
    domains = []
    for place in label_places(labelled):
        if isinstance(place, str | Path) and Project.exists(place):
            domains.append(_check_answers(Project(place, workspace)))
            continue
        asker = project
        if is_table(place) and Project.exists(folder := Path(place).expanduser().parent):
            asker = Project(folder, workspace)
        own = _as_asked(Path(place).expanduser(), asker, classes) if is_table(place) else None
        domains.append(own if own is not None else read_labelled(place, root, classes, workspace))
    images = require_labels(pool(domains or [Domain("labels", ())]))
    # Using a model leaves no cache behind.
    with TemporaryDirectory() as scratch:
        return drop_or_refuse_unreadable(images, Workspace(Path(scratch)), skip=skip_unreadable)


def _as_asked(table: Path, project: Project | None, classes: Sequence[str]) -> Domain | None:
    if not project or not (labels := LabelTable(table, project.answers, classes)).is_asked:
        return None
    labels.classes = project.classes  # answers are stored in the project's spelling
    labels.store_asked()
    answers = [Answer(s.digest, s.path, s.label, "check") for s in labels.asked_rows.samples]
    if not len(found := project.material.images_of(answers, table.stem)):
        raise DataError(
            f"Every image that '{table}' asked about is missing or was replaced. Put them back, or "
            f"draw others: ida label {shlex.quote(str(project.folder))} --count 50 --check"
        )
    return found
