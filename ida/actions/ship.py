"""From a project to the registry: tracking its fit, registering its model, and promoting it."""

import json
import shlex
from contextlib import suppress
from pathlib import Path
from typing import Any

from ida.actions.assessment import Assessment
from ida.actions.evaluate import read_check_set
from ida.actions.learning import Learner
from ida.actions.outputs import bring_up_to_date
from ida.data.reading import Labels, label_places
from ida.errors import IdaError
from ida.evidence.promotion import Check
from ida.fitting.registration import name_for, register
from ida.fitting.tracked import track
from ida.project.intake import take_in
from ida.project.project import Project
from ida.tracking import promotion
from ida.tracking.entries import Entry
from ida.tracking.history import CANDIDATE, CHAMPION
from ida.tracking.promotion import Decision
from ida.tracking.registry import find_model, latest_version
from ida.workspace import Workspace

_EXPERIMENT = "adapt"
_PLACES_SHOWN = 5


def track_fit(assessment: Assessment) -> Entry:
    fitted = assessment.learned.fitted
    task = f"{fitted.run.source.name}->{fitted.run.target.name}"
    return track(fitted, _EXPERIMENT, task, assessment.project.workspace, assessment.metrics)


def registry_name(project: Project, name: str | None) -> str:
    """Asked before fitting, which may be long."""
    inputs = project.state().inputs
    settings = project.settings
    wanted = name or settings.name
    chosen = name_for(wanted, settings.parent, inputs.source, inputs.target, project.workspace)
    project.change(lambda settings: settings.changed(name=chosen))
    return chosen


def register_model(assessment: Assessment, name: str | None = None) -> str:
    """Make that very model the candidate, and return its address."""
    project = assessment.project
    address = register(
        assessment.learned.fitted,
        track_fit(assessment),
        project.workspace,
        name=registry_name(project, name),
        parent=project.settings.parent,
        model=assessment.model,
        measure=assessment.measure,
        project=project.folder if project.is_kept else None,
    )
    if project.is_kept:
        project.store()
    return address


def use_of(name: str, workspace: Workspace) -> str:
    """The command that classifies the champion's own target."""
    project = _project_of(latest_version(name, workspace, CHAMPION), workspace)
    batches = project.settings.live if project else ()
    places = [place.shown for batch in batches for place in batch.places]
    images = places if 0 < len(places) <= _PLACES_SHOWN else ["IMAGES"]
    champion = f"models:/{name}@{CHAMPION}"
    return shlex.join(["ida", "predict", champion, *images, "--out", f"{name}.csv"])


def _project_of(version: Any, workspace: Workspace) -> Project | None:
    """The one that the version came from, if it is still there."""
    if not (version and (stored := version.tags.get("project"))):
        return None
    # Where the workspace has moved with its projects, the path has changed at its start.
    parts = Path(stored).parts
    places = [workspace.root.joinpath(*parts[cut:]) for cut in range(1, len(parts))]
    projects = (Project(p, workspace) for p in [*places, Path(stored)] if Project.exists(p))
    return next((project for project in projects if stored in project.home.earlier), None)


def promote(
    name: str,
    *,
    check_set: Labels | None = None,
    root: str | Path | None = None,
    note: str = "",
    min_accuracy: float | None = None,
    unmeasured: bool = False,
    drop_certificate: bool = False,
    workspace: Workspace | None = None,
) -> Decision:
    """Make the candidate the champion, if it passes the promotion check.

    Without `check_set`, the check answers of the candidate's project decide. `drop_certificate`
    allows a candidate that proves less than the champion.
    """
    workspace = workspace or Workspace()
    find_model(name, workspace)
    candidate = latest_version(name, workspace, CANDIDATE)
    project = _project_of(candidate, workspace)
    check = None
    if places := label_places(check_set):
        classes = json.loads(candidate.tags.get("classes", "[]")) if candidate else []
        check = read_check_set(places, root, classes, project)
    elif project:
        take_in(project)
        check_sample = project.state().check_sample
        check = check_sample if check_sample.classes else None
    return promotion.promote(
        name,
        workspace,
        check=check,
        note=note,
        min_accuracy=min_accuracy,
        unmeasured=unmeasured,
        today=project.history().classes.today if project else str,
        drop_certificate=drop_certificate,
        objections=_objections(project, candidate) if project else (),
    )


def _objections(project: Project, candidate: Any) -> list[Check]:
    """A version keeps the certificate that it was registered with, and the project knows better."""
    if "max_error" not in candidate.tags or project.stamp.run_key != candidate.tags["run_key"]:
        return []
    with suppress(IdaError):  # a set from elsewhere can decide where the project's images have gone
        if not bring_up_to_date(Learner(project))[0].policy.certificate:
            finding = "its proof has ended in its project since it was registered"
            return [Check(False, finding, f"See `{project.command('status')}`, and register again")]
    return []


def behind(project: Project) -> str | None:
    """What to say where the champion of the project's name is not the project's model."""
    name = project.settings.name
    champion = latest_version(name, project.workspace, CHAMPION) if name else None
    if not champion:
        return None
    proven = project.certificate and f"{project.certificate['max_error']:g}"
    if (champion.tags["run_key"], champion.tags.get("max_error")) == (
        project.stamp.run_key,
        proven,
    ):
        return None
    return (
        f"The champion of '{name}', version {champion.version}, is behind the project. To replace "
        f"it: {project.command('adapt', '--register')}, and then ida promote {name}"
    )
