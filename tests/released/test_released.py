"""What a release stored still opens, and what it offered is still there."""

import base64
import csv
import json
import shlex
import shutil
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

import ida
from ida.fitting.record import RunFolder
from tests.projects import read_rows
from tests.released.write_examples import (
    CLASSES,
    EXPORTED,
    INTERFACES,
    NAME,
    REGISTERED,
    RUNS,
    STEPS,
    WITH_OUTPUTS,
    command,
    exported,
    learned,
    onnx_facts,
    probes,
    read_json,
    run_folder,
)

pytestmark = pytest.mark.xdist_group("released")

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/expected.json"))
assert RELEASES
RELAXED = (
    "ida adapt requires",
    "ida promote --check-set",
    "adapt requires",
    "adapt defaults to method",
    "adapt defaults to seed",
)


@pytest.fixture(scope="module", params=RELEASES, ids=lambda folder: folder.name)
def unpacked(request, tmp_path_factory):
    project = tmp_path_factory.mktemp("released")
    with tarfile.open(request.param / "project.tar.xz") as archive:
        archive.extractall(project, filter="data")
    return project, read_json(request.param / "expected.json")


@pytest.fixture
def release(unpacked, tmp_path, monkeypatch):
    """What the release answered. The test runs in its own copy of the release's project."""
    project, expected = unpacked
    shutil.copytree(project, tmp_path / "project", symlinks=True)
    monkeypatch.chdir(tmp_path / "project")
    # MLflow puts a model's bundled code on the path.
    monkeypatch.setattr(sys, "path", list(sys.path))
    return expected


def assert_same(probabilities, expected):
    np.testing.assert_allclose(probabilities, expected, rtol=5e-3, atol=1e-12)


def about(learned_before):
    return pytest.approx(learned_before, rel=5e-3, abs=2e-4)


def store():
    from mlflow import MlflowClient

    uri = f"sqlite:///{Path('mlruns/mlflow.db').absolute()}"
    return MlflowClient(uri, uri)


def tracked_runs():
    experiments = [experiment.experiment_id for experiment in store().search_experiments()]
    return {run.info.run_id: run.info.status for run in store().search_runs(experiments)}


def aliases():
    return {alias: int(n) for alias, n in store().get_registered_model(NAME).aliases.items()}


def stamps(*folders):
    files = (p for folder in folders for p in Path(folder).rglob("[!.]*") if p.is_file())
    return {path: path.stat().st_mtime_ns for path in files}


@pytest.mark.parametrize("name", WITH_OUTPUTS)
def test_a_saved_model_gives_the_same_probabilities_on_its_own(release, name):
    for folder in ("data", "weights", "mlruns"):
        shutil.rmtree(folder)
    model, expected = ida.load(f"out/{name}/model"), release["runs"][name]["probabilities"]
    assert model.classes == CLASSES
    assert_same(model.predict_proba(probes(name)), expected)
    assert model.predict(probes(name)) == [CLASSES[n] for n in np.argmax(expected, 1)]


@pytest.mark.parametrize("name", RUNS)
def test_a_run_opens_with_its_record_and_its_model(release, name):
    run = release["runs"][name]
    folder = RunFolder(Path(run["folder"]))
    record, stored = folder.record(), read_json(folder.path / "record.json")
    assert record.method == RUNS[name]["method"]
    assert (record.chosen or record.method) == run["method"]
    assert record.history.step == RUNS[name]["steps"]
    assert record.scores == stored["scores"]
    assert record.source_accuracy == run["metrics"]["source_accuracy"]
    assert_same(ida.load(folder.path / "model").predict_proba(probes(name)), run["probabilities"])


def test_adapting_again_leaves_the_stored_runs_and_their_tracking_alone(release):
    stored, tracked = stamps("data/runs"), tracked_runs()
    done = ida.adapt(**RUNS["images"])
    assert done.metrics["target_accuracy"] == 100
    assert stamps("data/runs").items() >= stored.items()
    assert tracked_runs().items() >= tracked.items()


def test_outputs_are_replaced_and_keep_their_keys_and_columns(release):
    out = Path("out/features")
    metrics, predictions = read_json(out / "metrics.json"), read_rows(out / "predictions.csv")
    (out / "metrics.json").write_text(json.dumps({**metrics, "method": "stale"}))
    settings = f"--set steps={STEPS} --set batch_size=16 --set device=cpu"
    command(f"adapt lab.npz field.npz --out {out} --method dann {settings}")
    now = read_json(out / "metrics.json")
    assert now.keys() >= metrics.keys()
    for key in ("method", "source_accuracy", "holdout_accuracy", "target_accuracy"):
        assert now[key] == metrics[key]
    again = read_rows(out / "predictions.csv")
    assert list(again[0])[:3] == list(predictions[0]) == ["path", "label", "confidence"]
    assert [row["label"] for row in again] == [row["label"] for row in predictions]


def test_predict_writes_over_released_predictions(release):
    command("predict out/images probes --out out/images/predictions.csv")
    rows, expected = read_rows("out/images/predictions.csv"), release["runs"]["images"]
    assert [Path(row["path"]).name for row in rows] == [path.name for path in probes("images")]
    confidences = [float(row["confidence"]) for row in rows]
    assert_same(confidences, np.max(expected["probabilities"], 1))


