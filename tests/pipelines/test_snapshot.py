import json
import shutil

import pytest
from safetensors.torch import save_file

import ida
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
    plan.runs[0].execute()
    write_snapshot(plan)
    return plan


def test_a_snapshot_restores_a_run_unless_it_is_being_trained(plan):
    (planned,), root = plan.runs, plan.workspace.root
    run, folder = planned.run, planned.folder
    expected, record = folder.load(run).predict_proba(run.target), folder.record()
    shutil.rmtree(root / "data")
    pulled = root / "reports/own/trained" / folder.model.relative_to(root)
    assert ida.load(pulled).predict_proba(run.target) == pytest.approx(expected)

    with folder.lock():
        restore_snapshot(plan)
    assert not folder.record()
    restore_snapshot(plan)
    assert folder.record() == record
    assert folder.load(run).predict_proba(run.target) == pytest.approx(expected)

    # What the project has is never replaced, and later notes do not change the snapshot.
    folder.finish(run, folder.load(run), own := record.model_copy(update={"seconds": 1}))
    restore_snapshot(plan)
    assert folder.record() == own
    before = set(root.glob("reports/**/*"))
    folder.remember("note", None, dict)
    write_snapshot(plan)
    assert set(root.glob("reports/**/*")) == before
