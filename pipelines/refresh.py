"""What a flow run of `ida/refresh` does, and the sentence that it ends with."""

import logging
import re
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from ida.console import log, turn_telemetry_off
from ida.errors import SettingsError
from ida.project.refreshing import refresh_registered
from ida.workspace import Workspace
from pipelines.parameters import settings_of


def run_refresh(name: str, images: str, typed: Sequence[str] | str | None, **options: Any) -> str:
    turn_telemetry_off()
    log.setLevel(logging.INFO)
    settings = settings_of(typed)
    for key in settings.keys() & {"name", "images", "out", *options}:
        raise SettingsError(f"'{key}' is not a setting. Give it as a parameter, or leave it out.")
    folder = re.sub(r"[^\w-]", "_", name)
    out = Workspace().reports("refresh") / folder / f"{datetime.now(UTC):%Y-%m-%d-%H%M%S}"
    done = refresh_registered(name, images, out, **options, **settings)
    said = list(done.why)
    if done.adaptation and (uri := done.adaptation.registered):
        outcome = "not promoted, as there is no check set and `unmeasured` is not set"
        said.append(f"{uri} was {done.decision.outcome if done.decision else outcome}.")
    for line in [*said, *(done.decision.why if done.decision else ())]:
        log.info(line)
    return " ".join([*said, f"See {out}."] if out.exists() else said)
