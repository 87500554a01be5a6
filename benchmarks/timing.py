"""Timing two ways of doing the same work, in turns, so that a drifting machine hits both."""

import time
from collections.abc import Callable
from statistics import median
from typing import NamedTuple


class Case(NamedTuple):
    case: str
    ours: float
    reference: float
    unit: str
    ratio: float
    """Our speed over the reference's."""


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def alternate(
    ours: Callable[[], object], reference: Callable[[], object], rounds: int, warm_up: bool = True
) -> tuple[float, float]:
    """The median seconds of each."""
    if warm_up:
        ours(), reference()
    mine, theirs = zip(*[(seconds(ours), seconds(reference)) for _ in range(rounds)], strict=True)
    return median(mine), median(theirs)


def time_case(name: str, ours: float, reference: float, unit: str) -> Case:
    return Case(name, round(ours, 3), round(reference, 3), unit, round(reference / ours, 3))


def rate_case(name: str, ours: float, reference: float, unit: str) -> Case:
    return Case(name, round(ours, 2), round(reference, 2), unit, round(ours / reference, 3))
