"""ONNX Runtime's telemetry, whose trace is a device id in the user's cache."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from ida.encoders.graph import Graph
from ida.models.bundle import _READER, _source

SESSION = "import onnxruntime; onnxruntime.InferenceSession('model.onnx')"
BUNDLE = "import predict; predict.open_session('model.onnx', False)"


def files_left_at_home(code, folder):
    graph = Graph([1])
    model = graph.model(graph("Add", graph.input, np.ones(1, np.float32)), [1])
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    (folder / "predict.py").write_text(_source("models/runner"))
    (folder / "ida_reader").mkdir()
    for module in _READER:
        (folder / "ida_reader" / f"{Path(module).name}.py").write_text(_source(module))
    home = folder / "home"
    home.mkdir()
    # A bare environment, as the library also stays silent where it finds a CI system's variables.
    environment = {"HOME": str(home), "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", code], cwd=folder, env=environment, check=True)
    return [file for file in home.rglob("*") if file.is_file()]


@pytest.mark.parametrize("code", [f"import ida; {SESSION}", BUNDLE])
def test_onnx_runtime_stores_no_device_id(code, tmp_path):
    assert files_left_at_home(code, tmp_path) == []
