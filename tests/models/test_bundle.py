import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image

from ida.actions.export import export
from ida.actions.predict import predict
from ida.data.inputs import read_domain
from ida.encoders.encoder import Encoder
from ida.errors import ModelError
from ida.workspace import Workspace
from tests.models.conftest import certified, model_on

ALONE = """
import runpy, sys

class Barred:
    def find_spec(name, *_):
        allowed = {"numpy", "onnxruntime", "PIL", "ida_reader", *sys.stdlib_module_names}
        if name.partition(".")[0] not in allowed and not name.startswith("_sysconfig"):
            raise ModuleNotFoundError(name, name=name)

sys.meta_path.insert(0, Barred)
sys.path.insert(0, sys.argv[1])
runpy.run_path(sys.argv.pop(1) + "/predict.py", run_name="__main__")
"""


@pytest.fixture(scope="module")
def shipped(tmp_path_factory, tiny_siglip, draw_domain):
    """A certified int8 model, and files of many kinds that it answers in all three ways."""
    root = tmp_path_factory.mktemp("bundle")
    bars = read_domain(draw_domain(root / "bars", 0))
    encoder = Encoder.open("siglip2", str(tiny_siglip), device="cpu", precision="int8", depths=True)
    labels = torch.from_numpy(bars.class_numbers(bars.classes))
    model = model_on(encoder.embed(bars, Workspace(root)), labels, ("=flat", "upright"), encoder)

    (photos := root / "photos").mkdir()
    for number, sample in enumerate(bars.samples[::3]):
        image, exif = Image.open(sample.path), Image.Exif()
        exif[274] = 6
        image.resize((400, 300)).save(photos / f"turned{number}.jpg", exif=exif)
        image.save(photos / f"plain{number}.tif")
        Image.fromarray(np.asarray(image, "uint16")[..., 0] * 257).save(
            photos / f"deep{number}.png"
        )
        clear = Image.new("RGBA", image.size)
        clear.putalpha(image.convert("L").point(lambda value: 255 - value))
        clear.save(photos / f"clear{number}.png")
    files = sorted(photos.iterdir())
    scores = model.classify(files)[1]
    unsure = np.sort(scores.margin)[3:5].mean()
    strange = np.sort(scores.unfamiliarity[scores.margin > unsure])[-4:-2].mean()
    model = model.with_policy(unknown=True, unknown_threshold=float(strange))
    return certified(model, float(unsure)), files


def test_the_runner_needs_three_packages_and_answers_as_the_model_does(shipped, tmp_path):
    model, files = shipped
    export(model, tmp_path, bundle=True)
    assert (
        json.loads((tmp_path / "policy.json").read_text())["certificate"]["model"] == model.digest
    )
    tifffile.imwrite(tmp_path / "bands.tif", np.ones((8, 8, 3), "uint16"), photometric="rgb")
    words = [sys.executable, "-c", ALONE, tmp_path, files[0].parent, tmp_path / "bands.tif"]
    done = subprocess.run(words, capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 2 and "pip install tifffile" in done.stderr, done.stderr
    table, own = list(csv.DictReader(done.stdout.splitlines())), model.classify(files)[0]
    assert {None, "unknown"} < set(own.labels)
    as_text = {None: "", "=flat": "'=flat"}
    assert [row["label"] for row in table] == [as_text.get(name, name) for name in own.labels]
    assert [float(row["confidence"]) for row in table] == pytest.approx(own.confidence, abs=2e-4)
    assert [tuple(row["guesses"].lstrip("'").split("|")) for row in table] == own.guesses


def test_the_documented_recipe_gives_the_labels_of_predict(
    shipped, tmp_path, example, monkeypatch, capsys
):
    from ida.models.onnx_export import on_engine

    model, files = on_engine(shipped[0], "float32"), [f for f in shipped[1] if "deep" not in f.name]
    notes = export(shipped[0], tmp_path / "model.onnx").notes
    assert "has no certificate" in notes[-1]
    monkeypatch.chdir(tmp_path)
    for file, label, p in zip(files, model.predict(files), model.predict_proba(files), strict=True):
        (tmp_path / "photo.jpg").write_bytes(file.read_bytes())
        exec(example("docs/deploying.md", "onnx"), found := {})
        assert capsys.readouterr().out.splitlines()[-1] == (label or "deferred")
        assert found["probabilities"][0] == pytest.approx(p, abs=1e-3)
    policy = json.loads(found["about"]["policy"])
    assert policy["certificate"] is None and policy["defer_below"] == model.policy.defer_below


def test_embed_gives_the_usual_output_of_a_model_that_reads_depths(shipped):
    model, files = shipped
    assert model.embed(files).shape == (len(files), 16) and model.card.width > 16


def test_a_model_of_feature_files_has_no_bundle(open_set, tmp_path):
    with pytest.raises(ModelError, match="Leave --bundle out"):
        export(open_set[0], tmp_path / "bundle", bundle=True)


def test_predictions_for_an_archive_name_files_that_stay(shipped, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, files = shipped
    archive = shutil.make_archive("photos", "zip", files[0].parent)
    predict(model, archive, "rows.csv")
    rows = list(csv.DictReader(Path("rows.csv").read_text().splitlines()))
    assert [Path(row["path"]).read_bytes() for row in rows] == [file.read_bytes() for file in files]
    assert all(Path(row["path"]).absolute().is_relative_to(tmp_path) for row in rows)
