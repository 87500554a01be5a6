import base64
import csv
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import requests
from safetensors.torch import save_file
from typer.testing import CliRunner

from ida.cli import app
from ida.data.inputs import read_domain
from ida.project.fitting.execute import execute
from ida.project.fitting.registration import register
from ida.project.fitting.run import Run
from ida.project.fitting.settings import run_settings
from ida.tracking.promotion import promote, roll_back
from ida.tracking.registry import model_folder
from ida.workspace import Workspace

pytestmark = pytest.mark.xdist_group("serving")

NAME = "studio-to-phone"


@pytest.fixture(scope="module")
def shipped(tmp_path_factory, draw_domain):
    """A champion that has been through the gate, served from a project that has since moved."""
    folder = tmp_path_factory.mktemp("serving")
    workspace = Workspace(folder / "before")
    studio = read_domain(draw_domain(folder / "studio", 0, count=20))
    phone = read_domain(draw_domain(folder / "phone", 1, count=20, brightness=200))
    check_set = draw_domain(folder / "check", 2, count=10, brightness=200)

    def offer(check=None, **settings):
        chosen = run_settings({"backbone": "small-cnn", "batch_size": 8, "holdout": 0.1}, settings)
        result = execute(
            Run(studio, phone.unlabelled(), "source", 0, chosen, workspace), phone, "study", "task"
        )
        register(result, "study", "task")
        return result.model, promote(NAME, workspace, check).outcome

    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("MLFLOW_TRACKING_URI", raising=False)
        champion, first = offer(steps=60)
        outcomes = [first, offer(steps=1, learning_rate=1e-6)[1], offer(check_set, steps=80)[1]]
        outcomes.append(roll_back(NAME, workspace).outcome)
    root = workspace.root.rename(folder / "after the move")

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    scripts = Path(sys.executable).parent
    variables = {k: v for k, v in os.environ.items() if k != "MLFLOW_TRACKING_URI"}
    variables["PATH"] = f"{scripts}{os.pathsep}{os.environ['PATH']}"
    subprocess.run([sys.executable, "-m", "ida.tracking.relocation"], cwd=root, check=True)
    command = f"models serve -m models:/{NAME}@champion --env-manager local -p {port}"
    with (folder / "log").open("w") as log:
        server = subprocess.Popen(
            [scripts / "mlflow", *command.split()],
            cwd=root,
            env=variables,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    try:
        deadline = time.monotonic() + 400
        while True:
            assert server.poll() is None and time.monotonic() < deadline, (
                folder / "log"
            ).read_text()
            with suppress(requests.ConnectionError):
                requests.get(f"http://127.0.0.1:{port}/ping", timeout=60)
                break
            time.sleep(0.5)
        images = [check_set / name / "0.png" for name in ("upright", "flat")]
        yield f"http://127.0.0.1:{port}/invocations", champion, images, outcomes, Workspace(root)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def encoded(content):
    return base64.b64encode(content).decode()


def records(*cells):
    return {"dataframe_records": [{"image": cell} for cell in cells]}


def test_the_champion_answers_as_the_trained_model_does(shipped):
    url, champion, images, outcomes, _ = shipped
    assert outcomes == ["promoted", "refused", "promoted", "rolled back"]
    cells = [encoded(image.read_bytes()) for image in images]
    for request in (
        {"json": records(*cells)},
        {"json": {"inputs": {"image": cells}}},
        {"data": "\n".join(["image", *cells]), "headers": {"Content-Type": "text/csv"}},
    ):
        answers = requests.post(url, timeout=120, **request).json()["predictions"]
        assert [answer["label"] for answer in answers] == ["upright", "flat"]
        assert list(answers[0]) == ["label", "confidence", "probabilities", "model_version"]
        assert {answer["model_version"] for answer in answers} == {f"models:/{NAME}/1"}
        found = [[answer["probabilities"][name] for name in champion.classes] for answer in answers]
        np.testing.assert_allclose(found, champion.predict_proba(images), rtol=1e-3)


def test_what_is_no_image_gets_400_and_the_server_lives(shipped):
    url, _, (image, _), _, _ = shipped
    path, as_csv = str(image), {"Content-Type": "text/csv"}
    for request in (
        {"json": records(encoded(b"not an image"))},
        {"json": records(encoded(image.read_bytes()[:200]))},
        {"json": records(path)},
        {"json": records(encoded(path.encode()))},
        {"json": {"inputs": {"image": [path]}}},
        {"data": f"image\n{path}", "headers": as_csv},
        {"json": records(None)},
        {"json": records(7)},
        {"json": records("")},
        {"json": {"dataframe_records": [{"picture": "AAAA"}]}},
        {"data": "{", "headers": {"Content-Type": "application/json"}},
    ):
        assert requests.post(url, timeout=120, **request).status_code == 400, request
    refusal = requests.post(url, json=records(encoded(b"not an image")), timeout=120)
    assert "it is not a JPEG, PNG" in refusal.json()["message"]
    assert requests.post(url, json=records(encoded(image.read_bytes())), timeout=120).ok


@pytest.mark.parametrize("depth", [70, 400, 950, 100_000])
def test_deeply_nested_json_gets_400(shipped, depth):
    nest, headers = "[" * depth + "]" * depth, {"Content-Type": "application/json"}
    for body in (nest, f'{{"inputs": {nest}}}', f'{{"dataframe_records": [{{"image": {nest}}}]}}'):
        assert requests.post(shipped[0], body, headers=headers, timeout=120).status_code == 400


def test_on_request_a_bad_image_fails_alone(shipped):
    url, _, images, _, _ = shipped

    def answers(*cells, **params):
        done = requests.post(url, json={**records(*cells), "params": params}, timeout=120)
        return json.loads(done.text, parse_constant=pytest.fail)["predictions"]

    upright, flat = (encoded(image.read_bytes()) for image in images)
    text, cut = encoded(b"not an image"), encoded(images[0].read_bytes()[:200])
    mixed = answers(text, upright, cut, flat, skip_unreadable=True)
    assert mixed[1::2] == [{**answer, "error": None} for answer in answers(upright, flat)]
    assert "it is not a JPEG" in mixed[0]["error"] and "damaged" in mixed[2]["error"]
    assert [mixed[0][key] for key in ("label", "confidence", "probabilities")] == [None] * 3
    assert mixed[0]["model_version"] == f"models:/{NAME}/1"
    assert answers(text, skip_unreadable=True) == mixed[:1]


def test_the_documented_requests_work(shipped, example, tmp_path, monkeypatch, capsys):
    url, _, (upright, _), _, _ = shipped

    def documented(name):
        return example("docs/serving.md", name).replace("http://127.0.0.1:5001/invocations", url)

    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()
    shutil.copy(upright, "photos/a.png")
    Path("photos/b.txt").write_text("not an image")
    exec(documented("python"), {})
    assert capsys.readouterr().out.startswith("a.png upright\nb.txt Cannot read the image")
    if not shutil.which("curl"):
        pytest.skip("curl is not installed")
    shutil.copy(upright, "photo.jpg")
    answer = json.loads(subprocess.check_output(["sh", "-c", documented("curl")]))
    assert answer["predictions"][0]["label"] == "upright"


def test_the_mlflow_model_has_a_signature_and_no_pickle(shipped):
    from mlflow.models import Model

    folder = model_folder(f"models:/{NAME}@champion", shipped[-1]).parents[1]
    described = Model.load(str(folder))
    assert described.signature.inputs.to_dict()[0]["type"] == "binary"
    assert described.metadata["classes"] == ["flat", "upright"]
    assert described.metadata["run_key"] == shipped[1].card.run_key
    assert not {path.suffix for path in folder.rglob("*")} & {".pkl", ".pt", ".pth"}


def test_a_model_of_feature_files_takes_vectors(blobs, tmp_path):
    from mlflow import MlflowException

    from ida.tracking.serving import _load_pyfunc

    run = Run(
        blobs[0],
        blobs[1].unlabelled(),
        "source",
        0,
        run_settings({"steps": 30}),
        Workspace(tmp_path),
    )
    result = execute(run, run.target, "study", "task")
    served = _load_pyfunc(model_folder(register(result, "study", "task"), run.workspace))
    assert served.predict(blobs[1].vectors)["label"].tolist() == result.model.predict(blobs[1])
    with pytest.raises(MlflowException, match="NaN"):
        served.predict(np.full((1, 8), np.nan))
    mixed = served.predict([[np.inf] * 8, blobs[1].vectors[0]], {"skip_unreadable": True})
    assert mixed["label"].tolist() == [None, result.model.predict(blobs[1])[0]]
    assert "NaN or infinity" in mixed["error"][0]

    # The same run under a second name leaves the first version its own address.
    register(result, "study", "task", "other")
    for address in ("models:/lab-to-field/1", "models:/other/1"):
        served = _load_pyfunc(model_folder(address, run.workspace))
        assert set(served.predict(blobs[1].vectors)["model_version"]) == {address}


def test_a_model_of_cached_features_carries_its_backbone(draw_domain, tmp_path, monkeypatch):
    import timm

    weights, images = tmp_path / "weights.safetensors", draw_domain(tmp_path / "studio", 0)
    save_file(timm.create_model("test_efficientnet", num_classes=0).state_dict(), weights)
    frozen = {"backbone": "timm:test_efficientnet", "weights": str(weights), "steps": 10}
    studio, phone = read_domain(images), read_domain(draw_domain(tmp_path / "phone", 1))
    run = Run(studio, phone.unlabelled(), "source", 0, run_settings(frozen), Workspace(tmp_path))
    result = execute(run, run.target, "study", "task")
    expected = result.model.predict_proba(studio)
    register(result, "study", "task")
    weights.unlink()
    shutil.rmtree(tmp_path / "data")

    monkeypatch.chdir(tmp_path)
    done = CliRunner().invoke(app, f"predict models:/{NAME}@candidate studio --out found.csv")
    assert done.exit_code == 0, done.exception
    with open("found.csv") as file:
        confidences = [float(row["confidence"]) for row in csv.DictReader(file)]
    assert confidences == pytest.approx(expected.max(1), abs=1e-3)
