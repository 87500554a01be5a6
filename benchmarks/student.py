"""What `ida distil` loses and gains, through the commands that users run.

The student learns on one part of a target, and all models are scored and timed on the rest.
"""

import csv
import json
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.office import copied
from benchmarks.processes import IDA, SCRIPT, cost_of
from benchmarks.timing import Case, rate_case
from ida.data.spreadsheet import write_csv
from ida.studies.datasets.catalog import catalog_domain
from ida.workspace import Workspace

TASKS = {"fish": ("fish/examples", "fish/reef"), "amazon": ("office31/dslr", "office31/amazon")}
_LEARNED_ON = 1800
_SCORED_ON = 1000
_ANSWERS = 100


def pair() -> Iterator[Case]:
    for name in TASKS:
        with TemporaryDirectory() as scratch:
            teach(name, Path(scratch))
            yield from distilled(name, Path(scratch))


def teach(task: str, folder: Path) -> None:
    """A project with some answers, as one has that is worth making fast."""
    source, target = (catalog_domain(name, Workspace()) for name in TASKS[task])
    order = np.random.default_rng(0).permutation(len(target))
    copied(source.samples, folder / "source")
    copied(target.take(order[:_SCORED_ON]).samples, folder / "new")
    seen = target.take(order[_SCORED_ON : _SCORED_ON + _LEARNED_ON]).samples
    truth = {sample.path: sample.label for sample in seen}
    write_csv(folder / "target.csv", ["path"], ([path] for path in truth))
    cost_of(folder, *IDA, "adapt", "source", "target.csv", "--out", "teacher")
    cost_of(folder, *IDA, "label", "teacher", "--count", _ANSWERS)
    with (table := folder / "teacher" / "to-label.csv").open() as file:
        asked = [row["path"] for row in csv.DictReader(file)]
    write_csv(table, ["path", "label"], ((path, truth[path]) for path in asked))
    cost_of(folder, *IDA, "adapt", "teacher")


def distilled(task: str, folder: Path) -> Iterator[Case]:
    cost_of(folder, *IDA, "distil", "teacher", "target.csv", "--out", "small")
    told = json.loads((folder / "small" / "distillation.json").read_text())
    rates = {}
    accuracies = {}
    for name, model in {"pair": "small", "student": "small/student", "teacher": "teacher"}.items():
        command = "predict", model, "new", "--out", f"{name}.csv"
        seconds = cost_of(folder, *IDA, *command, IDA_CACHE=f"cache-of-{name}").seconds
        with (folder / f"{name}.csv").open() as file:
            right = [row["label"] == Path(row["path"]).parent.name for row in csv.DictReader(file)]
        rates[name] = len(right) / seconds
        accuracies[name] = 100 * float(np.mean(right))
    teachers_rate = told["teacher_images_per_second"]
    for name, own in (("pair", told), ("student", told["student"])):
        yield rate_case(f"{task}-{name}-accuracy", accuracies[name], accuracies["teacher"], "%")
        yield rate_case(f"{task}-{name}-rate", own["images_per_second"], teachers_rate, "images/s")
        yield rate_case(f"{task}-{name}-predict", rates[name], rates["teacher"], "images/s")
    if task == "fish":
        # The script's probe costs nothing beside its backbone, so a few images will do for it.
        copied(catalog_domain(TASKS[task][0], Workspace()).samples[::20], folder / "few")
        cost_of(folder, *SCRIPT, "adapt", "few", "few")
        plain = _SCORED_ON / cost_of(folder, *SCRIPT, "predict", "new").seconds
        yield rate_case(f"{task}-pair-against-script", rates["pair"], plain, "images/s")
