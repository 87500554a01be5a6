"""The gate between `candidate` and `champion`, its record, and the way back."""

import getpass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel

from ida.console import log
from ida.data.checks import drop_or_refuse_unreadable
from ida.data.classes import class_key
from ida.data.domain import Domain
from ida.data.inputs import read_domain
from ida.data.wording import counted, quoted
from ida.errors import DataError, ModelError
from ida.models.saved import load_model, read_card
from ida.tracking.registry import (
    CANDIDATE,
    CHAMPION,
    find_model,
    registry_lock,
    seen_by,
    shortened,
    version_folder,
)
from ida.tracking.store import client, unless_missing
from ida.workspace import Workspace

HOLDOUT_TOLERANCE = 3.0
"""Points of holdout accuracy that a candidate may lose: a holdout is small, and so is noisy."""

_ABOVE_CHANCE = 0.25
_DECISION = "decision."
_USE_CHECK_SET = "Compare them on labelled images that neither trained on: --check-set PATH."


class Check(NamedTuple):
    passed: bool
    finding: str

    def __str__(self) -> str:
        return f"{'pass' if self.passed else 'FAIL'}: {self.finding}"


class Decision(BaseModel):
    """Kept as the tag `decision.NNNN` of the registered model."""

    format: int = 1
    outcome: Literal["promoted", "refused", "rolled back"]
    version: int
    champion_before: int | None
    why: list[str]
    note: str
    time: str
    user: str


def promote(
    name: str, workspace: Workspace, check_set: str | Path | None = None, note: str = ""
) -> Decision:
    """Put the candidate through the gate. A refusal is recorded too, and changes no alias."""
    find_model(name, workspace)
    store = client(workspace)
    with registry_lock(workspace):
        model = store.get_registered_model(name)
        candidate, champion = (
            store.get_model_version(name, model.aliases[alias]) if alias in model.aliases else None
            for alias in (CANDIDATE, CHAMPION)
        )
        if not candidate or (champion and champion.version == candidate.version):
            raise ModelError(
                f"'{name}' has no candidate to promote. Register one with `ida adapt --register` "
                "or the flow ida/train."
            )
        if check_set is None:
            checks = _label_free_checks(candidate, champion, workspace)
        else:
            checks = _check_set_checks(candidate, champion, read_domain(check_set), workspace)
        passed, why = all(check.passed for check in checks), list(map(str, checks))
        outcome = "promoted" if passed else "refused"
        decision = _record(store, model, outcome, int(candidate.version), why, note)
        if passed:
            store.set_registered_model_alias(name, CHAMPION, candidate.version)
            store.delete_registered_model_alias(name, CANDIDATE)
    return decision


def roll_back(name: str, workspace: Workspace, note: str = "") -> Decision:
    """Give the title back to the champion before. Each call goes one promotion further back."""
    find_model(name, workspace)
    store = client(workspace)
    with registry_lock(workspace):
        model = store.get_registered_model(name)
        earlier: list[int] = []
        for decision in _decisions(model):
            if decision.outcome == "promoted" and decision.champion_before:
                earlier.append(decision.champion_before)
            while decision.outcome == "rolled back" and earlier:
                if earlier.pop() == decision.version:
                    break
        for number in reversed(earlier):
            held = unless_missing(store.get_model_version, name, str(number))
            if held and str(number) != str(model.aliases.get(CHAMPION)):
                version_folder(held, workspace)
                why = [f"version {number} was the champion before"]
                decision = _record(store, model, "rolled back", number, why, note)
                store.set_registered_model_alias(name, CHAMPION, str(number))
                return decision
    raise ModelError(f"'{name}' has no earlier champion to roll back to. Nothing was changed.")


def decisions(name: str, workspace: Workspace) -> list[Decision]:
    return _decisions(find_model(name, workspace))


def _decisions(model: Any) -> list[Decision]:
    keys = sorted(key for key in model.tags if key.startswith(_DECISION))
    return [Decision.model_validate_json(model.tags[key]) for key in keys]


def _record(
    store: Any, model: Any, outcome: Any, number: int, why: list[str], note: str
) -> Decision:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        user = "unknown"
    decision = Decision(
        outcome=outcome,
        version=number,
        champion_before=model.aliases.get(CHAMPION),
        why=why,
        note=note,
        time=datetime.now(UTC).isoformat(timespec="seconds"),
        user=user,
    )
    taken = [int(key.removeprefix(_DECISION)) for key in model.tags if key.startswith(_DECISION)]
    key = f"{_DECISION}{max(taken, default=0) + 1:04}"
    store.set_registered_model_tag(model.name, key, decision.model_dump_json())
    store.set_model_version_tag(model.name, str(number), "gate", f"{outcome}; {'; '.join(why)}")
    return decision


