"""`ida status`: where a project stands. Its model stays, and its figures are those of today."""

from collections import Counter
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from ida.actions.assessment import Assessment
from ida.actions.learning import Learner
from ida.actions.outputs import is_fresh, save
from ida.data.wording import counted, quoted
from ida.errors import DataError
from ida.evidence.accuracy import Evaluation
from ida.files import editable, is_writable, write_json
from ida.project.intake import take_in
from ida.project.project import Project
from ida.project.settings import Batch
from ida.project.state import State
from ida.storage import with_staged_out
from ida.workspace import Workspace

STATUS_FORMAT = 1

_MODEL = {
    "none": "There is none yet.",
    "behind": "It is behind the project's answers, classes, images or options.",
    "current": "It is up to date.",
}


class BatchStatus(BaseModel):
    name: str
    images: int
    tags: dict[str, str]
    retired: bool
    checks: int
    """Its check answers."""
    due: int
    """The checks that it needs before the measure covers it."""

    def line(self) -> str:
        if self.retired:
            return f"{self.name}: retired"
        said = [counted(self.images, "image"), counted(self.checks, "check answer")]
        said += [f"{self.due:,} due"] * bool(self.due)
        return ", ".join([f"{self.name}: {said[0]}", *said[1:], *map("=".join, self.tags.items())])


class Status(BaseModel):
    format: int = STATUS_FORMAT
    state: str
    """The digest that `metrics.json` carries while it is up to date."""
    classes: list[str]
    dropped: list[str]
    images: int
    batches: list[BatchStatus]
    tags: list[str]
    answers: dict[str, int]
    """The images that have one, by role: `train` and `check`."""
    conflicts: int
    labellers: dict[str, int]
    model: Literal["none", "behind", "current"]
    measure: Evaluation | None
    """Of the saved model. None where the classes or the checks have overtaken it."""
    certificate: dict[str, Any] | None
    notices: list[str]
    next_step: str

    def lines(self) -> list[str]:
        labellers = ", ".join(f"{name} ({count:,})" for name, count in self.labellers.items())
        dropped = f" Dropped: {quoted(self.dropped)}." * bool(self.dropped)
        said = [
            f"Classes: {quoted(self.classes, 30)}.{dropped}",
            f"Target: {counted(self.images, 'image')}, with the tags {quoted(self.tags, 30)}.",
            *(f"  {batch.line()}" for batch in self.batches),
            "Answers: {train:,} to learn from, {check:,} to check with.".format(**self.answers),
            *[f"Labellers: {labellers}."] * bool(labellers),
            f"Model: {_MODEL[self.model]}",
        ]
        if self.measure:
            said.append(f"Accuracy: {self.measure.headline()}.")
            said += [f"  {remark}" for remark in self.measure.remarks()]
        if proof := self.certificate:
            covers = proof.get("covers", [])
            others = [b.name for b in self.batches if not b.retired and b.name not in covers]
            said.append(
                f"Proven for {quoted(covers)}: at most {proof['max_error']:g} % of its own answers "
                f"are wrong, and it answers about {proof['answered']:.0f} % of new images."
                + f" The proof does not cover {quoted(others)}."
                * bool(others)
            )
        return [*said, *(f"Notice: {notice}" for notice in self.notices), f"Next: {self.next_step}"]


@with_staged_out
def status(folder: str | Path, out: str | Path | None = None) -> Status:
    """Where a project stands, all that waits for a person, and the next step. `out` gets JSON."""
    file = None if out is None else Path(out).expanduser()
    if file and file.exists() and not (file.is_file() and b'"labellers"' in file.read_bytes()):
        raise DataError(f"'{file}' holds something else than a status. Name a new file.")
    project = Project(folder, Workspace())
    project.notices.is_silent = True
    take_in(project)
    summary = status_of(project)
    if file:
        with editable(file):
            write_json(file, summary.model_dump())
    return summary


def status_of(project: Project) -> Status:
    assessment = _assessment(project)
    state = project.state()
    has_model = (project.folder / "model" / "model.json").is_file()
    is_current = has_model and project.stamp.teaching == state.teaching_digest
    step = f"Bring the model up to date: {project.command('adapt')}"
    warnings = assessment.warnings if assessment else state.inputs.warnings
    checks = Counter(state.batch_of(i) for i in state.answers("check") if i in state.inputs.rows)
    return Status(
        state=state.digest,
        classes=list(state.classes),
        dropped=sorted(state.dropped),
        images=len(state.inputs.rows),
        batches=[_batch(state, batch, checks[batch.name]) for batch in state.settings.batches],
        tags=state.catalogue.tag_names(state.settings.live),
        answers={role: len(state.answers(role)) for role in ("train", "check")},
        conflicts=len(state.history.conflicts),
        labellers=dict(state.history.labellers),
        model="current" if is_current else "behind" if has_model else "none",
        measure=assessment.measure if assessment else None,
        certificate=assessment.model.policy.certificate if assessment else None,
        notices=[*state.notices(project.where), *project.notices.warnings, *warnings],
        next_step=assessment.next_step if assessment else step,
    )


def _batch(state: State, batch: Batch, checks: int) -> BatchStatus:
    return BatchStatus(
        images=len(state.inputs.images.get(batch.name, ())),
        checks=checks,
        due=state.draw.due.get(batch.name, 0),
        **batch.model_dump(include={"name", "tags", "retired"}),
    )


def _assessment(project: Project) -> Assessment | None:
    """Of the saved model, by the latest check answers. None where it no longer suits them."""
    learner = Learner(project)
    if not (learned := learner.saved()):
        return None
    if is_fresh(project) or not is_writable(project.folder):
        return Assessment(learner, learned)
    return save(learner, learner.in_use)
