"""May I ship this? Only a measure can say yes. An estimate, which needs no label, can only warn.

docs/results.md gives the estimate's measured errors.
"""

from typing import Literal

from pydantic import BaseModel

from ida.adapting import Fit
from ida.data.rows import Rows
from ida.evidence.accuracy import Evaluation

GOOD, BAD = 80.0, 58.0
"""The accuracy from which a model is likely good, and that below which it is likely bad."""
FITS_SOURCE = 0.5
"""The share of the way from chance to 100 % that a model must get on its own source."""

_LOWEST_FOR_GOOD = 70.0
_FAINT = 0.6
_ENOUGH_IMAGES = 20
_ENOUGH_ANSWERS = 30

Name = Literal["likely-good", "unsure", "likely-bad"]


class Verdict(BaseModel):
    name: Name
    estimated_accuracy: float
    reasons: list[str]
    agreement_scores: dict[str, float]


def pessimistic(estimate: float, answers: int) -> float:
    """No bound: on a few of the measured tasks, the truth lay below it."""
    return estimate - (30 if answers < _ENOUGH_ANSWERS else 15)


def misfit(source_accuracy: float, class_count: int) -> str | None:
    chance = 100 / class_count
    if source_accuracy >= chance + FITS_SOURCE * (100 - chance):
        return None
    return (
        f"The model does not fit its own source: it is right on {source_accuracy:.0f} % of the "
        "images that it trained on. Check the source's labels, or raise a trained method's steps."
    )


def judge_fit(
    fit: Fit, logits: "Rows | None" = None, source_accuracy: float | None = None
) -> Verdict:
    """Of the fit's own head, or of a trained network's `logits` for the same target."""
    logits = fit.logits if logits is None else logits
    scores = fit.agreement_scores(logits)
    labelling = fit.sample.labelling
    count = logits.shape[1]
    answers_speak = scores.by_answers > scores.by_source
    reasons = [f"Its labels agree to {scores.agreement:.0%} with what the data suggest."]
    if answers_speak:
        reasons.append(
            f"For {scores.support:.0%} of the images, the nearest that you labelled agrees."
        )
    elif labelling.clustered and labelling.reach < _FAINT:
        reasons.append(
            f"The classes show only {labelling.reach:.0%} as clearly in the target as in the "
            "source, so its groups may be under the wrong names."
        )
    elif fit.sample.names_alone:
        reasons.append(f"Of similar images, {scores.support:.0%} fit the same class name best.")
    else:
        reasons.append(f"Of the most similar source images, {scores.support:.0%} have its label.")
    if not labelling.clustered:
        reasons.append("The classes form no clear clusters, which makes adapting harder.")

    estimate = scores.accuracy
    fault = None
    if source_accuracy is not None and (fault := misfit(source_accuracy, count)):
        estimate = min(estimate, source_accuracy)
        reasons = [fault, *reasons]
    # With two classes, even guessing comes near the usual bar.
    is_bad = fault or estimate < max(BAD, 100 / count + 10)
    name: Name = "likely-bad" if is_bad else "unsure"
    if len(logits) < _ENOUGH_IMAGES:
        reasons.insert(0, f"Fewer than {_ENOUGH_IMAGES} target images are too few to judge by.")
    if scores.is_one_class:
        reasons.insert(
            0,
            f"The model gives one class to {scores.commonest:.0%} of the images. Only answers can "
            "tell whether that is so, or whether the new setting misleads it.",
        )
    if fit.sample.names_alone and not scores.by_answers:
        reasons.insert(0, "Too few answers show yet that the names mean what you mean.")
    if name != "likely-bad":
        low = pessimistic(estimate, answers=fit.answer_count)
        reasons.append(
            f"It estimates its own accuracy at {estimate:.0f} %. The truth may be {low:.0f} %, or "
            "lower still: the estimate cannot see swapped classes, or a new kind of image."
        )
    shown = {"agreement": scores.agreement, "support": scores.support}
    return Verdict(
        name=name, estimated_accuracy=round(estimate, 1), reasons=reasons, agreement_scores=shown
    )


def outranked(verdict: Verdict, evaluation: Evaluation | None) -> Verdict:
    """The verdict by the measure, where there is one. The estimate stays as it was."""
    if evaluation is None:
        return verdict
    name, why = by_measure(evaluation, verdict.name)
    reasons = [f"Measured: right on {evaluation.headline()}.", why]
    return verdict.model_copy(update={"name": name, "reasons": reasons})


def by_measure(evaluation: Evaluation, estimated: Name = "unsure") -> tuple[Name, str]:
    classes = len(evaluation.recall)
    lowest = evaluation.lowest
    if lowest is None:
        poor = estimated == "likely-bad" and evaluation.accuracy < GOOD
        why = "Some were chosen for teaching, so they do not show how it does on a random image."
        return "likely-bad" if poor else "unsure", why
    if evaluation.accuracy < BAD:
        return "likely-bad", f"That is below {BAD:.0f} %."
    if classes > 1 and evaluation.balanced_accuracy < 100 / classes + 10:
        return "likely-bad", "Averaged over the classes, that is hardly better than guessing."
    if evaluation.images < _ENOUGH_IMAGES:
        return "unsure", f"Fewer than {_ENOUGH_IMAGES} images are too few to judge by."
    if evaluation.accuracy < GOOD:
        return "unsure", f"That is below {GOOD:.0f} %."
    if (
        lowest < _LOWEST_FOR_GOOD
        or 100 * evaluation.right / (evaluation.images + evaluation.skipped) < GOOD
    ):
        skips = ", if it is wrong on the skipped images" * bool(evaluation.skipped)
        return "unsure", f"The true accuracy may be as low as {lowest:.1f} %{skips}."
    if lowest <= evaluation.baseline:
        return (
            "unsure",
            f"Always naming the commonest class gets {evaluation.baseline:.0f} % of them.",
        )
    if evaluation.balanced_accuracy < _LOWEST_FOR_GOOD:
        return (
            "unsure",
            f"Averaged over the classes, it is only {evaluation.balanced_accuracy:.0f} %.",
        )
    return "likely-good", f"The true accuracy is unlikely to be below {lowest:.1f} %."
