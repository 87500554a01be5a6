"""A project with `answers.sqlite` opens whole."""

import json
import shutil
import tarfile
from datetime import UTC, datetime
from pathlib import Path

import pytest

import ida
from ida.encoders.backbones import find_backbones
from ida.encoders.weights import store_frozen
from ida.project.events import Answered, Retracted
from tests.projects import delete_derived, fill_in, history, predicted, write_rows

pytestmark = pytest.mark.xdist_group("released")

STORED = Path(__file__).parent / "6159558"
EXPECTED = json.loads((STORED / "projects.json").read_text())


@pytest.fixture(autouse=True)
def _unpacked(tmp_path, monkeypatch):
    with tarfile.open(STORED / "projects.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    (backbone,) = find_backbones("resnet18")
    store_frozen(backbone, Path(f"pictures/model/{backbone.spec.digest}.safetensors"))


def truth_of(path):
    return ("ant", "bee", "cat")[int(path.rpartition("#")[2]) % 3]


@pytest.mark.parametrize("folder", ["rows", "pictures"])
def test_it_keeps_every_answer_with_its_history_and_the_order_of_the_checks(folder):
    expected, database = EXPECTED[folder], Path(folder, "answers.sqlite").read_bytes()
    assert sorted([a.path, a.label, a.role] for a in ida.answers(folder)) == sorted(
        expected["answers"]
    )
    stored = [e for e in history(folder).events if isinstance(e, Answered | Retracted)]
    for event, (image, label, time) in zip(stored, expected["history"], strict=False):
        assert (event.image, getattr(event, "name", "") or None) == (image, label)
        assert event.time == pytest.approx(time, abs=1e-3)
    assert len(stored) >= len(expected["history"])
    # Those that were asked about and have no answer come first, as they are offered again.
    again = {"rows": 1, "pictures": 5}[folder]
    assert ida.label(folder, again + 6, check=True).paths[again:] == expected["next_checks"]
    ida.adapt(folder)
    assert Path(folder, "answers.sqlite").read_bytes() == database
    assert not list(Path(folder).glob("predictions-*"))


def test_it_keeps_its_model_its_measure_its_attempts_and_its_certificate():
    certificate = EXPECTED["certificate"].items()
    assert ida.load("rows").policy.certificate.items() >= certificate
    # It is judged again, which also finds the share that it answers of new images.
    certificate = {key: value for key, value in certificate if key != "answered"}.items()
    assert ida.status("rows").certificate.items() >= certificate
    found = ida.evaluate("rows").model_dump()
    assert json.loads(json.dumps(found)).items() >= EXPECTED["measure"].items()
    assert [bool(attempt.certificate) for attempt in history("rows").attempts][:2] == [False, True]
    assert ida.adapt("rows").model.policy.certificate.items() >= certificate
    assert list(predicted("rows").values()) == EXPECTED["rows"]["labels"]
    delete_derived("rows")
    assert ida.adapt("rows").model.policy.certificate["max_error"] == 15
    assert ida.certify("rows", 20).certificate.attempt == 1


def test_its_proof_outlasts_a_first_refresh_and_its_champion_knows_it():
    shutil.copy("lab.npz", "june.npz")
    assert ida.refresh("rows", "june.npz").adaptation is None
    assert ida.load("rows").policy.certificate["max_error"] == 15
    fill_in(ida.label("rows", 2).table, truth_of)
    ida.adapt("rows", register=True)
    assert "check answers" in " ".join(ida.promote("shop").why)


def test_an_upgrade_in_two_copies_and_an_earlier_export_add_nothing_twice():
    shutil.copytree("rows", "copy")
    answers = ida.answers("rows")
    ida.answers("copy")
    shutil.copytree("copy/log", "rows/log", dirs_exist_ok=True)
    assert history("rows").events == history("copy").events

    def row(answer):
        time = datetime.fromtimestamp(answer.time, UTC).isoformat(timespec="seconds")
        return answer.path, answer.label, answer.role, time

    ida.adapt(
        "rows", labels=write_rows("old.csv", map(row, answers), ["path", "label", "role", "time"])
    )
    assert ida.answers("rows") == answers


def test_its_answers_are_kept_where_its_settings_were_lost():
    Path("rows/project.json").unlink()
    ida.adapt("lab.npz", ["field.npz", "week.npz"], "rows", seed=5)
    assert len(ida.answers("rows")) == len(EXPECTED["rows"]["answers"])
