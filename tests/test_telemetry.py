"""Nothing is sent out: no connection is tried, and no device id is stored."""

import os
import shlex
import subprocess
import sys

import numpy as np
import pytest
from typer.main import get_command

from ida.cli import app
from ida.encoders.graph import GraphBuilder
from ida.files import write_text
from ida.models.bundle import runner_files
from tests.conftest import CHECKOUT

SESSION = "import onnxruntime; onnxruntime.InferenceSession('model.onnx')"
BUNDLE = "import predict; predict.open_session('model.onnx', False)"


def files_left_at_home(code, folder):
    graph = GraphBuilder([1])
    model = graph.model(graph("Add", graph.input, np.ones(1, np.float32)), [1])
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    for name, code_of_file in runner_files().items():
        write_text(folder / name, code_of_file)
    home = folder / "home"
    home.mkdir()
    # A bare environment, as the library also stays silent where it finds a CI system's variables.
    environment = {"HOME": str(home), "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", code], cwd=folder, env=environment, check=True)
    return [file for file in home.rglob("*") if file.is_file()]


@pytest.mark.parametrize("code", [f"import ida; {SESSION}", BUNDLE])
def test_onnx_runtime_stores_no_device_id(code, tmp_path):
    assert files_left_at_home(code, tmp_path) == []


COMMANDS = """
check studio street {backbone}
adapt studio street --out p {backbone}
label p --count 60 --check
status p
adapt p --labels truth --register --name bars
answers p
classes p
evaluate p
certify p --max-error 40
count p
promote bars
predict models:/bars@champion street --out said.csv
monitor p street --out drift
refresh p week
export p --bundle --out bundle
distil p street --out small {backbone} --set steps=2
explain p street/flat/0.png --out maps
study quickstart --set steps=2 --set tasks=printed->handwritten --set methods=source
methods
colored --help
clean
"""
IN_ONE_PROCESS = """
import shlex, sys
from ida.cli import app

for line in sys.argv[1].strip().splitlines():
    assert app(shlex.split(line), standalone_mode=False) in (None, 0, 1), line
"""
FROM_PYTHON = """
import ida
ida.adapt("p", register=True, name="bars")
ida.load("models:/bars@champion").predict(["street/flat/0.png"])
"""
SERVERS = {"serve": "serve p --project p --port 8422", "open": "open p --no-browser --port 8422"}
ASK = "import urllib.request as r; r.urlopen('http://127.0.0.1:8422/')"


def test_no_command_tries_a_connection_beyond_loopback(tmp_path, tiny_siglip, draw_domain):
    if subprocess.run("unshare -rn true", shell=True, capture_output=True).returncode:
        pytest.skip("this system gives no network namespace")
    for name, seed, count in (("studio", 0, 12), ("street", 1, 40), ("week", 2, 12)):
        draw_domain(tmp_path / name, seed, count)
    (tmp_path / "truth").symlink_to("street")
    commands = COMMANDS.format(backbone=f"--backbone siglip2 --set weights={tiny_siglip}")
    named = {line.split()[0] for line in commands.strip().splitlines()} | SERVERS.keys()
    assert named == set(get_command(app).commands)

    def python(*words):
        return shlex.join([sys.executable, "-c", *words])

    # An address that is set aside for documentation shows that an attempt would be seen.
    control = python("import socket; socket.socket().connect_ex(('192.0.2.1', 9))")
    ask = f"for _ in $(seq 240); do {python(ASK)} 2>&- && up=1 && break; sleep 0.5; done"
    servers = [
        f"{python('import ida.cli; ida.cli.main()', *line.split())} & {ask}; kill $!; wait; [ $up ]"
        for line in SERVERS.values()
    ]
    lines = [control, python(IN_ONE_PROCESS, commands), python(FROM_PYTHON), *servers]
    bare = {"HOME": str(tmp_path), "PATH": os.defpath, "PYTHONPATH": str(CHECKOUT)}
    words = ["unshare", "-rn", sys.executable, CHECKOUT / "tests/offline.py", *lines]
    done = subprocess.run(
        words, cwd=tmp_path, env=bare | {"OMP_NUM_THREADS": "1"}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.strip() == control
