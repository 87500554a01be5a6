import json
import pickle
import re
import shutil
from collections import Counter

import pytest

from ida.errors import DataError, SettingsError
from ida.methods.registry import BUILT_IN
from ida.studies.plan import plan_study
from ida.studies.results import results_of, summary
from ida.studies.stages import validate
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
    runs = [p for p in plan.runs if p.experiment == "one-to-one" and p.task.seed == 0]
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
        ("seeds: [3]", "bound: [street->studio]", "task to analyse"),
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


def test_two_experiments_cannot_give_one_name_to_other_runs(workspace):
    experiments = [
        {"data": d, "tasks": ["amazon->webcam"]} for d in ("office31", "office-caltech10")
    ]
    workspace.params.write_text(json.dumps({"studies": {"own": {"experiments": experiments}}}))
    with pytest.raises(
        SettingsError, match="Two experiments have a run 'one-to-one amazon->webcam"
    ):
        plan_study("own", workspace=workspace)


def test_a_label_shift_of_an_unlabelled_target_is_refused(workspace, draw_domain):
    draw_domain(workspace.root / "photos/studio", seed=0)
    (draw_domain(workspace.root / "street", seed=1) / "flat").rename(
        workspace.root / "photos/street"
    )
    workspace.params.write_text(OWN.replace("-> street", "-> street cut"))
    with pytest.raises(DataError, match="needs labels in 'street'"):
        _ = plan_study(workspace=workspace).runs[0].target


def test_the_summary_averages_over_seeds_and_then_over_tasks(workspace):
    chosen = {"experiments": "one-to-one", "methods": "ida", "seeds": [0, 1]}
    runs, values = plan_study("quickstart", chosen, workspace).runs[:3], iter([70, 74, 90])
    table = summary(results_of(runs, lambda _: {"target_accuracy": next(values)}))
    cells = [[c.strip() for c in line.split("|")[1:-1]] for line in table.splitlines()[4:]]
    assert cells == [
        ["handwritten->printed", "72.0 ± 2.8"],
        ["printed->handwritten", "90.0"],
        ["average", "81.0"],
    ]


def test_a_duplicate_is_named_once_however_many_tasks_hold_it(workspace, draw_domain, caplog):
    for seed, name in enumerate(("studio", "street")):
        folder = draw_domain(workspace.root / "photos" / name, seed)
    (folder / "flat/copy.png").write_bytes((folder / "flat/0.png").read_bytes())
    both_ways = OWN.replace("[studio -> street]", "[studio->street, street->studio]")
    (workspace.root / "params.yaml").write_text(both_ways)
    assert len(validate(plan_study(workspace=workspace))["warnings"]) == 2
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
