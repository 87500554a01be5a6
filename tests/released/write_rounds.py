"""Write the folders of a user who has labelled in rounds, as the `ida` on PYTHONPATH stores them.

    PYTHONPATH=../release python tests/released/write_rounds.py tests/released/5f46a1e

ResNet-18's weights are left out of the archive, and the tests put them back.
"""

import csv
import json
import os
import sys
import tarfile
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
from PIL import Image
from typer.testing import CliRunner

import ida
from ida.cli import app

CLASSES = ("ant", "bee", "cat")
ROWS = "lab.npz field.npz --set steps=60"
IMAGES = "studio phone --out pictures --backbone resnet18 --set steps=60"


def _run(line):
    done = CliRunner().invoke(app, line, catch_exceptions=False)
    assert done.exit_code == 0, done.output


def truth_of(path):
    """By the number in its name, or of its row."""
    return CLASSES[int(path.rpartition("#")[2] if "#" in path else Path(path).stem) % 3]


def _fill_in(table):
    with open(table, newline="") as file:
        answers = {row["path"]: truth_of(row["path"]) for row in csv.DictReader(file)}
    Path(table).write_text("path,label\n" + "".join(f"{p},{c}\n" for p, c in answers.items()))
    return answers


def _write_inputs():
    generator = np.random.default_rng(0)
    for number in range(30):
        for place, light in ((f"studio/{CLASSES[number % 3]}", 170), ("phone", 130)):
            Path(place).mkdir(parents=True, exist_ok=True)
            pixels = generator.integers(0, 80, (8, 8, 3)) + light * np.eye(3)[number % 3]
            Image.fromarray(pixels.astype(np.uint8)).save(f"{place}/{number}.png")
    labels, centres = np.arange(120) % 3, 3 * generator.normal(size=(3, 8))
    lab, field = (centres[labels] + generator.normal(size=(120, 8)) + shift for shift in (0, 0.5))
    np.savez("lab", features=lab, labels=np.array(CLASSES)[labels])
    np.savez("field", features=field)
    np.savez("night", features=field + 4 * generator.normal(size=8))


def _rounds(arguments, folder):
    """One round that has trained, a check, and one round that has not."""
    _run(f"adapt {arguments}")
    _run(f"label {folder} --count 4")
    taught = _fill_in(f"{folder}/to-label.csv")
    _run(f"adapt {arguments} --labels {folder}/to-label.csv")
    _run(f"label {folder} --count 12 --check")
    checked = _fill_in(f"{folder}/to-check.csv")
    _run(f"label {folder} --count 3")
    return {"train": taught | _fill_in(f"{folder}/to-label.csv"), "check": checked}


def _packed(member):
    if member.name.endswith(("__pycache__", ".lock", ".html", "./data")) or member.size > 10**7:
        return None
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def write_rounds(destination):
    destination.mkdir(parents=True, exist_ok=True)
    os.environ.update(LOGNAME="someone")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        _write_inputs()
        expected = {"pictures": _rounds(IMAGES, "pictures")}
        expected["rows"] = _rounds(f"{ROWS} --out rows --register --name shop", "rows")
        _run("promote shop --check-set rows/to-check.csv")
        _run("evaluate rows rows/to-check.csv --out evaluation.json")
        ida.monitor("rows", "night.npz", "drift")
        probes = np.load("field.npz")["features"][:6] / 2
        expected["probabilities"] = ida.load("rows").predict_proba(probes).tolist()
        with tarfile.open(destination / "rounds.tar.xz", "w:xz", preset=8) as archive:
            archive.add(".", filter=_packed)
    (destination / "rounds.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    write_rounds(Path(sys.argv[1]).absolute())
