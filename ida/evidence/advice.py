"""The one next step on the way to a proof. It never asks for more answers than there are images."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from ida.data.wording import counted
from ida.evidence.certificate import ERRORS, fewest_answers
from ida.evidence.tally import Tally

ROUND = 30
FIRST_CHECKS = 50
USUAL_ERROR = 5.0

_WIDE_ENOUGH = 0.9
"""The share of the target that is worth proving before more is taught."""
_COMFORTABLE = 0.6
"""The part of the limit below which an error is proven with a few hundred checks."""
_ENOUGH_TAUGHT = 90
_MOST_TAUGHT = 300

_LATEST, _SATED = 20, 18
"""Teaching has ceased to pay when the model guesses so many of its latest questions rightly."""

Kind = Literal["teach", "check", "prove", "allow", "add"]


class Advice(NamedTuple):
    kind: Kind
    reason: str
    answers: int = 0
    """How many to give."""
    max_error: float = 0.0
    """To prove."""


class Yield(NamedTuple):
    """How the model did on its latest questions, which are the hardest images that it can find."""

    right: int = 0
    asked: int = 0
    pays: bool = True


def teaching_yield(guessed_rightly: Sequence[bool]) -> Yield:
    latest = guessed_rightly[-_LATEST:]
    return Yield(sum(latest), len(latest), len(latest) < _LATEST or sum(latest) < _SATED)


class Position(NamedTuple):
    taught: int
    teachable: int
    """The images that could still be asked about for teaching, and `checkable` for checking."""
    checkable: int
    tally: Tally | None
    """None before the first check answer."""
    max_error: float = USUAL_ERROR
    attempt: int = 0
    teaching: Yield = Yield()


def answers_to_go(position: Position, advice: Advice) -> int:
    """About how many the goal still takes, those of the advice among them."""
    tally = position.tally
    max_error = position.max_error
    attempt = position.attempt
    checks = tally.more_needed(max_error, attempt) if tally else None
    if checks is None:
        # Once it is taught well enough, a model that makes some mistakes takes about this many.
        checks = 2 * fewest_answers(max_error, attempt) - (tally.trials if tally else 0)
    checks = min(max(0, checks), position.checkable)
    return checks + advice.answers if advice.kind == "teach" else max(checks, advice.answers)


def advise(position: Position) -> Advice:
    taught, teachable, checkable, tally, max_error, attempt, teaching = position
    checked = tally.trials if tally else 0
    still_misses_many = teaching.asked == _LATEST and teaching.pays
    if not checked and teachable and still_misses_many and taught < _ENOUGH_TAUGHT:
        reason = f"It guessed only {teaching.right} of its last {_LATEST} questions rightly"
        return Advice("teach", reason, min(_LATEST // 2, teachable))
    if not checked and taught < ROUND and teachable and teaching.pays:
        reason = "A few answers for the images that it learns most from gain more than any others"
        return Advice("teach", reason, min(ROUND - taught, teachable))
    if checked < FIRST_CHECKS - ROUND // 2 and checkable:
        reason = "Only a random sample shows how good it is"
        return Advice("check", reason, min(FIRST_CHECKS - checked, checkable))
    if not tally:
        return Advice("add", "No image is left to measure it on")

    more = tally.more_needed(max_error, attempt)
    widest = tally.possible(_COMFORTABLE * max_error)
    is_narrow = widest < 0 or tally.shares[widest] < _WIDE_ENOUGH
    is_in_reach = more is not None and more <= checkable
    if teachable and ((is_narrow and taught < _ENOUGH_TAUGHT) or not is_in_reach):
        mistakes = int(tally.wrong[0, -1])
        if mistakes and taught < _MOST_TAUGHT:
            reason = (
                f"It is wrong on {mistakes:,} of {counted(checked, 'check')}, which is too many "
                f"to prove {max_error:g} % for most images"
            )
            return Advice("teach", reason, min(ROUND, teachable))
    if more == 0:
        reason = f"The {counted(checked, 'check')} should be enough to prove {max_error:g} %"
        return Advice("prove", reason, max_error=max_error)
    if more and is_in_reach:
        reason = f"Proving {max_error:g} % should take about {counted(more, 'more check')}"
        return Advice("check", reason, more)
    beyond = f"The images that are left will probably not prove {max_error:g} %"
    for error in (error for error in ERRORS if error > max_error):
        if (more := tally.more_needed(error, attempt)) == 0:
            return Advice("allow", f"{beyond}, and the checks should prove {error} %", 0, error)
        if more and more <= checkable:
            reason = f"{beyond}, but {counted(more, 'more check')} may prove {error} %"
            return Advice("check", reason, more)
    return Advice("add", f"{beyond}, nor any other useful error")