def test_params_name_the_same_study(release):
    def runs(rows):
        return {tuple(row[key] for key in ("experiment", "task", "method", "seed")) for row in rows}

    command("study")
    assert runs(read_rows("reports/shop/results.csv")) == runs(csv.DictReader(release["results"]))


def test_a_plugin_with_every_hook_trains_as_it_did(release):
    shutil.rmtree("data/runs")
    folder = run_folder(ida.adapt(**RUNS["plugin"]))
    assert learned(folder) == about(release["runs"]["plugin"]["learned"])


@pytest.mark.parametrize(
    "judge", ["--unmeasured", "--check-set check"], ids=["label-free", "check set"]
)
def test_the_registry_promotes_and_rolls_back(release, judge):
    def assert_champion(number):
        assert aliases()["champion"] == number
        found = ida.load(f"models:/{NAME}@champion").predict_proba(probes("images"))
        assert_same(found, release["registry"]["probabilities"][str(number)])

    assert_champion(3)
    command(f"promote {NAME} {judge}")
    assert_champion(4)
    for earlier in (3, 1):
        command(f"promote {NAME} --rollback")
        assert_champion(earlier)
    history, before = command(f"promote {NAME} --history"), release["registry"]["history"]
    assert [line for line in before if line not in history] == []
    tags = store().get_registered_model(NAME).tags
    decisions = [json.loads(tags[f"decision.{number:04}"]) for number in range(1, 7)]
    assert [(decision["outcome"], decision["version"]) for decision in decisions] == [
        *(("promoted", 1), ("refused", 2), ("promoted", 3)),
        *(("promoted", 4), ("rolled back", 3), ("rolled back", 1)),
    ]


def test_a_check_set_still_may_not_be_what_a_version_trained_on(release):
    with pytest.raises(ida.IdaError, match="trained on"):
        command(f"promote {NAME} --check-set phone")


def test_a_new_version_joins_the_old_ones(release):
    for _ in range(2):
        assert ida.adapt(**REGISTERED).registered == f"models:/{NAME}/5"
    assert aliases() == {"champion": 3, "candidate": 5}


def http_answers(address, request):
    """The body of MLflow's `/invocations`, without the socket."""
    from mlflow import pyfunc
    from mlflow.pyfunc.scoring_server import invocations

    name, number = address.removeprefix("models:/").split("/")
    model = pyfunc.load_model(store().get_model_version(name, number).source)
    schema = model.metadata.get_input_schema()
    answer = invocations(json.dumps(request), "application/json", model, schema)
    assert answer.status == 200
    return json.loads(answer.response)["predictions"]


@pytest.mark.parametrize("version", ["released", "new", "new of features"])
def test_the_http_answer(release, version):
    if version == "new of features":
        address = ida.adapt(**RUNS["features"], register=True).registered
        inputs = probes("features")
        request = {"inputs": inputs.tolist()}
    else:
        new = version == "new"
        address = ida.adapt(**REGISTERED, seed=2).registered if new else f"models:/{NAME}/3"
        inputs = probes("images")
        cells = [base64.b64encode(path.read_bytes()).decode() for path in inputs]
        request = {"dataframe_records": [{"image": cell} for cell in cells]}
    expected = ida.load(address).predict_proba(inputs)
    answers = http_answers(address, request)
    assert list(answers[0])[:3] == ["label", "confidence", "probabilities"]
    assert [answer["label"] for answer in answers] == [CLASSES[n] for n in expected.argmax(1)]
    assert_same([answer["confidence"] for answer in answers], expected.max(1))
    assert_same([[answer["probabilities"][c] for c in CLASSES] for answer in answers], expected)


@pytest.mark.parametrize("name", EXPORTED)
def test_the_onnx_interface(release, name):
    def resized(path, how):
        resize = ImageOps.fit if how["keep_aspect"] else Image.Image.resize
        with Image.open(path) as image:
            kernel = Image.Resampling[how["interpolation"].upper()]
            return np.asarray(resize(image, (how["canvas"],) * 2, kernel))

    run = release["runs"][name]
    session = exported(run["model"])
    assert set(run["onnx"]) - set(onnx_facts(session)) == set()
    steps = json.loads(session.get_modelmeta().custom_metadata_map["preprocessing"])
    pixels = {key: np.stack([resized(p, how) for p in probes(name)]) for key, how in steps.items()}
    (found,) = session.run(["probabilities"], pixels or {"features": probes(name)})
    assert_same(found, run["probabilities"])


@pytest.mark.parametrize("interface", INTERFACES)
def test_an_interface_has_only_grown(release, interface):
    """What is required, and the defaults, may change only as the changelog says."""
    facts = (f for f in release["interfaces"][interface] if not f.startswith(RELAXED))
    assert set(facts) - set(INTERFACES[interface]()) == set()


def test_every_method_and_setting_is_still_accepted(release):
    for name in release["methods"]:
        assert command(f"methods {name}").startswith(f"{name.partition('/')[0]}:")
    command(shlex.join(["methods", *(f"--set={setting}" for setting in release["settings"])]))
