import json
import os
import signal
import sys
from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np
import pytest
import torch
from filelock import Timeout

from ida.data.inputs import read_domain
from ida.errors import DataError, ModelError, SettingsError
from ida.evidence.scoring import score
from ida.models.network import Network
from ida.tracking.database import database
from ida.tracking.history import decisions_of, locked
from ida.tracking.promotion import decisions, promote, roll_back
from ida.tracking.registry import (
    find_model,
    find_version,
    held_model,
    load_version,
    model_folder,
    model_name,
    training_index_of,
    version_folder,
)
from ida.tracking.serving import _load_pyfunc
from ida.tracking.store import client, store_lock, tracking_uri
from ida.workspace import Workspace

pytestmark = pytest.mark.xdist_group("registry")

_numbers = count()


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    return Workspace(tmp_path_factory.mktemp("registry"))


@pytest.fixture(scope="module")
def data(workspace, write_features):
    """A source, a target, and a check set of the target's kind: 30 rows each of a, b and c."""
    files = {"lab": 0, "field": 0.5, "check": 0.5}
    return [
        read_domain(write_features(workspace.root / f"{name}.npz", seed, [30] * 3, offset))
        for seed, (name, offset) in enumerate(files.items())
    ]


@pytest.fixture(scope="module")
def check(data):
    return data[2]


@pytest.fixture(scope="module")
def fits(data, workspace, fitted_on):
    """Each is right on all of the check set."""
    return [fitted_on(*data[:2], workspace, seed, holdout=0.1) for seed in range(4)]


@pytest.fixture
def name():
    return f"model-{next(_numbers)}"


def aliases(name, workspace):
    return {alias: int(number) for alias, number in find_model(name, workspace).aliases.items()}


def relabelled(domain, rows, label):
    return domain.with_labels(
        [label if n in rows else s.label for n, s in enumerate(domain.samples)]
    )


def never_saying_a(model):
    head = model.network.classifier
    bias = head.bias.detach() - torch.tensor([1e4, 0, 0])
    return replace(model, network=Network.linear(head.weight.detach(), bias))


def failures(decision):
    return [line for line in decision.why if line.startswith("FAIL")]


@pytest.mark.parametrize(
    ("source", "target", "expected"),
    [
        ("office31/amazon", "office31/dslr+office31/webcam", "office31-amazon-to-dslr-and-webcam"),
        ("my studio's @2", "phone: x", "my-studio-s-2-to-phone-x"),
    ],
)
def test_names_need_no_quotes(source, target, expected):
    assert model_name(source, target) == expected


def test_a_model_is_one_version_for_each_policy(fits, offer, certified, data, name, workspace):
    proven = certified(fits[0].model, 0.5)
    found = [offer(fits[0], name, model=model) for model in (None, proven, None, proven)]
    assert found == [f"models:/{name}/{n}" for n in (1, 2, 1, 2)]
    assert [load_version(uri, workspace).policy.defer_below for uri in found[:2]] == [None, 0.5]
    tags = find_version(f"models:/{name}@candidate", workspace).tags
    assert (tags["run_key"], tags["max_error"]) == (fits[0].run.key, "5")
    assert json.loads(tags["classes"]) == ["a", "b", "c"]
    assert (tags["source_digest"], tags["target"]) == (data[0].digest, "field")
    for uri, message in {
        f"models:/{name}": "names no version",
        f"models:/{name}@champion": f"Run `ida promote {name}`",
        f"models:/{name}@candiate": "Did you mean 'candidate'",
        f"models:/{name}/7": "no version 7. Its versions: 1, 2",
        f"models:/{name}x/1": f"Did you mean '{name}'",
    }.items():
        with pytest.raises(ModelError, match=message):
            model_folder(uri, workspace)


def test_looking_makes_no_registry(tmp_path):
    with pytest.raises(ModelError, match="holds no model"):
        model_folder("models:/any/1", Workspace(tmp_path))
    assert not list(tmp_path.iterdir())


