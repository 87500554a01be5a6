import json
from dataclasses import replace

import numpy as np
import pytest

from ida.errors import TrainingError
from ida.fitting.fitted import fit
from ida.studies.measures import measure
from ida.studies.plan import plan_study
from ida.tracking.store import client
from ida.workspace import Workspace


@pytest.fixture
def plan_of(write_features, tmp_path):
    def plan(task="lab->field", method="ida", **settings):
        for seed, name in enumerate(("lab", "field")):
            write_features(tmp_path / f"{name}.npz", seed, [20] * 3, 0.5 * seed)
        study = {
            "domains": {name: f"{name}.npz" for name in ("lab", "field")},
            "settings": {"steps": 30, "batch_size": 16, "device": "cpu", **settings},
            "experiments": [{"tasks": [task], "methods": [method], "seeds": [0]}],
        }
        (tmp_path / "params.yaml").write_text(json.dumps({"studies": {"own": study}}))
        return plan_study("own", workspace=Workspace(tmp_path)).runs[0]

    return plan


def test_reading_a_result_never_trains(plan_of):
    planned = plan_of()
    with pytest.raises(TrainingError, match="no result of ida on lab->field, seed 0"):
        planned.metrics()
    assert not planned.run.workspace.runs.exists()


def test_labels_only_score_and_a_repeated_image_counts_once(plan_of):
    run = plan_of(method="auto").run
    run = replace(run, target=run.target.take([0, 0, *range(60)]))
    target = run.target.with_labels(["b", "b", "b", "a", *[None] * 58])
    found = measure(fit(run), target)
    metrics, predicted = found["metrics"], np.array(found["predicted"])
    assert (metrics["target_accuracy"], metrics["per_image_accuracy"]) == (50, 25)
    assert predicted[np.argsort(run.target_order)].tolist() == [0] * 22 + [1] * 20 + [2] * 20


def test_asked_labels_train_and_are_not_scored(plan_of):
    planned = plan_of("lab->field labels=12", "auto")
    planned.execute()
    right = [true == said for true, said in planned.true_and_predicted()]
    assert (len(planned.run.labels), right) == (12, [True] * 48)
    assert set(planned.run.labels.classes.values()) == {"a", "b", "c"}
    assert plan_of("lab->field labels=12", "dann").run.labels.classes == planned.run.labels.classes


def test_mlflow_holds_the_run_once_and_a_failed_one_as_failed(plan_of):
    planned = plan_of()
    for _ in range(2):
        planned.execute()
    run, store = planned.run, client(planned.run.workspace)
    (logged,) = store.search_runs([store.get_experiment_by_name("own").experiment_id])
    tags = {"study": "own", "task": "lab->field", "method": "ida", "seed": "0"}
    assert logged.info.status == "FINISHED"
    assert logged.data.tags.items() >= {**tags, "source_digest": run.source.digest}.items()
    assert logged.data.params.items() >= {"steps": "30", "ida.margin": "9.0"}.items()
    assert logged.data.metrics["target_accuracy"] == planned.metrics()["target_accuracy"] > 90
    for term in ("class", "counterfactual_class", "intervention", "domain"):
        points = store.get_metric_history(logged.info.run_id, f"loss/{term}")
        assert sorted((p.step, p.value) for p in points) == planned.record().history.losses[term]
    (weights,) = run.workspace.mlruns.glob("own/*/artifacts/model/network.safetensors")
    assert weights.samefile(planned.folder.model / weights.name)

    wild = plan_of(learning_rate=1e30)
    with pytest.raises(TrainingError, match="The loss term"):
        wild.execute()
    assert store.get_run(wild.entry.run_id).info.status == "FAILED"
