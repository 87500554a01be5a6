"""One round of a shipped model's upkeep: look for drift, adapt, and put it through the gate."""

from pathlib import Path
from typing import Any, NamedTuple

from ida.errors import SettingsError
from ida.evidence.drift import Drift
from ida.project.adaptation import Adaptation, adapt
from ida.project.monitoring import monitor
from ida.project.reading import read_labelled
from ida.tracking.promotion import Decision, promote, require_floor
from ida.tracking.registry import CHAMPION, find_version
from ida.workspace import Workspace


class Refreshed(NamedTuple):
    drift: Drift
    adaptation: Adaptation | None = None
    decision: Decision | None = None
    """None with no drift, and with no check set: then nothing is promoted."""


def refresh(
    name: str,
    images: str | Path,
    out: str | Path,
    *,
    check_set: str | Path | None = None,
    labels: str | Path | None = None,
    min_accuracy: float | None = None,
    **settings: Any,
) -> Refreshed:
    """`out` gets the folders `drift` and, on drift, `adapted`."""
    workspace = Workspace()
    for key in settings.keys() & {"source", "target", "register"}:
        raise SettingsError(f"'{key}' is not a setting of a refresh. Leave it out.")
    # Mistakes show on the first day, and not only on the one that drift comes.
    require_floor(min_accuracy, check_set)
    for labelled in filter(None, (check_set, labels)):
        read_labelled(labelled, None)
    version = find_version(f"models:/{name}@{CHAMPION}", workspace)
    champion, skip = f"models:/{name}/{version.version}", bool(settings.get("skip_unreadable"))
    drift = monitor(champion, images, Path(out) / "drift", skip_unreadable=skip)
    if not drift.drift:
        return Refreshed(drift)
    adapted = adapt(
        champion, images, Path(out) / "adapted", register=True, name=name, labels=labels, **settings
    )
    if check_set is None:
        return Refreshed(drift, adapted)
    note = f"A refresh on '{images}'."
    return Refreshed(drift, adapted, promote(name, workspace, check_set, note, min_accuracy))