def test_a_download_holds_nothing_of_one_image(
    fits, offer, data, name, workspace, tmp_path, monkeypatch
):
    from mlflow.artifacts import download_artifacts

    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_uri(workspace))
    uri = offer(fits[0], name, project=Path("/secret/project"))
    shipped = download_artifacts(uri, dst_path=tmp_path)
    content = b"".join(file.read_bytes() for file in Path(shipped).rglob("*") if file.is_file())
    assert b'"run_key"' in content and b"/secret/project" not in content
    for domain in data[:2]:
        assert not any(sample.digest[:16].encode() in content for sample in domain.samples)
        assert not any(row.tobytes() in content for row in domain.vectors)
    assert not {file.suffix for file in Path(shipped).rglob("*")} & {".npz", ".pkl", ".pt"}
    assert (
        load_version(uri, workspace).training_index.holds(s.digest for s in data[0].samples).all()
    )
    assert find_version(uri, workspace).tags["project"] == "/secret/project"


def test_no_champion_without_a_measure(fits, offer, check, name, workspace):
    offer(fits[0], name)
    with pytest.raises(ModelError, match=r"--check-set.*--unmeasured"):
        promote(name, workspace)
    assert (aliases(name, workspace), decisions(name, workspace)) == ({"candidate": 1}, [])
    promote(name, workspace, unmeasured=True)
    assert "with no measure on the target" in find_model(name, workspace).description
    offer(fits[1], name)
    promote(name, workspace, check=check, unmeasured=True)
    made = [(d.outcome, d.unmeasured) for d in decisions(name, workspace)]
    assert made == [("promoted", True), ("promoted", False)]
    with pytest.raises(ModelError, match="no candidate"):
        promote(name, workspace, check=check)


def test_a_floor_is_met_by_enough_answers_and_remembered(fits, offer, check, name, workspace):
    offer(fits[0], name)
    (failure,) = failures(
        promote(name, workspace, check=check.take(range(0, 90, 3)), min_accuracy=90)
    )
    # With no mistake, the mean of ((1 - 0.1 b) / 0.9) ** n over the bets first reaches 50 at 54.
    assert "30 right of 30 trials" in failure and "24 more check answers would settle it" in failure
    assert (
        "floor of 90 %" in failures(promote(name, workspace, check=check.take(range(0, 90, 3))))[0]
    )
    with pytest.raises(ModelError, match=r"floor of 90 %.*--min-accuracy 0"):
        promote(name, workspace, unmeasured=True)
    with pytest.raises(SettingsError, match="needs labelled images"):
        promote(name, workspace, min_accuracy=80, unmeasured=True)
    enough = check.take([*range(0, 90, 3), *range(1, 72, 3)])
    assert promote(name, workspace, check=enough).outcome == "promoted"
    offer(fits[1], name)
    assert promote(name, workspace, unmeasured=True, min_accuracy=0).min_accuracy == 0


def test_ordinary_check_sets_cannot_flatter(fits, offer, check, name, workspace):
    def refusal(labelled, **options):
        decision = promote(name, workspace, check=labelled, **options)
        assert decision.outcome == "refused"
        return "\n".join(decision.why)

    offer(fits[0], name)
    assert "100.0 % of 3 images" in refusal(check.take([0, 30, 60] * 8))
    assert "50.0 % of 90 images" in refusal(relabelled(check, range(0, 90, 2), "unknown"))
    skipping = relabelled(check, range(0, 90, 3), None)
    assert "if it is wrong on every skipped image" in refusal(skipping, min_accuracy=80)
    assert "lacks 'c'" in refusal(check.take([*range(9), 30]), min_accuracy=0)
    assert aliases(name, workspace) == {"candidate": 1}


