"""What a flow run of `ida/refresh` does, and the sentence that it ends with."""

import logging
import re
from collections.abc import Sequence
from datetime import UTC, datetime

from ida.console import log, turn_telemetry_off
from ida.errors import SettingsError
from ida.project.refreshing import refresh
from ida.project.yaml_text import read_assignments
from ida.workspace import Workspace


def run_refresh(
    name: str,
    images: str,
    check_set: str | None,
    labels: str | None,
    min_accuracy: float | None,
    assignments: Sequence[str] | str | None,
) -> str:
    turn_telemetry_off()
    log.setLevel(logging.INFO)
    settings = read_assignments(
        assignments.split() if isinstance(assignments, str) else assignments or ()
    )
    for key in settings.keys() & {"name", "images", "out", "check_set", "labels", "min_accuracy"}:
        raise SettingsError(f"'{key}' is not a setting. Give it as a parameter, or leave it out.")
    folder = re.sub(r"[^\w-]", "_", name)
    out = Workspace().reports("refresh") / folder / f"{datetime.now(UTC):%Y-%m-%d-%H%M%S}"
    drift, adapted, decision = refresh(
        name, images, out, check_set=check_set, labels=labels, min_accuracy=min_accuracy, **settings
    )
    for line in [*drift.reasons, *(decision.why if decision else ())]:
        log.info(line)
    if not adapted:
        return f"No drift. See {out}."
    outcome = decision.outcome if decision else "not promoted, as there is no check set"
    return f"Drift. {adapted.registered} ({adapted.verdict}) was {outcome}. See {out}."
