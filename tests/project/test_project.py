"""A project keeps its answers, its options and its check images, on feature files."""

import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ida
from ida.actions import outputs
from ida.errors import DataError, SettingsError
from ida.fitting.fitted import Fitted
from ida.project.log import Log
from ida.project.project import Project
from ida.tracking.names import checked_name
from ida.workspace import Workspace
from tests.projects import answer_in_the_app, fill_in, read_rows
from tests.released.write_examples import command

pytestmark = pytest.mark.xdist_group("project")
SWAPPED = "bacd"
"""The target's first two classes look like each other's source images."""


def truth(path, named=SWAPPED, size=100):
    return named[int(path.rpartition("#")[2]) // size]


def stored(folder="out"):
    return {answer.path: answer.label for answer in ida.answers(folder)}


def accuracy(done):
    return 100 * np.mean([row.label == truth(row.path) for row in done.predictions])


@pytest.fixture(scope="module")
def template(tmp_path_factory, write_features):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("project"))
        write_features("lab.npz", 1, [40] * 4)
        for name, seed, offset in (("field", 2, 0.5), ("today", 3, 0.5), ("night", 4, -1.5)):
            file = write_features(f"{name}.npz", seed, [100] * 4, offset)
            np.savez(file, features=np.load(file)["features"])
        ida.adapt("lab.npz", "field.npz", "out", seed=3)
        ida.adapt("lab.npz", "field.npz", "right")
        fill_in(ida.label("right", 150, check=True).table, lambda path: truth(path, "abcd"))
        assert ida.certify("right", 5).proven
    return folder


@pytest.fixture(autouse=True)
def home(template, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(template, tmp_path / "home", symlinks=True))


def test_following_what_it_prints_leads_from_two_rounds_to_a_champion():
    line, given, lines = "label out --count 30", {}, []
    while not line.startswith("predict"):
        lines.append(line.split()[0])
        printed = command(line)
        if line.startswith("label"):
            table = "to-check.csv" if "--check" in line else "to-label.csv"
            given |= fill_in(Path("out", table), truth)
        line = printed.splitlines()[-1].rpartition(" ida ")[2]
        assert len(lines) < 14
    assert lines[-4:] == ["evaluate", "certify", "adapt", "promote"]
    command(line)
    predicted = read_rows(shlex.split(line)[-1])
    assert sum(row["label"] == truth(row["path"]) for row in predicted) > 0.98 * len(predicted)
    assert stored() == given


def test_a_second_round_adds_to_the_first_however_it_is_adapted():
    first = fill_in(ida.label("out", 12).table, truth)
    second = fill_in(ida.label("out", 1).table, truth)
    for again in (["out"], ["lab.npz", "field.npz", "out"]):
        assert accuracy(ida.adapt(*again, labels="out/to-label.csv")) == 100
    for table in Path("out").glob("to-label*.csv"):
        table.unlink()
    assert accuracy(ida.adapt("out")) == 100 and stored() == first | second


def test_learning_from_new_answers_loads_no_heavy_library():
    fill_in(ida.label("out", 12).table, truth)
    code = "import sys, ida; ida.adapt('out'); print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "ida.actions.reporting" in loaded
    assert not loaded & {"great_expectations", "ida.studies", "matplotlib", "mlflow"}
    assert not loaded & {"scipy.stats", "sklearn"}


def test_check_judges_the_data_as_adapt_would(write_features):
    write_features("wider.npz", 5, [20] * 5)
    with pytest.raises(DataError, match="'e'"):
        command("check lab.npz wider.npz")
    assert "The data can be used" in command("check lab.npz wider.npz --set unknown=true")
    with pytest.raises(SettingsError, match="Unknown setting 'target'"):
        command("check lab.npz field.npz --set target=3")


@pytest.mark.parametrize(("folder", "name"), [(".my pets", "my-pets"), ("a" * 210, "a" * 200)])
def test_the_name_that_it_suggests_can_be_registered(folder, name):
    assert Project(Path("out").rename(folder), Workspace()).name == checked_name(name)


def test_a_table_does_not_undo_a_later_change_but_its_own_correction_counts():
    table = ida.label("out", 3).table
    one, two, _ = fill_in(table, truth)
    answer_in_the_app("out", {next(a.id for a in ida.answers("out") if a.path == one): "changed"})
    shutil.copy(table, "out/to-label (1).csv")
    fill_in(table, lambda path: "corrected" if path == two else truth(path))
    ida.adapt("out", labels=table)
    assert (stored()[one], stored()[two]) == ("changed", "corrected")


