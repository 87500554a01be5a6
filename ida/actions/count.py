"""`ida count`: how many images of each class a target has, overall and by slice."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from ida.actions.assessment import Assessment
from ida.actions.learning import Learner
from ida.actions.slices import slices_of
from ida.data.spreadsheet import write_csv
from ida.data.target_labels import UNKNOWN
from ida.errors import DataError
from ida.evidence.counts import class_shares, confusion_rates
from ida.files import editable
from ida.project.intake import take_in
from ida.project.project import Project
from ida.storage import with_staged_out
from ida.workspace import Workspace

WHOLE = "all"

_COLUMNS = ("slice", "class", "images", "share", "low", "high")


class Count(NamedTuple):
    """Shares are in percent of the slice."""

    slice: str
    name: str
    images: int
    share: float
    low: float
    high: float


@with_staged_out
def count(
    folder: str | Path, out: str | Path | None = None, *, by: str | None = None
) -> list[Count]:
    """Each class's number and share in the target, with a 95 % interval, and with `by` also in
    each slice of that tag. The check answers correct the model's labels. `out` gets the table."""
    file = None if out is None else Path(out).expanduser()
    if file and file.is_dir():
        raise DataError(f"'{file}' is a folder. Name a file, such as counts.csv.")
    project = Project(folder, Workspace())
    take_in(project)
    state = project.state()
    slices = slices_of(state, by) if by is not None else {}
    if not state.check_sample.classes:
        raise DataError(
            f"'{project.folder}' has no check answers, which correct the model's counts. Draw "
            f"some: {project.command('label', '--count', 50, '--check')}"
        )
    learner = Learner(project)
    counts = counts_of(Assessment(learner, learner.in_use()), slices)
    project.tell_state()
    if file:
        rounded = ((*row[:3], *(round(share, 2) for share in row[3:])) for row in counts)
        with editable(file):
            write_csv(file, _COLUMNS, rounded)
    return counts


def counts_of(assessment: Assessment, slices: dict[str, list[str]]) -> list[Count]:
    state = assessment.state
    model = assessment.model.with_rule(defer=False)
    images = list(state.inputs.rows)
    rows = np.fromiter(state.inputs.rows.values(), np.intp)
    answered = state.labelled(state.history.standing.keys() | set(state.draw.sample))
    answers = {sample.digest: sample.label for sample in answered.samples}
    others = {*filter(None, answers.values())} - {*model.classes, UNKNOWN}
    names = [*model.classes, UNKNOWN, *sorted(others)]
    numbers: dict[str | None, int] = {name: n for n, name in reversed(list(enumerate(names)))}
    true = np.array([numbers.get(answers.get(image), -1) for image in images])
    said = model.decide(assessment.fitted.scores).classes[rows]
    probabilities = np.zeros((len(rows), len(names)), np.float32)
    probabilities[:, : len(model.classes)] = assessment.fitted.scores.probabilities[rows]
    is_unknown = said == len(model.classes)
    probabilities[is_unknown] = np.eye(len(names))[len(model.classes)]
    drawn = set(state.draw.sample)
    covered = set(state.draw.covered)
    is_drawn = np.array([image in drawn for image in images])
    is_covered = np.array([state.batch_of(image) in covered for image in images])
    chances = confusion_rates(probabilities, said, true, is_drawn)
    is_listed = (np.arange(len(names)) < len(model.classes)) | (chances.sum(0) > 0)

    counts = []
    for title, members in [(WHOLE, images), *slices.items()]:
        positions = rows.searchsorted([state.inputs.rows[image] for image in members])
        totals = np.zeros((3, len(names)))
        # The sample says nothing of a batch that it does not cover, whose interval stays wide.
        for part in (positions[is_covered[positions]], positions[~is_covered[positions]]):
            if len(part):
                shares = class_shares(chances[part], said[part], true[part], is_drawn[part])
                totals += len(part) * np.array(shares)
        for number in np.flatnonzero(is_listed):
            percentages = (100 * totals[:, number] / len(positions)).tolist()
            counts.append(Count(title, names[number], round(totals[0, number]), *percentages))
    return counts
