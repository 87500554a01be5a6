"""A proven error: the threshold that answers the most while its error stays within a limit."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel
from torch import Tensor

from ida.data.domain import Domain
from ida.data.wording import counted, quoted
from ida.errors import DataError, SettingsError
from ida.evidence import risk
from ida.evidence.accuracy import checks_due
from ida.evidence.scoring import find_trials
from ida.models.model import Model
from ida.workspace import Workspace

CERTIFICATE_FORMAT = 1

_CURVE = (1, 2, 3, 4, 5, 6, 8, 10, 12, 15, 20, 25, 30)
_PATIENCE = 10
"""Beyond this many times the fewest answers, teaching is the shorter way."""


class Certificate(BaseModel):
    """The content of `certificate.json`. Rates are in percent."""

    format: int = CERTIFICATE_FORMAT
    max_error: float
    confidence: float = risk.CONFIDENCE
    answered: float
    """The share of the target."""
    images: int
    """The check trials that the model answers."""
    errors: int
    """Among those, with the skipped ones."""
    threshold: float
    model: str
    """Its digest."""
    attempt: int
    covers: list[str] = []
    """The batches that it speaks for. None is named where the check images came from elsewhere."""


class Point(NamedTuple):
    """The shares of the target that are answered at an error, in percent."""

    max_error: float
    possible: float
    """Where the check answers show no more than that error. This proves nothing."""
    proven: float


class Proof(NamedTuple):
    proven: bool
    certificate: Certificate | None
    more_needed: int | None
    """The further check answers that it would probably take. None if it needs teaching first."""
    message: str
    curve: list[Point]
    charged: bool
    """Whether this counts as an attempt. It does not where even no mistake would prove nothing."""


def fewest_answers(max_error: float, attempt: int = 0) -> int:
    """The check answers that it takes if the model makes no mistake."""
    none = np.zeros(len(risk.SHARES))
    if not 0 < max_error < 100:
        raise SettingsError(f"--max-error cannot be {max_error:g}. Give a percentage, such as 5.")
    count = risk.more_needed(none, none, risk.SHARES, max_error / 100, attempt, rates=0)
    if count is None:
        raise SettingsError(f"No check set could prove {max_error:g} %. Allow a larger error.")
    return count


def certify(
    model: Model,
    labelled: Domain,
    max_error: float,
    *,
    target_x: Tensor,
    attempt: int,
    workspace: Workspace | None = None,
) -> Proof:
    """`attempt` counts the other pairs of a model and an error that have failed before this one.

    Trying the same pair again with more answers is no new attempt. It changes nothing itself.
    """
    fewest, limit = fewest_answers(max_error, attempt), max_error / 100
    trials = find_trials([model], labelled, workspace, others=True)
    if chosen := trials.counts["chosen"]:
        raise DataError(
            f"'{labelled.name}' holds {counted(chosen, 'image')} that were chosen for teaching, "
            "and a proof needs a random sample. Draw one: ida label DIR --count 100 --check."
        )
    scores, in_target = model.scores(trials.vectors[0]), model.scores(target_x).sureness
    said = model.with_rule(defer=False).decide(scores).labels
    is_wrong = np.array([one != true for one, true in zip(said, trials.truth, strict=True)])
    thresholds = thresholds_for(in_target)
    shares = (in_target[:, None] >= thresholds).mean(0)
    answers = scores.sureness[:, None] >= thresholds
    # An image that has gone may have been a sure mistake.
    removed = labelled.coverage.removed if labelled.coverage else 0
    answered = answers.sum(0) + removed
    wrong = answers[is_wrong].sum(0) + removed

    def point(error: float) -> Point:
        possible = risk.widest((100 * wrong <= error * answered) & (answered > 0))
        both = [possible, risk.proven(answered, wrong, error / 100, attempt)]
        return Point(error, *(100 * np.append(shares, 0)[both]).tolist())

    curve = [point(error) for error in sorted({*_CURVE, max_error})]
    basis = counted(len(trials.truth) + removed, "check image") + _besides(trials.counts)
    if (best := int(risk.proven(answered, wrong, limit, attempt))) >= 0:
        found = Certificate(
            max_error=max_error,
            answered=100 * shares[best],
            images=answered[best],
            errors=wrong[best],
            threshold=thresholds[best],
            model=model.digest,
            attempt=attempt,
            covers=list(labelled.coverage.batches) if labelled.coverage else [],
        )
        message = (
            f"Proven with {found.confidence:g} % confidence: at most {max_error:g} % of the "
            f"model's own answers are wrong. It answers {found.answered:.0f} % of the target, and "
            f"defers the rest to a person.\nOf {basis}, it answers {found.images:,}, with "
            f"{counted(found.errors, 'mistake')}."
        )
        if labelled.coverage and labelled.coverage.due:
            due = checks_due(labelled.coverage.due)
            message += f"\nIt covers {quoted(found.covers)}; {due}."
        return Proof(True, found, 0, message, curve, True)

    # A few answers without a mistake do not show that there will be none.
    rates = (wrong + 0.25) / (answered + 1 / limit)
    more = risk.more_needed(answered, wrong, shares, limit, attempt, rates)
    message = f"Not proven: an error of at most {max_error:g} %, from {basis}. "
    if more and more <= _PATIENCE * fewest:
        message += f"It would probably take about {more:,} more check answers."
    else:
        more, half = None, risk.SHARES.searchsorted(0.5)
        message += (
            f"The model needs teaching first: it is wrong on {wrong[half]:,} of the "
            f"{answered[half]:,} that it is surest of. Or allow a larger error."
        )
    if attempt:
        message += (
            f"\nThese answers have failed {counted(attempt, 'other attempt')}, so the test is "
            "stricter by now."
        )
    could_pass = risk.proven(answered, 0 * wrong, limit, attempt) >= 0
    return Proof(False, None, more, message, curve, bool(could_pass))


def thresholds_for(sureness: NDArray[np.float32]) -> NDArray[np.float32]:
    """From the unlabelled target alone. Each lies between two images, as rounding may move one."""
    ranked = np.sort(sureness)[::-1]
    ranked = np.append(ranked, ranked[-1] - 1e-3 * (1 + abs(ranked[-1])))
    last = np.ceil(risk.SHARES * len(sureness) - 1e-9).astype(int) - 1
    return ((ranked[last] + ranked[last + 1]) / 2).astype(np.float32)


def _besides(counts: dict[str, int]) -> str:
    left_out = counts["left_out"] + counts["twins_of_trained"] + counts["twins"] + counts["repeats"]
    said = [f"{counts['skipped']:,} skipped, which count as wrong"] * bool(counts["skipped"])
    said += [f"without {left_out:,} that trained, or are twins or repeats"] * bool(left_out)
    return f" ({'; '.join(said)})" if said else ""
