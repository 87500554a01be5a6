"""Notices and progress bars. Both go to standard error, so results can be piped."""

import logging
import multiprocessing
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, NamedTuple

from tqdm import tqdm

from ida.errors import IdaError, is_disk_full, with_whole_addresses

log = logging.getLogger("ida")
_TERMINATED = 128 + signal.SIGTERM
_INSISTING_SECONDS = 0.25


class Notice(NamedTuple):
    level: int
    text: str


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
    try:
        with _ending_on_sigterm():
            yield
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


@contextmanager
def _ending_on_sigterm() -> Iterator[None]:
    """SIGTERM raises SystemExit, so that a command cleans up as after Ctrl+C.

    A signal can arrive anywhere, and an import or a finaliser may swallow the exception or turn
    it into another. So the handler itself says the message, and an alarm raises the exception
    again until the command is on its way out.
    """
    is_told = False

    def end(*_: object) -> None:
        if not _is_exiting(sys.exception()):  # a clean-up is not interrupted
            raise SystemExit(_TERMINATED)

    def on_sigterm(*_: object) -> None:
        nonlocal is_told
        if is_told:
            return
        is_told = True
        with suppress(OSError):
            os.write(2, b"Stopped. Every answer is kept, and so is all finished work.\n")
        signal.signal(signal.SIGALRM, end)
        signal.setitimer(signal.ITIMER_REAL, _INSISTING_SECONDS, _INSISTING_SECONDS)
        end()

    earlier = signal.signal(signal.SIGTERM, on_sigterm)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, earlier)
        if is_told:
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise SystemExit(_TERMINATED)


def _is_exiting(handled: BaseException | None) -> bool:
    if handled is None:
        return False
    return isinstance(handled, SystemExit) or _is_exiting(handled.__context__)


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
