"""The model registry: one registered model for each source and target, and its versions."""

import json
import re
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlparse
from urllib.request import url2pathname

from filelock import BaseFileLock, FileLock

from ida.errors import ModelError, unknown_name
from ida.files import atomic, digest_of, write_json
from ida.models.saved import short_digests
from ida.tracking.database import database
from ida.tracking.entries import Entry
from ida.tracking.serving import MODEL_FOLDER, VERSION_FOLDER, write_servable, write_version
from ida.tracking.store import client, every_page, moved_uri, tracking_uri, unless_missing
from ida.workspace import Workspace

CANDIDATE, CHAMPION = "candidate", "champion"

_URI = re.compile(r"models:/(?P<name>[^/@]+)(?:@(?P<alias>[^/@]+)|/(?P<number>[0-9]{1,9}|latest))")
_ARTIFACT = "registered"
_SEEN = "seen.json"


def model_name(source: str, target: str) -> str:
    """`office31/amazon` and `office31/webcam` give `office31-amazon-to-webcam`."""
    data, slash, _ = source.partition("/")
    sides = [side.replace(data + slash, "") if slash else side for side in (source, target)]
    name = f"{data if slash else ''} {sides[0]} to {sides[1]}".replace("+", " and ")
    return re.sub(r"\W+", "-", name).strip("-")


def registry_lock(workspace: Workspace) -> BaseFileLock:
    return FileLock(workspace.mlruns / ".registry.lock")


def add_candidate(
    name: str, entry: Entry, folder: Path, tags: Mapping[str, str], seen: Iterable[str]
) -> str:
    """Make a saved model the candidate, and return its URI. A run is one version for good.

    `seen` are the digests of the images that it trained on, with or without their labels.
    """
    workspace = entry.workspace
    store = client(workspace)
    with registry_lock(workspace):
        model = unless_missing(store.get_registered_model, name)
        model = model or store.create_registered_model(name)
        same_run = f"name = '{name}' AND tags.run_key = '{tags['run_key']}'"
        if held := store.search_model_versions(same_run):
            number = str(held[0].version)
            # An upgrade may have scored the run again, and the gate compares like with like.
            for key in ("score", "score_name", "scoring_version", "verdict", "estimated_accuracy"):
                if key in tags and held[0].tags.get(key) != tags[key]:
                    store.set_model_version_tag(name, number, key, tags[key])
        else:
            with tempfile.TemporaryDirectory(prefix=".", dir=workspace.mlruns) as scratch:
                servable = Path(scratch) / _ARTIFACT
                write_servable(folder, servable, dict(tags), workspace.backbones)
                write_json(servable / _SEEN, {"format": 1, "digests": sorted(short_digests(seen))})
                # A run may be a version of several models, and each knows its own address.
                artifact, run_id = f"{_ARTIFACT}-{digest_of(name)[:8]}", entry.run_id
                entry.log_folder(servable, artifact)
                source = f"{store.get_run(run_id).info.artifact_uri}/{artifact}"
                number = str(store.create_model_version(name, source, run_id, dict(tags)).version)
                write_version(servable, f"models:/{name}/{number}")
                entry.log_folder(servable / VERSION_FOLDER, f"{artifact}/{VERSION_FOLDER}")
        if str(model.aliases.get(CHAMPION)) != number:
            store.set_registered_model_alias(name, CANDIDATE, number)
    return f"models:/{name}/{number}"


def registered_models(workspace: Workspace) -> list[Any]:
    """Looking makes no database."""
    if not moved_uri(workspace) and not database(workspace).exists():
        return []
    return list(every_page(client(workspace).search_registered_models))


