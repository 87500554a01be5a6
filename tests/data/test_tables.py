import csv
import io
import json
import tempfile
import unicodedata
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ida.data.inputs import read_domain
from ida.data.spreadsheet import write_csv
from ida.errors import DataError

NAMES = ["x/a 1.jpg", "x/b,c.JPG", "x/é.png"]
PIECES = [*',;"\n\r\t\0 /1', "path", "label", "a.jpg", "id", "class"]
QUICK = settings(max_examples=60, deadline=None, derandomize=True, database=None)


def read(folder, name, text, **options):
    (folder / name).write_bytes(text.encode())
    domain = read_domain(folder / name, **options)
    return [(Path(s.path).relative_to(folder).as_posix(), s.label) for s in domain.samples]


@pytest.mark.parametrize(
    "text",
    [
        'path,label\nx/a 1.jpg,mug\n"x/b,c.JPG",pen\nx/é.png,1',
        "\ufeffPath;Label\r\nx\\a 1.jpg;mug\r\n;\r\nx\\b,c.JPG;pen\r\nx\\é.png;1.0\r\n",
        "Photos, May;;\n\nid;Class;File name\n1;mug;x/a 1.jpg\n2;pen;x/b,c.JPG\n3;1;x/é.png",
        "sep=;\nphoto;label\nx/a 1.jpg; mug \nx/b,c.JPG;pen\nphoto;label\nx/é.png;1",
        "shot\tcategory\nx/a 1.jpg\tmug\nx/b,c.JPG\tpen\nx/é.png\t1",
        "```csv\npath;label\nx/a 1.jpg;mug\nx/b,c.JPG;pen\nx/é.png;1\n```",
        "Your table:\n  ``` csv \npath;label\nx/a 1.jpg;mug\nx/b,c.JPG;pen\nx/é.png;1\n  ``` \n",
        "```csv;\npath;label\nx/a 1.jpg;mug\nx/b,c.JPG;pen\n```;\nx/é.png;1",
        "mug;x/a 1.jpg\npen;x/b,c.JPG\n1;x/é.png",
        unicodedata.normalize("NFD", "x/a 1.jpg;mug\nx/b,c.JPG;pen\nx/é.png;1"),
    ],
)
def test_tables_as_people_save_them(tree, text):
    assert read(tree("set", *NAMES), "a.csv", text) == list(
        zip(NAMES, ["mug", "pen", "1"], strict=True)
    )


@pytest.mark.parametrize(
    "text",
    [
        "x/a 1.jpg 0\nx/b,c.JPG 1\nx/é.png -1",
        "\ufeffMy list\r\n\r\nx\\a 1.jpg\t0\r\n# x/old.jpg 1\r\nx\\b,c.JPG  1.0 \r\nx\\é.png\r\n",
        "path\tlabel\tday\nx/a 1.jpg\t0\t3\nx/b,c.JPG\t1\t3\nx/é.png\t\t4",
    ],
)
def test_lists_as_people_save_them(tree, text):
    assert read(tree("set", *NAMES), "a.txt", text) == list(
        zip(NAMES, ["0", "1", None], strict=True)
    )


def test_a_path_in_the_only_column_may_hold_a_comma(tree):
    found = read(tree("set", *NAMES), "a.csv", "\n".join(["path", *NAMES]))
    assert [path for path, _ in found] == NAMES


