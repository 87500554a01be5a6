"""A project's data over time: its source, and its batches and sites with their figures."""

import os
import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from ida import storage
from ida.actions.assessment import Assessment
from ida.actions.count import WHOLE, counts_of
from ida.actions.slices import sliced, slices_of
from ida.data.spreadsheet import write_csv
from ida.errors import SettingsError
from ida.evidence.accuracy import Slice
from ida.files import digest_of
from ida.project.project import Project
from ida.project.settings import checked_tags
from ida.project.state import State
from ida.web.app.asking import Json
from ida.web.app.forms import NewBatch, SetUp
from ida.web.app.session import Session

_MOST_SLICES = 200
_MOST_CLASSES = 30
_TYPED_NAMES = re.compile(r"classes(-[0-9a-f]{8})?\.csv")


def data(session: Session, by: str) -> Json:
    with session.current() as learned:
        assessment = Assessment(session.learner, learned)
        now = assessment.state
        tags = now.catalogue.tag_names(now.settings.live)
        rows = _slices(session, assessment, by if by in tags else "batch")
    # Only a batch that comes after the first checks shows what an audit is.
    is_checked = bool(now.check_sample.classes)
    added = {path for batch in now.settings.batches for path in batch.paths}
    return {
        "tags": tags,
        "by": by if by in tags else "batch",
        "slices": rows[-_MOST_SLICES:],
        "total": len(rows),
        "corrected": is_checked,
        "retired": [batch.name for batch in now.settings.batches if batch.retired],
        "arrivals": [
            one.model_dump() for one in session.arrivals if is_checked and one.path not in added
        ],
        "given": given(session.project).model_dump(),
        "sources": [place.shown for place in now.settings.sources] or [now.settings.parent],
    }


def _slices(session: Session, assessment: Assessment, tag: str) -> list[Json]:
    now = assessment.state
    members = slices_of(assessment.state, tag)
    evaluation = assessment.checked and sliced(
        assessment.checked, assessment.model, now, tag, session.project.caches
    )
    measured = (
        evaluation.slices
        if evaluation
        else [Slice(name=n, size=len(ids)) for n, ids in members.items()]
    )
    counts = _counts(session, assessment, members)
    proven = assessment.model.policy.certificate or {}
    batches = {batch.name: batch for batch in now.settings.live if tag == "batch"}
    rows = []
    for one in measured:
        row = one.model_dump() | {"counts": counts[one.name][:_MOST_CLASSES]}
        row["worst"] = bool(evaluation and evaluation.worst == one.name)
        if batch := batches.get(one.name):
            row |= {
                "added": batch.added,
                "tags": batch.tags,
                "places": [p.shown for p in batch.places][:3],
            }
            row["proven"] = batch.name in proven.get("covers", ())
        rows.append(row)
    return rows


def _counts(
    session: Session, assessment: Assessment, members: dict[str, list[str]]
) -> dict[str, list[Json]]:
    """The largest first. Without checks, they are the model's labels, and have no interval."""
    by_slice: dict[str, list[Json]] = {name: [] for name in members}
    if assessment.state.check_sample.classes:
        # Under other names, as a slice may be called what the whole is.
        numbered = {str(number): ids for number, ids in enumerate(members.values())}
        names = list(members)
        for count in counts_of(assessment, numbered):
            if count.slice != WHOLE and count.images:
                by_slice[names[int(count.slice)]].append(count._asdict())
    else:
        view = session.view
        for name, ids in members.items():
            labels = Counter(view.labels[[view.rows[image] for image in ids if image in view.rows]])
            by_slice[name] = [
                {"name": n, "images": k, "share": 100 * k / len(ids)} for n, k in labels.items()
            ]
    return {name: sorted(ids, key=lambda one: -one["images"]) for name, ids in by_slice.items()}


def tag_values(now: State) -> dict[str, list[str]]:
    """Of each tag that parts the target, and not too finely for a menu."""
    by_tag: dict[str, dict[str, None]] = {}
    for image in now.inputs.rows:
        for tag, value in now.tags_of(image).items():
            by_tag.setdefault(tag, {})[value] = None
    is_one_batch = len(now.settings.live) == 1
    fewest = {tag: 2 if is_one_batch or tag == "folder" else 1 for tag in by_tag}
    return {
        tag: list(tag_values)
        for tag, tag_values in by_tag.items()
        if fewest[tag] <= len(tag_values) <= _MOST_SLICES
    }


def given(project: Project) -> SetUp:
    """The set-up's form as it stands. It leaves empty what one field cannot hold."""
    settings = project.settings
    sources = settings.sources
    targets = [p for batch in settings.live for p in batch.places]
    form = SetUp(skip_unreadable=bool(settings.options.get("skip_unreadable")))
    form.target = targets[0].shown if len(targets) == 1 else ""
    if len(sources) == 1:
        folder, name = os.path.split(sources[0].path)
        if folder == project.home.folder and _TYPED_NAMES.fullmatch(name):
            form.names = list(project.state().classes)
        else:
            form.source = sources[0].shown
    return form


def add(session: Session, asked: NewBatch) -> None:
    if not asked.path:
        raise SettingsError("Name the folder that holds the new images.")
    tags = checked_tags(filter(None, map(str.strip, asked.tags.split(","))))
    options = {"skip_unreadable": True} if asked.skip_unreadable else {}

    def change(project: Project) -> None:
        before = project.settings.batches
        images = len(session.project.state().inputs.rows)
        project.extend((), asked.path, None, tags, **options)
        is_new = len(project.settings.batches) > len(before)
        if (
            is_new
            and len(project.state().inputs.rows) == images
            and len(project.settings.live) > len(session.project.settings.live)
        ):
            raise SettingsError("The project holds all of those images already.")
        if not is_new and not tags:
            raise SettingsError("That is a batch of the project already.")

    _change(session, change, replaces=False)


def retire(session: Session, name: str) -> None:
    _change(session, lambda project: project.change(lambda s: s.retiring([name])), replaces=False)


def change_data(session: Session, asked: SetUp) -> None:
    """A field that is empty, or as it was, changes nothing. The answers stay."""
    before = given(session.project)

    def change(project: Project) -> None:
        if asked.skip_unreadable:
            project.extend(skip_unreadable=True)
        if (asked.source or asked.names) and (asked.source, asked.names) != (
            before.source,
            before.names,
        ):
            source = asked.source or names_table(project.folder, asked.names)
            project.change(lambda settings: settings.changed(sources=(), parent=None))
            project.extend(source)
        if asked.target and asked.target != before.target:
            earlier = [
                b.name for b in project.settings.live if b.paths != [storage.absolute(asked.target)]
            ]
            project.extend((), asked.target)
            project.change(lambda settings: settings.retiring(earlier))

    _change(session, change, replaces=True)


def names_table(folder: Path, names: list[str]) -> str:
    """Other names get another file, so that a change which fails spoils nothing."""
    table = folder / f"classes-{digest_of(names)[:8]}.csv"
    write_csv(table, ["class"], ([name] for name in names))
    return str(table)


def _change(session: Session, change: Callable[[Project], None], replaces: bool) -> None:
    """On a project of its own, so that what cannot be read leaves no trace in the open one."""
    project = Project(session.folder, session.workspace)
    change(project)
    project.state()
    project.store()
    session.note_change(replaces)
