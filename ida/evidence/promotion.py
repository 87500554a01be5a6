"""What a candidate must show to become the champion. Each failure says what would change it."""

import json
from collections.abc import Mapping
from typing import NamedTuple

from ida.data.classes import class_key
from ida.data.domain import Domain
from ida.data.wording import counted, quoted
from ida.errors import DataError
from ida.evidence.accuracy import Evaluation, answers_needed, interval
from ida.evidence.risk import clears_floor
from ida.evidence.scoring import score_together
from ida.models.model import Model
from ida.workspace import Workspace

HOLDOUT_TOLERANCE = 3.0
"""Points of holdout accuracy that a candidate may lose: a holdout is small, and so is noisy."""
DRAW = "`ida label DIR --count 50 --check` draws some"
FLOOR = "show that it reaches your floor"

_ABOVE_CHANCE = 0.25
_FEWEST_FOR_AN_INTERVAL = 20
_TEACH = "A better model would change this: answer `ida label DIR`, then `ida adapt DIR --register`"
_OVERRULE = f"Check images on which it does well would change this; {DRAW}"
# The score finds neighbours by the backbone's vectors, so each backbone has its own scale.
_ALIKE = {
    "classes": "classes",
    "target_digest": "target images",
    "backbone": "backbones",
    "weights_digest": "backbone weights",
    "score_name": "scores",
    "scoring_version": "releases of the score",
}


class Check(NamedTuple):
    passed: bool | None
    """None for a remark, which decides nothing."""
    finding: str
    remedy: str = _TEACH

    def __str__(self) -> str:
        if self.passed is False:
            return f"FAIL: {self.finding}. {self.remedy}."
        return f"{'pass' if self.passed else 'note'}: {self.finding}"


def measured_checks(
    candidate: Model,
    champion: Model | None,
    check: Domain,
    floor: float | None,
    workspace: Workspace,
    attempt: int = 0,
) -> tuple[list[Check], Evaluation]:
    """With the candidate's measure. Both models meet the same trials, each under its policy.

    `attempt` counts the other candidates that have failed the floor since the last promotion.
    """
    if not check.classes:
        raise DataError(
            f"The check set '{check.name}' has no labels. Fill in its column 'label', or "
            "arrange it as <class>/<image>."
        )
    models = [candidate, champion] if champion else [candidate]
    new, *old = score_together(models, check, workspace=workspace)
    if 2 * new.left_out >= len(check) - new.repeats:
        raise DataError(
            f"{new.left_out:,} of the {counted(len(check), 'sample')} of '{check.name}' were "
            f"trained on by the candidate or the champion. Name other labelled images; {DRAW}."
        )
    if not new.interval:
        raise DataError(
            f"'{check.name}' is no measure: {counted(new.chosen, 'image')} of it were chosen for "
            f"teaching, and not at random. Name other labelled images; {DRAW}."
        )
    commonest = f"lie above the {new.baseline:.1f} % of always naming the commonest class"
    checks = [
        Check(None, f"on '{check.name}' ({check.digest[:8]}) it is right on {new.headline()}"),
        _reaches(new, new.baseline + 1e-9, commonest),
    ]
    if floor:
        checks.append(_clears_floor(new, floor, attempt))
    if old:
        checks += _against_champion(new, old[0])
    if certificate := candidate.card.policy.certificate:
        checks.append(_keeps_certificate(new, certificate["max_error"]))
    checks += [Check(None, remark[0].lower() + remark[1:].rstrip(".")) for remark in new.remarks()]
    if new.absent:
        checks.append(Check(None, f"the check set lacks {quoted(new.absent, 20)}"))
    return checks, new


def _reaches(new: Evaluation, bar: float, must: str) -> Check:
    lowest = new.lowest or 0
    skips = " if it is wrong on every skipped image" * bool(new.skipped)
    more = answers_needed(new, lambda right, trials: interval(right, trials)[0] >= bar)
    finding = f"its 95 % interval starts at {lowest:.1f} %{skips}, and must {must}"
    return Check(lowest >= bar, finding, _remedy(new, bar, more))


def _clears_floor(new: Evaluation, floor: float, attempt: int) -> Check:
    """By a test that holds for someone who labels more and tries again, as no interval does."""

    def suffices(right: int, trials: int) -> bool:
        return clears_floor(trials, trials - right, floor / 100, attempt)

    trials = new.images + new.skipped
    passed = suffices(new.right, trials) and (new.lowest or 0) >= floor
    finding = f"{new.right:,} right of {counted(trials, 'trial')} must {FLOOR} of {floor:g} %"
    return Check(passed, finding, _remedy(new, floor, answers_needed(new, suffices)))


def _remedy(new: Evaluation, bar: float, more: int | None) -> str:
    if more:
        return f"At this rate, {counted(more, 'more check answer')} would settle it"
    if new.skipped and new.accuracy > bar:
        return "Answers for the skipped images could change this"
    is_one_class = len(new.recall) == 1
    return "Check images of more than one class could change this" if is_one_class else _TEACH


