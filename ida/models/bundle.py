"""A folder that classifies images with no more than ONNX Runtime, NumPy and Pillow."""

import json
import pkgutil
import re
from importlib.resources import files
from pathlib import Path

from ida.data import decoders
from ida.data.folders import CLUTTER, IMAGE_SUFFIXES
from ida.files import editable, keep_if_edited, write_text
from ida.models.model import Model
from ida.models.onnx_export import export_onnx, metadata
from ida.models.pair import Pair

BUNDLE_FORMAT = 1

_READER = (
    *("errors", "data/images", "data/pixel_scale", "data/decoders/__init__"),
    *(f"data/decoders/{module.name}" for module in pkgutil.iter_modules(decoders.__path__)),
)
"""The very code that `ida predict` reads images with."""


def write_bundle(model: Model, folder: Path) -> float:
    """Other files in the folder stay. Return the graph's largest difference from the model."""
    policy = {"format": BUNDLE_FORMAT, "classes": model.classes, **model.policy.model_dump()}
    policy |= _about_graph(model) | {"suffixes": sorted(IMAGE_SUFFIXES), "clutter": sorted(CLUTTER)}
    graphs = {"model.onnx": model}
    if isinstance(model, Pair):
        policy["teacher"] = _about_graph(model.teacher) | model.handover.model_dump()
        # With a threshold, however idle, a graph also gives the scores that the runner decides by.
        student, teacher = (m.with_policy(defer_below=0.0) for m in (model.student, model.teacher))
        graphs = {"model.onnx": student, "teacher.onnx": teacher}
    texts = runner_files()
    texts["requirements.txt"] = "numpy\nonnxruntime>=1.23\npillow>=12\n"
    texts["policy.json"] = json.dumps(policy, indent=2, ensure_ascii=False) + "\n"
    # The runner starts from the policy, so a folder that is written in part does not run.
    keep_if_edited(folder / "policy.json")
    (folder / "policy.json").unlink(missing_ok=True)
    difference = 0.0
    for name, part in graphs.items():
        with editable(folder / name):
            difference = max(difference, export_onnx(part, folder / name))
    for name, text in texts.items():
        with editable(folder / name):
            write_text(folder / name, text)
    return difference


def _about_graph(model: Model) -> dict[str, object]:
    told = metadata(model)
    about = {"engine": told["engine"], "preprocessing": json.loads(told["preprocessing"])}
    return about | {"pixel_scale": model.card.pixel_scale}


def runner_files() -> dict[str, str]:
    """Each one's code, by its path in the bundle."""
    reader = {f"ida_reader/{name.removeprefix('data/')}.py": _source(name) for name in _READER}
    return {**reader, "predict.py": _source("models/runner")}


def _source(module: str) -> str:
    text = (files("ida") / f"{module}.py").read_text(encoding="utf-8")
    return re.sub(r"\bfrom ida\.(data\.)?", "from ida_reader.", text)
