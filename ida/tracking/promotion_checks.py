"""What a candidate must show to become the champion. Each failure says what would change it."""

from typing import Any, NamedTuple

from ida.console import log
from ida.data.checks import drop_or_refuse_unreadable
from ida.data.classes import class_key
from ida.data.domain import Domain
from ida.data.wording import counted, quoted
from ida.errors import DataError, ModelError
from ida.evidence.accuracy import Evaluation, interval
from ida.evidence.check_set import evaluate_on
from ida.models.saved import load_model, read_card, read_trained_on
from ida.tracking.registry import seen_by, version_folder
from ida.workspace import Workspace

HOLDOUT_TOLERANCE = 3.0
"""Points of holdout accuracy that a candidate may lose: a holdout is small, and so is noisy."""

_ABOVE_CHANCE = 0.25
_FEWEST_FOR_AN_INTERVAL = 20
_DRAW = "`ida label DIR --count 50 --check` draws one"
_USE_CHECK_SET = f"Compare them on labelled images with --check-set PATH; {_DRAW}."
_TEACH = "A better model would change this: `ida label DIR`, then `ida adapt` with --labels"


class Check(NamedTuple):
    passed: bool | None
    """None for a remark, which decides nothing."""
    finding: str
    remedy: str = ""

    def __str__(self) -> str:
        if self.passed is False:
            return f"FAIL: {self.finding}. {self.remedy}."
        return f"{'pass' if self.passed else 'note'}: {self.finding}"


def label_free_checks(candidate: Any, champion: Any, workspace: Workspace) -> list[Check]:
    classes, tags = read_card(version_folder(candidate, workspace)).classes, candidate.tags
    overrule = f"A check set on which it does well would change this; {_DRAW}"
    checks = []
    # A version of release 0.1.0 has no verdict, and no figures of its holdout but the accuracy.
    if verdict := tags.get("verdict"):
        finding = f"its verdict is {verdict}, at an estimated {tags['estimated_accuracy']} %"
        checks.append(Check(verdict != "likely-bad", finding, overrule))
    for version in filter(None, (candidate, champion)):
        if "holdout_accuracy" not in version.tags:
            raise ModelError(
                f"Version {version.version} was trained with no holdout, which the gate needs. "
                "Name labelled images that it did not train on: --check-set PATH."
            )
    holdout, chance = float(tags["holdout_accuracy"]), 100 / len(classes)
    floor = chance + _ABOVE_CHANCE * (100 - chance)
    finding = f"holdout accuracy is {holdout:.1f} %, and must reach {floor:.1f} %"
    checks.append(Check(holdout >= floor, f"{finding} with {len(classes)} classes", overrule))
    if count := int(tags.get("holdout_images", 0)):
        low, baseline = holdout, float(tags["holdout_baseline"])
        what = f"its accuracy on only {counted(count, 'held-out image')} is"
        if count >= _FEWEST_FOR_AN_INTERVAL:
            low, what = (
                interval(round(holdout * count / 100), count)[0],
                "its 95 % interval starts at",
            )
        checks.append(Check(low > baseline, _against_baseline(what, low, baseline), overrule))
    if not champion or any(check.passed is False for check in checks):
        return checks
    _require_comparable(tags, champion.tags)
    held = float(champion.tags["holdout_accuracy"])
    score, to_reach = float(tags["score"]), float(champion.tags["score"])
    as_accurate = (
        f"holdout accuracy is {holdout:.1f} %, and may be {HOLDOUT_TOLERANCE:g} points "
        f"below the champion's {held:.1f} %"
    )
    as_adapted = (
        f"{tags['score_name']} on the target is {score:.4f}, and must reach "
        f"the champion's {to_reach:.4f}"
    )
    return [
        *checks,
        Check(holdout >= held - HOLDOUT_TOLERANCE, as_accurate, overrule),
        Check(score >= to_reach, as_adapted, overrule),
    ]


def _against_baseline(what: str, low: float, baseline: float) -> str:
    return (
        f"{what} {low:.1f} %, and must lie above the {baseline:.1f} % of always "
        "naming the commonest class"
    )


