"""The gate between `candidate` and `champion`, its record, and the way back."""

import getpass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from ida.data.inputs import read_domain
from ida.errors import ModelError, SettingsError
from ida.models.saved import verify_bundle
from ida.tracking.promotion_checks import check_set_checks, label_free_checks
from ida.tracking.registry import (
    CANDIDATE,
    CHAMPION,
    find_model,
    registry_lock,
    version_folder,
)
from ida.tracking.store import client, unless_missing
from ida.workspace import Workspace

_DECISION = "decision."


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
    name: str,
    workspace: Workspace,
    check_set: str | Path | None = None,
    note: str = "",
    min_accuracy: float | None = None,
) -> Decision:
    """Put the candidate through the gate. A refusal is recorded too, and changes no alias."""
    require_floor(min_accuracy, check_set)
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
        verify_bundle(version_folder(candidate, workspace))
        if check_set is None:
            checks = label_free_checks(candidate, champion, workspace)
        else:
            labelled = read_domain(check_set)
            checks = check_set_checks(candidate, champion, labelled, min_accuracy, workspace)
        passed, why = all(check.passed is not False for check in checks), list(map(str, checks))
        outcome = "promoted" if passed else "refused"
        decision = _record(store, model, outcome, int(candidate.version), why, note)
        if passed:
            store.set_registered_model_alias(name, CHAMPION, candidate.version)
            store.delete_registered_model_alias(name, CANDIDATE)
    return decision


def require_floor(min_accuracy: float | None, check_set: str | Path | None) -> None:
    if min_accuracy is not None and not 0 <= min_accuracy <= 100:
        raise SettingsError(f"--min-accuracy cannot be {min_accuracy}. Give 0 to 100, in percent.")
    if min_accuracy is not None and check_set is None:
        raise SettingsError(
            "--min-accuracy needs labelled images to measure on. Add --check-set PATH; "
            "`ida label DIR --count 50 --check` draws one."
        )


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
                verify_bundle(version_folder(held, workspace))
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
