"""Labels that could be read in two ways are read rightly, or refused with the way to choose."""

from pathlib import Path

import pytest

from ida.data import inputs
from ida.data.inputs import match_domains, read_domain, read_images
from ida.data.layouts import tables
from ida.errors import DataError

ABC = ["a.jpg", "b.jpg", "c.jpg"]


def labels(domain):
    return [sample.label for sample in domain.samples]


def files(domain, folder):
    return [Path(sample.path).relative_to(folder).as_posix() for sample in domain.samples]


def table(folder, name, *lines):
    (folder / name).write_text("\n".join(lines))
    return folder / name


@pytest.fixture
def as_source(tree):
    target = read_domain(tree("flat", "t.jpg"))
    return lambda place: match_domains([read_domain(place)], [target])[0]


@pytest.fixture
def as_target(tree):
    def match(place, classes=("mug", "pen")):
        source = tree("source", *(f"{name}/s.jpg" for name in classes))
        return match_domains([read_domain(source)], [read_domain(place)])[1]

    return match


@pytest.mark.parametrize(
    "folders",
    [
        ["monday/mug", "monday/pen", "tuesday/mug", "tuesday/pen"],
        ["monday/cup", "monday/mug", "tuesday/mug", "tuesday/pen"],
        ["hard/mug", "train/mug", "train/pen"],
        ["a/airfield", "a/alley", "b/beach"],
        ["other/cup", "train/mug", "train/pen"],
    ],
)
def test_two_levels_that_could_be_the_classes_are_chosen_by_a_list(tree, as_source, folders):
    folder = tree("set", *(f"{name}/1.jpg" for name in folders))
    outer, inner = zip(*(name.split("/") for name in folders), strict=True)
    with pytest.raises(DataError, match=rf"'{outer[0]}'.*or.*'{inner[0]}'.*classes\.txt"):
        as_source(folder)
    for classes in (outer, inner):
        table(folder, "classes.txt", *classes)
        assert labels(as_source(folder)) == list(classes)


@pytest.mark.parametrize("form", ["{day}/{name}", "{name}/{day}", "{day}/{day}/{name}"])
def test_the_sources_classes_choose_a_targets_level(tree, as_target, form):
    places = [form.format(day=day, name=name) for day in ("mon", "tue") for name in ("mug", "pen")]
    target = as_target(tree("set", *(f"{place}/1.jpg" for place in places)))
    assert labels(target) == ["mug" if "mug" in s.path else "pen" for s in target.samples]


def test_days_and_cameras_are_an_unlabelled_target(tree, as_target):
    folder = tree("set", "mon/cam1/1.jpg", "mon/cam2/1.jpg", "tue/cam1/1.jpg")
    assert labels(as_target(folder)) == [None] * 3


@pytest.mark.parametrize("name", ["_unlabeled", "Unlabelled", "no_label", "unsorted/day1"])
@pytest.mark.parametrize("wrapper", [".", "labeled"])
def test_a_tools_folder_of_unlabelled_images_is_no_class(tree, name, wrapper):
    folder = tree("set", f"{wrapper}/ant/1.jpg", f"{wrapper}/bee/1.jpg", f"{name}/1.jpg")
    assert sorted(labels(read_domain(folder)), key=str) == [None, "ant", "bee"]


def test_masks_beside_their_images_are_no_samples(tree, notices):
    kept = ["mug/1.jpg", "mug/gas_mask.png", "pen/images/2.png"]
    folder = tree("set", *kept, "mug/1_mask.png", "mug/1_mask_1.png", "pen/masks/2.png")
    assert files(read_domain(folder), folder) == files(read_images([folder]), folder) == kept
    assert "without 3 masks" in notices.text
    assert len(read_domain(tree("faces", "masks/1.jpg", "no_masks/1.jpg"))) == 2


@pytest.mark.parametrize("pair", [("A", "a"), ("letter_B", "letter_b"), ("CO", "Co")])
def test_letters_that_differ_in_case_do_not_become_one_class(tree, as_source, pair):
    rows = (f"{path},{label}" for path, label in zip(ABC, [*pair, "z"], strict=True))
    with pytest.raises(DataError, match="'{}' and '{}' could be one class or two".format(*pair)):
        as_source(table(tree("set", *ABC), "a.csv", *rows))


@pytest.mark.parametrize("written", ["xxxx", "bbaa"])
def test_a_table_that_contradicts_the_class_folders_stops(tree, as_source, written):
    names = ["a/1.jpg", "a/2.jpg", "b/1.jpg", "b/2.jpg"]
    rows = map(",".join, zip(names, written, strict=True))
    file = table(tree("set", *names), "labels.csv", "path,label", *rows)
    with pytest.raises(DataError, match=r"could be the folders .*labels\.csv.*rename the table"):
        as_source(file.parent)


def test_a_target_with_two_known_readings_stops(tree, as_target):
    folder = tree("set", "mug/1.jpg", "pen/1.jpg")
    table(folder, "labels.csv", "path,label", "mug/1.jpg,pen", "pen/1.jpg,mug")
    with pytest.raises(DataError, match="could be the folders"):
        as_target(folder)