def _require_comparable(new: dict[str, str], old: dict[str, str]) -> None:
    # The score finds neighbours by the backbone's vectors, so each backbone has its own scale.
    alike = {
        "classes": "classes",
        "target_digest": "target images",
        "backbone": "backbones",
        "weights_digest": "backbone weights",
    }
    for key, what in alike.items():
        if new[key] != old[key]:
            raise ModelError(
                f"The candidate and the champion were trained with different {what}, so their "
                f"scores cannot be compared. {_USE_CHECK_SET}"
            )
    if any(new[key] != old[key] for key in ("score_name", "scoring_version")):
        raise ModelError(
            "Different releases of ida scored the candidate and the champion. Repeat the command "
            "that registered the older one, which scores it anew and trains nothing. "
            f"Or: {_USE_CHECK_SET}"
        )


def check_set_checks(
    candidate: Any, champion: Any, check_set: Domain, floor: float | None, workspace: Workspace
) -> list[Check]:
    if not check_set.classes:
        raise DataError(
            f"The check set '{check_set.name}' has no labels. Fill in its column 'label', or "
            "arrange it as <class>/<image>."
        )
    labelled = check_set.take(i for i, s in enumerate(check_set.samples) if s.label is not None)
    labelled = drop_or_refuse_unreadable(labelled, workspace, skip=False)
    trained_on = _trained_on([v for v in (candidate, champion) if v], workspace)
    new = evaluate_on(load_model(version_folder(candidate, workspace)), labelled, trained_on)
    shared = f"{new.left_out:,} of the {counted(len(labelled), 'sample')} of '{labelled.name}'"
    if 2 * new.left_out >= len(labelled):
        raise DataError(
            f"{shared} were trained on by the candidate or the champion. Name other labelled "
            f"images; {_DRAW}."
        )
    if new.left_out:
        log.warning("%s were trained on, and are left out of the check.", shared)

    low, high = new.interval
    what = f"accuracy on '{labelled.name}' ({counted(new.images, 'sample')}, {labelled.digest[:8]})"
    finding = _against_baseline(
        f"{what} is {new.accuracy:.1f} %; its 95 % interval starts at", low, new.baseline
    )
    more = "More check images, of more than one class, would narrow the interval"
    checks = [Check(low > new.baseline, finding, more if new.accuracy >= new.baseline else _TEACH)]
    if floor is not None:
        reached = f"accuracy is {new.accuracy:.1f} % ({low:.1f} to {high:.1f})"
        finding = f"{reached}, and must reach your floor of {floor:g} %"
        checks.append(Check(new.accuracy >= floor, finding, _TEACH))
    if champion:
        old = _of_champion(champion, labelled, trained_on, new, workspace)
        finding = f"accuracy is {new.accuracy:.1f} %, and must reach the champion's {old[0]:.1f} %"
        checks.append(Check(new.accuracy >= old[0], finding, _TEACH))
        if fell := [
            f"'{name}' from {old[1][name]:.0f} to {recall:.0f} %"
            for name, recall in new.recall.items()
            if recall < old[1][name]
        ]:
            more = f" and {len(fell) - 10} more" if len(fell) > 10 else ""
            checks.append(Check(None, f"recall fell for {', '.join(fell[:10])}{more}"))
    if new.absent:
        checks.append(Check(None, f"the check set lacks {quoted(new.absent, 20)}"))
    return checks


def _of_champion(
    champion: Any, labelled: Domain, trained_on: set[str], new: Evaluation, workspace: Workspace
) -> tuple[float, dict[str, float]]:
    """Its accuracy and recall on the candidate's images. It misses all of a class that it lacks."""
    model = load_model(version_folder(champion, workspace))
    known = set(map(class_key, model.classes)) & set(map(class_key, new.recall))
    shared = labelled.take(
        i for i, s in enumerate(labelled.samples) if class_key(s.label or "") in known
    )
    old = evaluate_on(model, shared, trained_on) if known else None
    recall = {class_key(name): value for name, value in old.recall.items()} if old else {}
    right = round(old.accuracy * old.images / 100) if old else 0
    return 100 * right / new.images, {name: recall.get(class_key(name), 0) for name in new.recall}


def _trained_on(versions: list[Any], workspace: Workspace) -> set[str]:
    """The images whose labels trained any of the versions, known by content and not by path.

    A version of release 0.1.0 lists its source and its target as one. Of those, only the images
    that another version saw without labels are known to be free.
    """
    labelled: set[str] = set()
    mixed: set[str] = set()
    free: set[str] = set()
    for version in versions:
        own, seen = read_trained_on(version_folder(version, workspace)), seen_by(version, workspace)
        labelled |= own or set()
        (mixed if own is None else free).update(seen)
    return labelled | (mixed - free)
