import shutil
from itertools import pairwise
from pathlib import Path

from ida.fitting.settings import RunSettings
from ida.methods.ida import IdaSettings
from ida.studies.definition import Selection, read_params
from ida.studies.plan import plan_study
from ida.studies.stages import STAGES
from ida.workspace import Workspace
from ida.yaml_text import read_yaml

PARAMS = Path(__file__).resolve().parents[2] / "params.yaml"


def test_the_listed_overrides_are_settings_and_change_nothing(tmp_path):
    listed = read_yaml(PARAMS)["overrides"]
    assert listed.pop("ida").keys() == IdaSettings.model_fields.keys()
    assert listed.keys() <= {*RunSettings.model_fields, *Selection.model_fields}
    shutil.copy(PARAMS, tmp_path)
    assert read_params(Workspace(tmp_path)).overrides == {}


def test_dvc_has_the_stages_in_their_one_order():
    stages = read_yaml(PARAMS.with_name("dvc.yaml"))["stages"]
    assert list(stages) == ["scan", *STAGES]
    for earlier, later in pairwise(STAGES):
        assert set(stages[later]["deps"]) & {
            out for out in stages[earlier]["outs"] if isinstance(out, str)
        }


def test_a_null_cut_still_overrides_the_studys(tmp_path):
    for cut, expected in (("inherit", "conv5"), ("null", None)):
        (tmp_path / "params.yaml").write_text(f"overrides: {{cut: {cut}, methods: source}}")
        assert plan_study("alexnet", workspace=Workspace(tmp_path)).settings.cut == expected
