"""A proven error: the threshold that answers the most while its error stays within a limit."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from ida.data.domain import Domain
from ida.data.wording import counted, quoted
from ida.errors import DataError, SettingsError
from ida.evidence import risk
from ida.evidence.accuracy import checks_due
from ida.evidence.scoring import Trials, find_trials
from ida.evidence.tally import Tally, mistakes_of, thresholds_for
from ida.models.model import Model
from ida.workspace import Workspace

CERTIFICATE_FORMAT = 1
_NOTICEABLE = 0.05
ERRORS = (1, 2, 3, 4, 5, 6, 8, 10, 12, 15, 20, 25, 30)
"""In percent: those that a curve shows, and that advice chooses from."""

Margins = Callable[[], NDArray[np.float32] | None]
"""Gives those of images that the head was not fitted to, where they can be had."""


class Certificate(BaseModel):
    """The content of `certificate.json`. Rates are in percent."""

    format: int = CERTIFICATE_FORMAT
    max_error: float
    confidence: float = risk.CONFIDENCE
    answered: float
    """The share of new images like the target's."""
    images: int
    """The check trials that the model answers."""
    errors: int
    """Among those, with the skipped ones."""
    threshold: float
    model: str
    """Its digest."""
    attempt: int
    covers: list[str] = []
    """The batches that it speaks for."""
    sample: Literal["drawn", "given"] = "drawn"
    """A given set is a random sample only on its user's word."""
    date: str = ""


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
    """The further check answers that it would probably take. None if checks alone will not do."""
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


def tally_of(
    model: Model,
    labelled: Domain,
    in_target: NDArray[np.float32],
    workspace: Workspace | None = None,
    keep: float | None = None,
) -> tuple[Tally, Trials]:
    """`in_target` is the model's margin on a sample of the target, from which the thresholds
    come. `keep` is one that must be among them."""
    trials = find_trials([model], labelled, workspace, others=True)
    if chosen := trials.counts["chosen"]:
        raise DataError(
            f"'{labelled.name}' holds {counted(chosen, 'image')} that were chosen for teaching, "
            "and a proof needs a random sample. Draw one: ida label DIR --count 100 --check."
        )
    thresholds = thresholds_for(in_target)
    if keep is not None:
        thresholds[np.abs(thresholds - keep).argmin()] = keep
    readings = [mistakes_of(model, one.vectors[0], one.truth) for one in trials.readings]
    removed = labelled.coverage.removed if labelled.coverage else 0
    return Tally.of(readings, thresholds, in_target, removed), trials


def certify(
    model: Model,
    labelled: Domain,
    max_error: float,
    *,
    in_target: NDArray[np.float32],
    attempt: int,
    workspace: Workspace | None = None,
    keep: float | None = None,
    is_refuted: Callable[[NDArray[np.float32]], NDArray[np.bool_]] | None = None,
    unseen: Margins | None = None,
    images_left: float = np.inf,
    room: float = np.inf,
) -> Proof:
    """`attempt` counts the other claims that have failed before this one. The same claim with
    more answers is no new attempt. It changes nothing itself.

    With `keep`, only that threshold will do. `is_refuted` rules some out. More than `room`
    further checks would change the model.
    """
    fewest_answers(max_error, attempt)
    tally, trials = tally_of(model, labelled, in_target, workspace, keep)
    allowed = np.ones(len(tally.thresholds), bool) if keep is None else tally.thresholds == keep
    if is_refuted:
        allowed &= ~is_refuted(tally.thresholds)

    def point(error: float) -> Point:
        both = [tally.possible(error), int(risk.widest(tally.passes(error, attempt) & allowed))]
        return Point(error, *(100 * np.append(tally.shares, 0)[both]).tolist())

    curve = [point(error) for error in sorted({*ERRORS, max_error})]
    removed = labelled.coverage.removed if labelled.coverage else 0
    basis = counted(len(trials.truth) + removed, "check image") + _besides(trials.counts)
    if (best := int(risk.widest(tally.passes(max_error, attempt) & allowed))) < 0:
        is_charged = tally.could_pass(max_error, attempt)
        more = tally.more_needed(max_error, next_attempt(tally, max_error, attempt, room))
        message = f"Not proven: an error of at most {max_error:g} %, from {basis}. "
        message += _what_it_lacks(tally, more, images_left)
        if attempt:
            failed = counted(attempt, "other attempt")
            message += f"\nThese answers have failed {failed}, so the test is stricter by now."
        more = more if more and more <= images_left else None
        return Proof(False, None, more, message, curve, is_charged)

    threshold = tally.thresholds[best]
    share = tally.shares[best]
    # A head is surer of the images that it was fitted to, labelled or not, than of new ones.
    if unseen and (margins := unseen()) is not None:
        share = min(share, float((margins >= threshold).mean()))
    coverage = labelled.coverage
    proven = Certificate(
        max_error=max_error,
        answered=100 * share,
        images=tally.answered[0, best],
        errors=tally.wrong[0, best],
        threshold=threshold,
        model=model.digest,
        attempt=attempt,
        covers=list(coverage.batches) if coverage else [],
        sample="drawn" if coverage else "given",
    )
    message = (
        f"Proven with {proven.confidence:g} % confidence: at most {max_error:g} % of the model's "
        f"own answers are wrong. It answers about {proven.answered:.0f} % of new images, and "
        f"defers the rest to a person.\nOf {basis}, it answers {proven.images:,}, with "
        f"{counted(proven.errors, 'mistake')}."
    )
    if coverage and share < tally.shares[best] - _NOTICEABLE:
        message += " It answers more of those, since it has adapted to them."
    if not coverage:
        message += f"\nIt rests on your word that '{labelled.name}' is a random sample."
    elif coverage.due:
        message += f"\nIt covers {quoted(proven.covers)}; {checks_due(coverage.due)}."
    return Proof(True, proven, 0, message, curve, True)


def next_attempt(tally: Tally, max_error: float, attempt: int, room: float) -> int:
    """The number of the try that follows a failed one, once the checks that it needs are in."""
    more = tally.more_needed(max_error, attempt) or 0
    changes_the_model = more > room
    return attempt + (changes_the_model and tally.could_pass(max_error, attempt))


def _what_it_lacks(tally: Tally, more: int | None, images_left: float) -> str:
    if more == 0:
        return "The checks of one batch on their own show a larger error. Teach it, or retire it."
    if more and more <= images_left:
        return f"It would probably take about {more:,} more check answers."
    if more:
        return (
            f"The {counted(int(images_left), 'image')} without an answer would probably not be "
            "enough. Teach it, allow a larger error, or add images."
        )
    answered, wrong = tally.surest_half()
    return (
        f"The model needs teaching first: it is wrong on {wrong:,} of the {answered:,} that it is "
        "surest of. Or allow a larger error."
    )


def _besides(counts: dict[str, Any]) -> str:
    remarks = {
        "{:,} skipped, which count as wrong": counts["skipped"],
        "{:,} left out as trained on": counts["left_out"],
        "{:,} left out as near-duplicates": counts["twins_of_trained"] + counts["twins"],
        "{:,} left out as repeats": counts["repeats"],
    }
    said = [remark.format(count) for remark, count in remarks.items() if count]
    return f" ({'; '.join(said)})" if said else ""
