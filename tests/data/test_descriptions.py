import pytest

from ida.data.descriptions import read_descriptions
from ida.errors import DataError
from ida.project.fitting.class_names import phrases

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