def test_a_table_without_a_label_column_says_so(tree, notices):
    assert read(tree("set", *NAMES), "a.csv", "path,kind\nx/a 1.jpg,mug") == [(NAMES[0], None)]
    assert "'kind'" in notices.text


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "path,label\nx/é.png,mug\n,pen", "line 3 has no path"),
        ("a.csv", "path,label\nx/é.png,mug\nx/b,c.JPG,pen", "line 3 has more cells"),
        ("a.csv", "path,label,label\nx/é.png,mug,pen", "two columns named"),
        ("a.csv", "day,label\n1,mug", "no column of image paths"),
        ("a.csv", "id,label\n1,mug", "None of the images"),
        ("a.jsonl", '{"file": "x/é.png"}\n[1]', "line 2 is not a JSON object"),
        ("a.jsonl", '{"file": "x/é.png", "labels": [1, 2]}', "several values in the label"),
        ("a.txt", "x/é.png\tmug\tpen\nx/a 1.jpg\tmug", "at most one label"),
        ("a.txt", "x/é.png mug 1 2\nx/a 1.jpg 1 2", "at most one label"),
        ("a.csv", "file,a,b\nx/é.png,x,0\nx/é.png,0,1\nx/é.png,1,0", "line 2 has 'x' under 'a'"),
        ("a.csv", "x/é.png,mug,3", "no header"),
        ("a.csv", "path,label\n", "is empty"),
        ("a.csv", 'path,note\nx/é.png,"old\nx/a 1.jpg,new', "before 'old' that is never closed"),
        ("a.csv", "```\npath\nx/é.png\n```\nHope it helps!", "after the ``` .* 'Hope it helps!'"),
        ("a.txt", "x/é.png 0\nnonsense 1", "line 2: 'nonsense 1'"),
        ("a.txt", "x/é.png 0 3", "at most one label"),
        ("a.txt", "/far/away/x/é.png 0", "--root"),
    ],
)
def test_faults_name_their_cause(tree, name, text, message):
    with pytest.raises(DataError, match=message):
        read(tree("set", *NAMES), name, text)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "id,label\na,mug\nb.1,y\n003,mug"),
        ("a.csv", "Survey;\nid;breed\na;mug\nb.1;y\n003;mug"),
        ("a.csv", "id,image_id,label\n7,train\\a,mug\n8,train\\b.1,y\n9,train\\003,mug"),
        ("a.csv", "image,label\na.jpg,mug\nb.1.PNG,y\n003.jpg,mug"),
        ("a.csv", "image,mug,Y,pen\na,1.0,0.0,0.0\nb.1,0.0,1.0,0.0\n003,1.0,0.0,0.0"),
        ("a.csv", "id\tlabel\tnote\na\tmug\nb.1\ty\tx,y,z\n003\tmug"),
        ("a.txt", "# id class\na mug\nb.1 y\n003 mug"),
        ("a.txt", "id label\ntrain/a mug\ntrain/b.1 y\ntrain/003 mug"),
        ("a.jsonl", '{"id":"a","y":"mug"}\n\n{"y":["y"],"id":"b.1"}\n{"id":"003","y":"mug"}'),
    ],
)
def test_ids_and_bare_names_are_found_in_a_folder_beside(tree, name, text):
    files = ["train/a.jpg", "train/b.1.PNG", "train/003.jpg"]
    found = read(tree("set", *files, "test/c.jpg"), name, text)
    assert [(path, label.lower()) for path, label in found] == list(
        zip(files, ["mug", "y", "mug"], strict=True)
    )


def test_ids_in_two_folders_are_settled_by_name_or_root_or_refused(tree):
    folder = tree("set", "train/1.jpg", "train/2.jpg", "test_images/1.jpg", "test_images/2.jpg")
    text = "id,label\n1,mug\n2,pen"
    assert read(folder, "trainLabels.csv", text)[0] == ("train/1.jpg", "mug")
    assert read(folder, "test.csv", text)[0] == ("test_images/1.jpg", "mug")
    assert read(folder, "a.csv", text, root=folder / "train")[1] == ("train/2.jpg", "pen")
    with pytest.raises(DataError, match=r"any of .*test_images.*train.*--root"):
        read(folder, "a.csv", text)


def test_ids_may_be_spread_over_folders_and_a_missing_one_stays(tree):
    found = read(tree("set", "one/a.jpg", "two/x/b.jpg"), "a.csv", "id\na\nb\nc")
    assert [path for path, _ in found] == ["one/a.jpg", "two/x/b.jpg", "one/c"]


def test_an_id_with_two_images_is_refused(tree):
    with pytest.raises(DataError, match=r"any of 'a\.jpg', 'a\.png'"):
        read(tree("set", "a.jpg", "a.png"), "a.csv", "id,label\na,mug")


ABC = ["a.jpg", "b.jpg", "c.jpg"]


