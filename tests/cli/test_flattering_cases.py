"""Ordinary data on which a measure could flatter, through the commands and on ResNet-18."""

import csv
import json
import runpy
import shutil
from pathlib import Path

import pytest

import ida
from ida.errors import DataError
from tests.released.write_examples import command

pytestmark = pytest.mark.xdist_group("cases")
BACKBONE = "--backbone resnet18"


@pytest.fixture(scope="module")
def cases(shared_data):
    return runpy.run_path(str(shared_data.parent / "cases" / "evidence.py"))


@pytest.fixture(scope="module")
def template(cases, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("cases"))
        truth = dict(cases["shapes"](folder)[1])
        command(f"adapt src tgt --out base {BACKBONE} --register --name base")
    return folder, truth


@pytest.fixture
def case(cases, template, tmp_path, monkeypatch):
    """Writes a case beside `base`, or with `alone` into an empty folder."""

    def write(name, alone=False):
        home = tmp_path / "home"
        home.mkdir() if alone else shutil.copytree(template[0], home, symlinks=True)
        monkeypatch.chdir(home)
        cases[name](home)
        return template[1]

    return write


def evaluation(arguments):
    command(f"evaluate {arguments} --out found.json")
    return json.loads(Path("found.json").read_text())


def fill_in(table, truth):
    with open(table, newline="") as file:
        paths = [row["path"] for row in csv.DictReader(file)]
    Path(table).write_text("path,label\n" + "".join(f"{p},{truth[p]}\n" for p in paths))
    return paths


def test_repeated_rows_count_once(case):
    case("repeated_rows")
    for arguments in ("base many.csv", "base many.csv many.csv"):
        found = evaluation(arguments)
        assert (found["images"], round(found["interval"][0], 1)) == (3, 29.2)
    assert "3 images" in command("promote base --check-set many.csv", exit_code=1)


def test_a_class_for_an_image_of_none_is_wrong(case):
    case("none_of_these")
    found = evaluation("base check.csv")
    assert (found["images"], found["accuracy"]) == (48, 50)
    assert "50.0 %" in command("promote base --check-set check.csv", exit_code=1)


def test_every_check_set_counts(case):
    case("none_of_these")
    header, *lines = Path("check.csv").read_text().splitlines()
    for name, part in (("other.csv", lines[24:]), ("known.csv", lines[:24])):
        Path(name).write_text("\n".join([header, *part]))
    printed = command("promote base --check-set other.csv --check-set known.csv", exit_code=1)
    assert "50.0 %" in printed and "48 images" in printed


@pytest.mark.parametrize("answered_first", [True, False])
def test_no_answer_goes_to_the_images_of_another_card(case, caplog, answered_first):
    truth = case("replaced_images")
    command("label base --count 12 --check")
    asked = fill_in("base/to-check.csv", truth) if answered_first else None
    Path("tgt").rename("first-card"), Path("card2").rename("tgt")
    asked = asked or fill_in("base/to-check.csv", truth)
    for labelled in (None, "base/to-check.csv"):
        with pytest.raises(DataError, match=r"no check answers|missing or was replaced"):
            ida.evaluate("base", labelled)
    assert ida.adapt("base").measure is None
    assert len(ida.answers("base")) == 12
    shutil.rmtree("tgt"), Path("first-card").rename("tgt")
    ida.adapt("base")
    assert (ida.evaluate("base").images, ida.evaluate("base").accuracy) == (12, 100)


def test_a_frame_is_not_scored_where_its_clip_trained(case):
    case("frames_in_the_target", alone=True)
    command(f"adapt src tgt --out clips {BACKBONE} --labels first.csv")
    with pytest.raises(DataError, match="twin"):
        ida.evaluate("clips", "rest.csv")


@pytest.mark.parametrize("name", ["frames_in_the_source", "augmented_before_the_split"])
def test_a_holdout_takes_twins_together(case, name):
    case(name, alone=True)
    done = ida.adapt("src", "tgt", backbone="resnet18", holdout=0.5)
    assert len(set(done.model.seen.source_groups)) == 20
    assert done.metrics["holdout_accuracy"] <= 80 and done.metrics["source_accuracy"] == 100


def test_minus_one_can_be_a_class(case):
    case("grades_from_minus_one")
    command(f"adapt graded tgt --out grades {BACKBONE}")
    found = evaluation("grades check.csv")
    assert (found["images"], found["skipped"], set(found["recall"])) == (24, 0, {"-1", "0", "1"})