def latest_version(name: str, workspace: Workspace, alias: str | None = None) -> Any:
    """The version with that alias or, with none given, the newest. None where there is none."""
    if not moved_uri(workspace) and not database(workspace).exists():
        return None
    store = client(workspace)
    model = unless_missing(store.get_registered_model, name)
    if model and alias:
        return (
            store.get_model_version(name, model.aliases[alias]) if alias in model.aliases else None
        )
    versions = model.latest_versions if model else ()
    newest = max((int(version.version) for version in versions or ()), default=None)
    return store.get_model_version(name, str(newest)) if newest else None


def version_of_run(run_key: str, workspace: Workspace) -> str | None:
    found = client(workspace).search_model_versions(f"tags.run_key = '{run_key}'")
    return f"models:/{found[0].name}/{found[0].version}" if found else None


def find_model(name: str, workspace: Workspace) -> Any:
    models = {model.name: model for model in registered_models(workspace)}
    if not models:
        raise ModelError(
            f"The registry of '{workspace.root}' holds no model. Run this in the project's "
            "folder, or register one with `ida adapt --register` or the flow ida/train."
        )
    if name not in models:
        raise ModelError(unknown_name("registered model", name, models))
    return client(workspace).get_registered_model(name)


def find_version(uri: str, workspace: Workspace) -> Any:
    if not (parts := _URI.fullmatch(uri)):
        raise ModelError(
            f"'{uri}' names no version. Write models:/NAME@champion, models:/NAME@candidate "
            "or models:/NAME/3."
        )
    name, alias, number = parts.group("name", "alias", "number")
    model, store = find_model(name, workspace), client(workspace)
    if alias == CHAMPION and alias not in model.aliases:
        raise ModelError(f"'{name}' has no champion yet. Run `ida promote {name}` first.")
    if alias and alias not in model.aliases:
        raise ModelError(unknown_name(f"alias of {name}", alias, model.aliases))
    versions = every_page(store.search_model_versions, f'name = "{name}"')
    numbers = sorted(int(version.version) for version in versions)
    number = model.aliases[alias] if alias else number.replace("latest", str(max([0, *numbers])))
    if int(number) not in numbers:
        listed = ", ".join(map(str, numbers)) or "none"
        raise ModelError(f"'{name}' has no version {number}. Its versions: {listed}.")
    return store.get_model_version(name, str(int(number)))


def model_folder(uri: str, workspace: Workspace) -> Path:
    """The saved model behind `models:/NAME@ALIAS` or `models:/NAME/3`, with its backbone."""
    return version_folder(find_version(uri, workspace), workspace)


def version_folder(version: Any, workspace: Workspace) -> Path:
    return _servable(version, workspace) / MODEL_FOLDER


def seen_by(version: Any, workspace: Workspace) -> set[str]:
    """The shortened digests of the source and target images that a version trained on."""
    file = _servable(version, workspace) / _SEEN
    try:
        return set(json.loads(file.read_bytes())["digests"])
    except ValueError as error:
        raise ModelError(
            f"'{file}' is damaged. Restore it, or delete version {version.version} of "
            f"'{version.name}' in MLflow and register its run again."
        ) from error


def _servable(version: Any, workspace: Workspace) -> Path:
    what, place = f"Version {version.version} of '{version.name}'", urlparse(version.source)
    if "run_key" not in version.tags:
        raise ModelError(f"{what} was not registered by ida. Load it with MLflow itself.")
    if place.scheme in ("", "file"):
        folder = Path(url2pathname(place.path) if place.scheme else version.source)
    else:
        folder = workspace.mlruns / "downloads" / digest_of(version.source)[:24]
        _download(version.source, folder, workspace)
    if not (folder / MODEL_FOLDER).is_dir():
        raise ModelError(
            f"{what} has lost its files, '{folder}'. Restore that folder, or delete the version "
            "in MLflow and register its run again."
        )
    return folder


def _download(source: str, folder: Path, workspace: Workspace) -> None:
    from mlflow.artifacts import download_artifacts

    with FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            with atomic(folder) as draft, tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                uri = tracking_uri(workspace)
                shutil.move(download_artifacts(source, dst_path=scratch, tracking_uri=uri), draft)
