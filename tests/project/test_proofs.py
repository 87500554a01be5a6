"""Ordinary habits after which no proof may stand, and others that a true proof must outlast."""

import json
from pathlib import Path

import numpy as np
import pytest

import ida
from ida.actions.learning import Learner
from ida.errors import DataError
from ida.project.project import Project
from ida.workspace import Workspace
from tests.projects import (
    animals,
    delete_derived,
    fill_in,
    history,
    predicted,
    read_rows,
    write_rows,
)
from tests.released.write_examples import command

pytestmark = pytest.mark.xdist_group("proofs")


@pytest.fixture
def start(tmp_path, monkeypatch):
    def started(**target):
        monkeypatch.chdir(tmp_path)
        animals("src", 160, 0, labelled=True)
        truth = animals("tgt", 1500, 1, **target)
        ida.adapt("src.npz", "tgt.npz", "p")
        return truth

    return started


def check(count, label):
    return fill_in(ida.label("p", count, check=True).table, label)


def is_proven_anywhere():
    said = [
        ida.status("p").certificate,
        ida.load("p").policy.certificate,
        Path("p/certificate.json").exists(),
        "<b>Proven." in Path("p/report.html").read_text(encoding="utf-8"),
    ]
    assert len(set(map(bool, said))) == 1
    return bool(said[0])


@pytest.mark.parametrize("way", ["deleted", "left empty", "left out of a copy"])
def test_hard_rows_that_get_no_answer_count_as_wrong(start, way):
    truth, said = start(misleading=0.15), predicted("p")
    blank = "" if way == "left empty" else None
    given = check(150, lambda path: truth[path] if truth[path] == said[path] else blank)
    if way == "left out of a copy":
        Path("p/to-check.csv").unlink()
        ida.adapt("p", labels=write_rows("mine.csv", given.items()))
    assert not ida.certify("p", 5).proven and not is_proven_anywhere()
    assert ida.evaluate("p").skipped > 15
    assert all(truth[path] != said[path] for path in ida.label("p", 10, check=True).paths)


