"""Changes to a registered model, each made whole or not at all, and the record of them.

MLflow has no transaction over several calls. So a change is first noted as pending, and one write
then makes it true: the new version, or the move of the champion. Whoever finds a note left behind
completes the change if that write happened, and else drops it.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from pydantic import BaseModel

from ida.tracking.decision import Decision
from ida.tracking.descriptions import describe
from ida.tracking.serving import write_address
from ida.tracking.store import client, store_lock, unless_missing
from ida.workspace import Workspace

CANDIDATE = "candidate"
CHAMPION = "champion"
PENDING, _DECISION = "pending", "decision."
"""Tags of a registered model."""


class Change(BaseModel):
    format: int = 1
    version_key: str = ""
    """Of a version that becomes the candidate."""
    decision: Decision | None = None
    tags: dict[str, str] = {}
    """What has been learned about the version."""


@contextmanager
def locked(name: str, workspace: Workspace) -> Iterator[Any]:
    """The store's client, with no change under way or left half made."""
    store = client(workspace)
    with store_lock(workspace, ".registry.lock"):
        model = unless_missing(store.get_registered_model, name)
        if model and PENDING in model.tags:
            _complete(store, name, Change.model_validate_json(model.tags[PENDING]))
        yield store


@contextmanager
def changing(store: Any, name: str, change: Change) -> Iterator[None]:
    """Around the one write that makes the change true. The lock must be held."""
    if unless_missing(store.get_registered_model, name):
        store.set_registered_model_tag(name, PENDING, change.model_dump_json())
    else:
        store.create_registered_model(name, {PENDING: change.model_dump_json()})
    yield
    _complete(store, name, change)


def decisions_of(model: Any) -> list[Decision]:
    keys = sorted(key for key in model.tags if key.startswith(_DECISION))
    return [Decision.model_validate_json(model.tags[key]) for key in keys]


def version_with_key(store: Any, name: str, key: str) -> str | None:
    versions = store.search_model_versions(f"name = '{name}' AND tags.version_key = '{key}'")
    return str(versions[0].version) if versions else None


def _complete(store: Any, name: str, change: Change) -> None:
    """Each step can be repeated, as this may be killed too."""
    model = store.get_registered_model(name)
    decision = change.decision
    champion = str(model.aliases.get(CHAMPION))
    if decision:
        happened = decision.outcome == "refused" or champion == str(decision.version)
        number = str(decision.version) if happened else None
    else:
        number = version_with_key(store, name, change.version_key)
    if number and (version := unless_missing(store.get_model_version, name, number)):
        if decision:
            _record(store, model, decision)
        else:
            write_address(store, version)
            if number != champion:
                store.set_registered_model_alias(name, CANDIDATE, number)
        _note(store, version, change.tags)
        model = store.get_registered_model(name)
        describe(store, model, decisions_of(model), int(number))
    store.delete_registered_model_tag(name, PENDING)


def _record(store: Any, model: Any, decision: Decision) -> None:
    if decision not in decisions_of(model):
        taken = [int(k.removeprefix(_DECISION)) for k in model.tags if k.startswith(_DECISION)]
        key = f"{_DECISION}{max(taken, default=0) + 1:04}"
        store.set_registered_model_tag(model.name, key, decision.model_dump_json())
    if model.aliases.get(CANDIDATE, "none") == model.aliases.get(CHAMPION):
        store.delete_registered_model_alias(model.name, CANDIDATE)


def _note(store: Any, version: Any, tags: dict[str, str]) -> None:
    from mlflow import MlflowException

    for key, value in tags.items() - version.tags.items():
        store.set_model_version_tag(version.name, str(version.version), key, value)
    if accuracy := tags.get("measured_accuracy"):
        if "estimated_accuracy" in version.tags:
            store.delete_model_version_tag(version.name, str(version.version), "estimated_accuracy")
        # MLflow sorts by the metrics of runs. A version outlives a run that was deleted.
        with suppress(MlflowException):
            store.log_metric(version.run_id, "measured_accuracy", float(accuracy))
