import base64
import csv
import io

import numpy as np
import pytest
from PIL import Image

from ida.data.inputs import read_domain
from ida.files import file_digest
from ida.report import label_page
from ida.report.label_page import Item, Origin, write_label_page

GRADES = ["B", "B+", "B-", "</script>", "=1+1, or so", "<img src=x onerror=alert(1)>", "猫 قط"]


@pytest.fixture
def files(draw_domain, tmp_path):
    return sorted(draw_domain(tmp_path / "field", 0, count=4).glob("*/*.png"))


@pytest.fixture
def open_page(browser, tmp_path):
    """Writes the page, and opens it in a new tab."""

    def write_and_open(
        files, names=GRADES, check=False, folder=tmp_path, project="one", received=()
    ):
        items = [
            Item(str(file), file_digest(file), True, [(names[place % 3], 0.7), (names[3], 0.2)])
            for place, file in enumerate(files)
        ]
        classes = dict.fromkeys(names, files[:1])
        origin = Origin(project, {name: place for place, name in enumerate(names)}, received)
        write_label_page(folder / "p.html", "to.csv", items, classes, check, origin)
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: (faults.append("dialog"), dialog.dismiss()))
        page.goto((folder / "p.html").as_uri())
        return page

    with browser.new_context(offline=True) as context:
        faults = []
        yield write_and_open
        assert faults == []


def press(page, *keys):
    """As a person does: once the image shows."""
    for key in keys:
        page.wait_for_selector(".labeller[data-shown], .ending:visible")
        page.keyboard.type(key) if key.endswith("\n") else page.keyboard.press(key)


def downloaded(page, folder):
    with page.expect_download() as download:
        page.click("#save")
    assert download.value.suggested_filename == "to.csv"
    download.value.save_as(folder / "to.csv")
    return [sample.label for sample in read_domain(folder / "to.csv").samples]


def test_keys_and_names_give_a_table_that_reads_back(open_page, files, tmp_path):
    page = open_page(files)
    assert page.locator(".highlighted").inner_text().split() == ["1", "B", "70", "%"]
    # The guesses differ from image to image, and the keys do not.
    press(page, "2", "2", "0", "ArrowRight", "B-\n", "or so\n", "none\n")
    page.reload()
    assert page.inner_text("#progress") == "6 of 8 answered, 1 skipped"
    press(page, "Enter")
    labels = ["B+", "B+", "unknown", None, "B-", "=1+1, or so", "unknown", "B+"]
    assert downloaded(page, tmp_path) == labels
    with open(tmp_path / "to.csv", newline="", encoding="utf-8") as file:
        assert list(csv.reader(file))[6][1] == "'=1+1, or so"


def test_going_back_erases_nothing_and_a_change_is_no_longer_saved(open_page, files, tmp_path):
    page = open_page(files[:4])
    press(page, "1", "2", "3", *["ArrowLeft"] * 3, "ArrowRight")
    assert page.inner_text(".badge") == "Your answer: B+"
    assert downloaded(page, tmp_path) == ["B", "B+", "B-", None]
    assert page.inner_text("#saved").startswith("Look for to.csv among your downloads")
    press(page, "4")
    assert page.inner_text("#saved") == "1 answer not downloaded yet."
    assert downloaded(page, tmp_path) == ["B", "</script>", "B-", None]


def test_a_held_key_and_a_double_click_answer_once(open_page, files, tmp_path):
    page = open_page(files[:4])
    for _ in range(4):
        page.wait_for_selector(".labeller[data-shown]")
        page.keyboard.down("1")
    page.keyboard.up("1")
    page.locator(".choice").nth(2).dblclick(delay=30)
    assert downloaded(page, tmp_path) == ["B", "B-", None, None]


def test_a_new_class_takes_a_second_step_that_offers_near_names(open_page, files, tmp_path):
    page = open_page(files[:3], ["B", "zebra", "cat", "dog"])
    press(page, "B-\n", "Enter", "Escape", "zebar\n")
    assert page.locator("dialog .choice").all_inner_texts() == ["zebra"]
    page.click("dialog .choice")
    press(page, "okapi\n")
    page.click("text=Add the class >> nth=-1")
    press(page, "5")
    assert downloaded(page, tmp_path) == ["zebra", "okapi", "okapi"]


def test_digits_find_classes_that_are_numbers(open_page, files, tmp_path):
    press(few := open_page(files[:2], list("3210")), "0", "3")
    assert downloaded(few, tmp_path) == ["0", "3"]
    press(many := open_page(files[2:4], [str(n) for n in range(43)], project="b"), "12\n", "1\n")
    assert downloaded(many, tmp_path) == ["12", "1"]
    press(signed := open_page(files[4:6], ["-1", "0", "1", "2"], project="c"), "-1\n", "1\n")
    assert downloaded(signed, tmp_path) == ["-1", "1"]


