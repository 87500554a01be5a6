"""Running a command as a user would: a new process, in a folder with no cache of ida's."""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

IDA = (sys.executable, "-m", "ida")
SCRIPT = (sys.executable, Path(__file__).with_name("script.py"))

_SHARED_STATE = ("IDA_CACHE", "MLFLOW_TRACKING_URI")
_BYTES_IN_A_UNIT = 1 if sys.platform == "darwin" else 1024


class Cost(NamedTuple):
    seconds: float
    gigabytes: float
    """The peak of its resident memory."""


def own_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in _SHARED_STATE}


def peak_gigabytes(process: int) -> float:
    """Of its resident memory so far. It needs Linux."""
    status = Path(f"/proc/{process}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e9


def cost_of(folder: Path, *command: object, **variables: str) -> Cost:
    environment = own_environment() | variables
    with (folder / "output.txt").open("w+") as output:
        started = time.perf_counter()
        process = subprocess.Popen(
            list(map(str, command)), cwd=folder, env=environment, stdout=output, stderr=output
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            output.seek(0)
            raise RuntimeError(f"{command} failed:\n{output.read()[-2000:]}")
    return Cost(seconds, usage.ru_maxrss * _BYTES_IN_A_UNIT / 1e9)
