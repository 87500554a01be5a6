"""`ida evaluate`: a model's accuracy on its project's check answers, or on labelled images."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ida.actions.findings import Findings
from ida.actions.outputs import save_if_fitted
from ida.console import log
from ida.data.checks import drop_or_refuse_unreadable
from ida.data.domain import Domain, pool
from ida.data.reading import Labels, label_places, read_labelled, require_labels
from ida.errors import DataError
from ida.evidence.accuracy import Evaluation
from ida.evidence.scoring import score
from ida.files import digest_of, editable, write_json
from ida.models.model import Model
from ida.project.answer_tables import LabelTable, is_table
from ida.project.answers import Answer
from ida.project.earlier_folder import is_earlier_folder
from ida.project.loading import home_of, load
from ida.project.project import Project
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
    file = None if out is None else Path(out).expanduser()
    if file and file.exists() and not (file.is_file() and b'"left_out"' in file.read_bytes()):
        raise DataError(f"'{file}' holds something else than an evaluation. Name a new file.")
    model, project = _open(model, labelled is None, device)
    if model.seen is None:
        log.warning(
            "This model lies apart from its project, so the images that trained it are not known, "
            "and none is left out. Make sure that these are others."
        )
    if labelled is None:
        images = _check_answers(project)
    else:
        images = read_check_set(labelled, root, model.classes, project, skip_unreadable)
    ruled, caches = model.with_rule(unknown), project.material.workspace if project else None
    reported = _bring_up_to_date(project, model) if project else None
    is_usual = labelled is None and ruled is model
    if is_usual and reported and reported.labelled.samples == images.samples and reported.measure:
        found = reported.measure
    else:
        found = score(ruled, images, workspace=caches, others=labelled is None)
    if file:
        with editable(file):
            write_json(file, found.model_dump())
    return found


def _open(model: Model | str | Path, by_checks: bool, device: str) -> tuple[Model, Project | None]:
    """The model, and the project that it lies in."""
    home = None if isinstance(model, Model) else home_of(model)
    # An earlier release's folder becomes a project only when its answers are needed.
    if not (home and Project.exists(home)) or (is_earlier_folder(home) and not by_checks):
        return load(model, device), None
    project = Project(home, Workspace())
    # For its check answers, a project opens its model in any case.
    if by_checks and device == "auto" and Project.exists(str(model)) and project.saved_model:
        return project.saved_model, project
    return load(model, device), project


def _check_answers(project: Project | None) -> Domain:
    if project is None:
        raise DataError("Name labelled images, or a project in place of the model.")
    project.take_in()
    if not (images := project.check_set()).classes:
        raise DataError(
            f"'{project.folder}' has no check answers for the images of its target. Draw some: "
            f"ida label {project.where} --count 50 --check"
        )
    return images


def _bring_up_to_date(project: Project, model: Model) -> Findings | None:
    """The report and `metrics.json` may not go on giving an estimate beside a measure."""
    given = project.answers.current().values()
    checks = [(answer.digest, answer.label) for answer in given if answer.role == "check"]
    key = digest_of([model.card.run_key, checks])
    if not checks or key in project.answers.events("reported"):
        return None
    findings = save_if_fitted(project, model)
    project.answers.note_event("reported", key)
    return findings


def read_check_set(
    labelled: Labels,
    root: str | Path | None,
    classes: Sequence[str],
    project: Project | None = None,
    skip_unreadable: bool = False,
) -> Domain:
    domains = [_read_place(place, root, classes, project) for place in label_places(labelled)]
    images = require_labels(pool(domains or [Domain("labels", ())]))
    # Using a model leaves no cache behind.
    return drop_or_refuse_unreadable(images, None, skip=skip_unreadable)


def _read_place(
    place: Any, root: str | Path | None, classes: Sequence[str], project: Project | None
) -> Domain:
    """A project stands for its check answers. A table that a project wrote names the images that
    it asked about, whatever lies at their paths now, and the project keeps its answers."""
    if isinstance(place, str | Path) and Project.exists(place):
        return _check_answers(Project(place, Workspace()))
    if is_table(place) and Project.exists(folder := Path(place).expanduser().parent):
        project = project if project and project.folder == folder else Project(folder, Workspace())
    if not project or not (table := LabelTable(place, project.answers, classes)).is_asked:
        return read_labelled(place, root, classes)
    table.classes = project.classes  # answers are stored in the project's spelling
    table.store_asked()
    answers = [Answer(s.digest, s.path, s.label, "check") for s in table.asked_rows.samples]
    if not (found := project.material.images_of(answers, Path(place).stem)):
        raise DataError(
            f"Every image that '{place}' asked about is missing or was replaced. Put them back, or "
            f"draw others: ida label {project.where} --count 50 --check"
        )
    return found