def test_hard_images_that_are_deleted_count_as_wrong(
    draw_domain, tiny_siglip, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    draw_domain(Path("a"), 0), draw_domain(Path("b"), 1, count=30)
    ida.adapt("a", sorted(Path("b").rglob("*.png")), "p", weights=tiny_siglip)
    asked = ida.label("p", 20, check=True)
    fill_in(asked.table, lambda p: None if p in asked.paths[3:7] else Path(p).parent.name)
    for path in asked.paths[3:7]:
        Path(path).unlink()
    found = ida.adapt("p").measure
    assert found.skipped == 4 and "4 skipped" in ida.certify("p", 10).message


def test_answers_that_are_changed_to_agree_count_as_they_stood_until_another_agrees(start):
    truth, said = start(misleading=0.15), predicted("p")
    given = check(150, truth.get)
    assert not ida.certify("p", 5).proven
    before = ida.evaluate("p").accuracy
    fill_in("p/to-check.csv", said.get)
    assert not ida.certify("p", 5).proven and not is_proven_anywhere()
    assert ida.evaluate("p").accuracy == before < 90
    assert "Changed to the model's label" in command("status p")
    ida.adapt("p", labels={path: said[path] for path in given}, labeller="second")
    assert ida.evaluate("p").accuracy == 100


def test_a_slip_that_is_mended_before_any_guess_was_shown_counts(start):
    truth = start()
    first, *_ = check(40, lambda path: "ant")
    ida.answers("p")
    fill_in("p/to-check.csv", truth.get)
    assert ida.evaluate("p").accuracy == 100 and first not in command("status p")


def test_a_corrected_table_of_predictions_is_no_check(start):
    start(misleading=0.15)
    Path("edited.csv").write_text(Path("p/predictions.csv").read_text())
    assert ida.adapt("p", labels="edited.csv").measure is None
    assert len(ida.label("p", 30, check=True).paths) == 30


def test_a_proof_ends_when_its_careless_answers_are_put_right(start):
    truth = start(misleading=0.15)
    check(150, predicted("p").get)
    assert ida.certify("p", 5).proven and is_proven_anywhere()
    ida.adapt("p", register=True, name="zoo")
    fill_in("p/to-check.csv", truth.get)
    assert ida.evaluate("p").accuracy < 90 and not is_proven_anywhere()
    assert ida.load("p").policy.defer_below is not None
    assert "its proof has ended" in " ".join(ida.promote("zoo").why)


def test_a_burst_of_one_mistake_counts_for_each_of_its_frames(start):
    truth = start(burst=750)
    asked = check(200, truth.get)
    assert sum(int(path.rpartition("#")[2]) >= 1500 for path in asked) == 1
    proof, found = ida.certify("p", 5), ida.evaluate("p")
    assert found.readings["scenes"] > 99 and 60 < found.accuracy == found.readings["images"] < 73
    said = predicted("p")
    answered = [truth[path] == label for path, label in said.items() if label]
    assert not proof.proven or np.mean(answered) >= 0.95


@pytest.mark.parametrize("lacks", ["a class", "the hard images"])
def test_a_set_that_is_unlike_the_target_is_refused(start, lacks):
    start()
    rows = list(animals("easy", 600, 3).items())
    margins = ida.load("p").classify(np.load("easy.npz")["features"])[1].margin
    kept = [r[1] != "bee" for r in rows] if lacks == "a class" else margins > np.median(margins)
    table = write_rows("easy.csv", [row for row, stays in zip(rows, kept, strict=True) if stays])
    with pytest.raises(DataError, match=r"no random sample|easier than the target"):
        ida.certify("p", 5, check_set=table)
    proof = ida.certify("p", 5, check_set=write_rows("all.csv", rows))
    assert proof.certificate.sample == "given" and "your word" in proof.message


def test_a_table_that_stops_halfway_proves_and_goes_on_from_there(start):
    truth = start()
    asked = ida.label("p", 300, check=True)
    fill_in(asked.table, lambda path: truth[path] if path in asked.paths[:150] else "")
    assert ida.certify("p", 5).proven
    assert ida.label("p", 150, check=True).paths == asked.paths[150:]


def test_a_good_week_leaves_the_model_and_its_checks_extend_the_proof(start):
    truth = start() | animals("week", 200, 2)
    check(150, truth.get)
    proven = ida.certify("p", 5).certificate
    assert ida.refresh("p", "week.npz").adaptation is None
    status = ida.status("p")
    assert status.certificate["covers"] == ["tgt"] and 20 <= status.batches[1].due <= 26
    asked = fill_in(ida.label("p", check=True).table, truth.get)
    assert len(asked) == status.batches[1].due and all("week" in path for path in asked)
    assert ida.status("p").certificate["covers"] == ["tgt", "week"]
    delete_derived("p")
    model = ida.adapt("p").model
    assert (model.digest, model.policy.defer_below) == (proven.model, proven.threshold)
    assert model.policy.certificate["covers"] == ["tgt", "week"]


@pytest.mark.parametrize("size", [600, 100])
def test_a_bad_week_is_covered_by_nothing_and_then_refutes_the_proof(start, size):
    truth = start() | animals("week", size, 2, misleading=0.4)
    check(300, truth.get)
    assert ida.certify("p", 5).proven
    assert not ida.refresh("p", "week.npz").refuted
    assert "It covers 'tgt'; 'week' has" in ida.certify("p", 5).message
    assert ida.evaluate("p").covers == ["tgt"]
    fill_in(ida.label("p", check=True).table, truth.get)
    printed = command("evaluate p")
    assert "'week' refute the proof" in printed and "measurably worse" in printed
    assert not is_proven_anywhere() and not ida.certify("p", 5).proven
    assert ida.refresh("p").refuted
    assert not ida.refresh("p", retire="week").refuted and is_proven_anywhere()


def test_only_a_failed_attempt_makes_the_next_stricter(start):
    check(300, start(misleading=0.03).get)
    assert [ida.certify("p", error).certificate.attempt for error in (20, 15)] == [0, 0]
    assert not ida.certify("p", 2).proven and not ida.certify("p", 2).proven
    assert ida.certify("p", 14).certificate.attempt == 1


def test_a_certified_model_stays_on_a_tie_and_its_champion_on_a_weaker_proof(start):
    truth = start()
    check(150, truth.get)
    ida.certify("p", 5)
    digest = ida.adapt("p", register=True, name="zoo").model.digest
    assert ida.promote("zoo").outcome == "promoted"
    fill_in(ida.label("p", 4).table, truth.get)
    done = ida.refresh("p")
    assert done.adaptation is None and "`ida adapt p` takes the new model" in done.why[0]
    assert ida.load("p").digest == digest and is_proven_anywhere()
    for weaker in (None, 10):
        ida.adapt("p"), weaker and ida.certify("p", weaker)
        ida.adapt("p", register=True)
        assert "--drop-certificate" in command("promote zoo", exit_code=1)
    assert "Promoted" in command("promote zoo --drop-certificate")


def test_a_refresh_judges_a_certificate_of_another_engine_again(start):
    check(150, (start() | animals("week", 200, 2)).get)
    digest = ida.certify("p", 5).certificate.model
    for file in (Path("p/model/model.json"), *Path("p/log").iterdir()):
        file.write_text(file.read_text().replace(digest, "0" * 64))
    assert ida.load("p").policy.certificate is None
    ida.refresh("p", "week.npz")
    assert ida.load("p").policy.certificate["model"] == digest


def test_the_share_that_it_answers_is_that_of_new_images(tmp_path, monkeypatch):
    """With more values than images, a head is far surer of the images that it was fitted to."""
    monkeypatch.chdir(tmp_path)
    generator = np.random.default_rng(0)
    centres, labels = 0.16 * generator.normal(size=(3, 400)), np.arange(3000) % 3
    rows = centres[labels] + generator.normal(size=(3000, 400))
    np.savez("src", features=rows[:150], labels=labels[:150])
    np.savez("tgt", features=rows[150:600])
    ida.adapt("src.npz", "tgt.npz", "p")
    check(400, lambda path: str(int(path.rpartition("#")[2]) % 3))
    certificate = ida.certify("p", 6).certificate
    fitted_to = 100 * np.mean([bool(label) for label in predicted("p").values()])
    fresh = 100 * np.mean([bool(label) for label in ida.load("p").predict(rows[600:])])
    assert fitted_to - fresh > 8 > abs(certificate.answered - fresh)


@pytest.mark.parametrize(("size", "misleading", "proves"), [(900, 0.01, 5), (160, 0.12, None)])
def test_the_advice_can_be_followed_to_a_proof(tmp_path, monkeypatch, size, misleading, proves):
    monkeypatch.chdir(tmp_path)
    animals("src", 160, 0, labelled=True)
    truth = animals("tgt", size, 1, misleading=misleading)
    step = ida.adapt("src.npz", "tgt.npz", "p").next_step
    for _ in range(30):
        words = step.rpartition(": ida ")[2].split()
        if "--register" in words:
            break
        if words[0] == "label":
            asked = ida.label("p", int(words[3]), check="--check" in words)
            assert len(fill_in(asked.table, truth.get)) == int(words[3])
        else:
            command(" ".join(words))
        step = ida.status("p").next_step
    error = ida.load("p").policy.certificate["max_error"]
    assert error == proves if proves else error > 12
    assert all(attempt.certificate for attempt in history("p").attempts)


@pytest.fixture
def shops(tmp_path, monkeypatch):
    """The camera `old` misleads on a third of its images."""
    monkeypatch.chdir(tmp_path)
    animals("src", 160, 0, labelled=True)
    truth = animals("new", 900, 1) | animals("old", 300, 2, misleading=0.35)
    write_rows("tgt.csv", [(path, path[:3]) for path in truth], ("path", "Camera"))
    ida.adapt("src.npz", "tgt.csv", "p")
    check(200, truth.get)
    return truth


def test_slices_have_intervals_and_the_worst_is_named(shops):
    printed = command("evaluate p --by camera --out found.json")
    found = json.loads(Path("found.json").read_text())
    new, old = found["slices"]
    assert (new["name"], new["accuracy"], new["images"] + old["images"]) == ("new", 100, 200)
    assert old["interval"][0] < 65 < old["interval"][1] < 90 and found["worst"] == "old"
    assert "One camera is measurably worse than the others. old: " in printed
    assert f"ant: {found['recall']['ant']:.1f} % of {found['sizes']['ant']}" in printed
    assert "measurably worse</b>" in Path("p/report.html").read_text(encoding="utf-8")
    assert ida.evaluate("p", by="batch").worst is None
    with pytest.raises(ida.IdaError, match="Did you mean 'Camera'"):
        ida.evaluate("p", by="camra")


def test_counts_correct_the_models_bias_in_each_slice(shops):
    fill_in("p/to-check.csv", lambda path: "ant" if shops[path] == "bee" else shops[path])
    command("count p --by Camera --out counts.csv")
    rows = read_rows("counts.csv")
    assert list(rows[0]) == ["slice", "class", "images", "share", "low", "high"]
    for name, size in (("all", 1200), ("new", 900), ("old", 300)):
        own = {row["class"]: row for row in rows if row["slice"] == name}
        labels = [c.replace("bee", "ant") for p, c in shops.items() if name in ("all", p[:3])]
        assert sum(int(row["images"]) for row in own.values()) == pytest.approx(size, abs=2)
        for label, row in own.items():
            assert float(row["low"]) <= 100 * labels.count(label) / size <= float(row["high"])
        assert float(own["ant"]["share"]) > 40 and float(own["ant"]["low"]) > 30


@pytest.fixture
def taught(tmp_path, monkeypatch):
    """The classes of 400 rows, of which 30 have taught."""
    monkeypatch.chdir(tmp_path)
    animals("src", 160, 0, labelled=True)
    truth = animals("tgt", 400, 1, misleading=0.02)
    ida.adapt("src.npz", "tgt.npz", "p")
    fill_in(ida.label("p", 30).table, truth.get)
    ida.adapt("p")
    return truth


def test_checks_that_would_change_the_model_come_with_a_warning(taught, notices):
    before = ida.load("p").digest
    room = Project("p", Workspace()).state().draw.room
    check(room, taught.get)
    assert ida.status("p").answers == {"train": 30, "check": room}
    assert ida.load("p").digest == before and "new attempt" not in notices.text
    check(1, taught.get)
    assert "to certify it is a new attempt" in notices.text
    assert ida.status("p").answers["train"] < 30


def test_the_due_checks_of_a_small_batch_come_without_that_warning(taught, notices):
    check(Project("p", Workspace()).state().draw.room - 3, taught.get)
    truth = animals("week", 24, 2)
    ida.refresh("p", "week.npz")
    assert len(check(None, truth.get)) == 20
    assert ida.status("p").answers["train"] == 30 and "new attempt" not in notices.text


def test_the_advice_allows_for_the_attempt_that_its_checks_would_start(taught):
    check(200, taught.get)
    ida.evaluate("p")

    def next_attempt():
        learner = Learner(Project("p", Workspace()))
        return learner.prover(learner.in_use()).outlook(5)[1]

    assert next_attempt() == 0
    assert not ida.certify("p", 5).proven
    assert next_attempt() == 1


def test_a_change_of_classes_says_what_became_of_the_proof_and_the_champion(start, notices):
    check(120, start().get)
    assert ida.certify("p", 5).proven
    ida.adapt("p", register=True, name="zoo")
    ida.promote("zoo")
    ida.classes("p", rename={"dog": "hound"})
    assert "The proof of 5 % was judged again, and holds" in notices.text
    assert "The champion of 'zoo', version 1, is behind" in notices.text
