"""Write projects with a history, as the `ida` on PYTHONPATH stores them.

    PYTHONPATH=../release python tests/released/write_projects.py tests/released/6159558

It uses that release's own `Project`, as only its app could take an answer back.
"""

import csv
import json
import os
import sqlite3
import sys
import tarfile
import tempfile
from contextlib import chdir, closing
from pathlib import Path

import numpy as np
from PIL import Image

import ida
from ida.project.project import Project
from ida.workspace import Workspace

CLASSES = ("ant", "bee", "cat")


def truth_of(path):
    """By the number in its name, or of its row."""
    return CLASSES[int(path.rpartition("#")[2] if "#" in path else Path(path).stem) % 3]


def _fill_in(table, label=truth_of):
    with open(table, newline="") as file:
        answers = {row["path"]: label(row["path"]) for row in csv.DictReader(file)}
    Path(table).write_text("path,label\n" + "".join(f"{p},{c}\n" for p, c in answers.items()))
    return list(answers)


def _write_inputs():
    generator = np.random.default_rng(0)
    for number in range(30):
        for place, light in ((f"studio/{CLASSES[number % 3]}", 170), ("phone", 130)):
            Path(place).mkdir(parents=True, exist_ok=True)
            pixels = generator.integers(0, 80, (8, 8, 3)) + light * np.eye(3)[number % 3]
            Image.fromarray(pixels.astype(np.uint8)).save(f"{place}/{number}.png")
    labels, centres = np.arange(600) % 3, 3 * generator.normal(size=(3, 8))
    lab, field = (centres[labels] + generator.normal(size=(600, 8)) + shift for shift in (0, 0.5))
    np.savez("lab", features=lab[:90], labels=np.array(CLASSES)[labels[:90]])
    np.savez("field", features=field[:450])
    np.savez("week", features=field[450:])


def _certified():
    """Two batches, a changed and a retracted answer, a failed attempt, a proof and a champion."""
    ida.adapt("lab.npz", "field.npz", "rows", seed=5, more_targets="week.npz")
    table = ida.label("rows", 8).table
    first = _fill_in(table)[0]
    _fill_in(table, lambda path: "unknown" if path == first else truth_of(path))
    ida.answers("rows")
    _fill_in(table)
    taken_back = ida.answers("rows")[-1]
    Project("rows", Workspace()).answers.retract(taken_back.digest)
    table = ida.label("rows", 110, check=True).table
    skipped = _fill_in(table)[20]
    _fill_in(table, lambda path: "" if path == skipped else truth_of(path))
    ida.adapt("rows")
    assert not ida.certify("rows", 5).proven
    assert ida.certify("rows", 15).proven
    ida.adapt("rows", register=True, name="shop")
    assert ida.promote("shop").outcome == "promoted"


def _half_done():
    """One table is filled in but not taken in, and another is still open."""
    ida.adapt("studio", "phone", "pictures", backbone="resnet18")
    _fill_in(ida.label("pictures", 4).table)
    ida.adapt("pictures")
    ida.label("pictures", 5, check=True)
    _fill_in(ida.label("pictures", 3).table)


def _facts(folder):
    with closing(sqlite3.connect(f"{folder}/answers.sqlite")) as database:
        history = database.execute("SELECT digest, label, time FROM answers").fetchall()
    answers = [(a.path, a.label, a.role) for a in ida.answers(folder)]
    with open(f"{folder}/predictions.csv", newline="") as file:
        labels = [row["label"] for row in csv.DictReader(file)]
    next_checks = ida.label(folder, 6, check=True).paths
    return {"history": history, "answers": answers, "labels": labels, "next_checks": next_checks}


def _packed(member):
    if member.name.endswith(("__pycache__", ".lock", ".html", "./data")) or member.size > 10**7:
        return None
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def write_projects(destination):
    destination.mkdir(parents=True, exist_ok=True)
    os.environ.update(LOGNAME="someone")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        _write_inputs()
        _certified()
        _half_done()
        with tarfile.open(destination / "projects.tar.xz", "w:xz", preset=8) as archive:
            archive.add(".", filter=_packed)
        expected = {name: _facts(name) for name in ("rows", "pictures")}
        expected["measure"] = ida.evaluate("rows").model_dump()
        expected["certificate"] = ida.load("rows").policy.certificate
    (destination / "projects.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    write_projects(Path(sys.argv[1]).absolute())