def test_what_is_saved_into_a_table_while_it_is_taken_in_counts_too(monkeypatch):
    asked, add = ida.label("out", 3), Log.add
    fill_in(asked.table, lambda path: truth(path) if path == asked.paths[0] else "")

    def while_the_rest_is_saved(log, found):
        fill_in(asked.table, truth)
        add(log, found)

    with monkeypatch.context() as patch:
        patch.setattr(Log, "add", while_the_rest_is_saved)
        assert len(stored()) == 1
    assert stored() == {path: truth(path) for path in asked.paths}


def test_it_remembers_its_options_from_any_folder_and_after_a_move(tmp_path, monkeypatch):
    given = fill_in(ida.label("out", 12).table, truth)
    key = ida.adapt("out", unknown=True).model.card.run_key
    monkeypatch.chdir(tmp_path)
    assert ida.adapt("home/out").model.card.run_key == key
    Path("home/out").rename("alone")
    assert ida.adapt("alone").model.card.run_key == key
    Path("home").rename("elsewhere")
    assert ida.adapt("alone").model.card.run_key == key
    assert sorted(stored("alone").values()) == sorted(given.values())
    Path("elsewhere/field.npz").unlink()
    with pytest.raises(DataError, match=r"field\.npz' is gone. The answers are kept"):
        ida.adapt("alone")
    assert len(stored("alone")) == 12


def test_a_mistake_changes_nothing_that_it_remembers():
    before = Path("out/project.json").read_text()
    with pytest.raises(DataError, match="does not exist"):
        ida.adapt("out", more_targets="nowhere")
    with pytest.raises(SettingsError, match="Unknown setting"):
        ida.adapt("lab.npz", "today.npz", "out", colour="red")
    with pytest.raises(SettingsError, match="is no project"):
        ida.adapt("lab.npz")
    assert Path("out/project.json").read_text() == before


def test_a_fifth_is_set_aside_and_checked_in_one_order():
    taught = set(ida.label("out", 300).paths)
    checks = [list(fill_in(ida.label("out", 40, check=True).table, truth)) for _ in range(2)]
    assert len(taught | {*checks[0], *checks[1]}) == 380
    assert len(ida.label("out", 300).paths) == 20
    assert len(ida.label("right", 400).paths) == 250
    shutil.rmtree("out")
    ida.adapt("lab.npz", "field.npz", "out", seed=3)
    assert ida.label("out", 40, check=True).paths == checks[0]
    assert len(ida.label("out", 400).paths) == 320


def test_a_check_answer_never_trains_even_when_it_is_handed_over():
    table = ida.label("out", 40, check=True).table
    fill_in(table, truth)
    before = ida.load("out").card.run_key
    done = ida.adapt("out", labels=table)
    assert done.model.card.run_key == before and done.measure.images == 40
    assert done.verdict == "likely-bad" and accuracy(done) == 50
    ida.answers("out", "answers.csv")
    assert {row["role"] for row in read_rows("answers.csv")} == {"check"}
    saved_again = Path("answers.csv").read_text().replace(",", ";").replace("role", "Role")
    Path("answers.csv").write_text(saved_again)
    other = ida.adapt("lab.npz", "field.npz", "other", labels="answers.csv", seed=3)
    assert other.model.card.run_key == before


def test_evaluate_counts_skips_and_replaces_the_estimate_in_the_outputs():
    table = ida.label("out", 40, check=True).table
    fill_in(table, lambda path: "" if truth(path) == "d" else truth(path))
    labels = [row["label"] for row in read_rows(table)]
    reached = max(number for number, label in enumerate(labels, 1) if label)
    skips = labels[:reached].count("")
    assert json.loads(Path("out/metrics.json").read_text())["verdict"] == "unsure"
    found = ida.evaluate("out")
    assert (found.images, found.skipped) == (reached - skips, skips) and skips
    metrics = json.loads(Path("out/metrics.json").read_text())
    assert (metrics["verdict"], metrics["target_accuracy"]) == ("likely-bad", found.accuracy)


def test_images_chosen_for_teaching_give_no_interval():
    fill_in(table := ida.label("out", 20).table, truth)
    assert ida.evaluate("out", table).interval is None


def test_a_new_batch_is_outside_the_measure_until_its_share_is_checked():
    grown = ida.adapt("right", more_targets="night.npz")
    assert (grown.measure.images, grown.measure.covers) == (150, ["field"])
    (due,) = grown.measure.due.values()
    assert 60 < due < 90 and f"--count {due} --check" in grown.next_step
    asked = ida.label("right", due, check=True)
    assert all("night" in path for path in fill_in(asked.table, lambda p: truth(p, "abcd")))
    found = ida.evaluate("right")
    assert (found.covers, found.due, found.skipped) == (["field", "night"], {}, 0)
    assert found.images >= 150


def test_none_of_these_teaches_the_model_to_say_so():
    fill_in(ida.label("out", 16).table, lambda p: truth(p, ["a", "b", "c", "unknown"]))
    ida.adapt("out")
    said = ida.load("out").predict(np.load("today.npz")["features"])
    assert said[300:].count("unknown") > 90 and said[:300].count("unknown") < 15