def _label_free_checks(candidate: Any, champion: Any, workspace: Workspace) -> list[Check]:
    classes = read_card(version_folder(candidate, workspace)).classes
    for version in filter(None, (candidate, champion)):
        if "holdout_accuracy" not in version.tags:
            raise ModelError(
                f"Version {version.version} was trained with no holdout, which the gate needs. "
                "Name labelled images that it did not train on: --check-set PATH."
            )
    holdout = float(candidate.tags["holdout_accuracy"])
    checks = [_above_chance("holdout accuracy", holdout, len(classes))]
    if not champion:
        return checks
    _require_comparable(candidate.tags, champion.tags)
    held = float(champion.tags["holdout_accuracy"])
    score, to_reach = float(candidate.tags["score"]), float(champion.tags["score"])
    return [
        *checks,
        Check(
            holdout >= held - HOLDOUT_TOLERANCE,
            f"holdout accuracy is {holdout:.1f} %, and may be {HOLDOUT_TOLERANCE:g} points "
            f"below the champion's {held:.1f} %",
        ),
        Check(
            score >= to_reach,
            f"{candidate.tags['score_name']} on the target is {score:.4f}, and must reach "
            f"the champion's {to_reach:.4f}",
        ),
    ]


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


def _above_chance(what: str, accuracy: float, class_count: int) -> Check:
    chance = 100 / class_count
    floor = chance + _ABOVE_CHANCE * (100 - chance)
    return Check(
        accuracy >= floor,
        f"{what} is {accuracy:.1f} %, and must reach {floor:.1f} % with {class_count} classes",
    )


def _check_set_checks(
    candidate: Any, champion: Any, check_set: Domain, workspace: Workspace
) -> list[Check]:
    classes = read_card(version_folder(candidate, workspace)).classes
    seen = set().union(*(seen_by(v, workspace) for v in (candidate, champion) if v))
    usable = drop_or_refuse_unreadable(_usable(check_set, classes, seen), workspace, skip=False)
    keys = [class_key(sample.label or "") for sample in usable.samples]

    def accuracy(version: Any) -> float:
        predicted = load_model(version_folder(version, workspace)).predict(usable)
        return (
            100 * sum(class_key(p) == k for p, k in zip(predicted, keys, strict=True)) / len(keys)
        )

    what = f"accuracy on '{usable.name}' ({counted(len(usable), 'sample')}, {usable.digest[:8]})"
    reached = accuracy(candidate)
    checks = [_above_chance(what, reached, len(classes))]
    if champion:
        held = accuracy(champion)
        finding = f"{what} is {reached:.1f} %, and must reach the champion's {held:.1f} %"
        checks.append(Check(reached >= held, finding))
    return checks


def _usable(check_set: Domain, classes: tuple[str, ...], seen: set[str]) -> Domain:
    """Its labelled samples that neither version trained on, known by content and not by path."""
    name, known = check_set.name, set(map(class_key, classes))
    if not check_set.classes:
        raise DataError(f"The check set '{name}' has no labels. Arrange it as <class>/<image>.")
    if unknown := [label for label in check_set.classes if class_key(label) not in known]:
        raise DataError(
            f"The check set '{name}' has classes that the candidate lacks: {quoted(unknown)}. "
            f"Use its names: {quoted(classes)}."
        )
    labelled = check_set.take(i for i, s in enumerate(check_set.samples) if s.label is not None)
    digests = shortened(sample.digest for sample in labelled.samples)
    fresh = [row for row, digest in enumerate(digests) if digest not in seen]
    shared = f"{len(labelled) - len(fresh):,} of the {counted(len(labelled), 'sample')} of '{name}'"
    if len(fresh) <= len(labelled) / 2:
        raise DataError(
            f"{shared} are in the source or the target that the candidate or the champion "
            "trained on, and the gate never uses the target's labels. Name labelled images "
            "that were kept out of both, or leave --check-set out."
        )
    if len(fresh) < len(labelled):
        log.warning("%s were trained on, and are left out of the check.", shared)
    return labelled.take(fresh)
