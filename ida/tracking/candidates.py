"""Adding a version to the registry. Its files are in place before the registry names them."""

import tempfile
from collections.abc import Mapping
from pathlib import Path

from ida.data.seen import Seen
from ida.files import digest_of
from ida.models.model import Model
from ida.tracking.entries import Entry
from ida.tracking.history import LAST_VERSION, Change, changing, locked, version_with_key
from ida.tracking.registry import SEEN_FILE, SEEN_SUFFIX
from ida.tracking.serving import VERSION_FOLDER, write_servable, write_version
from ida.tracking.store import unless_missing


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
        held = unless_missing(store.get_registered_model, name)
        taken = [v.version for v in held.latest_versions or ()] if held else []
        expected = 1 + max(map(int, [*taken, held.tags.get(LAST_VERSION, 0) if held else 0]))
        # A run may be a version of several models, and each knows its own address.
        artifact, run_id = f"registered-{digest_of([name, key])[:8]}", entry.run_id
        source = f"{store.get_run(run_id).info.artifact_uri}/{artifact}"
        with tempfile.TemporaryDirectory(prefix=".", dir=entry.workspace.mlruns) as scratch:
            servable, seen = Path(scratch) / "servable", Path(scratch) / "seen"
            write_servable(model, servable, shipped, entry.workspace.backbones)
            write_version(servable, f"models:/{name}/{expected}")
            entry.log_folder(servable, artifact)
            (model.seen or Seen.of_digests(())).save(seen / SEEN_FILE)
            entry.log_folder(seen, artifact + SEEN_SUFFIX)
            with changing(store, name, change):
                tags = {**shipped, **private, "version_key": key}
                number = str(store.create_model_version(name, source, run_id, tags).version)
                if int(number) != expected:
                    write_version(servable, f"models:/{name}/{number}")
                    entry.log_folder(servable / VERSION_FOLDER, f"{artifact}/{VERSION_FOLDER}")
    return f"models:/{name}/{number}"