@pytest.mark.parametrize("line", ["adapt out", "predict out field.npz --out out/predictions.csv"])
def test_an_edited_output_is_kept_under_another_name(line, caplog):
    command(line), command(line)
    assert not Path("out/predictions-1.csv").exists()
    edited = Path("out/predictions.csv").read_text().replace(",a,", ",b,", 1)
    Path("out/predictions.csv").write_text(edited)
    command(line)
    assert Path("out/predictions-1.csv").read_text() == edited


def test_a_certificate_lasts_as_long_as_its_model():
    proof = json.loads(Path("right/certificate.json").read_text())
    assert (proof["max_error"], proof["confidence"], proof["errors"]) == (5, 95, 0)
    assert proof["model"] == ida.load("right").digest
    assert "guesses" in read_rows("right/predictions.csv")[0]
    assert "250 images without an answer" in command("certify right --max-error 0.5", exit_code=1)
    done = ida.adapt("right", register=True, name="right")
    assert ida.load(done.registered).policy.certificate == proof
    assert ida.evaluate("right").error_of_answered == 0
    fill_in(ida.label("right", 2).table, lambda path: truth(path, "abcd"))
    assert ida.adapt("right").model.policy.defer_below is None
    assert not Path("right/certificate.json").exists()
    with pytest.raises(DataError, match="takes at least"):
        ida.certify("out", 5)


def test_a_certificate_that_is_earned_while_it_adapts_stands_in_every_output(monkeypatch):
    locked = outputs.locked

    def after_another_proof(folder):
        monkeypatch.setattr(outputs, "locked", locked)
        assert ida.certify("right", 8).proven
        return locked(folder)

    monkeypatch.setattr(outputs, "locked", after_another_proof)
    assert ida.adapt("right").model.policy.certificate["max_error"] == 8
    assert "at most 8 %" in Path("right/report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(("answers", "is_suggested"), [(4, True), (16, False)])
def test_a_closer_look_that_did_not_pay_is_not_suggested_again(
    answers, is_suggested, draw_domain, tiny_siglip, monkeypatch, caplog
):
    caplog.set_level("INFO", "ida")
    monkeypatch.setattr("ida.training.attention_pooling.learn_queries", lambda *_: None)
    monkeypatch.setattr("ida.actions.adapt.track_fit", lambda *_: None)
    monkeypatch.setattr(Fitted, "suggests_thorough", True)
    files = sorted(draw_domain(Path("b"), 1, count=8).rglob("*.png"))
    labels = {file: file.parent.name for file in files[:answers]}
    ida.adapt(draw_domain(Path("a"), 0), files, "bars", weights=tiny_siglip, labels=labels)
    assert "A closer look" in caplog.text
    ida.adapt("bars", thorough=True)
    caplog.clear()
    ida.adapt("bars")
    assert ("A closer look" in caplog.text) == is_suggested


def test_a_proof_does_not_cover_a_new_batch_and_ends_when_its_own_is_retired():
    before = ida.load("right")
    done = ida.refresh("right", "night.npz")
    assert done.drift.drift and done.adaptation is None
    assert "its proof does not cover 'night'" in done.why[-2] and "checks due" in done.why[-1]
    assert ida.load("right").policy == before.policy
    assert before.policy.certificate["covers"] == ["field"]
    assert len(read_rows("right/predictions.csv")) == 800
    assert "and not <bdi>night" in Path("right/report.html").read_text(encoding="utf-8")

    done = ida.refresh("right", retire="field")
    assert "The certificate has ended." in done.why
    assert ida.load("right").policy.certificate is None
    assert not Path("right/certificate.json").exists()
    with pytest.raises(DataError, match="no check answers"):
        ida.evaluate("right")
    assert all("night" in path for path in ida.label("right", 20, check=True).paths)


def test_a_refresh_keeps_the_better_model_and_every_answer():
    first = fill_in(ida.label("out", 12).table, truth)
    checks = fill_in(ida.label("out", 60, check=True).table, truth)
    ida.adapt("out")
    right = {f"today.npz#{row}": truth(f"#{row}") for row in (5, 205)}
    done = ida.refresh("out", "today.npz", labels=right)
    assert not done.drift.drift and accuracy(done.adaptation) > 99
    assert "Kept the new model" in done.why[-2] and len(done.adaptation.predictions) == 800

    digest = ida.load("out").digest
    of_d = (f"{file}.npz#{row}" for file in ("field", "today") for row in range(300, 400))
    wrong = {path: "c" for path in of_d if path not in first | checks}
    done = ida.refresh("out", labels=wrong)
    assert done.adaptation is None and "Kept the current model" in done.why[0]
    assert ida.load("out").digest == digest and stored() == first | checks | right | wrong
