import pickle
import re
import shutil
from collections import Counter

import pytest

from ida.errors import SettingsError
from ida.methods.registry import BUILT_IN
from ida.studies.plan import plan_study
from ida.studies.preparation import validate_data
from ida.studies.results import Row, summary
from ida.workspace import Workspace
from pipelines.choose_study import choose_study

OWN = """\
study: shop  # ours
overrides:
  learning_rate: 1e-3
studies:
  shop:
    domains: {studio: photos/studio, street: photos/street}
    experiments:
      - tasks: [studio -> street]
        methods: [source, ida]
        seeds: [3]
"""


@pytest.fixture
def workspace(tmp_path):
    return Workspace(tmp_path)


def test_office_has_the_grid_of_the_paper(workspace):
    plan = plan_study("office", workspace=workspace)
    grid = Counter(p.experiment for p in plan.runs if p.method == "ida")
    assert grid == {
        "one-to-one": 30,
        "agnostic": 12,
        "generalization": 12,
        "colored": 18,
        "ablation": 6,
    }
    unseen = {p.task.name: p.task.unseen for p in plan.runs if p.experiment == "generalization"}
    assert unseen["amazon->webcam"] == ("office-caltech10/caltech", "office-caltech10/dslr")


@pytest.mark.parametrize(("name", "cut"), [("alexnet", "conv5"), ("paper", "pixels")])
def test_the_alexnet_studies_run_every_method_on_all_18_tasks(name, cut, workspace):
    plan = plan_study(name, workspace=workspace)
    runs = [p for p in plan.runs if p.experiment == "one-to-one" and p.seed == 0]
    counts = Counter(p.method for p in runs)
    assert {
        counts[method] for method in BUILT_IN if method not in ("ida-plus", "self-training")
    } == {18}
    assert (plan.settings.frozen_to, plan.settings.steps) == (cut, 10_000)


@pytest.mark.parametrize(
    ("name", "count"),
    [("quickstart", 18), ("layers", 24), ("leaderboard", 900), ("label-shift", 156)],
)
def test_the_other_built_in_studies_are_valid(name, count, workspace):
    assert len(plan_study(name, workspace=workspace).runs) == count


def test_overrides_narrow_a_study(workspace):
    narrow = {"tasks": "amazon→webcam P=1", "methods": "mcc,ida", "seeds": "4,7"}
    assert [p.name for p in plan_study("office", narrow, workspace).runs] == [
        f"colored amazon->webcam P=1.0 {method} seed {seed}"
        for seed in (4, 7)
        for method in ("mcc", "ida")
    ]


@pytest.mark.parametrize(
    "saved", [OWN, "\ufeff" + OWN, OWN.replace("\n", "\r\n"), "# Title\n\n---\n" + OWN + "\n\n"]
)
def test_params_as_editors_save_them(saved, workspace):
    workspace.params.write_bytes(saved.encode())
    plan = plan_study(workspace=workspace)
    assert [p.name for p in plan.runs] == [
        f"one-to-one studio->street {m} seed 3" for m in ("source", "ida")
    ]
    assert plan.settings.learning_rate == 0.001
    assert choose_study("office", workspace) == "office"
    expected = saved.removeprefix("\ufeff").replace("study: shop", "study: office")
    assert workspace.params.read_bytes().decode() == expected


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("overrides", "overides", "Did you mean 'overrides'?"),
        ("learning_rate", "learning-rate", "Did you mean 'learning_rate'?"),
        ("learning_rate: 1e-3", "seed: 1", "Did you mean 'seeds'?"),
        ("learning_rate: 1e-3", "tasks: [studio->stret]", "Did you mean 'studio->street'?"),
        ("study: shop", "study: shoop", "Did you mean 'shop'?"),
        ("methods:", "method:", "Did you mean 'studies.shop.experiments.0.methods'?"),
        ("source, ida", "source, daan", "Did you mean 'dann'?"),
        ("-> street", "-> stret", "Did you mean 'street'?"),
        ("-> street", "to street", "Write SOURCE->TARGET"),
        ("-> street", "-> street P=90", "(0 to 1)"),
        ("seeds: [3]", "seeds: 3", "a count or a seed"),
        ("  shop:", "  ../shop:", "also names a folder"),
        ("  shop:", "  office:", "is a built-in study"),
        ("  learning_rate", "\tlearning_rate", "line 3"),
        ("  learning_rate", "\xa0\xa0learning_rate", "line 3: a no-break space"),
        ("study: shop", "study:\xa0shop", "line 1: a no-break space"),
        ("photos/studio", '"C:\\Users\\me"', "single quotes"),
        ("overrides:", "study: office\noverrides:", "duplicate key"),
        ("overrides:", "format: 2\noverrides:", "Upgrade ida"),
    ],
)
def test_a_fault_in_params_is_named_with_its_fix(old, new, message, workspace):
    workspace.params.write_text(OWN.replace(old, new))
    with pytest.raises(SettingsError, match=re.escape(message)):
        plan_study(workspace=workspace)


def test_a_wrong_study_leaves_params_as_they_were(workspace):
    workspace.params.write_text(OWN)
    with pytest.raises(SettingsError, match="Did you mean 'office'"):
        choose_study("ofice", workspace)
    assert workspace.params.read_text() == OWN


def test_the_summary_averages_over_seeds_and_then_over_tasks():
    values = [("a->b", 0, 70), ("a->b", 1, 74), ("b->a", 0, 90)]
    rows = [Row("one-to-one", t, "ida", seed, "target_accuracy", v) for t, seed, v in values]
    cells = [[c.strip() for c in line.split("|")[1:-1]] for line in summary(rows).splitlines()[4:]]
    assert cells == [["a->b", "72.0 ± 2.8"], ["b->a", "90.0"], ["average", "81.0"]]


def test_a_duplicate_is_named_once_however_many_tasks_hold_it(workspace, draw_domain, caplog):
    for seed, name in enumerate(("studio", "street")):
        folder = draw_domain(workspace.root / "photos" / name, seed)
    (folder / "flat/copy.png").write_bytes((folder / "flat/0.png").read_bytes())
    both_ways = OWN.replace("[studio -> street]", "[studio->street, street->studio]")
    (workspace.root / "params.yaml").write_text(both_ways)
    assert len(validate_data(plan_study(workspace=workspace))) == 2
    assert caplog.text.count("copy.png") == 1


def test_a_plan_reads_a_domain_once_and_a_worker_never(workspace, draw_domain):
    for seed, name in enumerate(("studio", "street")):
        folder = draw_domain(workspace.root / "photos" / name, seed)
    workspace.params.write_text(OWN)
    first, second = plan_study(workspace=workspace).runs
    assert len(first.target) == 12
    (folder / "flat/0.png").unlink()
    assert second.target is first.target
    assert len(plan_study(workspace=workspace).runs[0].target) == 11

    packed = pickle.dumps(second)
    shutil.rmtree(workspace.root / "photos")
    assert pickle.loads(packed).target.samples == first.target.samples
