"""The folders change under a project of images."""

import shutil
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from PIL.PngImagePlugin import PngInfo

import ida
from ida.actions.learning import Learner
from ida.project.project import Project
from ida.workspace import Workspace
from tests.drawn import write_figures
from tests.projects import delete_derived, fill_in, predicted, write_rows
from tests.released.write_examples import command

pytestmark = pytest.mark.xdist_group("cases")


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("pictures")):
        truth = write_figures("jpg")
        write_rows("answers.csv", list(truth.items())[::2])
        command("adapt src tgt --out p --backbone resnet18 --labels answers.csv")
        Path("p/.ida-homes.json").unlink()  # or a copy would find its pictures here
    return folder, truth


@pytest.fixture(autouse=True)
def truth(template, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(template[0], tmp_path / "home", symlinks=True))
    return template[1]


def answers():
    return {Path(a.path).stem: (a.label, a.role) for a in ida.answers("p")}


def test_a_source_folder_that_was_renamed_is_followed(truth, notices):
    for old, new in (("ball", "circle"), ("circle", "ball"), ("ball", "sphere")):
        Path("src", old).rename(f"src/{new}")
        notices.clear()
        command("adapt p --labels answers.csv")
        assert f"class '{old}' is now '{new}'" in notices.text
        assert predicted("p") == {path: name.replace("ball", new) for path, name in truth.items()}
        assert {label for label, _ in answers().values()} == {new, "box", "cone"}
    notices.clear()
    delete_derived("p")
    assert ida.adapt("p").model.classes == ("box", "cone", "sphere")
    assert "is now" not in notices.text and "alive" not in command("status p")


def test_source_folders_that_were_poured_into_a_new_one_merge():
    Path("src/ball").rename("src/solid")
    for file in Path("src/box").iterdir():
        file.rename(f"src/solid/{file.name}")
    Path("src/box").rmdir()
    assert ida.adapt("p").model.classes == ("cone", "solid")


def test_a_class_that_only_answers_keep_alive_is_named_once(notices):
    shutil.rmtree("src/cone")
    for _ in range(2):
        assert "cone" in ida.adapt("p").model.classes
    assert notices.text.count("Only answers keep the class 'cone' alive") == 1
    assert "ida classes p --add cone" in command("status p")
    command("classes p --add cone")
    assert "alive" not in command("status p")


def test_a_dropped_class_costs_no_other_its_images(truth):
    files = {file: file.read_bytes() for file in Path("src").rglob("*.png")}
    command("classes p --drop cone")
    said = predicted("p")
    assert set(said.values()) == {"ball", "box"} == set(ida.load("p").classes)
    assert all(said[path] == name for path, name in truth.items() if name != "cone")
    assert not ida.monitor("p", "tgt").drift
    command("classes p --add cone")
    assert predicted("p") == truth
    assert files == {file: file.read_bytes() for file in Path("src").rglob("*.png")}


def rated(file):
    exif = Image.Exif()
    exif[0x4746] = 5
    segment = b"\xff\xe1" + (len(exif.tobytes()) + 2).to_bytes(2) + exif.tobytes()
    content = file.read_bytes()
    file.write_bytes(content[:2] + segment + content[2:])


def converted(file):
    with Image.open(file) as image:
        image.save(file.with_suffix(".tif"))
    file.unlink()


@pytest.mark.parametrize("resave", [rated, converted])
@pytest.mark.parametrize("is_a_clone", [False, True])
def test_an_answer_follows_its_picture_into_another_file(resave, is_a_clone, truth, notices):
    table = ida.label("p", 6, check=True).table
    fill_in(table, truth.get)
    before, taught = answers(), len(ida.adapt("p").model.training_index.trained.nonzero()[0])
    if is_a_clone:
        delete_derived("p")
    for file in list(Path("tgt").iterdir()):
        resave(file)
    done = ida.adapt("p")
    assert "Missing" not in notices.text and done.measure.accuracy == 100
    assert {key: label for key, (label, _) in answers().items()} == {
        key: label for key, (label, _) in before.items()
    }
    if not is_a_clone:
        assert answers() == before and done.measure.skipped == 0
        assert len(done.model.training_index.trained.nonzero()[0]) == taught
    again = ida.label("p", 1, check=True)
    assert Path(again.paths[0]).stem not in before and "data:image" in again.page.read_text()


def test_a_retouched_picture_is_another(notices):
    with Image.open(file := Path("tgt/00.jpg")) as image:
        pixels = np.array(image)
    pixels[40, 40] ^= 1
    file.unlink()
    Image.fromarray(pixels).save("tgt/00.png")
    ida.adapt("p")
    assert "Missing, or replaced by another image: 1 image" in notices.text


def test_a_source_that_was_saved_anew_and_renamed_is_still_followed():
    (note := PngInfo()).add_text("Rating", "5")
    for file in Path("src/ball").rename("src/circle").iterdir():
        with Image.open(file) as image:
            image.load()
        image.save(file, pnginfo=note)
    assert ida.adapt("p").model.classes == ("box", "circle", "cone")


def test_descriptions_follow_a_rename_and_a_merge(tiny_siglip):
    rows = [("ball", "a bar"), ("box", "flat bars"), ("cone", "upright")]
    names = write_rows("names.csv", rows, ("class", "description"))
    ida.adapt("src", "tgt", "q", weights=tiny_siglip, names=names)
    ida.classes("q", rename={"ball": "solid", "box": "solid", "cone": "tip"})
    solid, tip = Learner(Project("q", Workspace())).latest().fitted.run.phrases
    assert "a bar, or flat bars" in solid and "upright" in tip
