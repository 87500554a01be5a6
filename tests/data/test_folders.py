import os
import sys

import pytest
from PIL import Image

from ida.data.inputs import read_domain
from ida.errors import DataError


def labels(folder):
    return [sample.label for sample in read_domain(folder).samples]


def grid(outer, inner):
    return [f"{a}/{b}/1.jpg" for a in outer for b in inner]


@pytest.mark.parametrize(
    "splits",
    [
        ["seg_test", "seg_train"],
        ["seg_test/seg_test", "seg_train/seg_train"],
        ["TestSet", "trainingset"],
        ["fold1", "fold2"],
        ["final_test", "hard_cases", "my_train"],
    ],
)
def test_splits_under_names_of_their_own_are_pooled(tree, splits):
    assert labels(tree("set", *grid(splits, ["mug", "pen"]))) == ["mug", "pen"] * len(splits)


def test_flat_splits_are_no_classes(tree):
    assert labels(tree("set", "test_images/1.jpg", "train_images/1.jpg")) == [None, None]


@pytest.mark.parametrize(
    ("classes", "inner"),
    [
        (["test_tube", "train_station"], ["."]),
        (["batch1", "batch2"], ["."]),
        (["mug", "pen"], ["test", "train"]),
        (["bus", "train"], ["2023", "2024"]),
        (["extra_large", "extra_small"], ["2023-05", "2024-06-01"]),
    ],
)
def test_other_folders_stay_classes(tree, classes, inner):
    domain = read_domain(tree("set", *grid(classes, inner)))
    assert (list(domain.classes), domain.alternatives) == (classes, ())


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("metadata.csv", "file_name,label\na.jpg,pen\nb.jpg,mug"),
        ("_classes.csv", "filename, mug, pen\na.jpg, 0, 1\nb.jpg, 1, 0"),
        (
            "metadata.jsonl",
            '{"file_name":"a.jpg","label":"pen"}\n{"file_name":"b.jpg","label":"mug"}',
        ),
    ],
)
@pytest.mark.parametrize("place", [".", "train"])
def test_a_table_among_the_images_labels_them(tree, name, text, place):
    folder = tree("set", *(f"{place}/{stem}.jpg" for stem in "abc"))
    (folder / place / name).write_text(text)
    assert labels(folder) == ["pen", "mug", None]


@pytest.mark.parametrize(
    ("column", "written", "expected", "notice"),
    [
        ("label", "0011", "aabb", ""),
        ("text", "wxyz", "aabb", "read without labels"),
        ("label", "wxyz", "aabb", ""),
        ("label", "xyxy", "xyxy", "not from the folders"),
    ],
)
def test_class_folders_beside_a_table(tree, notices, column, written, expected, notice):
    names = ["a/1.jpg", "a/2.jpg", "b/1.jpg", "b/2.jpg"]
    folder = tree("set", *names)
    rows = [f"{name},{label}" for name, label in zip(names, written, strict=True)]
    (folder / "metadata.csv").write_text("\n".join([f"file_name,{column}", *rows]))
    assert labels(folder) == list(expected)
    assert notice in notices.text if notice else not notices.text


def test_another_table_is_named_and_not_read(tree, notices):
    folder = tree("set", "a.jpg")
    (folder / "predictions.csv").write_text("path,label\na.jpg,mug")
    assert labels(folder) == [None]
    assert "predictions.csv'. If a table holds the labels" in notices.text


def test_jpeg_2000_is_read_and_other_formats_are_counted(tree, notices):
    folder = tree("set", "a.cr2", "b.CR2", "IM0001", "notes.txt", "README")
    with pytest.raises(DataError, match=r"3 files .* \(2 \.cr2, 1 without an extension\)"):
        read_domain(folder)
    Image.new("L", (8, 8)).save(folder / "c.jp2")
    assert len(read_domain(folder)) == 1
    assert "'IM0001', 'a.cr2', 'b.CR2'" in notices.text


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_names_in_latin_1_become_text_that_can_be_saved(tree):
    folder = tree("set", "a/1.jpg", "b/1.jpg")
    (folder / "a").rename(folder / os.fsdecode(b"caf\xe9"))
    (folder / "b").rename(folder / os.fsdecode(b"caf\xe8"))
    domain = read_domain(folder.rename(folder.with_name(os.fsdecode(b"\xe9t\xe9"))))
    assert (domain.name, domain.classes) == (r"\xe9t\xe9", (r"caf\xe8", r"caf\xe9"))
    assert all(os.path.isfile(sample.path) for sample in domain.samples)


def test_links_that_double_are_refused(tree, tmp_path):
    below = tree("0", "a.jpg")
    for level in range(1, 9):
        folder = tmp_path / str(level)
        folder.mkdir()
        for name in "ab":
            (folder / name).symlink_to(below)
        below = folder
    assert len(read_domain(tmp_path / "6")) == 64
    with pytest.raises(DataError, match="more than 100 ways"):
        read_domain(below)


def test_folders_may_nest_32_deep(tree):
    folder = tree("set", "a/" * 33 + "1.jpg")
    assert len(read_domain(folder / "a")) == 1
    with pytest.raises(DataError, match="more than 32 deep"):
        read_domain(folder)
