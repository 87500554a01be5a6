"""The answers that are probably wrong, and the labellers who give many of them."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ida.adapting import constants
from ida.data.spreadsheet import write_csv
from ida.data.target_labels import UNKNOWN
from ida.data.wording import counted, indented, quoted
from ida.evidence.accuracy import interval
from ida.files import editable
from ida.fitting.fitted import Fitted
from ida.project.answer_tables import EARLIER_ANSWER
from ida.project.people import labeller_key
from ida.project.project import Project
from ida.project.state import State

_COLUMNS = ("path", "label", EARLIER_ANSWER, "by", "likelier", "chance_wrong", "id")
_NAMED = 5
PROBABLY = 0.5
"""The chance of being wrong from which an answer is named unasked."""


class Suspect(NamedTuple):
    """A training answer that the model contradicts when it is fitted without it."""

    id: str
    path: str
    label: str
    labeller: str
    likelier: str
    chance_wrong: float
    """From 0 to 1. The answer counts that much less, until a person has looked again."""


def suspects_of(fitted: Fitted, state: State) -> list[Suspect]:
    """The most suspect first."""
    run = fitted.run
    names = (*fitted.run.classes, UNKNOWN)
    suspects = []
    for row, likelier, chance in fitted.direct.contradicted():
        sample = run.target.samples[run.target_order[row]]
        answer = state.history.settled.get(sample.digest)
        # A saved model may have learned from an answer that has changed since.
        label = run.labels.classes[sample.key] or UNKNOWN
        stands = answer and state.text_of(answer.label) == label
        if answer and stands and sample.digest not in state.history.confirmed:
            who = answer.labeller
            suspects.append(
                Suspect(sample.digest, sample.path, label, who, names[likelier], chance)
            )
    return suspects


def suspect_notices(project: Project, suspects: Sequence[Suspect]) -> list[str]:
    probable = [one for one in suspects if one.chance_wrong > PROBABLY]
    if not probable:
        return []
    lines = [
        f"{one.path}: {one.labeller} says {one.label}, likelier {one.likelier}" for one in probable
    ]
    listing = project.command("answers", "--suspects", "--out", "second-look.csv")
    notice = (
        f"Probably wrong, and so counting less until a person has looked again: "
        f"{counted(len(probable), 'answer')}.{indented(lines, _NAMED)}\n"
        f"Run `{listing}`, fill in its column 'label' and hand it back with --labels."
    )
    return [notice, *_careless(project, probable)]


def _careless(project: Project, probable: Sequence[Suspect]) -> list[str]:
    """Those whose share of such answers is measurably above the usual one."""
    taught = project.state().answers("train").values()
    given = Counter(labeller_key(answer.labeller) for answer in taught)
    wrong = Counter(labeller_key(one.labeller) for one in probable)
    names = {labeller_key(one.labeller): one.labeller for one in probable}
    return [
        f"The model contradicts {quoted([name])} often: {wrong[key]:,} of "
        f"{counted(given[key], 'answer')} are probably wrong. To leave them all out: "
        f"{project.command('answers', '--withdraw', name)}"
        for key, name in names.items()
        if given[key] and interval(wrong[key], given[key])[0] > 100 * constants.SLIPS
    ]


def write_suspect_answers(path: Path, suspects: Sequence[Suspect]) -> None:
    """The column `label` is left for the person, so that only a row that was looked at counts."""
    rows = (
        (one.path, "", one.label, one.labeller, one.likelier, round(one.chance_wrong, 2), one.id)
        for one in suspects
    )
    with editable(path):
        write_csv(path, _COLUMNS, rows)
