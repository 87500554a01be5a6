"""Damaged files, interruptions and a full disk: made again where possible, else one message."""

import resource
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import ida
from ida.data.images import UnreadableImage
from ida.data.inputs import read_domain
from ida.errors import is_disk_full
from ida.fitting.settings import run_settings
from ida.models.model import Model
from ida.tracking import registry, store
from ida.tracking.promotion import promote
from ida.workspace import Workspace
from tests.released.write_examples import command, counting_steps

pytestmark = pytest.mark.xdist_group("nothing lost")


@pytest.fixture(scope="module")
def adapt(tiny_siglip):
    settings = {"backbone": "siglip2", "weights": tiny_siglip, "method": "source", "steps": 30}
    return lambda out="out", **more: ida.adapt(
        "a", "b", out, **{**settings, "holdout": 0.1, **more}
    )


@pytest.fixture(scope="module")
def template(tmp_path_factory, draw_domain, adapt):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("template"))
        draw_domain(Path("a"), 0, count=10), draw_domain(Path("b"), 1)
        adapt()
    return folder


@pytest.fixture(autouse=True)
def project(template, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(template, tmp_path / "100%25 sure? a%20b", symlinks=True))


def cut_off(pattern):
    files = list(Path().glob(pattern))
    assert files
    for file in files:
        content = file.read_bytes()
        file.unlink()
        file.write_bytes(content[: len(content) // 2])


def flip_a_bit(pattern):
    (file,) = Path().glob(pattern)
    content = file.read_bytes()
    file.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))


def contents(folder="out"):
    files = (path for path in Path(folder).rglob("[!.]*") if path.is_file())
    return {path: path.read_bytes() for path in files}


def test_an_image_that_changes_during_a_run_is_not_cached(tiny_siglip):
    parts = run_settings({"weights": str(tiny_siglip)}).encoder(False)
    domain, file = read_domain("b"), Path("b/flat/0.png")
    expected, original = parts.embed(domain, Workspace()), file.read_bytes()
    shutil.rmtree("data/features")
    Image.new("RGB", (32, 32)).save(file)
    with pytest.raises(UnreadableImage, match="has changed since this run began"):
        parts.embed(domain, Workspace())
    file.write_bytes(original)
    assert np.array_equal(parts.embed(domain, Workspace()), expected)


@pytest.mark.parametrize(
    ("damage", "pattern", "steps"),
    [
        (cut_off, "data/backbones/*", 0),
        (flip_a_bit, "data/backbones/*", 0),
        (cut_off, "out/seen.npz", 0),
        (cut_off, "out/model/model.json", 0),
        (cut_off, "data/runs/*/model/network.safetensors", 30),
        (cut_off, "data/runs/*/model/model.json", 30),
        (cut_off, "mlruns/location.json", 0),
    ],
)
def test_what_can_be_made_again_is_made_again(damage, pattern, steps, adapt):
    before = contents("out/model"), Path("out/predictions.csv").read_text()
    damage(pattern)
    with counting_steps() as taken:
        adapt()
    assert (contents("out/model"), Path("out/predictions.csv").read_text()) == before
    assert len(taken) == steps


def test_a_cut_off_receipt_stops_nothing(adapt):
    (folder,) = Path("mlruns/receipts").glob("running-*")
    (folder / f"{'0' * 24}.json").write_text('{"form')
    adapt(None, seed=1)
    assert not list(folder.iterdir())


def test_a_damaged_version_does_not_become_the_champion(adapt):
    assert adapt(None, register=True).registered == "models:/a-to-b/1"
    assert {path.name for path in Path.cwd().parent.iterdir()} == {Path.cwd().name}
    flip_a_bit(f"mlruns/**/registered*/data/model/{'?' * 64}.safetensors")
    with pytest.raises(ida.IdaError, match="cut off or damaged"):
        promote("a-to-b", Workspace(), unmeasured=True)
    assert registry.latest_version("a-to-b", Workspace(), "champion") is None


def test_versions_beyond_the_first_page_are_found(monkeypatch):
    from mlflow import MlflowClient

    client = store.client(Workspace())
    for name in ("x", "y", "z"):
        client.create_registered_model(name)
        for model in {"x", name}:
            client.create_model_version(model, "somewhere")
    for name in ("search_model_versions", "search_registered_models"):
        search = getattr(MlflowClient, name)
        monkeypatch.setattr(
            MlflowClient, name, lambda *a, search=search, **k: search(*a, **k | {"max_results": 1})
        )
    assert len(registry.registered_models(Workspace())) == 3
    for number in (1, 2, 3):
        assert int(registry.find_version(f"models:/x/{number}", Workspace()).version) == number


def test_a_cut_off_database_gets_a_message_whose_advice_works(adapt):
    cut_off("mlruns/mlflow.db")
    with pytest.raises(ida.IdaError, match=r"mlflow\.db' is damaged"):
        adapt(None)
    Path("mlruns/mlflow.db").rename("damaged.db")
    with counting_steps() as taken:
        adapt(None)
    assert not taken


def test_an_older_schema_names_the_upgrade(adapt):
    with closing(sqlite3.connect("mlruns/mlflow.db")) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = '4465047574b1'")
    with pytest.raises(ida.IdaError, match="mlflow db upgrade 'sqlite:///"):
        adapt(None, seed=1)


def test_outputs_stay_whole_if_writing_is_interrupted(adapt, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    before = contents()
    monkeypatch.setattr("ida.actions.reporting.Report.write", interrupt)
    with pytest.raises(KeyboardInterrupt):
        adapt(seed=1)
    assert contents() == before


@pytest.mark.parametrize("moves", [3, 12])
def test_outputs_never_mix_and_the_rerun_takes_them(moves, adapt, monkeypatch):
    before, replace, moved = contents(), Path.replace, []

    def counted(source, destination):
        if Path("out") in (source.parent, destination.parent):
            if len(moved) == moves:
                raise KeyboardInterrupt
            moved.append(source)
        return replace(source, destination)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", counted)
        adapt(seed=1)
    telling = [Path("out", n) for n in ("metrics.json", "report.html", "predictions.csv")]
    assert len({file.read_bytes() == before[file] for file in telling if file.exists()}) == 1
    adapt(seed=1)
    assert contents().keys() == before.keys()


def test_a_full_disk_gets_one_message_and_loses_nothing(tiny_siglip):
    def no_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (8000, 8000))

    before, line = contents(), "adapt a b --out out --backbone siglip2 --method source"
    settings = [f"--set={s}" for s in (f"weights={tiny_siglip}", "steps=30", "holdout=0.1")]
    arguments = [sys.executable, "-B", "-m", "ida", *line.split(), *settings]
    done = subprocess.run(arguments, capture_output=True, text=True, preexec_fn=no_room)
    assert done.returncode == 2 and "the disk is full" in done.stderr, done.stderr
    assert "Traceback" not in done.stderr and contents() == before
    assert not is_disk_full(RuntimeError("something else"))


@pytest.mark.parametrize("skip", [True, False])
def test_an_image_that_vanishes_during_predict(skip, monkeypatch):
    scores = Model.scores_of_domain

    def after_removing(*given):
        Path("b/flat/3.png").unlink(missing_ok=True)
        return scores(*given)

    shutil.rmtree("data/features")
    monkeypatch.setattr(Model, "scores_of_domain", after_removing)
    if skip:
        assert "(11 rows)" in command("predict out b --out rows.csv --skip-unreadable")
    else:
        with pytest.raises(ida.IdaError, match=r"3\.png: the file is missing"):
            command("predict out b --out rows.csv")
    assert Path("rows.csv").exists() == skip