def labels_of(tree, name, header, *rests):
    lines = [path + rest for path, rest in zip(ABC, rests, strict=True)]
    return [label for _, label in read(tree("set", *ABC), name, "\n".join([header, *lines]))]


@pytest.mark.parametrize(
    ("header", "rests", "expected"),
    [
        ("filename, mug, pen", [", 0, 1", ", 1, 0", ", 0, 0"], ["pen", "mug", None]),
        ("file,age,mug,pen", [",5,False,True", ",1,TRUE,", ",0,1,0"], ["pen", "mug", "mug"]),
        ("file,mug,pen,Unlabeled", [",0,1,0", ",1,0,0", ",0,0,1"], ["pen", "mug", None]),
        ("file,count,mug,pen", [",1,0,1", ",2,1,0", ",0,0,0"], ["pen", "mug", None]),
        ("file,mug,pen", [",0.00,1.00", ",1.000e+00,0.000e+00", ",-0,0"], ["pen", "mug", None]),
        ("file,X,Y,Z", [",0,1,0", ",1,0,0", ",0,0,1"], ["Y", "X", "Z"]),
        ("file,label,checked", [",0,1", ",1,0", ",0,1"], ["0", "1", "0"]),
    ],
)
def test_one_hot_columns(tree, header, rests, expected):
    assert labels_of(tree, "a.csv", header, *rests) == expected


@pytest.mark.parametrize(
    ("last", "named"),
    [
        ("Total,2,2,1", "line 7 has '2' under 'mug'"),
        ("5.png,x,0,0", "line 7 has 'x' under 'mug'"),
        ("5.png,0,0,yes", "line 7 has 'yes' under 'cup'"),
    ],
)
def test_a_stray_cell_costs_no_class_in_silence(tree, last, named):
    rows = ["0.png,1,0,0", "1.png,0,1,0", "2.png,0,0,1", "3.png,1,0,0", "4.png,0,1,0", last]
    folder = tree("set", *(f"{number}.png" for number in range(6)))
    with pytest.raises(DataError, match=named):
        read(folder, "a.csv", "\n".join(["file,mug,pen,cup", *rows]))


def test_columns_of_small_counts_are_no_classes(tree):
    rows = [f"{n}.png,{count},{count}" for n, count in enumerate([1, 1, 0, 1, 0, 2])]
    folder = tree("set", *(f"{number}.png" for number in range(6)))
    found = read(folder, "a.csv", "\n".join(["file,people,faces", *rows]))
    assert [label for _, label in found] == [None] * 6


@pytest.mark.parametrize(("name", "header"), [("a.csv", "path,label"), ("a.txt", "")])
@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (["mug", "-1", "NA"], ["mug", None, None]),
        (["0", "-1.0", "#N/A"], ["0", None, None]),
        (["mug", "Unlabeled", "#REF!"], ["mug", None, None]),
        (["unknown", "", "none"], ["unknown", None, "none"]),
        (["1", "-1", "nan"], ["1", "-1", None]),
        (["-2", "-1", "0"], ["-2", "-1", "0"]),
    ],
)
def test_what_stands_for_no_label(tree, name, header, written, expected):
    assert labels_of(tree, name, header, *(f",{label}" for label in written)) == expected


def test_na_is_a_class_where_a_folder_has_that_name(tree):
    found = read(tree("set", "NA/a.jpg"), "a.csv", "path,label\nNA/a.jpg,NA")
    assert found == [("NA/a.jpg", "NA")]


@pytest.mark.parametrize(
    ("header", "rests", "expected"),
    [
        ("", ["\tmug\t0\t9", "\tdesk lamp\t1\t9", "\t\t2\t9"], ["mug", "desk lamp", None]),
        ("", [" mug 0 9", " desk lamp 1 9", " -1 2 9"], ["mug", "desk lamp", None]),
        ("", [",mug,0", ',"a, b",1', ",,2"], ["mug", "a, b", None]),
        ("", [",0,0,9,9,mug", ",0,1,9,9,pen", ",0,2,9,9,mug"], ["mug", "pen", "mug"]),
        ("", [" 3 train", " 4 test", " 3 train"], ["3", "4", "3"]),
        ("", ["\t0\tmug", "\t1\tpen", "\t0\tmug"], ["mug", "pen", "mug"]),
        ("path day label", [" 7 0", " 8 1", " 9 0"], ["0", "1", "0"]),
        ("", [" type 1", " type 2", " type 3"], ["type 1", "type 2", "type 3"]),
        ("", [" Audi 80", " Fiat 500", " Audi 80"], ["Audi 80", "Fiat 500", "Audi 80"]),
        ("", [" tench, Tinca", " mug", " pen"], ["tench, Tinca", "mug", "pen"]),
    ],
)
def test_lists_with_further_columns(tree, header, rests, expected):
    assert labels_of(tree, "a.txt", header, *rests) == expected


