from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import ida
from ida.data.classes import class_key
from ida.data.domain import Domain, Sample
from ida.data.inputs import from_arrays, match_domains
from ida.errors import DataError


def domain(*labels, name="d", width=2):
    return from_arrays(name, np.zeros((len(labels), width)), np.array(labels, object))


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("back_pack", "Backpack", True),
        ("Desk Lamp", "desk-lamp", True),
        ("type_1", "Type1", True),
        ("cafe\u0301", "CAFÉ", True),
        ("1", "1.00", True),
        ("007", "7", True),
        ("1.5", "15", False),
        ("-1", "1", False),
        ("B-", "B", False),
        ("1-12", "11-2", False),
    ],
)
def test_which_names_are_one_class(one, other, same):
    assert (class_key(one) == class_key(other)) == same


def test_classes_match_by_name_and_take_the_sources_spelling(notices):
    source, target = match_domains([domain("ant", "back_pack", "mug")], [domain("mug", "Backpack")])
    assert target.class_numbers(source.classes).tolist() == [2, 1]
    assert "'Backpack' as 'back_pack'" in notices.text
    assert "no samples labelled 'ant'" in notices.text


def test_numbers_match_and_sort_by_value():
    source, target = match_domains([domain(10, 2, -1)], [domain(2.0, 10.0)])
    assert source.classes == ("-1", "2", "10")
    assert target.class_numbers(source.classes).tolist() == [1, 2]


def test_sides_are_pooled_and_each_target_is_judged_alone(notices):
    sources = [domain("mug", name="a"), domain("Mug", "pen", None, name="b")]
    source, target = match_domains(sources, [domain("PEN"), domain("2024-05", "cam1", name="days")])
    assert (source.name, [s.label for s in source.samples]) == ("a+b", ["mug", "mug", "pen"])
    assert source.vectors.shape == (3, 2)
    assert [s.label for s in target.samples] == ["pen", None, None]
    assert "'days' is taken as unlabelled" in notices.text
    assert "for want of a class: 1 sample ('b#2')" in notices.text


@pytest.mark.parametrize(
    ("source", "target", "message"),
    [
        (domain("mug", "pen"), Domain("none", ()), "target 'none' is empty"),
        (domain("mug", "Mug"), domain("mug"), "only one class, 'mug'"),
        (domain(None, None), domain("mug"), "no class labels"),
        (
            domain("mug", "pen"),
            domain("mug", "pens"),
            "lacks: 'pens'. Is 'pens' the source's 'pen'",
        ),
        (domain("mug", "pen"), domain("mug", width=3), "vectors of 3 values"),
    ],
)
def test_mismatches_name_their_cause(source, target, message):
    with pytest.raises(DataError, match=message):
        match_domains([source], [target])


def numbered(folders, labels):
    """Numbered class folders, and a list of images that lie elsewhere."""
    in_folders = tuple(Sample(f"lab/{name}/a.png", "", str(name)) for name in folders)
    listed = tuple(Sample("field/a.png", "", str(label)) for label in labels)
    return Domain("lab", in_folders), Domain("field", listed)


@pytest.mark.parametrize("order", [1, -1])
def test_numbered_folders_beside_a_lists_numbers_get_a_warning(notices, order):
    source, target = numbered(range(11), range(11))[::order]
    match_domains([source], [target])
    assert "2 means the folder '10'" in notices.text


def test_folders_from_1_beside_numbers_from_0_get_the_warning_in_the_error():
    source, target = numbered([1, 2, 3], range(3))
    with pytest.raises(DataError, match=r"(?s)lacks: '0'.*0 means the folder '1'"):
        match_domains([source], [target])


def test_the_warning_about_numbers_stands_beside_the_accuracy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    generator, lines = np.random.default_rng(0), []
    for number in range(22):
        for file in (Path(f"lab/{number % 11}/{number}.png"), Path(f"field/i{number}.png")):
            file.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(generator.integers(0, 255, (32, 32, 3), np.uint8)).save(file)
        lines.append(f"{file} {number % 11}\n")
    Path("field.txt").write_text("".join(lines))
    done = ida.adapt("lab", "field.txt", "out", backbone="small-cnn", method="source", steps=2)
    assert "text order" in done.warnings[0]
    assert "text order" in Path("out/report.html").read_text()


def test_numbers_that_cannot_have_moved_get_no_warning(notices):
    folders, listed = numbered(range(11), range(11))
    for source, target in [
        numbered(range(10), range(10)),
        numbered([f"{n:02}" for n in range(11)], range(11)),
        numbered(range(1, 12), range(1, 12)),
        (folders, folders),
        (listed, listed),
    ]:
        match_domains([source], [target])
    assert "text order" not in notices.text
