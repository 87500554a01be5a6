"""Large targets, through the commands that users run. The data are made here, and take 10 GB."""

import math
import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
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

ROWS = 1_000_000
FILES = 300_000
_WIDTH = 2304
_CLASSES = 10
_SOURCE = 2000
_ROWS_AT_ONCE = 10_000
_AIM_GIGABYTES = 2
_AIM_SHARE = 3
_AIM_SECONDS = 300


def write_collages(domain: str, count: int, folder: Path, side: int = 300, seed: int = 0) -> None:
    """Files that are no near-duplicates: each is an Office image, shrunk onto a part of another."""
    generator = np.random.default_rng(seed)
    samples = office(domain)
    images = [Image.open(sample.path).convert("RGB").resize((side, side)) for sample in samples]
    for number in range(count):
        shown, behind = generator.integers(len(samples), size=2)
        corner = generator.uniform(0, side / 2, 2)
        collage = images[behind].resize((side, side), box=(*corner, *(corner + side / 2)))
        size = int(side * generator.uniform(0.5, 0.7))
        left, top = generator.integers(side - size, size=2).tolist()
        collage.paste(images[shown].resize((size, size)), (left, top))
        (folder / str(samples[shown].label)).mkdir(parents=True, exist_ok=True)
        collage.save(folder / str(samples[shown].label) / f"{seed}-{number}.jpg")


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
            _answer(folder / "project" / "to-check.csv")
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
def opened(folder: Path, project: str, *options: str) -> Iterator[tuple[str, psutil.Process]]:
    command = [*IDA, "open", project, "--no-browser", "--port", "0", *options]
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
    write_collages("amazon", _SOURCE, folder / "source", side=64)
    write_collages("webcam", count, folder / "target", side=64)
    write_collages("webcam", count // 100, folder / "more", side=64, seed=1)
    for name in ("target", "more"):
        for number, of_a_class in enumerate(sorted((folder / name).iterdir())):
            of_a_class.rename(folder / name / f"day-{number}")  # a target has no labels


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
        seconds = cost_of(folder, *IDA, *command).seconds
        yield Case(f"files-{name}-time", round(seconds, 1), math.nan, "s", math.nan)
        yield time_case(f"files-{name}", 100 * seconds / first.seconds, _AIM_SHARE, "%")