def test_an_older_tab_and_a_later_page_lose_no_answer(open_page, files, tmp_path):
    older, newer = (open_page(files[:4], folder=tmp_path / "a") for _ in range(2))
    press(newer, "1", "2")
    older.wait_for_selector(".badge:has-text('Your answer: B')")
    press(older, "End", "3")
    (tmp_path / "a").rename(tmp_path / "moved")
    later = open_page(files[4:6], folder=tmp_path / "moved")
    press(later, "7")
    assert later.inner_text("#saved") == "4 answers not downloaded yet, 3 from an earlier page."
    assert downloaded(later, tmp_path) == ["猫 قط", None, "B", "B+", "B-"]
    assert downloaded(later, tmp_path) == ["猫 قط", None, "B", "B+", "B-"]


@pytest.mark.parametrize("check", [False, True])
def test_undo_by_key_and_by_button(open_page, files, tmp_path, check):
    page = open_page(files[:4], check=check)
    assert page.is_disabled("button:text-is('Undo')")
    press(page, "1", "2", "3", "Control+z")
    assert page.get_attribute(".labeller[data-shown]", "data-shown") == file_digest(files[2])
    press(page, "ArrowLeft", "4")
    assert downloaded(page, tmp_path) == ["B", "</script>", None, None]
    page.click("button:text-is('Undo')")
    assert downloaded(page, tmp_path) == ["B", "B+", None, None]


def test_a_new_project_in_the_same_folder_starts_empty(open_page, files, tmp_path):
    old = open_page(files[:3], ["cat", "dog", "eel", "fox"])
    press(old, "1", "okapi\n")
    old.click("text=Add the class >> nth=-1")
    new = open_page(files[:3], project="two")
    assert new.inner_text("#progress") == "0 of 3 answered"
    assert "okapi" not in new.inner_text("body") and downloaded(new, tmp_path) == [None] * 3


def test_answers_stay_until_the_project_has_them(open_page, files, tmp_path):
    """A page cannot know whether its download has succeeded."""
    press(page := open_page(files[:2]), "1", "2")
    downloaded(page, tmp_path)
    later = open_page(files[2:3], received=[file_digest(files[0])])
    assert downloaded(later, tmp_path) == [None, "B+"]


def test_the_download_is_one_tab_or_one_key_away(open_page, files):
    press(page := open_page(files[:2]), "1", "Tab")
    assert page.evaluate("document.activeElement.id") == "save"
    with page.expect_download():
        page.keyboard.press("Control+s")


def test_an_answer_does_not_follow_a_path_to_another_image(open_page, files, tmp_path):
    press(open_page(files[:2]), "1", "2")
    files[0].write_bytes(files[5].read_bytes())
    assert downloaded(open_page(files[:2]), tmp_path) == [None, "B+"]


def test_a_check_shows_no_guess_and_no_folder_and_adds_no_class(open_page, files):
    page = open_page(files, check=True)
    assert page.locator(".choice bdi").all_inner_texts() == GRADES
    press(page, "Enter", "zebra\n")
    assert page.inner_text("#progress") == "0 of 8 answered"
    assert not {"%", "field", "Add"} & set(page.inner_text("body").replace("/", " ").split())


def test_a_hairline_in_a_large_photo_can_be_zoomed_to(open_page, tmp_path):
    pixels = np.full((3000, 4000), 230, np.uint8)
    pixels[:, 2000] = 0
    Image.fromarray(pixels).save(tmp_path / "large.jpg", quality=95)
    page = open_page([tmp_path / "large.jpg"], check=True)
    press(page, *"+" * 6)
    shown = Image.open(io.BytesIO(page.locator(".frame").screenshot())).convert("L")
    row = np.asarray(shown)[shown.height // 2]
    assert row.min() < 40 and 1 <= (row < 128).sum() <= 6


def test_images_share_the_room_and_say_so(open_page, tmp_path, monkeypatch):
    monkeypatch.setattr(label_page, "ROOM", 20_000)
    noise = np.random.default_rng(0).integers(0, 256, (600, 800, 3), dtype=np.uint8)
    Image.fromarray(noise).save(tmp_path / "noise.png")
    page = open_page([tmp_path / "noise.png"])
    content = base64.b64decode(page.get_attribute(".frame img", "src").partition(",")[2])
    assert 10_000 < len(content) <= 20_000
    assert "Reduced to {} by {}".format(*Image.open(io.BytesIO(content)).size) in page.inner_text(
        ".caption"
    )


def test_an_unreadable_image_is_named_and_can_only_be_skipped(open_page, files, tmp_path, caplog):
    files[0].write_bytes(b"no image")
    page = open_page(files[:2])
    assert str(files[0]) in caplog.text and str(files[0]) in page.inner_text(".frame")
    press(page, "1", "ArrowRight", "2")
    assert page.inner_text("#progress") == "1 of 2 answered, 1 skipped"
