import csv
import json
import shutil
from pathlib import Path
from statistics import mean

import numpy as np
import pytest

import ida
from ida.evidence.scores import SELECTION_SCORE
from ida.studies import tasks
from ida.studies.datasets.catalog import catalog_domain
from ida.studies.plan import plan_study
from ida.studies.stages import STAGES, train
from ida.workspace import Workspace
from tests.projects import dvc, git

CHECKOUT = Path(__file__).resolve().parents[2]


@pytest.fixture
def project(tmp_path):
    """What a clone holds for DVC."""
    for name in ("ida", "pipelines"):
        shutil.copytree(CHECKOUT / name, tmp_path / name)
    (tmp_path / ".dvc").mkdir()
    for name in ("dvc.yaml", "params.yaml", ".dvcignore", ".gitignore"):
        shutil.copy(CHECKOUT / name, tmp_path / name)
    for name in ("config", ".gitignore"):
        shutil.copy(CHECKOUT / ".dvc" / name, tmp_path / ".dvc")
    git(tmp_path, "init")
    git(tmp_path, "config", "user.name", "test")
    git(tmp_path, "config", "user.email", "test@localhost")
    yield tmp_path
    shutil.rmtree(tmp_path / "data", ignore_errors=True)
    shutil.rmtree(tmp_path / "mlruns", ignore_errors=True)


def results(project, study, metric="target_accuracy"):
    with (project / "reports" / study / "results.csv").open(newline="") as file:
        return [row for row in csv.DictReader(file) if row["metric"] == metric]


def test_quickstart_shows_the_gain_and_repeats_no_work(project):
    params = (project / "params.yaml").read_text()
    fewer = "  tasks: [handwritten->printed, handwritten->printed P=1.0]\n"
    (project / "params.yaml").write_text(params.replace("  tasks:\n", fewer))
    dvc(project, "repro")
    rows = results(project, "quickstart")
    means = {
        method: mean(
            float(r["value"])
            for r in rows
            if (r["experiment"], r["method"]) == ("one-to-one", method)
        )
        for method in ("source", "ida", "ida-plus", "auto")
    }
    assert min(means["ida"], means["ida-plus"], means["auto"]) >= means["source"] + 10
    assert {row["experiment"] for row in rows} == {"one-to-one", "colored"}
    assert results(project, "quickstart", "a_distance")
    assert list((project / "data/colored").glob("*/contact-sheet.png"))

    assert "Running stage" not in dvc(project, "repro")
    shown = json.loads(dvc(project, "metrics show --json"))[""]["data"]
    stored = shown["reports/quickstart/metrics.json"]["data"]["one-to-one"]["ida"]
    assert stored == pytest.approx(means["ida"], abs=0.01)
    dvc(project, "plots show")
    assert "ida-plus" in (project / "dvc_plots/index.html").read_text()
    assert "A  dvc.lock" in git(project, "status", "--porcelain")


LAB = """studies:
  lab:
    domains: {lab: lab.npz, field: field.npz, wild: wild.npz}
    settings: {batch_size: 16, workers: 1}
    experiments: [{tasks: [lab->field, lab->wild], methods: [source], seeds: [0]}]
"""


def contents(folder, *names):
    files = (file for name in names for file in (folder / name).rglob("*") if file.is_file())
    return {file.relative_to(folder): file.read_bytes() for file in files}


