"""Large targets, through the commands that users run. The data are made here, and take 10 GB."""

import math
import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import psutil
import requests
from numpy.lib import format as npy
from PIL import Image

from benchmarks.office import office
from benchmarks.processes import IDA, cost_of, own_environment, peak_gigabytes
from benchmarks.timing import Case, time_case
from ida.data.spreadsheet import write_csv

ROWS, FILES = 1_000_000, 300_000
_WIDTH, _CLASSES, _SOURCE = 2304, 10, 2000
_ROWS_AT_ONCE = 10_000
_AIM_GIGABYTES, _AIM_SHARE, _AIM_SECONDS = 2, 3, 300


def write_crops(domain: str, count: int, folder: Path, side: int = 300, seed: int = 0) -> None:
    """Distinct files: random crops of an Office domain's images, in their classes' folders."""
    generator, samples = np.random.default_rng(seed), office(domain)
    each = math.ceil(count / len(samples))
    rows, number = cycle(generator.permutation(len(samples))), 0
    while number < count:
        sample = samples[next(rows)]
        image = Image.open(sample.path).convert("RGB")
        image.thumbnail((2 * side, 2 * side))
        (folder / str(sample.label)).mkdir(parents=True, exist_ok=True)
        for _ in range(min(each, count - number)):
            margins = generator.uniform(0, 0.3, (2, 2)) * image.size
            box = (*margins[0], *(image.size - margins[1]))
            crop = image.resize((side, side), Image.Resampling.BILINEAR, box)
            crop.save(folder / str(sample.label) / f"{seed}-{number}.jpg")
            number += 1


def write_rows(folder: Path, rows: int) -> None:
    """`source.npz` and `target.npy`. A row's class is its number, modulo the count of classes."""
    random = np.random.default_rng(0)
    centres = 0.1 * random.standard_normal((_CLASSES, _WIDTH), np.float32)
    moved = centres + 0.1 * random.standard_normal((_CLASSES, _WIDTH), np.float32)
    labels = np.arange(_SOURCE) % _CLASSES
    source = random.standard_normal((_SOURCE, _WIDTH), np.float32) + centres[labels]
    np.savez(folder / "source.npz", features=source, labels=labels)
    with (folder / "target.npy").open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (rows, _WIDTH)}
        npy.write_array_header_1_0(file, header)
        for start in range(0, rows, _ROWS_AT_ONCE):
            classes = np.arange(start, min(rows, start + _ROWS_AT_ONCE)) % _CLASSES
            noise = random.standard_normal((len(classes), _WIDTH), np.float32)
            file.write((noise + moved[classes]).data)


def million() -> Iterator[Case]:
    with TemporaryDirectory() as scratch:
        write_rows(Path(scratch), ROWS)
        yield from peaks(Path(scratch))


def peaks(folder: Path) -> Iterator[Case]:
    commands = {
        "adapt": ("adapt", "source.npz", "target.npy", "--out", "project"),
        "label": ("label", "project", "--count", 60, "--check"),
        "count": ("count", "project"),
    }
    for name, command in commands.items():
        cost = cost_of(folder, *IDA, *command)
        yield time_case(f"million-{name}-memory", cost.gigabytes, _AIM_GIGABYTES, "GB")
        yield Case(f"million-{name}", round(cost.seconds), math.nan, "s", math.nan)
        if name == "label":
            _answer(next((folder / "project").glob("*label*.csv")))
    with opened(folder, "project") as (url, server):
        item = first_question(url)
        answer: Any = {"origin": "teach", "answers": [{"id": item, "label": "0"}]}
        requests.post(f"{url}/api/answers", json=answer, timeout=600).raise_for_status()
        while requests.get(f"{url}/api/state", timeout=600).json()["behind"]:
            time.sleep(1)
        for query in ({}, {"like": item}):
            requests.get(f"{url}/api/images", query, timeout=600).raise_for_status()
        peak = peak_gigabytes(server.pid)
    yield time_case("million-app-memory", peak, _AIM_GIGABYTES, "GB")


def _answer(table: Path) -> None:
    paths = [line.partition(",")[0] for line in table.read_text().splitlines()[1:]]
    labels = [int(path.rpartition("#")[2]) % _CLASSES for path in paths]
    write_csv(table, ["path", "label"], zip(paths, labels, strict=True))


@contextmanager
def opened(folder: Path, project: str) -> Iterator[tuple[str, psutil.Process]]:
    command = [*IDA, "open", project, "--no-browser", "--port", "0"]
    how = {"cwd": folder, "env": own_environment(), "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **how) as server:  # type: ignore[call-overload]
        try:
            yield server.stdout.readline().split()[-1], psutil.Process(server.pid)
        finally:
            server.kill()


def first_question(url: str) -> str:
    while (state := requests.get(f"{url}/api/state", timeout=600).json())["stage"] != "ready":
        assert not state["error"], state["error"]
        time.sleep(0.5)
    asked = requests.get(f"{url}/api/questions", {"role": "train"}, timeout=600).json()
    return str(asked["upcoming"][0]["id"])


def files() -> Iterator[Case]:
    with TemporaryDirectory() as scratch:
        write_files(Path(scratch), FILES)
        yield time_to_first_question(Path(scratch))
        yield from repeats(Path(scratch))


def write_files(folder: Path, count: int) -> None:
    write_crops("amazon", _SOURCE, folder / "source", side=64)
    write_crops("webcam", count, folder / "target", side=64)
    write_crops("webcam", count // 100, folder / "more", side=64, seed=1)


def time_to_first_question(folder: Path) -> Case:
    """With the default backbone, from the start of `ida open` on an empty folder."""
    (home := folder / "first").mkdir()
    started = time.perf_counter()
    with opened(home, "project") as (url, _):
        places = {name: os.fspath(folder / name) for name in ("source", "target")}
        requests.post(f"{url}/api/set-up", json=places, timeout=600).raise_for_status()
        first_question(url)
    return time_case("first-question", time.perf_counter() - started, _AIM_SECONDS, "s")


def repeats(folder: Path) -> Iterator[Case]:
    """Each as a share of the first adapt."""
    start = ("adapt", "source", "target", "--out", "project", "--backbone", "small-cnn")
    first = cost_of(folder, *IDA, *start)
    yield Case("files-first-adapt", round(first.seconds), math.nan, "s", math.nan)
    yield time_case("files-first-adapt-memory", first.gigabytes, _AIM_GIGABYTES, "GB")
    commands = {
        "nothing-new": ("adapt", "project"),
        "predict-known": ("predict", "project", "target"),
        "one-percent-more": ("adapt", "project", "--target", "more"),
    }
    for name, command in commands.items():
        share = 100 * cost_of(folder, *IDA, *command).seconds / first.seconds
        yield time_case(f"files-{name}", share, _AIM_SHARE, "%")