def test_what_trained_or_was_chosen_is_no_measure(data, fitted_on, offer, name, workspace):
    source, target, check = data
    fitted = fitted_on(source, target, workspace, taught=range(0, 90, 9))
    rows = [sample.digest for sample in target.samples]
    seen = fitted.model.training_index.marked(rows[::9], rows[::9] + rows[1::9])
    offer(fitted, name, model=replace(fitted.model, training_index=seen))
    for labelled, message in [
        (source, "were trained on"),
        (target.take([*range(0, 90, 9), 2, 32, 62]), "10 of the 13 samples"),
        (target.take(range(1, 90, 3)), "no measure: 10 images of it were chosen"),
        (relabelled(check, [0], "dog"), "lacks: 'dog'"),
        (check.unlabelled(), "has no labels"),
    ]:
        with pytest.raises(DataError, match=message):
            promote(name, workspace, check=labelled)
    assert not decisions(name, workspace)
    assert "of 80 images" in promote(name, workspace, check=target).why[0]


def test_a_champion_that_lists_source_and_target_as_one_can_be_met(
    fits, offer, data, name, workspace
):
    source, target, check = data
    listed = model_folder(offer(fits[0], name), workspace).parents[1] / "seen.json"
    digests = [sample.digest[:16] for sample in source.samples + target.samples]
    listed.write_text(json.dumps({"format": 1, "digests": digests}))
    promote(name, workspace, check=check)
    offer(fits[1], name)
    champion = load_version(f"models:/{name}@champion", workspace)
    with pytest.raises(DataError, match="90 were trained on"):
        score(champion, target)
    with pytest.raises(DataError, match="were trained on"):
        promote(name, workspace, check=source)
    assert "of 90 images" in promote(name, workspace, check=target).why[0]
    offer(fits[2], name)
    store = client(workspace)
    store.set_registered_model_alias(name, "champion", "1")
    listed.write_text("{}")
    with pytest.raises(ModelError, match=r"seen\.json' is damaged"):
        promote(name, workspace, check=check)


def test_the_check_honours_the_policy(fits, offer, certified, write_features, name, workspace):
    mixed = write_features(workspace.root / "mixed.npz", 7, [20] * 4, 0.5, [*"abc", "unknown"])
    labelled, model = read_domain(mixed), fits[0].model
    unfamiliarity = model.unfamiliarity(labelled)
    line = float(unfamiliarity[:60].max() + unfamiliarity[60:].min()) / 2
    offer(fits[0], name, model=model.with_policy(unknown=True, unknown_threshold=line))
    assert "100.0 % of 80 images" in promote(name, workspace, check=labelled).why[0]
    offer(fits[0], name)
    (failure,) = failures(promote(name, workspace, check=labelled))
    assert "accuracy is 75.0 %, and must reach the champion's 100.0 %" in failure

    offer(fits[0], alone := f"{name}-certified", model=certified(model, -1e9))
    (failure,) = failures(promote(alone, workspace, check=labelled))
    assert "wrong on 20 of the 80 images that it answers" in failure and "certified 5 %" in failure
    surest_stranger = float(model.classify(labelled)[1].margin[60:].max())
    offer(
        fits[0],
        alone,
        model=certified(model, float(np.nextafter(np.float32(surest_stranger), np.float32(9e9)))),
    )
    assert promote(alone, workspace, check=labelled).outcome == "promoted"


def test_a_measure_outranks_the_estimate(fits, offer, check, name, workspace):
    def shown(uri):
        version = find_version(uri, workspace)
        metric = client(workspace).get_run(version.run_id).data.metrics["measured_accuracy"]
        assert "estimated" not in version.description and "estimated_accuracy" not in version.tags
        return version.tags["verdict"], version.tags["measured_accuracy"], metric

    wrong, uri = relabelled(check, range(60), "c"), offer(fits[2], name)
    assert find_version(uri, workspace).tags["verdict"] == "unsure"
    promote(name, workspace, check=wrong)
    assert shown(offer(fits[2], name)) == ("likely-bad", "33.3", 33.3)
    assert "33.3 % measured" in failures(promote(name, workspace, unmeasured=True))[0]
    assert shown(offer(fits[3], name, measure=score(fits[3].model, check))) == (
        "likely-good",
        "100.0",
        100,
    )


