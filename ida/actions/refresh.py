"""`ida refresh`: test new images for drift, learn from them and from their corrections, and keep
the better model."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from ida.actions.adapt import Adaptation, adapt, adapt_project
from ida.actions.certify import set_certificate
from ida.actions.monitor import drift_of, monitor
from ida.actions.ship import promote, register_model
from ida.data.checks import drop_or_refuse_unreadable
from ida.data.domain import pool
from ida.data.reading import Labels, Places, listed, read_labelled, read_places, require_labels
from ida.data.wording import counted
from ida.errors import DataError, SettingsError
from ida.evidence.drift import Drift
from ida.evidence.scoring import NothingToScore, score_together
from ida.models.model import Model
from ida.project.options import places_of
from ida.project.project import Project
from ida.tracking.history import CHAMPION
from ida.tracking.promotion import Decision, require_floor
from ida.tracking.registry import address_of_version, find_version, latest_version
from ida.workspace import Workspace


@dataclass(frozen=True)
class Refreshed:
    drift: Drift | None
    """None where the images are too few to judge."""
    why: list[str]
    adaptation: Adaptation | None = None
    """None where the current model stays."""
    decision: Decision | None = None
    """Of the promotion check, where there was one."""


def refresh(
    folder: str | Path,
    images: Places = (),
    *,
    labels: Labels | None = None,
    root: str | Path | None = None,
    skip_unreadable: bool = False,
) -> Refreshed:
    """Add the images and the corrections in `labels` to the project, and fit with all that it has
    learned. Without `images`, it takes the sample that `ida serve --project` has kept."""
    return refresh_project(Project(folder, Workspace()), images, labels, root, skip_unreadable)


def refresh_project(
    project: Project, images: Places, labels: Labels | None, root: str | Path | None, skip: bool
) -> Refreshed:
    current, options, where = project.model, project.options, project.where
    images = listed(images) or project.inbox.take_sample(f"{datetime.now(UTC):%Y-%m-%d-%H%M%S}")
    if skip:
        options.settings["skip_unreadable"] = True
    drift, why = _drift(project, current, images, root) if images else (None, [])
    added = places_of(images, root, "target", project.folder)
    drifted, paths = bool(drift and drift.drift), {place.path for place in added}
    kept = {place.path for place in options.targets if place.measured}
    options.targets = [*(place for place in options.targets if place.path not in paths), *added]
    for place in options.targets:
        # Images that have not drifted are like the old ones, whose check answers then stand.
        place.measured = place.path in (paths if drifted else kept)
    project.use(options)
    project.take_in(labels, root)
    _keep_corrected_images(project)
    project.fit()
    is_better, reason = _compare(project, current)
    adaptation, was_certified = None, bool(project.certificate)
    if is_better:
        adaptation = adapt_project(project)
    else:
        project.store_options()
        reason += f" The images and answers are kept, and `ida adapt {where}` takes the new model."
    if drifted and project.certificate:
        set_certificate(Project(project.folder, project.workspace), current, None)
    why.append(reason)
    if was_certified and not project.certificate:
        cause = "Drift ends the certificate" if drifted else "A new model has no certificate"
        draw = f"ida label {where} --count 100 --check, and then " * drifted
        error = (current.policy.certificate or {})["max_error"]
        why.append(f"{cause}. To renew it: {draw}ida certify {where} --max-error {error:g}")
    elif drifted:
        why.append(f"Measure it on the new images: ida label {where} --count 50 --check")
    return Refreshed(drift, why, adaptation)


def _drift(
    project: Project, model: Model, images: Places, root: str | Path | None
) -> tuple[Drift | None, list[str]]:
    caches, skip = project.material.workspace, project.options.settings.get("skip_unreadable")
    batch = pool(read_places(images, root, "target", caches))
    batch = drop_or_refuse_unreadable(batch, caches, skip=bool(skip))
    distinct = {sample.key: row for row, sample in enumerate(batch.samples)}
    x = model.encode(batch.take(distinct.values()), caches)
    try:
        drift = drift_of(model, x)[0]
    except DataError as error:
        return None, [f"Not tested for drift. {error}"]
    return drift, ["Drift." if drift.drift else "No drift.", *drift.reasons]


def _keep_corrected_images(project: Project) -> None:
    """Tomorrow's batch may take the place of today's."""
    for answer in project.answers.labelled("train"):
        path = project.material.path_of(answer.digest)
        if path and Path(path).is_file():  # a row of features has no file of its own
            project.inbox.hold(answer.digest, Path(path))


def _compare(project: Project, current: Model) -> tuple[bool, str]:
    checks = project.check_set(of_any_time=True)
    try:
        if not checks.classes:
            raise NothingToScore
        caches = project.material.workspace
        new, old = score_together([project.model, current], checks, workspace=caches, others=True)
    except NothingToScore:
        return True, "Kept the new model, unmeasured: there are no check answers to compare on."
    is_better = new.accuracy >= old.accuracy
    return is_better, (
        f"Kept the {'new' if is_better else 'current'} model: on "
        f"{counted(new.images, 'check answer')}, the new one is right on {new.accuracy:.1f} %, and "
        f"the current one on {old.accuracy:.1f} %."
    )


def refresh_registered(
    name: str,
    images: str | Path,
    out: str | Path,
    *,
    check_set: str | Path | None = None,
    labels: str | Path | None = None,
    min_accuracy: float | None = None,
    unmeasured: bool = False,
    **settings: Any,
) -> Refreshed:
    """A refresh that ends in the promotion check. `name` is a project, or a registered model:
    then `out` gets the folder `drift` and, on drift or with corrections, the project `adapted`."""
    workspace, skip = Workspace(), bool(settings.get("skip_unreadable"))
    for key in settings.keys() & {"source", "target", "register"}:
        raise SettingsError(f"'{key}' is not a setting of a refresh. Leave it out.")
    # Mistakes show on the first day, and not only on the one that drift comes.
    check = require_labels(read_labelled(check_set, None)) if check_set else None
    # A folder and a registered model may share a name. ./NAME then means the folder.
    if Project.exists(name) and ("/" in name or not latest_version(name, workspace)):
        project = Project(name, workspace)
        project.options.settings |= settings
        done = refresh_project(project, images, labels, None, skip)
        if not (done.adaptation and project.options.name):
            return done
        name, check = project.options.name, check or project.check_set()
        adaptation = replace(done.adaptation, registered=register_model(project))
        done = replace(done, adaptation=adaptation)
    else:
        require_floor(min_accuracy, check)
        champion = address_of_version(find_version(f"models:/{name}@{CHAMPION}", workspace))
        drift = monitor(champion, images, Path(out) / "drift", skip_unreadable=skip)
        done = Refreshed(drift, ["Drift." if drift.drift else "No drift.", *drift.reasons])
        if not (drift.drift or labels):
            return done
        how = {"register": True, "name": name, "labels": labels, **settings}
        done = replace(done, adaptation=adapt(champion, images, Path(out) / "adapted", **how))
    if not ((check and check.classes) or unmeasured):
        return done
    how = {"min_accuracy": min_accuracy, "unmeasured": unmeasured}
    decision = promote(name, check_set=check_set, note=f"A refresh on '{images}'.", **how)
    return replace(done, decision=decision)