def test_a_list_may_count_its_lines_before_the_label(tree):
    found = read(tree("set", *ABC), "a.lst", "0\t4.0\ta.jpg\n1\t5.0\tb.jpg\n2\t4.0\tc.jpg")
    assert found == list(zip(ABC, "454", strict=True))


def test_among_columns_of_numbers_the_folders_point_to_the_label(tree):
    folder = tree("set", "mug/a.jpg", "mug/b.jpg", "pen/c.jpg")
    found = read(folder, "a.txt", "mug/a.jpg 5 0\nmug/b.jpg 6 0\npen/c.jpg 5 1")
    assert [label for _, label in found] == ["mug", "mug", "pen"]


@pytest.mark.parametrize("name", ["a.txt", "a.csv", "a.jsonl"])
@pytest.mark.parametrize("length", [5000, 200_000])
@pytest.mark.parametrize("form", ["{}.jpg,1", "a.jpg,{}"])
def test_a_long_line_is_refused_and_not_echoed(tree, name, length, form):
    with pytest.raises(DataError) as refusal:
        read(tree("set", "a.jpg"), name, form.format("1" * length))
    assert len(str(refusal.value)) < 600


def test_other_encodings_are_refused(tmp_path):
    (tmp_path / "a.csv").write_text("path\né.png", encoding="cp1252")
    with pytest.raises(DataError, match="Save it as UTF-8"):
        read_domain(tmp_path / "a.csv")


@pytest.mark.parametrize(
    "prefix", ["/data/old/", "D:\\old\\", "\\\\server\\share\\", "../old/", ""]
)
def test_root_replaces_the_prefix_and_folders_name_the_numbers(tree, prefix):
    folder = tree("set", "new/mug/a.jpg", "new/pen/a.jpg", "new/a.jpg")
    text = f"{prefix}mug/a.jpg 1\n{prefix}pen/a.jpg 0\n{prefix}pen/gone.jpg 0"
    expected = [("new/mug/a.jpg", "mug"), ("new/pen/a.jpg", "pen"), ("new/pen/gone.jpg", "pen")]
    assert read(folder, "a.txt", text, root=folder / "new") == expected


def test_root_does_not_redirect_paths_that_exist(tree):
    folder = tree("set", "source/mug/a.jpg", "target/mug/a.jpg")
    found = read(folder, "a.txt", "target/mug/a.jpg", root=folder / "source")
    assert found == [("target/mug/a.jpg", None)]


def test_a_written_table_reads_back(tree):
    folder = tree("set", "=a.jpg")
    write_csv(folder / "a.csv", ["path", "label", "confidence"], [["=a.jpg", "@home", 0.5]])
    (sample,) = read_domain(folder / "a.csv").samples
    assert (sample.path, sample.label) == (str(folder / "=a.jpg"), "@home")


def test_a_real_list_gives_the_same_domain_as_its_folder(shared_data):
    office = shared_data / "office31"
    listed = read_domain(shared_data / "lists" / "office31" / "webcam_list.txt", root=office)
    assert listed.digest == read_domain(office / "webcam").digest
    assert (len(listed), len(listed.classes)) == (795, 31)


def words(letters):
    return st.text(letters, max_size=5).map(lambda middle: f"a{middle}z")


def read_generated(name, text, rows):
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "x").mkdir()
        for path, _ in rows:
            (Path(folder) / path).touch()
        return read(Path(folder), name, text)


