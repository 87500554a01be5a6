"""A registered version under `mlflow models serve`."""

import base64
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import requests

from benchmarks.serving import many_pixels, started
from ida.tracking.registry import model_folder
from ida.tracking.serving import _load_pyfunc
from ida.workspace import Workspace

pytestmark = pytest.mark.xdist_group("serving")

NAME = "studio-to-phone"


@pytest.fixture(scope="module")
def shipped(bars, offer, tmp_path_factory):
    """A version that says `unknown`, served from a copy of its store with no backbone beside it."""
    fitted, check = bars
    ranked = check.take(fitted.model.unfamiliarity(check).argsort())
    line = float(fitted.model.unfamiliarity(ranked)[-2:].mean())
    model = fitted.model.with_policy(unknown=True, unknown_threshold=line)
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("MLFLOW_TRACKING_URI", raising=False)
        offer(fitted, NAME, model=model)
    root = tmp_path_factory.mktemp("serving") / "after the move"
    shutil.copytree(fitted.run.workspace.root, root, True, shutil.ignore_patterns("backbones"))
    subprocess.run([sys.executable, "-m", "ida.tracking.relocation"], cwd=root, check=True)
    command = f"-m mlflow models serve -m models:/{NAME}@candidate --env-manager local -p"
    with started(root, sys.executable, *command.split()) as server:
        usual = {sample.label: Path(sample.path) for sample in reversed(ranked.samples)}
        images, stranger = [usual["upright"], usual["flat"]], Path(ranked.samples[-1].path)
        yield f"{server.url}/invocations", model, images, stranger, Workspace(root)


def encoded(content):
    return base64.b64encode(content).decode()


def records(*cells):
    return {"dataframe_records": [{"image": cell} for cell in cells]}


def test_the_champion_answers_as_the_trained_model_does(shipped):
    url, champion, images, *_ = shipped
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
    url, _, (image, _), *_ = shipped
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
        {"json": records(*[encoded(image.read_bytes())] * 257)},
        {"json": {"dataframe_records": [{"picture": "AAAA"}]}},
        {"data": "{", "headers": {"Content-Type": "application/json"}},
    ):
        assert requests.post(url, timeout=120, **request).status_code == 400, request
    refusal = requests.post(url, json=records(encoded(b"not an image")), timeout=120)
    assert "it is not a JPEG, PNG" in refusal.json()["message"]
    # Cut short, so that decoding it would fail in another way.
    refusal = requests.post(url, json=records(encoded(many_pixels()[:200])), timeout=120)
    assert refusal.status_code == 400 and "100,000,000 pixels" in refusal.json()["message"]
    assert requests.post(url, json=records(encoded(image.read_bytes())), timeout=120).ok


def test_the_policy_holds_unless_the_caller_turns_it_off(shipped):
    url, model, (upright, _), stranger, *_ = shipped

    def labels(**params):
        request = {
            **records(*(encoded(f.read_bytes()) for f in (upright, stranger))),
            "params": params,
        }
        return [a["label"] for a in requests.post(url, json=request).json()["predictions"]]

    assert labels() == ["upright", "unknown"]
    assert labels(unknown=False)[1] in model.classes
    assert labels(threshold=-9) == ["unknown", "unknown"]


@pytest.mark.parametrize("depth", [70, 400, 950, 100_000])
def test_deeply_nested_json_is_refused_and_the_server_goes_on(shipped, depth):
    """Where its own parser gives up, MLflow answers 500 before the model sees the request."""
    nest, headers = "[" * depth + "]" * depth, {"Content-Type": "application/json"}
    for body in (nest, f'{{"inputs": {nest}}}', f'{{"dataframe_records": [{{"image": {nest}}}]}}'):
        status = requests.post(shipped[0], body, headers=headers, timeout=120).status_code
        assert status == 400 or (status == 500 and depth > 400)
    assert requests.get(shipped[0].replace("invocations", "ping"), timeout=120).ok


def test_on_request_a_bad_image_fails_alone(shipped):
    url, _, images, *_ = shipped

    def answers(*cells, **params):
        done = requests.post(url, json={**records(*cells), "params": params}, timeout=120)
        return json.loads(done.text, parse_constant=pytest.fail)["predictions"]

    upright, flat = (encoded(image.read_bytes()) for image in images)
    text, cut = encoded(b"not an image"), encoded(images[0].read_bytes()[:200])
    mixed = answers(text, upright, cut, flat, skip_unreadable=True)
    assert [(a["label"], a["error"]) for a in mixed[1::2]] == [("upright", None), ("flat", None)]
    assert "it is not a JPEG" in mixed[0]["error"] and "damaged" in mixed[2]["error"]
    assert [mixed[0][key] for key in ("label", "confidence", "probabilities")] == [None] * 3
    assert mixed[0]["model_version"] == f"models:/{NAME}/1"
    assert answers(text, skip_unreadable=True) == mixed[:1]


def test_the_documented_requests_work(shipped, example, tmp_path, monkeypatch, capsys):
    url, _, (upright, _), *_ = shipped

    def documented(name):
        return example("docs/deploying.md", name).replace("http://127.0.0.1:5001/invocations", url)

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

    folder = model_folder(f"models:/{NAME}@candidate", shipped[-1]).parents[1]
    described = Model.load(str(folder))
    assert described.signature.inputs.to_dict()[0]["type"] == "binary"
    assert described.metadata["classes"] == ["flat", "upright"]
    assert described.metadata["run_key"] == shipped[1].card.run_key
    assert not {path.suffix for path in folder.rglob("*")} & {".pkl", ".pt", ".pth"}


def test_a_certified_model_of_vectors_defers(blobs, fitted_on, offer, certified, tmp_path):
    from mlflow import MlflowException, pyfunc

    fitted, vectors = fitted_on(*blobs, workspace := Workspace(tmp_path)), blobs[1].vectors
    model = certified(fitted.model, float(np.median(fitted.scores.margin)))
    served = pyfunc.load_model(
        model_folder(offer(fitted, "first", model=model), workspace).parents[1]
    )
    answers, (expected, _) = served.predict(vectors), model.classify(vectors)
    assert answers["label"].tolist() == expected.labels and None in expected.labels
    assert list(map(tuple, answers["guesses"])) == expected.guesses
    assert served.predict(vectors, {"defer": False})["label"].tolist() == fitted.decisions.labels
    mixed = np.array([[np.inf] * 8, vectors[0]], np.float32)
    with pytest.raises(MlflowException, match="NaN or infinity"):
        served.predict(mixed)
    assert served.predict(mixed, {"skip_unreadable": True})["error"].isna().tolist() == [
        False,
        True,
    ]

    # The same run under a second name leaves the first version its own address.
    for address in ("models:/first/1", offer(fitted, "other", model=model)):
        served = _load_pyfunc(model_folder(address, workspace))
        assert set(served.predict(vectors)["model_version"]) == {address}