def test_experiments_keep_their_metrics_and_a_clone_pulls_the_models(
    project, blobs, tmp_path_factory, monkeypatch
):
    source, target = blobs
    for name, domain in (("lab", source), ("field", target)):
        np.savez(project / name, x=domain.vectors, y=[sample.label for sample in domain.samples])
    np.savez(project / "wild", x=target.vectors + 1)
    params = (project / "params.yaml").read_text().replace("study: quickstart", "study: lab")
    (project / "params.yaml").write_text(params.replace("studies: {}\n", LAB))
    remote, clone = tmp_path_factory.mktemp("remote"), tmp_path_factory.mktemp("clone")
    dvc(project, f"remote add --default store {remote}")
    git(project, "add", ".")
    git(project, "commit", "-m", "start")

    dvc(project, "exp run --name idle -S overrides.steps=1 -S overrides.learning_rate=1e-6")
    idle = contents(project, "reports")
    (accuracy,) = (float(row["value"]) for row in results(project, "lab"))
    _, score = (float(row["value"]) for row in results(project, "lab", SELECTION_SCORE))
    second = dvc(
        project, "exp run --name busy -S overrides.steps=40 -S overrides.learning_rate=.01"
    )
    assert "2 runs, 2 of them new" in second and "Running stage 'features'" not in second
    (busy,) = (float(row["value"]) for row in results(project, "lab"))
    assert busy > accuracy + 10
    rows = {
        row["Experiment"]: row for row in csv.DictReader(dvc(project, "exp show --csv").split("\n"))
    }
    for name, steps, expected in (("idle", "1", accuracy), ("busy", "40", busy)):
        assert rows[name]["overrides.steps"] == steps
        assert float(rows[name]["one-to-one.source"]) == pytest.approx(expected, abs=0.01)
    assert float(rows["idle"][f"one-to-one/{SELECTION_SCORE}.source"]) == pytest.approx(score)

    monkeypatch.chdir(project)
    ida.adapt("lab.npz", "field.npz", method="source", steps=2, register=True)
    shared = contents(project, "data", "mlruns")
    dvc(project, "exp apply idle")
    assert contents(project, "reports") == idle
    git(project, "add", ".")
    git(project, "commit", "-m", "idle")
    dvc(project, "push")
    dvc(project, "pull --force")
    assert contents(project, "data", "mlruns") == shared

    git(project, "clone", ".", clone)
    dvc(clone, "pull")
    assert contents(clone, "reports") == idle
    models = list(clone.glob("reports/lab/trained/data/runs/*/model"))
    assert [ida.load(model).classes for model in models] == [source.classes] * 2
    assert "Running stage 'train'" not in dvc(clone, "repro")
    assert not git(clone, "status", "--porcelain")
    # Each run has its own time in its record, so one that was trained again would differ.
    train(plan_study(workspace=Workspace(clone)))
    pulled = contents(clone / "reports/lab/trained", "data/runs")
    assert pulled.items() <= contents(clone, "data/runs").items()


def test_a_users_study_notices_new_images_and_stops_on_bad_ones(project, example, draw_domain):
    params = example("docs/paper.md", "params").replace("resnet18", "small-cnn")
    (project / "params.yaml").write_text(params + "overrides: {steps: 5, seeds: [0], workers: 1}\n")
    draw_domain(project / "photos/studio", seed=0)
    draw_domain(project / "photos/street", seed=1)
    dvc(project, "repro")
    assert [row["method"] for row in results(project, "shop")] == ["source", "ida", "auto"]
    shutil.copy(project / "photos/studio/flat/0.png", project / "photos/street/flat/leak.png")
    refusal = dvc(project, "repro", succeeds=False)
    assert "photos/street/flat/leak.png" in refusal and "Traceback" not in refusal
    assert "Running stage 'train'" not in refusal


def choose_alexnet_study(project, study, method, weights):
    overrides = {
        "weights": str(weights),
        "steps": 2,
        "batch_size": 4,
        "experiments": ["one-to-one"],
        "tasks": ["webcam->dslr"],
        "methods": [method],
        "seeds": [0],
    }
    (project / "params.yaml").write_text(json.dumps({"study": study, "overrides": overrides}))


def test_the_alexnet_studies_run_on_real_images(project, shared_data, alexnet_weights, monkeypatch):
    def an_eighth(reference, workspace):
        domain = catalog_domain(reference, workspace)
        return domain.take(range(0, len(domain), 8))

    monkeypatch.setenv("IDA_DATA_MIRROR", str(shared_data))
    choose_alexnet_study(project, "alexnet", "ida/conv5", alexnet_weights)
    dvc(project, "repro")
    # The same stages, without DVC: fine-tuning passes every image through AlexNet several times.
    choose_alexnet_study(project, "paper", "ida", alexnet_weights)
    monkeypatch.setattr(tasks, "catalog_domain", an_eighth)
    plan = plan_study(workspace=Workspace(project))
    for stage in STAGES.values():
        stage(plan)

    for study, method in (("alexnet", "ida/conv5"), ("paper", "ida")):
        found = [(row["task"], row["method"]) for row in results(project, study)]
        assert found == [("webcam->dslr", method)]
    cards = [json.loads(p.read_text()) for p in project.glob("data/runs/*/model/model.json")]
    shapes = {(card["cut"], card["width"], len(card["classes"])) for card in cards}
    assert shapes == {("conv5", 4096, 31), ("pixels", 4096, 31)}
