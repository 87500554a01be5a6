"""Ordinary data on which a measure could flatter, through the commands and on ResNet-18."""

import json
import shutil
from contextlib import chdir
from pathlib import Path

import pytest
from PIL import Image, ImageEnhance

import ida
from ida.errors import DataError
from tests.drawn import FIGURES, figure, scene, write_figures, write_image
from tests.projects import fill_in, write_rows
from tests.released.write_examples import command

pytestmark = pytest.mark.xdist_group("cases")
BACKBONE = "--backbone resnet18"
PARITY = ("even", "odd")


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("cases")):
        truth = write_figures()
        command(f"adapt src tgt --out base {BACKBONE} --register --name base")
    return folder, truth


@pytest.fixture
def truth(template, tmp_path, monkeypatch):
    """The target's classes, beside the project `base`, which gets them all right."""
    monkeypatch.chdir(shutil.copytree(template[0], tmp_path / "home", symlinks=True))
    return template[1]


@pytest.fixture
def _alone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def evaluation(arguments):
    command(f"evaluate {arguments} --out found.json")
    return json.loads(Path("found.json").read_text())


def strangers():
    return [(write_image(f"other/{number}.png", scene(number)), "unknown") for number in range(24)]


def test_repeated_rows_count_once(truth):
    write_rows("many.csv", list(truth.items())[::8] * 8)
    for arguments in ("base many.csv", "base many.csv many.csv"):
        found = evaluation(arguments)
        assert (found["images"], round(found["interval"][0], 1)) == (3, 29.2)
    assert "3 images" in command("promote base --check-set many.csv", exit_code=1)


def test_a_class_for_an_image_of_none_is_wrong(truth):
    write_rows("check.csv", [*truth.items(), *strangers()])
    found = evaluation("base check.csv")
    assert (found["images"], found["accuracy"]) == (48, 50)
    assert "50.0 %" in command("promote base --check-set check.csv", exit_code=1)


def test_every_check_set_counts(truth):
    write_rows("known.csv", truth.items()), write_rows("other.csv", strangers())
    printed = command("promote base --check-set other.csv --check-set known.csv", exit_code=1)
    assert "50.0 %" in printed and "48 images" in printed


@pytest.mark.usefixtures("_alone")
@pytest.mark.parametrize("answered_first", [True, False])
@pytest.mark.parametrize("keeps_ids", [True, False])
def test_no_answer_goes_to_the_images_of_another_card(answered_first, keeps_ids):
    def answer():
        given = fill_in("base/to-check.csv", truth.get)
        if not keeps_ids:
            write_rows("base/to-check.csv", given.items())

    truth = write_figures()
    command(f"adapt src tgt --out base {BACKBONE}")
    command("label base --count 12 --check")
    if answered_first:
        answer()
    Path("tgt").rename("first-card")
    for number, (path, name) in enumerate(truth.items()):
        write_image(path, figure(FIGURES[FIGURES.index(name) - 1], 200 + number))
    if not answered_first:
        answer()
    for labelled in (None, "base/to-check.csv"):
        with pytest.raises(DataError, match=r"no check answers|missing or was replaced"):
            ida.evaluate("base", labelled)
    assert ida.adapt("base").measure is None
    assert len(ida.answers("base")) == 12
    shutil.rmtree("tgt"), Path("first-card").rename("tgt")
    ida.adapt("base")
    assert (ida.evaluate("base").images, ida.evaluate("base").accuracy) == (12, 100)


@pytest.mark.usefixtures("_alone")
def test_a_frame_is_not_scored_where_its_clip_trained():
    for number in range(20):
        write_image(f"src/{PARITY[number % 2]}/{number}.png", scene(number))
    frames = [
        (write_image(f"tgt/{frame}-{clip}.png", scene(50 + clip, frame)), PARITY[clip % 2])
        for frame in range(4)
        for clip in range(10)
    ]
    command(f"adapt src tgt --out clips {BACKBONE} --labels {write_rows('a.csv', frames[:10])}")
    trained = {a.path[-5] for a in ida.answers("clips") if a.role == "train"}
    rest = [row for row in frames[10:] if row[0][-5] in trained]
    assert len(rest) >= 24
    with pytest.raises(DataError, match="near-duplicate"):
        ida.evaluate("clips", write_rows("rest.csv", rest))


def frames_of(number):
    return [scene(number, frame) for frame in range(4)]


def augmented(number):
    photo = scene(number)
    turned = photo.rotate(6, Image.Resampling.BILINEAR)
    brighter = ImageEnhance.Brightness(photo).enhance(1.15)
    mirrored = photo.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    return [photo, turned, brighter, mirrored, photo.crop((5, 5, 91, 91))]


@pytest.mark.usefixtures("_alone")
@pytest.mark.parametrize("copies_of", [frames_of, augmented])
def test_a_holdout_takes_twins_together(copies_of):
    for number in range(20):
        write_image(f"tgt/{number}.png", scene(50 + number))
        for index, image in enumerate(copies_of(number)):
            write_image(f"src/{PARITY[number % 2]}/{number}-{index}.png", image)
    done = ida.adapt("src", "tgt", backbone="resnet18", holdout=0.5)
    assert len(set(done.model.training_index.source_groups)) == 20
    assert done.metrics["holdout_accuracy"] <= 80 and done.metrics["source_accuracy"] == 100


def test_minus_one_can_be_a_class(truth):
    grades = dict(zip(FIGURES, ["-1", "0", "1"], strict=True))
    for name, grade in grades.items():
        shutil.copytree(f"src/{name}", f"graded/{grade}")
    write_rows("check.csv", [(path, grades[name]) for path, name in truth.items()])
    command(f"adapt graded tgt --out grades {BACKBONE}")
    found = evaluation("grades check.csv")
    assert (found["images"], found["skipped"], set(found["recall"])) == (24, 0, {"-1", "0", "1"})
