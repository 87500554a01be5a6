"""Notices and progress bars. Both go to standard error, so results can be piped."""

import logging
import multiprocessing
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, NoReturn

from tqdm import tqdm

from ida.errors import IdaError, is_disk_full, with_whole_addresses

log = logging.getLogger("ida")


class Notice(NamedTuple):
    level: int
    text: str


class Terminated(SystemExit):
    """What SIGTERM raises in a command, so that it cleans up as after Ctrl+C."""


_collected: ContextVar[list[Notice] | None] = ContextVar("collected", default=None)


def _is_said_now(record: logging.LogRecord) -> bool:
    if ":/" in (text := record.getMessage()):
        record.msg = with_whole_addresses(text)
        record.args = ()
    if (notices := _collected.get()) is not None:
        notices.append(Notice(record.levelno, record.getMessage()))
    return notices is None


log.addFilter(_is_said_now)


@contextmanager
def collecting() -> Iterator[list[Notice]]:
    """Yield what this thread logs meanwhile, which is said only after an error."""
    notices: list[Notice] = []
    token = _collected.set(notices)
    try:
        try:
            yield notices
        finally:
            _collected.reset(token)
    except Exception:
        for level, text in notices:
            log.log(level, "%s", text)
        raise


_TELEMETRY_OFF = {
    "DO_NOT_TRACK": "1",
    "DVC_NO_ANALYTICS": "1",
    "GX_ANALYTICS_ENABLED": "false",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
}


def turn_telemetry_off() -> None:
    """Call before importing a service's library: without a network, telemetry stalls it."""
    for name, value in _TELEMETRY_OFF.items():
        os.environ.setdefault(name, value)


@contextmanager
def as_command() -> Iterator[None]:
    """Show notices, and end a user's mistake with one message and exit code 2."""
    turn_telemetry_off()
    # Only for commands, as a library leaves logging alone.
    log.handlers = [logging.StreamHandler()]
    log.setLevel(logging.INFO)
    log.propagate = False
    handler = signal.signal(signal.SIGTERM, _terminate)
    try:
        yield
    except Terminated:
        log.warning("Stopped. Every answer is kept, and so is all finished work.")
        raise
    except IdaError as error:
        log.error("Error: %s", error)
        raise SystemExit(2) from None
    except Exception as error:
        if is_disk_full(error):
            log.error(
                "Error: the disk is full, or takes no more. Finished work is kept: free some room "
                "(`ida clean` shows what takes it), and run again."
            )
        elif isinstance(error, OSError) and error.filename is not None:
            why = error.filename, error.strerror
            log.error("Error: cannot use '%s': %s. Mend that, and run again.", *why)
        else:
            raise
        raise SystemExit(2) from None
    finally:
        signal.signal(signal.SIGTERM, handler)


def _terminate(number: int, _frame: object) -> NoReturn:
    raise Terminated(128 + number)


def progress_bar(label: str, total: int | None, unit: str, **options: Any) -> "tqdm[Any]":
    """A bar with the time left. It appears after two seconds, and never in a worker."""
    return tqdm(
        desc=label,
        total=total,
        unit=unit,
        delay=2,
        mininterval=0.2 if os.isatty(2) else 15,
        leave=False,
        disable=multiprocessing.parent_process() is not None,
        **options,
    )
