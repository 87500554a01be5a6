"""`auto` on many vectors, in a process of its own so that its peak memory can be read.

`python -m benchmarks.scale 500000` runs that many synthetic vectors once.
"""

import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from statistics import median
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from benchmarks.timing import Case, rate_case
from ida.api.estimator import AdaptiveClassifier
from ida.data.domain import pool
from ida.studies.plan import plan_study

Labelled = tuple[NDArray[np.float32], NDArray[np.int64]]


class Measured(NamedTuple):
    rows: int
    seconds: float
    gibibytes: float
    accuracy: float


def _through_auto(source: Labelled, target: Labelled) -> Measured:
    started = time.perf_counter()
    classifier = AdaptiveClassifier(settings={"device": "cpu"}).fit(*source, X_target=target[0])
    accuracy = 100 * float((classifier.predict(target[0]) == target[1]).mean())
    seconds = time.perf_counter() - started
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2 ** (
        30 if sys.platform == "darwin" else 20
    )
    return Measured(len(source[0]) + len(target[0]), seconds, peak, accuracy)


def _office(copies: int) -> Measured:
    """amazon to dslr and webcam pooled, which is all of Office-31; copies get a little noise."""
    runs = plan_study("office", {"experiments": "one-to-one", "device": "cpu"}).runs
    planned = next(planned for planned in runs if planned.task.name == "amazon->webcam")
    run, webcam = planned.run, planned.target
    dslr = next(planned.target for planned in runs if planned.task.name == "amazon->dslr")
    generator, sides = np.random.default_rng(0), []
    for domain in (run.source, pool([webcam, dslr])):
        x = np.tile(run.inputs(domain).numpy(), (copies, 1))
        x *= 1 + 0.1 * generator.standard_normal(x.shape, np.float32)
        sides.append((x, np.tile(domain.class_numbers(run.classes), copies)))
    return _through_auto(*sides)


def scale() -> list[Case]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        measured = list(process.map(_office, [1, 10] * 3))
    usual, large = (
        m[0].rows / median(one.seconds for one in m) for m in (measured[::2], measured[1::2])
    )
    peak = measured[-1].gibibytes
    return [
        rate_case("scale", large, usual, "vectors/s"),
        Case("scale/memory", round(peak, 2), 4, "GiB", round(4 / peak, 3)),
    ]


def _synthetic(rows: int, shift: float, seed: int) -> Labelled:
    centres = np.random.default_rng(0).normal(scale=0.25, size=(32, 512)).astype(np.float32)
    x = np.random.default_rng(seed).standard_normal((rows, 512), np.float32)
    for number in range(31):
        x[number::31] += centres[number] + shift * centres[31]
    return x, np.arange(rows) % 31


if __name__ == "__main__":
    half = int(sys.argv[1]) // 2
    print(_through_auto(_synthetic(half, 0, seed=1), _synthetic(half, 3, seed=2)))
