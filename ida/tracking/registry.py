"""The model registry: one registered model for each source and target, and its versions."""

import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from ida.data.training_index import TrainingIndex
from ida.encoders.devices import find_device
from ida.errors import ModelError, unknown_name
from ida.models.model import Model
from ida.models.saved import load_model
from ida.tracking.history import CHAMPION, PENDING, locked
from ida.tracking.serving import MODEL_FOLDER
from ida.tracking.store import client, every_page, has_store, local_folder, unless_missing
from ida.workspace import Workspace

SEEN_SUFFIX, SEEN_FILE = "-seen", "seen.npz"
"""What a version has seen lies beside its folder, so that no download of it holds that."""

_URI = re.compile(r"models:/(?P<name>[^/@]+)(?:@(?P<alias>[^/@]+)|/(?P<number>[0-9]{1,9}|latest))")
_RESTORE = "Restore that, or delete the version in MLflow and register its run again."


def model_name(source: str, target: str) -> str:
    """`office31/amazon` and `office31/webcam` give `office31-amazon-to-webcam`."""
    data, slash, _ = source.partition("/")
    sides = [side.replace(data + slash, "") if slash else side for side in (source, target)]
    name = f"{data if slash else ''} {sides[0]} to {sides[1]}".replace("+", " and ")
    return re.sub(r"\W+", "-", name).strip("-")


def registered_models(workspace: Workspace) -> list[Any]:
    """Those that have a version."""
    models = every_page(client(workspace).search_registered_models) if has_store(workspace) else ()
    return [model for model in models if model.latest_versions]


def held_model(name: str, workspace: Workspace) -> Any:
    """With no change half made. None where the registry has no version of that name."""
    if not has_store(workspace) or not re.fullmatch(r"[^/:]+", name):
        return None
    model = unless_missing(client(workspace).get_registered_model, name)
    if model and PENDING in model.tags:
        with locked(name, workspace) as store:
            model = store.get_registered_model(name)
    return model if model and model.latest_versions else None


def latest_version(name: str, workspace: Workspace, alias: str | None = None) -> Any:
    """The version with that alias or, with none given, the newest. None where there is none."""
    if not (model := held_model(name, workspace)):
        return None
    newest = max(int(version.version) for version in model.latest_versions)
    number = model.aliases.get(alias) if alias else newest
    return client(workspace).get_model_version(name, str(number)) if number else None


def version_of_run(run_key: str, workspace: Workspace) -> str | None:
    versions = client(workspace).search_model_versions(f"tags.run_key = '{run_key}'")
    return address_of_version(versions[0]) if versions else None


def find_model(name: str, workspace: Workspace) -> Any:
    if model := held_model(name, workspace):
        return model
    if names := [model.name for model in registered_models(workspace)]:
        raise ModelError(unknown_name("registered model", name, names))
    raise ModelError(
        f"The registry of '{workspace.root}' holds no model. Run this in the project's "
        "folder, or register one with `ida adapt --register` or the flow ida/train."
    )


def find_version(uri: str, workspace: Workspace) -> Any:
    if not (parts := _URI.fullmatch(uri)):
        raise ModelError(
            f"'{uri}' names no version. Write models:/NAME@champion, models:/NAME@candidate "
            "or models:/NAME/3."
        )
    name, alias, number = parts.group("name", "alias", "number")
    model = find_model(name, workspace)
    store = client(workspace)
    if alias == CHAMPION and alias not in model.aliases:
        raise ModelError(f"'{name}' has no champion yet. Run `ida promote {name}` first.")
    if alias and alias not in model.aliases:
        raise ModelError(unknown_name(f"alias of {name}", alias, model.aliases))
    if number == "latest":
        return latest_version(name, workspace)
    number = model.aliases[alias] if alias else number
    if version := unless_missing(store.get_model_version, name, str(int(number))):
        return version
    versions = every_page(store.search_model_versions, f'name = "{name}"')
    listed = ", ".join(map(str, sorted(int(version.version) for version in versions)))
    raise ModelError(f"'{name}' has no version {number}. Its versions: {listed}.")


def address_of_version(version: Any) -> str:
    return f"models:/{version.name}/{version.version}"


def model_folder(uri: str, workspace: Workspace) -> Path:
    """The saved model behind `models:/NAME@ALIAS` or `models:/NAME/3`, with its backbone."""
    return version_folder(find_version(uri, workspace), workspace)


def version_folder(version: Any, workspace: Workspace) -> Path:
    if "run_key" not in version.tags:
        raise ModelError(
            f"Version {version.version} of '{version.name}' was not registered by ida. "
            "Load it with MLflow itself."
        )
    return _file(version, "", MODEL_FOLDER, workspace)


def load_version(uri: str, workspace: Workspace, device: str = "cpu") -> Model:
    """With what it has seen, so that the scorer can leave that out."""
    return model_of(find_version(uri, workspace), workspace, device)


def model_of(
    version: Any, workspace: Workspace, device: str = "cpu", rival: TrainingIndex | None = None
) -> Model:
    model = load_model(version_folder(version, workspace), find_device(device))
    return (
        model
        if model.training_index
        else replace(model, training_index=training_index_of(version, workspace, rival))
    )


def training_index_of(
    version: Any, workspace: Workspace, rival: TrainingIndex | None = None
) -> TrainingIndex:
    """`seen.json`, the first format, lists source and target as one. Only the images that a
    `rival` saw without labels are then known not to have trained the version."""
    listed = version_folder(version, workspace).parents[1] / "seen.json"
    if not listed.exists():
        return TrainingIndex.load(_file(version, SEEN_SUFFIX, SEEN_FILE, workspace))
    try:
        digests = set(json.loads(listed.read_bytes())["digests"])
    except (ValueError, KeyError, TypeError) as error:
        raise ModelError(f"'{listed}' is damaged. {_RESTORE}") from error
    unlabelled = rival.digests[~rival.trained].astype(str) if rival else ()
    return TrainingIndex.of_digests(digests.difference(unlabelled))


def _file(version: Any, suffix: str, name: str, workspace: Workspace) -> Path:
    folder = local_folder(version.source + suffix, workspace)
    if not (folder / name).exists():
        raise ModelError(
            f"Version {version.version} of '{version.name}' has lost its files, '{folder}'. "
            + _RESTORE
        )
    return folder / name
