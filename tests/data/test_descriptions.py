import pytest

from ida.data.checks import validate
from ida.data.descriptions import read_descriptions, table_of_names
from ida.data.inputs import from_arrays, match_domains, read_domain
from ida.encoders.text import phrases
from ida.errors import DataError

CLASSES = ("back_pack", "1")


@pytest.mark.parametrize(
    "text",
    [
        "back_pack,a bag, with straps\n1,one",
        '\ufeffMy classes\r\nclass;description\r\n\r\nBack Pack;"a bag, with straps";\r\n1.0;one',
        'Description,note,class\n"a\xa0bag,\nwith straps",seen,back_pack\none,,1',
        "back_pack\ta bag, with straps\n1\tone\n",
    ],
)
def test_a_table_reads_however_it_was_saved(text, tmp_path):
    (tmp_path / "names.csv").write_text(text, encoding="utf-8")
    found = read_descriptions(tmp_path / "names.csv", CLASSES)
    assert found == {"back_pack": "a bag, with straps", "1": "one"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,one\nbak_pack,bag", "Did you mean 'back_pack'"),
        ("bak_pack,bag\n1,one", "Did you mean 'back_pack'"),
        ("1,one\n1,uno", "twice"),
        ("cat,purrs", "describes none"),
    ],
)
def test_a_mistake_is_named(text, message, tmp_path):
    (tmp_path / "names.csv").write_text(text)
    with pytest.raises(DataError, match=message):
        read_descriptions(tmp_path / "names.csv", CLASSES)


def test_a_description_stands_in_for_the_name():
    assert phrases(["back_pack", "1"], {"1": "A digit."}, "in a shop") == [
        "a photo of a back pack, in a shop.",
        "a photo of a digit, in a shop.",
    ]


PLAIN = {"desk lamp": None, "mug": None}
DESCRIBED = {"desk lamp": None, "mug": "a cup, with a handle"}


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("a.csv", "class\ndesk lamp\nmug", PLAIN),
        ("a.csv", "Our classes;\r\n\r\nClass name;\r\ndesk lamp;\r\nmug;\r\n", PLAIN),
        ("a.txt", "# kitchen\ndesk lamp\nmug\nmug\n", PLAIN),
        ("a.txt", "desk lamp\nback pack", {"desk lamp": None, "back pack": None}),
        ("a.csv", "class\n30 km/h\nsmall, red", {"30 km/h": None, "small, red": None}),
        ("a.csv", "class,description\ndesk lamp\nmug,a cup, with a handle", DESCRIBED),
        ("a.csv", "name;description\ndesk lamp;\nmug;a cup, with a handle", DESCRIBED),
        ("a.csv", 'id,thing,description\n1,desk lamp,\n2,mug,"a cup, with a handle"', DESCRIBED),
        ("a.csv", "desk lamp\nmug,a cup, with a handle", DESCRIBED),
        # Tables of images, whether or not those can be found.
        ("a.csv", "path,label\nx/a.jpg,mug", None),
        ("a.csv", "id,class\n1,mug\n2,pen", None),
        ("a.csv", "name,label\ngone,mug\nlost,pen", None),
        ("a.csv", "id,class,description\na,mug,old\nb,pen,new", None),
        ("a.csv", "id,mug,pen\ngone,0,1\nlost,1,0", None),
        ("a.txt", "a mug\nb pen", None),
        ("a.txt", "img1 mug\nimg2 pen", None),
        ("a.csv", "gone,mug\nlost,mug", None),
    ],
)
def test_a_table_of_names_is_told_from_one_of_images(tree, name, text, expected):
    file = tree("set", "x/a.jpg", "x/b.jpg") / name
    file.write_text(text)
    assert table_of_names(file, None) == expected


def test_names_alone_are_a_source_for_images_and_for_vectors(tree, tmp_path, workspace):
    (tmp_path / "names.csv").write_text("class,description\nPen,writes\nmug,")
    names = read_domain(tmp_path / "names.csv", names=True)
    source, target = match_domains([names], [read_domain(tree("target", "pen/1.jpg"))])
    assert (len(source), source.classes, target.classes) == (0, ("Pen", "mug"), ("Pen",))
    assert source.descriptions == {"Pen": "writes"} and validate(source, target, workspace) == []
    rows = from_arrays("rows", [[0.0], [1.0]], ["pen", "pen"])
    source, _ = match_domains([rows, names], [rows])
    assert (source.declared, source.descriptions) == (("mug",), {"pen": "writes"})
    assert source.take([0]).classes == ("mug", "pen") and source.digest != rows.digest


@pytest.mark.parametrize(
    ("images", "empty", "expected"),
    [
        ([], ["images/mug", "images/pen"], ["mug", "pen"]),
        (["mug/2023/1.jpg"], ["pen"], ["pen"]),
        (["train/mug/1.jpg", "val/pen/1.jpg"], ["val/mug", "val/cup", "test"], ["cup"]),
        (["images/mug/1.jpg", "images/pen/1.jpg"], ["output/logs"], []),
        (["mug/1.jpg", "pen/1.jpg", "notes/a.txt"], ["New folder", "_unlabeled", "notes/old"], []),
    ],
)
def test_empty_class_folders_are_classes_of_a_source_alone(tree, images, empty, expected):
    folder = tree("set", *images)
    for name in empty:
        (folder / name).mkdir(parents=True)
        (folder / name / ".gitkeep").touch()
    assert list(read_domain(folder, names=True).declared) == expected
    assert not images or read_domain(folder).declared == ()


def test_an_empty_folder_beside_full_ones_gets_one_warning(tree, workspace):
    (tree("set", "mug/1.jpg", "mug/2.jpg") / "pen").mkdir()
    warnings = []
    sides = [read_domain(tree("set"), names=True)], [read_domain(tree("target", "1.jpg"))]
    source, target = match_domains(*sides, warn=warnings.append)
    (warning,) = warnings + validate(source, target, workspace)
    assert "no image of 'pen'" in warning and "remove its empty folder" in warning
