"""Adding a version to the registry. Its files are in place before the registry names them."""

import tempfile
from collections.abc import Mapping
from pathlib import Path

from ida.data.training_index import TrainingIndex
from ida.files import digest_of
from ida.models.model import Model
from ida.tracking.entries import Entry
from ida.tracking.history import Change, changing, locked, version_with_key
from ida.tracking.registry import SEEN_FILE, SEEN_SUFFIX, address_of_version
from ida.tracking.serving import write_servable
from ida.tracking.store import upload


def add_candidate(
    name: str, entry: Entry, model: Model, shipped: Mapping[str, str], private: Mapping[str, str]
) -> str:
    """Make a model the candidate, and return its URI. With one policy it is one version for good.

    Both `shipped` and `private` become its tags, and only the first go into its files.
    """
    # Not by the model's digest, as a run's last digits differ between processes. A certificate
    # names its digest, and a threshold that the user chose is in the run's key.
    policy = model.policy.model_dump(exclude={"unknown_threshold"})
    key = digest_of([model.card.run_key, model.card.format, policy])[:24]
    change = Change(version_key=key, tags=dict(private))
    with locked(name, entry.workspace) as store:
        if number := version_with_key(store, name, key):
            with changing(store, name, change):
                return f"models:/{name}/{number}"
        # A run may be a version of several models, and each knows its own address.
        artifact = f"registered-{digest_of([name, key])[:8]}"
        run_id = entry.run_id
        location = store.get_run(run_id).info.artifact_uri
        with tempfile.TemporaryDirectory(prefix=".", dir=entry.workspace.mlruns) as scratch:
            servable = Path(scratch) / "servable"
            training_index = Path(scratch) / "seen"
            write_servable(model, servable, shipped, entry.workspace.backbones)
            upload(store, servable, location, artifact)
            (model.training_index or TrainingIndex.of_digests(())).save(training_index / SEEN_FILE)
            upload(store, training_index, location, artifact + SEEN_SUFFIX)
        tags = {**shipped, **private, "version_key": key}
        with changing(store, name, change):
            version = store.create_model_version(name, f"{location}/{artifact}", run_id, tags)
    return address_of_version(version)