def certificate_checks(
    candidate: Mapping[str, str], champion: Mapping[str, str] | None, may_drop: bool
) -> list[Check]:
    """From the versions' tags. Whoever relies on the champion's proof must not lose it unasked."""
    if not (champion and (proven := champion.get("max_error"))):
        return []
    if float(offered := candidate.get("max_error", "inf")) <= float(proven):
        return []
    has = "has no certificate" if offered == "inf" else f"proves only {offered} %"
    finding = f"the champion's error is proven at {proven} %, and this version {has}"
    remedy = "Run `ida certify` and register again, or promote it with --drop-certificate"
    return [Check(None if may_drop else False, finding, remedy)]


def _against_champion(new: Evaluation, old: Evaluation) -> list[Check]:
    finding = (
        f"accuracy is {new.accuracy:.1f} %, and must reach the champion's {old.accuracy:.1f} %"
    )
    checks = [Check(new.right >= old.right, finding)]
    before = {class_key(name): recall for name, recall in old.recall.items()}
    if fell := [
        f"'{name}' from {before[class_key(name)]:.0f} to {recall:.0f} %"
        for name, recall in new.recall.items()
        if recall < before[class_key(name)]
    ]:
        more = f" and {len(fell) - 10} more" if len(fell) > 10 else ""
        checks.append(Check(None, f"recall fell for {', '.join(fell[:10])}{more}"))
    return checks


def _keeps_certificate(new: Evaluation, max_error: float) -> Check:
    """The certificate is proven already, so only images that disprove it count against it."""
    answers = round(new.images * (100 if new.answered is None else new.answered) / 100)
    error = 100 - new.accuracy if new.answered is None else new.error_of_answered or 0
    wrong = round(answers * error / 100)
    holds = interval(wrong, answers)[0] <= max_error
    return Check(
        holds,
        f"it is wrong on {wrong:,} of the {counted(answers, 'image')} that it answers, which "
        f"{'does not disprove' if holds else 'disproves'} its certified {max_error:g} %",
        "These images differ from those of its proof: run `ida certify` on such images",
    )


def label_free_checks(new: Mapping[str, str], old: Mapping[str, str] | None) -> list[Check]:
    """From the tags of the candidate and the champion. What they cannot show is remarked on."""
    checks = [Check(None, "unmeasured: no labelled image of the target had a say")]
    if verdict := new.get("verdict"):
        kind = "measured" if "measured_accuracy" in new else "estimated"
        finding = f"its verdict is {verdict}, with {new[f'{kind}_accuracy']} % {kind}"
        checks.append(Check(verdict != "likely-bad", finding, _OVERRULE))
    checks += _holdout_checks(new)
    if old is None or any(check.passed is False for check in checks):
        return checks
    for key, what in _ALIKE.items():
        if key not in new or new[key] != old.get(key):
            why = f"it was not compared with the champion, as they have different {what}"
            return [*checks, Check(None, why)]
    if "holdout_accuracy" in new and "holdout_accuracy" in old:
        holdout = float(new["holdout_accuracy"])
        held = float(old["holdout_accuracy"])
        finding = (
            f"holdout accuracy is {holdout:.1f} %, and may be {HOLDOUT_TOLERANCE:g} points "
            f"below the champion's {held:.1f} %"
        )
        checks.append(Check(holdout >= held - HOLDOUT_TOLERANCE, finding, _OVERRULE))
    score = float(new["score"])
    to_reach = float(old["score"])
    finding = (
        f"{new['score_name']} on the target is {score:.4f}, and must reach "
        f"the champion's {to_reach:.4f}"
    )
    return [*checks, Check(score >= to_reach, finding, _OVERRULE)]


def _holdout_checks(tags: Mapping[str, str]) -> list[Check]:
    if "holdout_accuracy" not in tags:
        return [Check(None, "it has no holdout of source images")]
    holdout = float(tags["holdout_accuracy"])
    classes = len(json.loads(tags["classes"]))
    floor = 100 / classes + _ABOVE_CHANCE * (100 - 100 / classes)
    finding = f"holdout accuracy is {holdout:.1f} %, and must reach {floor:.1f} %"
    checks = [Check(holdout >= floor, f"{finding} with {classes} classes", _OVERRULE)]
    if count := int(tags.get("holdout_images", 0)):
        low = holdout
        baseline = float(tags["holdout_baseline"])
        what = f"its accuracy on only {counted(count, 'held-out image')} is"
        if count >= _FEWEST_FOR_AN_INTERVAL:
            low = interval(round(holdout * count / 100), count)[0]
            what = "its interval starts at"
        commonest = f"the {baseline:.1f} % of always naming the commonest class"
        finding = f"{what} {low:.1f} %, and must lie above {commonest}"
        checks.append(Check(low > baseline, finding, _OVERRULE))
    return checks
