import csv

import pytest

from ida.data.inputs import read_domain
from ida.report.label_page import Item, write_label_page


@pytest.fixture
def labelling(browser, draw_domain, odd_classes, tmp_path):
    files = sorted(draw_domain(tmp_path / "field", 0, count=3).glob("*/*.png"))
    names = [*odd_classes, "</script>", "=1+1, or so", *(f"class_{n}" for n in range(300))]

    def open_page(check=False):
        suggestions = [] if check else [(2, 0.7), (0, 0.2)]
        items = [Item(str(file), file, suggestions) for file in files]
        write_label_page(
            tmp_path / "p.html", "to.csv", items, dict.fromkeys(names, files[:1]), check
        )
        page.goto((tmp_path / "p.html").as_uri())
        return page

    with browser.new_context(offline=True) as context:
        page, faults = context.new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: (faults.append("dialog"), dialog.dismiss()))
        yield open_page
        assert faults == []


def test_keys_typing_undo_and_a_reload_give_a_table_that_reads_back(labelling, tmp_path):
    page = labelling()
    assert page.locator(".choice").first.inner_text().split() == ["1", "</script>", "70", "%"]
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    for key in ("1", "0", "ArrowRight", "2", "ArrowLeft"):
        page.keyboard.press(key)
    page.keyboard.type("class 217\n")
    page.reload()
    assert page.inner_text("#progress") == "Image 5 of 6; 3 labelled"
    page.keyboard.type("or so\n")
    page.keyboard.type("zebra\n")
    assert page.inner_text("#progress") == "Done: 5 of 6 labelled"
    with page.expect_download() as download:
        page.click("#save")
    assert download.value.suggested_filename == "to.csv"
    download.value.save_as(tmp_path / "to.csv")
    labels = [sample.label for sample in read_domain(tmp_path / "to.csv").samples]
    assert labels == ["</script>", "unknown", None, "class_217", "=1+1, or so", "zebra"]
    with open(tmp_path / "to.csv", newline="", encoding="utf-8") as file:
        assert list(csv.reader(file))[5][1] == "'=1+1, or so"


def test_a_check_shows_no_prediction_and_no_folder(labelling, odd_classes):
    page = labelling(check=True)
    assert page.locator(".choice bdi").first.inner_text() == odd_classes[0]
    assert "%" not in page.inner_text("#choices") and "field" not in page.inner_text("body")