def test_minus_one_is_a_class_where_the_source_has_it(tree, as_source, as_target):
    file = table(tree("set", *ABC), "a.csv", "path,label", "a.jpg,-1", "b.jpg,0", "c.jpg,1")
    assert labels(as_target(file, ["0", "1"])) == [None, "0", "1"]
    assert labels(as_target(file, ["-1", "0", "1"])) == ["-1", "0", "1"]
    with pytest.raises(DataError, match=r"empty those cells.*write each 1 as \+1"):
        as_source(file)
    file.write_text(file.read_text().replace(",1", ",+1"))
    assert as_source(file).classes == ("-1", "0", "+1")


def test_a_lists_numbers_stay_where_they_are_the_sources_classes(tree, as_target):
    file = table(tree("set", "mon/a.jpg", "tue/b.jpg"), "a.txt", "mon/a.jpg 1", "tue/b.jpg 0")
    assert labels(as_target(file, ["0", "1"])) == ["1", "0"]


def test_written_labels_look_for_no_file(tmp_path):
    file = table(tmp_path, "a.csv", "path,label", "x\\a.jpg,-1", "b.jpg,NA", "b.jpg,mug", "c.jpg,")
    rest = [("b.jpg", None), ("b.jpg", "mug"), ("c.jpg", None)]
    assert tables.written_labels(file) == [("x/a.jpg", None), *rest]
    assert tables.written_labels(file, ["-1", "mug"]) == [("x/a.jpg", "-1"), *rest]


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("a.csv", ["image,id,annotator,choice", "a.jpg,0,1,mug", "b.jpg,1,1,pen", "c.jpg,2,1,mug"]),
        ("a.csv", ["path,x,y,class", "a.jpg,3,0,mug", "b.jpg,4,1,pen", "c.jpg,5,1,mug"]),
        ("a.csv", ["x,y", "a.jpg,mug", "b.jpg,pen", "c.jpg,mug"]),
        ("a.txt", ["0 a.jpg mug", "1 b.jpg pen", "2 c.jpg mug"]),
    ],
)
def test_the_label_is_told_from_other_columns(tree, name, lines):
    folder = tree("set", *ABC)
    domain = read_domain(table(folder, name, *lines))
    assert (files(domain, folder), labels(domain)) == (ABC, ["mug", "pen", "mug"])


@pytest.mark.parametrize(
    ("name", "header", "rests", "message"),
    [
        ("a.csv", "path,x,y,kind", [",3,0,mug", ",4,1,pen", ",5,1,mug"], "'x', 'y', 'kind'"),
        ("a.csv", "path,category,target", [",in,mug", ",in,pen", ",out,mug"], "or in 'target'"),
        ("a.csv", "file,mug,pen", [",0,1", ",1,1", ",1,0"], "line 3 marks 'mug', 'pen'"),
        ("a.tsv", "image\tchoice", ["\tmug", "\tpen", '\t{"choices": ["a", "b"]}'], "several"),
        ("a.txt", "", [" Boeing 737", " Boeing 747", " Dash 8", " Dash 8"], "column of its own"),
    ],
)
def test_unclear_labels_stop_a_source_but_no_prediction(
    tree, as_source, name, header, rests, message
):
    paths = [f"{number}.jpg" for number in range(len(rests))]
    file = table(tree("set", *paths), name, header, *map("".join, zip(paths, rests, strict=True)))
    with pytest.raises(DataError, match=message):
        as_source(file)
    assert [Path(path).name for path in inputs.image_paths([file])] == paths


def test_a_row_of_two_marks_among_the_images_stops(tree):
    file = table(tree("set", *ABC), "_classes.csv", "file,mug,pen", "a.jpg,0,1", "b.jpg,1,1")
    with pytest.raises(DataError, match="line 3 marks"):
        read_domain(file.parent)


def test_ids_that_lost_their_zeros_are_found_under_the_root_alone(tree):
    folder = tree("set", "tgt/0000.png", "tgt/0012.png", "other/0.png", "other/12.png")
    file = table(folder, "ids.csv", "id,label", "0,mug", "12,pen")
    assert files(read_domain(file, root=folder / "tgt"), folder) == ["tgt/0000.png", "tgt/0012.png"]
    with pytest.raises(DataError, match=r"any of .*other.*tgt"):
        read_domain(file)


@pytest.mark.parametrize(
    ("images", "paths", "root", "message"),
    [
        (["root/9.png", "other/1.png"], ["1"], "root", "None of the images"),
        (["root/1.png", "1.png"], ["1.png"], "root", "any of"),
        (["x/1.png", "x/2.png", "x/3.png", "y/1.png"], ["1", "2", "3"], None, "any of"),
        (["1.png", "01.png"], ["1"], None, "any of"),
        (["root/1.png"], ["/old/mug/1.png", "/old/pen/1.png"], "root", "None of the images"),
    ],
)
def test_a_name_is_never_resolved_by_a_guess(tree, images, paths, root, message):
    folder = tree("set", *images)
    with pytest.raises(DataError, match=message):
        read_domain(table(folder, "a.csv", "id", *paths), root=root and folder / root)