@QUICK
@given(
    rows=st.lists(
        st.tuples(words("b ,;\"'猫").map("x/{}.jpg".format), words("b ,;\"'猫")),
        min_size=1,
        max_size=5,
    ),
    delimiter=st.sampled_from(",;\t"),
    newline=st.sampled_from(["\n", "\r\n"]),
    above=st.sampled_from([[], [["Survey, 2024"]], [["Survey", ""], ["", ""]]]),
    order=st.sampled_from([1, -1]),
    mark=st.sampled_from(["", "\ufeff"]),
)
def test_any_table_gives_back_its_rows(rows, delimiter, newline, above, order, mark):
    text = io.StringIO()
    body = [row[::order] for row in [("path", "label"), *rows]]
    csv.writer(text, delimiter=delimiter, lineterminator=newline).writerows([*above, *body, []])
    assert read_generated("a.csv", mark + text.getvalue(), rows) == rows


@QUICK
@given(
    rows=st.lists(
        st.tuples(words("b1 ,#猫").map("x/{}.jpg".format), words("b1 _猫")), min_size=1, max_size=5
    ),
    gap=st.sampled_from([" ", "\t", "   "]),
    newline=st.sampled_from(["\n", "\r\n", " \n\n"]),
    slash=st.sampled_from("/\\"),
)
def test_any_list_gives_back_its_lines(rows, gap, newline, slash):
    text = newline.join(path.replace("/", slash) + gap + label for path, label in rows)
    assert read_generated("a.txt", text, rows) == rows


@QUICK
@given(
    text=st.lists(st.sampled_from(PIECES)).map("".join),
    name=st.sampled_from(["a.csv", "a.txt", "a.jsonl"]),
)
def test_any_text_gives_a_domain_or_a_message(text, name):
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "a.jpg").touch()
        (Path(folder) / name).write_text(text)
        try:
            domain = read_domain(f"{folder}/{name}", names=True)
            assert domain.declared or any(Path(s.path).name == "a.jpg" for s in domain.samples)
        except DataError as error:
            assert name in str(error)


LABELLED = st.dictionaries(
    words("b1._猫"), st.sampled_from(["mug", "desk lamp", "猫", None]), min_size=1, max_size=6
)


def rows_of(labels):
    return [(f"x/{stem}.jpg", label) for stem, label in labels.items()]


@QUICK
@given(
    labels=LABELLED,
    path=st.sampled_from(["x/{}.jpg", "x\\{}.jpg", ".\\x\\{}", "{}.jpg", "{}"]),
    form=st.sampled_from(["column", "one-hot", "json"]),
    missing=st.sampled_from(["", "NA", "-1", "NaN"]),
    delimiter=st.sampled_from(",;\t"),
)
def test_every_form_of_table_gives_the_same_rows(labels, path, form, missing, delimiter):
    classes = ["mug", "desk lamp", "猫"] if form == "one-hot" else []
    header = ["file_name", *(classes or ["label"]), "width"]
    body = [
        [path.format(stem), *([int(label == c) for c in classes] or [label or missing]), 64]
        for stem, label in labels.items()
    ]
    text = io.StringIO()
    if form == "json":
        text.writelines(json.dumps(dict(zip(header, row, strict=True))) + "\n" for row in body)
    else:
        csv.writer(text, delimiter=delimiter).writerows([header, *body])
    name = "a.jsonl" if form == "json" else "a.csv"
    assert read_generated(name, text.getvalue(), rows_of(labels)) == rows_of(labels)


@QUICK
@given(
    labels=LABELLED,
    path=st.sampled_from(["x/{}.jpg", "x\\{}", "{}"]),
    gap=st.sampled_from(" \t,;"),
    missing=st.sampled_from(["NA", "-1"]),
    box=st.lists(st.integers(0, 300).map(str), min_size=2, max_size=4) | st.just([]),
)
def test_columns_after_the_label_change_nothing(labels, path, gap, missing, box):
    # Nothing but numbers on every line is ambiguous.
    labels = {"first": "mug", **labels}
    lines = (gap.join([path.format(s), label or missing, *box]) for s, label in labels.items())
    assert read_generated("a.txt", "\n".join(lines), rows_of(labels)) == rows_of(labels)
