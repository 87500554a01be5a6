import itertools
import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import ida
from ida.cli import main
from ida.methods.registry import BUILT_IN
from ida.workspace import Workspace
from tests.projects import read_rows

pytestmark = pytest.mark.xdist_group("own-data")
QUICK = "--backbone small-cnn --set steps=40 --set batch_size=8 --set device=cpu"


@pytest.fixture(scope="module")
def home(tmp_path_factory, draw_domain):
    """One folder for the module, as creating MLflow's database takes seconds."""
    folder = tmp_path_factory.mktemp("home")
    draw_domain(folder / "studio" / "images", seed=0)
    draw_domain(folder / "street", seed=1, brightness=180)
    return folder


@pytest.fixture
def run(home, monkeypatch, capsys):
    def run(command, code=0):
        monkeypatch.setattr(sys, "argv", ["ida", *shlex.split(command, comments=True)])
        with pytest.raises(SystemExit) as stop:
            main()
        printed = "".join(capsys.readouterr())
        assert stop.value.code == code, printed
        return printed

    monkeypatch.chdir(home)
    return run


def labels(path):
    return [row["label"] for row in read_rows(path)]


def test_adapt_then_predict_from_the_files_alone(run, home, tmp_path, monkeypatch):
    printed = run(f"adapt studio street --out out --method ida {QUICK}")
    assert "Target accuracy: 100.0 %" in printed
    metrics = json.loads(Path("out/metrics.json").read_text())
    assert (metrics["target_accuracy"], metrics["holdout_accuracy"]) == (100, None)
    adapted = read_rows("out/predictions.csv")
    assert [row["label"] for row in adapted] == [Path(row["path"]).parent.name for row in adapted]
    assert "<img" in Path("out/report.html").read_text(encoding="utf-8")

    shutil.copytree("out/model", tmp_path / "model")
    monkeypatch.chdir(tmp_path)
    run(f"predict model {home}/street --out again.csv")
    assert labels("again.csv") == [row["label"] for row in adapted]
    confidences = [
        [float(r["confidence"]) for r in each] for each in (read_rows("again.csv"), adapted)
    ]
    assert confidences[0] == pytest.approx(confidences[1], abs=2e-4)
    assert sorted(p.name for p in tmp_path.iterdir()) == ["again.csv", "model"]

    model, file = ida.load("model"), home / "street/upright/0.png"
    assert model.predict([file, str(file), Image.open(file)]) == ["upright"] * 3
    assert model.predict(file) == ["upright"]


def test_auto_is_the_default_and_needs_no_target_labels(run, home):
    (home / "loose").mkdir()
    for number, name in enumerate(["flat/0.png", "upright/0.png", "upright/1.png"]):
        shutil.copy(home / "street" / name, home / "loose" / f"={number}, é.PNG")
    printed = run(f"adapt studio loose --out loose-out {QUICK}")
    assert "auto" in printed and "Target accuracy" not in printed
    assert json.loads(Path("loose-out/metrics.json").read_text())["target_accuracy"] is None
    assert labels("loose-out/predictions.csv") == ["flat", "upright", "upright"]


def test_two_images_a_class_and_pooled_sources(run, home, draw_domain):
    draw_domain(home / "few", seed=2, count=1)
    draw_domain(home / "more", seed=3, count=1, classes=("Flat", "UPRIGHT"))
    run(f"adapt few street --source more --out few-out {QUICK} --set batch_size=64")
    assert [name.lower() for name in labels("few-out/predictions.csv")].count("flat") in range(
        3, 10
    )
    assert len(ida.load("few-out").classes) == 2


def test_unreadable_images_of_both_sides_are_listed_at_once_or_skipped(run, home, draw_domain):
    for number, name in enumerate(("torn-a", "torn-b")):
        draw_domain(home / name, seed=10 + number)
        (home / name / "flat" / "bad.jpg").write_text(name)
    printed = run(f"adapt torn-a torn-b --out torn {QUICK}", code=2)
    assert "torn-a/flat/bad.jpg" in printed and "torn-b/flat/bad.jpg" in printed
    assert not Path("torn").exists()
    run(f"adapt torn-a torn-b --out torn --method source --skip-unreadable {QUICK}")
    assert len(read_rows("torn/predictions.csv")) == 12


def test_nothing_of_the_users_is_replaced(run, home):
    adapt = f"adapt studio street --out mine --method source {QUICK}"
    (home / "mine").mkdir()
    (home / "mine/report.html").write_text("my own")
    assert "mine/report.html" in run(adapt, code=2)
    (home / "mine/report.html").rename("mine/notes.txt")
    run(adapt), run(adapt)
    assert "something else" in run("predict mine street --out mine/notes.txt", code=2)
    (home / "mine/notes.txt").rename("mine/model/notes.txt")
    assert "mine/model/notes.txt" in run(adapt, code=2)
    assert (home / "mine/model/notes.txt").read_text() == "my own"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("adapt studio nowhere --out x", "'nowhere' does not exist"),
        ("adapt studio street --out x --method idaa", "Did you mean 'ida'?"),
        ("adapt studio street --out x --set step=3", "Did you mean 'steps'?"),
        ("adapt studio street --out x --set seed=3", "Use the option --seed"),
        ("adapt studio street --out street/flat/0.png/x", "cannot be written to"),
        ("predict studio street", "holds no model.json"),
        ("study ofice", "Did you mean 'office'?"),
    ],
)
def test_a_mistake_gets_one_message_and_exit_code_2(run, command, message):
    printed = run(command, code=2)
    assert message in printed and len(printed.splitlines()) == 1


