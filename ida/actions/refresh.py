"""`ida refresh`: test new images for drift, learn from them and from their corrections, and keep
the better model."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from ida import storage
from ida.actions.adapt import Adaptation, adapt, adapt_project
from ida.actions.assessment import Assessment
from ida.actions.learning import Learned, Learner
from ida.actions.monitor import drift_of, monitor
from ida.actions.outputs import save
from ida.actions.ship import behind, promote, register_model
from ida.data.checks import drop_or_refuse_unreadable
from ida.data.dask_workers import on_workers
from ida.data.domain import pool
from ida.data.reading import Labels, Places, listed, read_labelled, read_places, require_labels
from ida.data.wording import counted, quoted
from ida.errors import DataError, SettingsError
from ida.evidence.drift import Drift
from ida.evidence.scoring import NothingToScore, score_together
from ida.models.model import Model
from ida.project.intake import take_in
from ida.project.output_folder import writable
from ida.project.project import Project
from ida.project.settings import checked_tags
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
    refuted: bool = False
    """Whether the checks of a batch speak against the proof of the model that was in use."""


@dataclass(frozen=True)
class News:
    """What a refresh brings."""

    images: list[Any]
    labels: Labels | None = None
    root: str | Path | None = None
    labeller: str | None = None
    tags: Mapping[str, str] | None = None
    retired: Collection[str] = ()


def refresh(
    folder: str | Path,
    images: Places = (),
    *,
    labels: Labels | None = None,
    root: str | Path | None = None,
    skip_unreadable: bool = False,
    labeller: str | None = None,
    tag: Mapping[str, Any] | Iterable[str] | None = None,
    retire: str | Iterable[str] = (),
    workers: int | None = None,
    scheduler: str | None = None,
) -> Refreshed:
    """Add the images and the corrections in `labels` to the project, and fit with all that it has
    learned. Without `images`, it takes the sample that `ida serve --project` has kept.

    The images are a new batch, with the tags in `tag`. `retire` names batches to take out.
    """
    project = Project(folder, Workspace())
    if skip_unreadable:
        project.extend(skip_unreadable=True)
    retired = [retire] if isinstance(retire, str) else list(retire)
    news = News(listed(images), labels, root, labeller, checked_tags(tag), retired)
    with on_workers(workers, scheduler):
        return refresh_project(Learner(project), news)


def refresh_project(learner: Learner, news: News) -> Refreshed:
    project = learner.project
    writable(project.folder)
    if news.images or news.retired:
        return _refresh(learner, news)

    def is_taken(folder: Path) -> bool:
        batches = Project(project.folder, project.workspace).settings.batches
        return any(str(folder) in batch.paths for batch in batches)

    name = f"served-{datetime.now(UTC):%Y-%m-%d-%H%M%S}"
    with project.inbox.sample_as(name, is_taken) as sample:
        return _refresh(learner, replace(news, images=sample))


def _refresh(learner: Learner, news: News) -> Refreshed:
    project = learner.project
    if news.tags and not news.images:
        raise SettingsError("--tag is for new images, and there are none. Name some.")
    if not (current := project.saved_model):
        current = save(learner, learner.latest).model
    take_in(project)
    refutation = None
    if project.history().attempts and (saved := learner.saved()):
        # The latest checks come first: the new images may bring a model that has no proof.
        current, refutation = learner.prover(saved).in_force()
    drift, why = _drift(project, current, news.images, news.root) if news.images else (None, [])
    project.extend((), news.images, news.root, news.tags)
    project.change(lambda settings: settings.retiring(news.retired))
    take_in(project, news.labels, news.root, news.labeller)
    _keep_taught_images(project)
    takes_new, reason = _compare(learner, current)
    adaptation = adapt_project(learner) if takes_new else None
    if takes_new:
        assessment = Assessment(learner, learner.latest())
    else:
        assessment = save(learner, lambda: _kept(learner))
    project.tell_state()
    # To retire a batch is an answer to what its checks have shown.
    refutation = assessment.refutation or (None if news.retired else refutation)
    why += filter(None, [refutation, reason, *_to_do(assessment, current)])
    return Refreshed(drift, why, adaptation, refuted=refutation is not None)


def _kept(learner: Learner) -> Learned:
    """The current model, which is also the latest where it had nothing to learn."""
    latest = learner.latest()
    if latest.fitted.run.key == learner.project.stamp.run_key:
        return latest
    learned = learner.in_use()
    return replace(learned, stamp=learned.stamp.model_copy(update={"is_kept": True}))


def _to_do(assessment: Assessment, before: Model) -> list[str]:
    said = []
    if before.policy.certificate and not assessment.model.policy.certificate:
        said.append("The certificate has ended.")
    if names := assessment.unproven:
        said.append(f"The model keeps its threshold, but its proof does not cover {quoted(names)}.")
    return said if assessment.step.kind == "ship" else [*said, assessment.next_step]


def _drift(
    project: Project, model: Model, images: Places, root: str | Path | None
) -> tuple[Drift | None, list[str]]:
    caches = project.caches
    skip = project.settings.options.get("skip_unreadable")
    batch = pool(read_places(images, root, "target", caches))
    batch = drop_or_refuse_unreadable(batch, caches, skip=bool(skip))
    distinct = {sample.key: row for row, sample in enumerate(batch.samples)}
    x = model.encoded(batch.take(distinct.values()), caches)
    deferrals = []
    if model.policy.defer_below is not None:
        labels = model.decide(model.scores(x)).labels
        deferrals = [f"The model defers {labels.count(None) / len(labels):.0%} of the new images."]
    try:
        drift = drift_of(model, x)[0]
    except DataError as error:
        return None, [f"Not tested for drift. {error}", *deferrals]
    return drift, ["Drift." if drift.drift else "No drift.", *drift.reasons, *deferrals]


def _keep_taught_images(project: Project) -> None:
    """Tomorrow's batch may take the place of today's."""
    state = project.state()
    for image in state.answers("train"):
        path = state.path_of(image)
        if project.inbox.answered(image):
            continue
        if path and storage.is_file(path):  # a row of features has no file of its own
            project.inbox.hold(image, storage.local_copy(path))


def _compare(learner: Learner, current: Model) -> tuple[bool, str]:
    """Whether the latest model takes the place of the current one, and why."""
    project = learner.project
    latest = learner.latest()
    state = project.state()
    new = learner.model(latest)
    if new.card.run_key == current.card.run_key:
        return False, "Kept the current model: there is nothing new for it to learn."
    if project.stamp.naming != state.naming_digest:
        return True, "Kept the new model, as the classes have changed."
    proven = current.policy.certificate
    if proven and not set(proven.get("covers", ())) <= set(state.inputs.images):
        proven = None
    # Not on what was volunteered, which tends to be the current model's mistakes.
    checks = state.labelled(sorted({*state.draw.sample, *state.history.checked}))
    try:
        if not checks.classes:
            raise NothingToScore
        scores = score_together([new, current], checks, workspace=project.caches, others=True)
    except NothingToScore:
        if proven:
            takes = f"`{project.command('adapt')}` takes the new one"
            return False, f"Kept the certified model, as there are no check answers. {takes}."
        return True, "Kept the new model, unmeasured: there are no check answers to compare on."
    new_score, old_score = scores
    is_better = new_score.accuracy >= old_score.accuracy
    figures = (
        f"on {counted(new_score.images, 'check answer')}, the new one is right on "
        f"{new_score.accuracy:.1f} %, and the current one on {old_score.accuracy:.1f} %"
    )
    if is_better and proven:
        # Others rely on its proof, so only a better model that is proven too takes its place.
        is_better = new_score.accuracy > old_score.accuracy and _is_proven(learner, latest, proven)
        figures += "" if is_better else f", with its error proven at {proven['max_error']:g} %"
    if is_better:
        return True, f"Kept the new model: {figures}."
    return False, (
        f"Kept the current model: {figures}. The images and answers are kept, and "
        f"`{project.command('adapt')}` takes the new model."
    )


def _is_proven(learner: Learner, learned: Learned, earlier: Mapping[str, Any]) -> bool:
    if not learner.project.state().check_sample.classes:
        return False
    return learner.prover(learned).attempt(earlier["max_error"]).proven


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
    workspace = Workspace()
    skip = bool(settings.get("skip_unreadable"))
    for key in settings.keys() & {"source", "target", "register"}:
        raise SettingsError(f"'{key}' is not a setting of a refresh. Leave it out.")
    # Mistakes show on the first day, and not only on the one that drift comes.
    check = require_labels(read_labelled(check_set, None)) if check_set else None
    project = None
    # A folder and a registered model may share a name. ./NAME then means the folder.
    if Project.exists(name) and ("/" in name or not latest_version(name, workspace)):
        project = Project(name, workspace)
        project.extend(**settings)
        learner = Learner(project)
        done = refresh_project(learner, News([images], labels))
        if not (done.adaptation and project.settings.name):
            return _with_champion(done, project)
        name = project.settings.name
        check = check or project.state().check_sample
        address = register_model(Assessment(learner, learner.latest()))
        adaptation = replace(done.adaptation, registered=address)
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
        return _with_champion(done, project)
    how = {"min_accuracy": min_accuracy, "unmeasured": unmeasured}
    decision = promote(name, check_set=check_set, note=f"A refresh on '{images}'.", **how)
    return _with_champion(replace(done, decision=decision), project)


def _with_champion(done: Refreshed, project: Project | None) -> Refreshed:
    notice = project and behind(project)
    return replace(done, why=[*done.why, notice]) if notice else done