def test_rollbacks_go_further_back_and_keep_the_evidence(fits, offer, check, name, workspace):
    store = client(workspace)
    for fitted in fits[:3]:
        offer(fitted, name)
        promote(name, workspace, check=check)
    store.update_registered_model(name, find_model(name, workspace).description + "\n\nAsk Kim.")
    assert roll_back(name, workspace).version == 2
    back, withdrawn = (store.get_model_version(name, number) for number in "23")
    assert back.tags["gate"].startswith("promoted; ") and "100.0 % of 90" in back.tags["gate"]
    assert withdrawn.tags["gate"].startswith("withdrawn; ") and "withdrawn" in withdrawn.description
    described = find_model(name, workspace).description
    assert "Version 2: A 3-class model, adapted from `lab` to `field`" in described
    assert "100.0 % on 90 images" in described
    assert described.endswith("as version 3 was withdrawn.\n\nAsk Kim.")

    offer(fits[3], name, model=never_saying_a(fits[3].model))
    assert "note: recall fell for 'a' from 100 to 0 %" in promote(name, workspace, check=check).why
    assert roll_back(name, workspace).version == 1
    with pytest.raises(ModelError, match="no earlier champion"):
        roll_back(name, workspace)
    assert aliases(name, workspace) == {"champion": 1, "candidate": 4}
    runs = store.search_runs([store.get_experiment_by_name("adapt").experiment_id])
    assert len({run.info.run_name for run in runs}) == len(runs)

    store.delete_model_version(name, "4")
    assert _load_pyfunc(model_folder(offer(fits[3], name), workspace)).address.endswith("/5")


def test_folders_that_share_a_store_share_its_lock(workspace, fits, tmp_path, monkeypatch):
    client(workspace)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{database(workspace)}")
    with locked("any", Workspace(tmp_path)):
        monkeypatch.delenv("MLFLOW_TRACKING_URI")
        with pytest.raises(Timeout):
            store_lock(workspace, ".registry.lock").acquire(blocking=False)


def killed_before(write, work):
    """Whether a process that does the work got as far as that write, where it is killed."""
    from sqlalchemy import Engine, event

    if child := os.fork():
        ending = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert ending in (0, -signal.SIGKILL)
        return bool(ending)
    try:
        writes = count()

        def step(is_write):
            if is_write and next(writes) == write:
                os.kill(os.getpid(), signal.SIGKILL)

        torch.set_num_threads(1)
        sys.addaudithook(
            lambda kind, about: step(kind == "os.rename" and "/artifacts/" in str(about[1]))
        )
        event.listen(Engine, "before_cursor_execute", lambda *a: step(a[2][:3] in "INS UPD DEL"))
        work()
        os._exit(0)
    finally:
        os._exit(1)


@pytest.mark.parametrize("change", ["register", "promote", "roll back"])
def test_a_kill_at_any_write_leaves_the_old_state_or_the_new(
    change, fits, offer, check, name, workspace
):
    def state():
        if not (model := held_model(name, workspace)):
            return None
        versions = client(workspace).search_model_versions(f"name = '{name}'")
        for version in versions:
            served = _load_pyfunc(version_folder(version, workspace))
            assert served.address == f"models:/{name}/{version.version}"
            assert training_index_of(version, workspace).trained.any()
        made = [(d.outcome, d.version) for d in decisions_of(model)]
        return model.aliases, made, [(v.description, v.tags.get("gate")) for v in versions]

    work = {
        "register": lambda: offer(fits[0], name),
        "promote": lambda: promote(name, workspace, check=check),
        "roll back": lambda: roll_back(name, workspace),
    }
    offer(fits[0], f"{name}-tracked")
    for step in {"promote": "012", "roll back": "0121"}.get(change, ""):
        work["promote"]() if step == "1" else offer(fits[int(step)], name)
    old, saved, found = state(), database(workspace).read_bytes(), []
    while killed_before(len(found), work[change]):
        found.append(state())
        database(workspace).write_bytes(saved)
    new, turn = state(), found.count(old)
    assert new != old and 0 < turn < len(found)
    assert found == [old] * turn + [new] * (len(found) - turn)
