import csv
import json
from collections import Counter
from pathlib import Path

import pytest

from ida.errors import DataError
from ida.studies.datasets.catalog import catalog_domain
from ida.studies.plan import plan_study
from ida.studies.report.study import write_study_report
from ida.studies.results import results_of, summary
from ida.studies.stages import train
from ida.workspace import Workspace


def test_the_study_has_16_real_tasks_on_the_default_backbone(tmp_path):
    plan = plan_study("real-shifts", workspace=Workspace(tmp_path))
    grid = Counter(p.experiment for p in plan.runs if p.method == "auto" and p.task.seed == 0)
    assert (plan.settings.backbone, grid["real-shifts"], grid["wide-gaps"]) == ("siglip2", 16, 12)
    assert all(bool(p.settings.about) == (p.experiment == "described") for p in plan.runs)


def summary_of(cells, folder):
    chosen = {"experiments": "real-shifts", "tasks": list(cells), "methods": "auto", "seeds": [0]}
    runs = plan_study("real-shifts", chosen, Workspace(folder)).runs
    return summary(results_of(runs, lambda p: {"target_accuracy": cells[p.task.name]}))


def test_each_set_counts_once_in_the_average(tmp_path):
    cells = {"bccd->jtsc": 10, "jtsc->bccd": 30, "mono->poly": 80}
    assert summary_of(cells, tmp_path).splitlines()[-1].split()[-2] == "50.0"


def test_the_five_set_mean_stands_beside_that_of_six(tmp_path):
    cells = {"bccd->jtsc": 20, "mono->poly": 80, "massey->ankara": 95}
    six, five = (
        line.replace("|", " ").split() for line in summary_of(cells, tmp_path).splitlines()[-2:]
    )
    assert (six, five) == (["average", "65.0"], ["without", "hands", "50.0"])


def test_a_sample_that_has_no_download_says_so_with_its_credit(tmp_path):
    with pytest.raises(DataError, match=r"no download \(ELPV.*IDA_DATA_MIRROR"):
        catalog_domain("solar/mono", Workspace(tmp_path))


def test_the_samples_and_a_wide_gap_come_from_the_mirror(shared_data, tmp_path, monkeypatch):
    monkeypatch.setenv("IDA_DATA_MIRROR", str(shared_data))
    assert len(catalog_domain("blood/cellavision", Workspace(tmp_path))) == 97
    hands = catalog_domain("hands/massey", Workspace(tmp_path))
    assert (len(hands), len(hands.classes)) == (404, 10)
    blurred = catalog_domain("office31/webcam-blur", Workspace(tmp_path))
    assert list(Counter(sample.label for sample in blurred.samples).values()) == [10] * 31


def test_the_reef_keeps_its_labels_and_its_sequences(shared_data, tmp_path, monkeypatch):
    monkeypatch.setenv("IDA_DATA_MIRROR", str(shared_data))
    examples, reef = (
        catalog_domain(f"fish/{own}", Workspace(tmp_path)) for own in ("examples", "reef")
    )
    assert (len(examples), len(examples.classes), len(reef), len(reef.classes)) == (
        69,
        23,
        2500,
        11,
    )
    with (shared_data / "streams/fish/truth.csv").open() as file:
        rows = Counter((row["label"], row["sequence"]) for row in csv.DictReader(file))
    assert Counter((s.label, Path(s.path).name.partition("-")[0]) for s in reef.samples) == rows


def test_a_study_of_labels_and_unknown_classes(write_features, tmp_path):
    write_features(tmp_path / "a.npz", 1, [15] * 6)
    write_features(tmp_path / "b.npz", 2, [10] * 6, 0.5)
    one = {"methods": ["self-training"], "seeds": [0]}
    experiments = [
        {"tasks": ["a->b"], **one},
        {"name": "few-labels", "tasks": ["a->b labels=6", "a->b random-labels=100"], **one},
        {"name": "open-set", "tasks": ["a->b open"], **one},
    ]
    study = {"domains": {"a": "a.npz", "b": "b.npz"}, "experiments": experiments}
    (tmp_path / "params.yaml").write_text(json.dumps({"studies": {"own": study}}))
    plan = plan_study("own", {"steps": 40, "workers": 1}, Workspace(tmp_path))
    train(plan)
    _, chosen, drawn, open_set = plan.runs
    assert sorted(chosen.run.labels.classes.values()) == list("abcdef")
    assert [len(p.true_and_predicted()) for p in (chosen, drawn)] == [54, 30]
    assert Counter(s.label for s in open_set.target.samples) == {"a": 10, "b": 10, "unknown": 20}
    page = write_study_report(plan, results_of(plan.runs)).read_text(encoding="utf-8")
    assert "What a few target labels add" in page and "harmonic_mean" in page
