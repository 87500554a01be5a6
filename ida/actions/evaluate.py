"""`ida evaluate`: a model's accuracy on its project's check answers, or on labelled images."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ida.actions.assessment import Assessment, note_shown
from ida.actions.learning import Learner
from ida.actions.outputs import bring_up_to_date
from ida.actions.slices import sliced, slices_of
from ida.console import log
from ida.data.checks import drop_or_refuse_unreadable
from ida.data.domain import Domain, pool
from ida.data.reading import Labels, label_places, read_labelled, require_labels
from ida.data.target_labels import UNKNOWN
from ida.errors import DataError, IdaError, SettingsError
from ida.evidence.accuracy import Evaluation
from ida.evidence.scoring import score
from ida.files import editable, write_json
from ida.models.model import Model
from ida.project.answer_tables import LabelTable, is_table
from ida.project.catalogue import with_ids
from ida.project.intake import take_in, take_in_asked
from ida.project.loading import home_of, load
from ida.project.migration import is_of_rounds
from ida.project.project import Project
from ida.storage import with_staged_out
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
    by: str | None = None,
) -> Evaluation:
    """Score the model on what did not train it. `out` gets the JSON.

    Without `labelled`, `model` is a project, and its check answers are used. `by` names a tag,
    whose slices are then measured too.
    """
    how: dict[str, Any] = {"unknown": unknown, "root": root, "skip_unreadable": skip_unreadable}
    return evaluate_and_advise(model, labelled, out, device=device, by=by, advises=False, **how)[0]


@with_staged_out
def evaluate_and_advise(
    model: Model | str | Path,
    labelled: Labels | None,
    out: str | Path | None,
    *,
    unknown: bool | None,
    root: str | Path | None,
    skip_unreadable: bool,
    device: str,
    by: str | None,
    advises: bool = True,
) -> tuple[Evaluation, str | None]:
    """With the next step, where the model is a project's."""
    file = None if out is None else Path(out).expanduser()
    if file and file.exists() and not (file.is_file() and b'"left_out"' in file.read_bytes()):
        raise DataError(f"'{file}' holds something else than an evaluation. Name a new file.")
    if by is not None and labelled is not None:
        raise SettingsError("--by slices a project's check sample. Leave the labelled images out.")
    project = _project_around(model, labelled is None)
    learner = Learner(project) if project else None
    if labelled is None:
        images = _check_sample(project)
        if project and by is not None:
            slices_of(project.state(), by)  # a mistyped tag is refused before any work
        loaded, assessment = _open(model, learner, device)
    else:
        loaded, assessment = _open(model, learner, device)
        images = read_check_set(labelled, root, loaded.classes, project, skip_unreadable)
        if learner:  # a table may have brought check answers
            with suppress(IdaError):
                bring_up_to_date(learner)
    if loaded.training_index is None:
        log.warning(
            "This model lies apart from its project, so the images that trained it are not known, "
            "and none is left out. Make sure that these are others."
        )
    ruled = loaded.with_rule(unknown)
    step = None
    if assessment and labelled is None and ruled is loaded and assessment.checked:
        evaluation = assessment.checked
    else:
        caches = project.caches if project else None
        evaluation = score(ruled, images, workspace=caches, others=labelled is None)
    if project and labelled is None:
        state = project.state()
        tag = by or ("batch" if len(state.inputs.images) > 1 else None)
        if tag:
            evaluation = sliced(evaluation, ruled, state, tag, project.caches)
        note_shown(project, evaluation)
    if file:
        with editable(file):
            write_json(file, evaluation.model_dump())
    if learner:
        with suppress(IdaError):
            learner.project.tell_state()
            if advises:
                assessment = assessment or Assessment(learner, learner.in_use())
                step = "\n".join(filter(None, [assessment.refutation, assessment.next_step]))
    return evaluation, step


def _project_around(model: Model | str | Path, by_checks: bool) -> Project | None:
    home = None if isinstance(model, Model) else home_of(model)
    # An earlier release's folder becomes a project only when its answers are needed.
    if not (home and Project.exists(home)) or (is_of_rounds(home) and not by_checks):
        return None
    return Project(home, Workspace())


def _open(
    model: Model | str | Path, learner: Learner | None, device: str
) -> tuple[Model, Assessment | None]:
    """The report and `metrics.json` may not go on giving an earlier figure beside this one."""
    if learner:
        # Other images can measure a model even where the project's own have gone.
        with suppress(IdaError):
            current = bring_up_to_date(learner)
            if device == "auto":
                return current
    return load(model, device), None


def _check_sample(project: Project | None) -> Domain:
    if project is None:
        raise DataError("Name labelled images, or a project in place of the model.")
    take_in(project)
    if not (images := project.state().check_sample).classes:
        raise DataError(
            f"'{project.folder}' has no check answers for the images of its target. Draw some: "
            f"{project.command('label', '--count', 50, '--check')}"
        )
    return images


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
        return _check_sample(Project(place, Workspace()))
    if is_table(place) and Project.exists(folder := Path(place).expanduser().parent):
        project = project if project and project.folder == folder else Project(folder, Workspace())
    if not project:
        return read_labelled(place, root, classes)
    history = project.history()
    if not (table := LabelTable(place, history, project.home)).is_asked:
        images_read = read_labelled(place, root, [*classes, *history.classes.former])
        return _in_todays_terms(with_ids(images_read, history.aliases), project)
    take_in_asked(project, table)
    state = project.state()
    rows = [(state.find(row.image), row.text) for row in table.bound if row.image]
    if not (images := [image.with_labels([text]) for image, text in rows if image]):
        raise DataError(
            f"Every image that '{place}' asked about is missing or was replaced. Put them back, or "
            f"draw others: {project.command('label', '--count', 50, '--check')}"
        )
    return _in_todays_terms(pool(images).named(Path(place).stem), project)


def _in_todays_terms(labelled: Domain, project: Project) -> Domain:
    """A labelled set may be older than a change of the classes."""
    classes = project.history().classes
    names = {name: classes.text_of(classes.label_of(name)) for name in labelled.classes}
    changed: dict[str | None, str | None] = {
        name: UNKNOWN if classes.is_dropped(today or name) else today
        for name, today in names.items()
        if classes.id_of(name) in classes.renamed | classes.dropped
    }
    if not changed:
        return labelled
    return labelled.with_labels(changed.get(s.label, s.label) for s in labelled.samples)