def test_check_warns_of_the_colour_in_the_coloured_digits(run):
    run("colored --digits --rate 1.0 --out tinted")
    printed = run("check tinted/source tinted/target --backbone small-cnn")
    assert "Colour or brightness alone predicts the label" in printed
    assert float(printed.split("Distance: ")[1][:4]) > 1


def test_adapt_reuses_the_features_of_check(run, alexnet_weights, tmp_path, monkeypatch):
    # Only a CPU with bfloat16 gives the two commands a precision to disagree on.
    monkeypatch.setattr("ida.encoders.devices.has_bfloat16", lambda device: True)
    monkeypatch.setenv("IDA_CACHE", str(tmp_path))
    frozen = f"--backbone alexnet --set weights={alexnet_weights} --set cut=fc7"
    common = f"studio street {frozen} --set device=cpu"
    run(f"check {common}")
    cached = set(Workspace().features.rglob("*"))
    run(f"adapt {common} --out checked --method source --set steps=5")
    assert cached and set(Workspace().features.rglob("*")) == cached


def test_methods_lists_each_with_its_settings(run):
    printed = run("methods")
    assert all(f"\n{name}: " in printed for name in BUILT_IN)
    assert "ida.margin=9.0" in printed and "steps=600" in printed


RELEASED_LOOP = """\
ida adapt studio street --out before
ida label before --count 30
ida adapt studio street --out before --labels before/to-label.csv --register --name animals
ida label before --count 50 --check
ida evaluate before before/to-check.csv
ida promote animals --check-set before/to-check.csv
ida predict models:/animals@champion street --out before.csv
"""


def test_the_manual_works_as_written(run, home, tmp_path, example, draw_domain, monkeypatch):
    """With the real default backbone, which is downloaded, and fewer images to label."""
    draw_domain(tmp_path / "studio", seed=4, count=3, classes=("cat", "dog"))
    draw_domain(tmp_path / "street", seed=5, count=9, classes=("monday", "tuesday"))
    monkeypatch.chdir(tmp_path)

    def follow(block):
        for line in block.splitlines():
            fewer = re.sub(r"count (50|100)", "count 12", line.replace("count 30", "count 2"))
            run(fewer.removeprefix("ida ").replace("max-error 10", "max-error 40"))
            if line.startswith("ida label"):
                name = "to-check.csv" if "--check" in line else "to-label.csv"
                table = Path(line.split()[2], name)
                paths = [row["path"] for row in read_rows(table)]
                answers = [f"{path},{'cat' if 'monday' in path else 'dog'}" for path in paths]
                table.write_text("\n".join(["path,label", *answers]))

    follow(example("docs/guide.md", "commands"))
    follow(RELEASED_LOOP)
    assert labels("pets.csv") == labels("adapted/predictions.csv") == ["cat"] * 9 + ["dog"] * 9
    assert labels("before.csv") == labels("pets.csv")
    names = {}
    exec(example("docs/guide.md", "python"), names)
    assert [p.label for p in names["result"].predictions] == labels("pets.csv")

    follow(example("docs/measuring.md", "measures"))
    assert json.loads(Path("evaluation.json").read_text())["accuracy"] == 100
    draw_domain(tmp_path / "week-2", seed=6, count=3, classes=("monday", "tuesday"))
    follow(example("docs/keeping.md", "week"))
    assert ida.status("adapted").certificate["covers"] == ["street", "week-2"]
    follow(example("docs/keeping.md", "classes"))
    assert ida.load("adapted").classes == ("cat", "hound")
    Path("classes.csv").write_text(example("docs/guide.md", "names"))
    assert ida.adapt("classes.csv", "street").model.classes == ("cat", "dog")
    follow(example("docs/data.md", "check").strip() + " --backbone siglip2")


def test_real_alexnet_features_adapt_from_dslr_to_webcam(run, shared_data):
    dslr, webcam = (shared_data / "decaf6" / f"{name}_decaf.mat" for name in ("dslr", "webcam"))
    run(f"adapt {dslr} {webcam} --out decaf")
    assert json.loads(Path("decaf/metrics.json").read_text())["target_accuracy"] >= 95
    run(f"predict decaf/model {webcam} --out decaf.csv")
    assert labels("decaf.csv") == labels("decaf/predictions.csv")
    with pytest.raises(ida.IdaError, match="rows of 4096 values"):
        ida.load("decaf").predict(np.zeros((2, 5)))


def test_a_real_office_task(run, shared_data):
    office = shared_data / "office31"
    for domain, kind in itertools.product(("dslr", "webcam"), ("bike", "mouse", "mug", "pen")):
        shutil.copytree(office / domain / "images" / kind, Path(domain, kind))
    run("adapt dslr webcam --method ida --backbone resnet18 --out office --set steps=150")
    assert json.loads(Path("office/metrics.json").read_text())["target_accuracy"] > 95
    shutil.rmtree("data/features"), shutil.rmtree("data/backbones")
    run("predict office/model webcam/mug webcam/pen --out o.csv")
    adapted = {row["path"]: row["label"] for row in read_rows("office/predictions.csv")}
    assert labels("o.csv") == [adapted[row["path"]] for row in read_rows("o.csv")]
