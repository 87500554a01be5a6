import json
import shutil

import pytest
from filelock import FileLock
from safetensors.torch import save_file

import ida
from ida.project.fitting.train import finished, train
from ida.studies.plan import plan_study
from ida.workspace import Workspace
from pipelines.snapshot import restore_snapshot, write_snapshot


@pytest.fixture
def plan(tmp_path, draw_domain):
    """A finished study of `auto` on a frozen backbone, and its snapshot."""
    import timm

    weights = tmp_path / "weights.safetensors"
    save_file(timm.create_model("test_efficientnet", num_classes=0).state_dict(), weights)
    study = {
        "domains": {name: str(draw_domain(tmp_path / name, n)) for n, name in enumerate("ab")},
        "settings": {"backbone": "timm:test_efficientnet", "weights": str(weights), "steps": 3},
        "experiments": [{"tasks": ["a->b"], "methods": ["auto"], "seeds": [0]}],
    }
    (tmp_path / "params.yaml").write_text(json.dumps({"studies": {"own": study}}))
    plan = plan_study("own", workspace=Workspace(tmp_path))
    train(plan.runs[0].run)
    write_snapshot(plan)
    return plan


def test_a_snapshot_restores_every_candidate_but_one_that_is_being_trained(plan):
    run, root = plan.runs[0].run, plan.workspace.root
    expected = run.saved_model().predict_proba(run.target)
    records = {each: finished(each) for each in (run, *run.candidates.values())}
    shutil.rmtree(root / "data")
    stored = root / "reports/own/trained" / run.folder.model.relative_to(root)
    assert ida.load(stored).predict_proba(run.target) == pytest.approx(expected)

    with FileLock(run.folder.path / ".lock"):
        restore_snapshot(plan)
    assert not finished(run)
    restore_snapshot(plan)
    assert {each: finished(each) for each in records} == records
    assert run.saved_model().predict_proba(run.target) == pytest.approx(expected)

    # What the project has is never replaced, and later notes do not change the snapshot.
    run.folder.finish(own := records[run].model_copy(update={"seconds": 1}), expected)
    restore_snapshot(plan)
    assert finished(run) == own
    before = set(root.glob("reports/**/*"))
    run.folder.remember("note", None, dict)
    write_snapshot(plan)
    assert set(root.glob("reports/**/*")) == before
