"""SIGTERM ends a command wherever it arrives."""

import signal
import subprocess
import sys
from textwrap import indent

import pytest

COMMAND = """
import signal, time
from ida.console import as_command, collecting

def stop():
    signal.raise_signal(signal.SIGTERM)

with as_command():
    try:
{}
        time.sleep(20)
        print("went on")
    finally:
        time.sleep(0.6)
        print("cleaned up")
"""
PLACES = {
    "plain code": "stop()",
    "code that swallows it": "try:\n    stop()\nexcept BaseException:\n    pass",
    "code that wraps it": "try:\n    stop()\nexcept BaseException:\n    raise ImportError",
    "the handling of another error": "try:\n    1 / 0\nexcept ZeroDivisionError:\n    stop()",
    "a collection of notices": "notices = collecting()\nnotices.__enter__()\nstop()",
}


@pytest.mark.parametrize("place", PLACES)
def test_sigterm_ends_a_command_with_one_message_after_its_clean_up(place):
    program = COMMAND.format(indent(PLACES[place], " " * 8))
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert ended.returncode == 128 + signal.SIGTERM
    assert ended.stderr == "Stopped. Every answer is kept, and so is all finished work.\n"
    assert ended.stdout == "cleaned up\n"
