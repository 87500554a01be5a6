"""From `candidate` to `champion`, and the way back."""

from collections.abc import Callable, Sequence
from typing import Any

from ida.data.checks import drop_or_refuse_unreadable
from ida.data.domain import Domain
from ida.errors import ModelError, SettingsError, shortened
from ida.evidence.promotion import (
    DRAW,
    FLOOR,
    Check,
    certificate_checks,
    label_free_checks,
    measured_checks,
)
from ida.models.model import Model
from ida.models.saved import verify_bundle
from ida.tracking.decision import Decision as Decision
from ida.tracking.descriptions import measure_tags
from ida.tracking.history import CANDIDATE, CHAMPION, Change, changing, decisions_of, locked
from ida.tracking.registry import find_model, model_of, version_folder
from ida.tracking.store import unless_missing
from ida.workspace import Workspace


def promote(
    name: str,
    workspace: Workspace,
    *,
    check: Domain | None = None,
    note: str = "",
    min_accuracy: float | None = None,
    unmeasured: bool = False,
    today: Callable[[str], str] = str,
    drop_certificate: bool = False,
    objections: Sequence[Check] = (),
) -> Decision:
    """Put the candidate through the promotion check. A refusal is recorded too.

    Samples of `check` without a label were skipped. `unmeasured` matters only without `check`.
    `today` gives the name that `check` has for a class of a version. `objections` come from the
    candidate's project.
    """
    require_floor(min_accuracy, check)
    find_model(name, workspace)
    with locked(name, workspace) as store:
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
        floors = [*(decision.min_accuracy for decision in decisions_of(model)), min_accuracy]
        floor = next((floor for floor in reversed(floors) if floor is not None), None)
        verify_bundle(version_folder(candidate, workspace))
        tags: dict[str, str] = {}
        if check is None:
            _allow_unmeasured(name, unmeasured, floor)
            checks = label_free_checks(candidate.tags, champion and champion.tags)
        else:
            check = drop_or_refuse_unreadable(check, workspace, skip=False)
            new = model_of(candidate, workspace)
            old = model_of(champion, workspace, rival=new.training_index) if champion else None
            # The classes may have been renamed since either was registered.
            new = _renamed(new, today)
            old = old and _renamed(old, today)
            attempt = _failed_the_floor(decisions_of(model), int(candidate.version))
            checks, measure = measured_checks(new, old, check, floor, workspace, attempt)
            tags = measure_tags(measure)
        checks += certificate_checks(candidate.tags, champion and champion.tags, drop_certificate)
        checks += objections
        decision = Decision(
            outcome="promoted" if all(each.passed is not False for each in checks) else "refused",
            version=candidate.version,
            champion_before=model.aliases.get(CHAMPION),
            why=list(map(str, checks)),
            note=shortened(note, 10_000),
            unmeasured=check is None,
            min_accuracy=floor,
        )
        return _carry_out(store, model, decision, tags)


def _failed_the_floor(decisions: list[Decision], version: int) -> int:
    """The other versions that have, since the last promotion and before this one's first try."""
    failed: list[int] = []
    for decision in decisions:
        if decision.outcome == "promoted":
            failed = []
        elif any(why.startswith("FAIL") and FLOOR in why for why in decision.why):
            failed.append(decision.version)
    return list(dict.fromkeys([*failed, version])).index(version)


def _renamed(model: Model, today: Callable[[str], str]) -> Model:
    return model.with_classes(map(today, model.classes))


def require_floor(min_accuracy: float | None, check_set: object) -> None:
    if min_accuracy is not None and not 0 <= min_accuracy < 100:
        raise SettingsError(
            f"--min-accuracy cannot be {min_accuracy:g}. Give a percentage from 0 to below 100, "
            "which no interval reaches."
        )
    if min_accuracy and check_set is None:
        raise SettingsError(
            f"--min-accuracy needs labelled images to measure on. Add --check-set PATH; {DRAW}."
        )


def _allow_unmeasured(name: str, unmeasured: bool, floor: float | None) -> None:
    if not unmeasured:
        raise ModelError(
            f"Nothing measures the candidate of '{name}' on the target, so it cannot become the "
            f"champion. Name labelled images with --check-set PATH; {DRAW}. Or add --unmeasured "
            "to let its label-free checks decide."
        )
    if floor:
        raise ModelError(
            f"'{name}' has a floor of {floor:g} %, which only a measure can meet. Name labelled "
            "images with --check-set PATH, or lift the floor with --min-accuracy 0."
        )


def roll_back(name: str, workspace: Workspace, note: str = "") -> Decision:
    """Give the title back to the champion before. Each call goes one promotion further back."""
    find_model(name, workspace)
    with locked(name, workspace) as store:
        model = store.get_registered_model(name)
        if held := earlier_champion(store, model):
            verify_bundle(version_folder(held, workspace))
            decision = Decision(
                outcome="rolled back",
                version=held.version,
                champion_before=model.aliases.get(CHAMPION),
                why=[f"version {held.version} was the champion before"],
                note=shortened(note, 10_000),
            )
            return _carry_out(store, model, decision, {})
    raise ModelError(f"'{name}' has no earlier champion to roll back to. Nothing was changed.")


def earlier_champion(store: Any, model: Any) -> Any:
    """The version that a rollback would go to, or None."""
    earlier: list[int] = []
    for decision in decisions_of(model):
        if decision.outcome == "promoted" and decision.champion_before:
            earlier.append(decision.champion_before)
        while decision.outcome == "rolled back" and earlier:
            if earlier.pop() == decision.version:
                break
    numbers = (str(n) for n in reversed(earlier) if str(n) != str(model.aliases.get(CHAMPION)))
    versions = (unless_missing(store.get_model_version, model.name, n) for n in numbers)
    return next(filter(None, versions), None)


def decisions(name: str, workspace: Workspace) -> list[Decision]:
    return decisions_of(find_model(name, workspace))


def _carry_out(store: Any, model: Any, decision: Decision, tags: dict[str, str]) -> Decision:
    # The lock does not reach another machine, nor MLflow's own pages.
    if store.get_registered_model(model.name).aliases != model.aliases:
        raise ModelError(f"Someone moved an alias of '{model.name}' meanwhile. Run this again.")
    with changing(store, model.name, Change(decision=decision, tags=tags)):
        if decision.outcome != "refused":
            store.set_registered_model_alias(model.name, CHAMPION, str(decision.version))
    return decision
