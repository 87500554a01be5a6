"""What the tests of projects share: a person who fills in tables, git and DVC."""

import csv
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import ida
from ida.actions.teaching import review
from ida.project.history import History
from ida.project.log import Log
from ida.project.project import Project
from ida.workspace import Workspace

ANIMALS = ("ant", "bee", "cat", "dog")


def read_rows(table):
    with open(table, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def write_rows(table, rows, header=("path", "label")):
    with open(table, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    return table


def fill_in(table, label):
    """`label` gives each path's answer, or None to delete its row."""
    given = {row["path"]: (label(row["path"]), row.get("id")) for row in read_rows(table)}
    rows = [(path, *cells) for path, cells in given.items() if cells[0] is not None]
    write_rows(table, rows, ("path", "label", "id"))
    return {path: text for path, text, _ in rows}


def predicted(folder):
    return {row["path"]: row["label"] for row in read_rows(Path(folder, "predictions.csv"))}


def history(folder):
    return History(Log(Path(folder)).events())


def answer_in_the_app(folder, labels):
    review(Project(folder, Workspace()), labels)


def animals(name, count, seed, misleading=0.0, burst=0, labelled=False):
    """Write NAME.npz, and return each row's class by its path.

    A misleading row looks like the class after its own, and so does a burst of one scene.
    """
    generator = np.random.default_rng(seed)
    looks = np.arange(count) % len(ANIMALS)
    centres = 9 * np.eye(len(ANIMALS), 24)
    features = centres[looks] + generator.normal(size=(count, 24))
    classes = looks - (generator.random(count) < misleading)
    scene = centres[1] + generator.normal(size=24) + 0.01 * generator.normal(size=(burst, 24))
    names = np.array(ANIMALS)[np.append(classes, np.zeros(burst, int))]
    labels = {"labels": names} if labelled else {}
    np.savez(f"{name}.npz", features=np.concatenate([features, scene]), **labels)
    return {f"{name}.npz#{row}": str(label) for row, label in enumerate(names)}


def proven_zoo():
    """Write the project `zoo`, which is proven at 5 %. Return each target row's class."""
    animals("src", 160, 0, labelled=True)
    truth = animals("tgt", 900, 1)
    ida.adapt("src.npz", "tgt.npz", "zoo")
    fill_in(ida.label("zoo", 120, check=True).table, truth.get)
    ida.certify("zoo", 5)
    return truth


def delete_derived(folder):
    for part in Path(folder).iterdir():
        if part.name not in ("project.json", "log", "inbox", ".gitignore", ".gitattributes"):
            shutil.rmtree(part) if part.is_dir() else part.unlink()


def git(folder, *words):
    """With no configuration but a name."""
    bare = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    named = ["-c", "user.name=tests", "-c", "user.email=tests@example.org"]
    how = {"cwd": folder, "env": os.environ | bare, "capture_output": True, "text": True}
    done = subprocess.run(["git", *named, *map(str, words)], **how)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def dvc(folder, command, succeeds=True):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    how = {"cwd": folder, "env": os.environ | {"PATH": path}, "text": True}
    how |= {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    done = subprocess.run(["dvc", *command.split()], **how)
    assert (done.returncode == 0) == succeeds, done.stdout
    return done.stdout


def eventually(find, seconds=300):
    deadline = time.monotonic() + seconds
    while not (found := find()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.1)
    return found


def commit(folder):
    git(folder, "add", "--all")
    git(folder, "commit", "--allow-empty", "--message", "Work")
