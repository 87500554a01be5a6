"""Layouts as other programs write them, and one that a contributor adds."""

from pathlib import Path

import pytest

from ida.data import layouts
from ida.data.inputs import image_paths, read_domain
from ida.errors import DataError
from tests.projects import write_rows


def labelled(domain, below):
    return {str(Path(one.path).relative_to(below)): one.label for one in domain.samples}


@pytest.mark.parametrize(
    "clutter", ["#recycle", "#snapshot", "@Recycle", "$Recycle.Bin", "lost+found"]
)
def test_what_a_drive_keeps_for_itself_is_no_class(tree, clutter):
    folder = tree("src", "mug/1.png", "pen/2.png", f"{clutter}/mug/3.png", f"pen/{clutter}/4.png")
    assert labelled(read_domain(folder), folder) == {"mug/1.png": "mug", "pen/2.png": "pen"}


SURVEY = {"north/may/1.jpg": "fox", "north/may/2.jpg": "owl", "south/may/1.jpg": "owl"}


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        (["RelativePath"], lambda site, month: [f"{site}\\{month}"]),
        (["camera"], lambda site, month: [f"{site}/{month}/"]),
        (["month", "site"], lambda site, month: [month, site]),
    ],
)
@pytest.mark.parametrize("lies_apart", [False, True])
def test_a_folder_may_have_columns_of_its_own(tree, tmp_path, header, cells, lies_apart):
    survey = tree("survey", *SURVEY)
    table, root = (tmp_path / "export.csv", survey) if lies_apart else (survey / "export.csv", None)
    rows = [
        (path[-5:], *cells(*path.split("/")[:2]), "false", name) for path, name in SURVEY.items()
    ]
    write_rows(table, rows, ["File", *header, "DeleteFlag", "Class"])
    assert labelled(read_domain(table, root=root), survey) == SURVEY
    assert list(image_paths([table], root)) == [str(survey / path) for path in SURVEY]


def test_one_cameras_folder_never_takes_the_labels_of_another(tree, tmp_path):
    survey = tree("far/away/and/below/survey", *SURVEY)
    rows = [(path[-5:], path[:-6], name) for path, name in SURVEY.items()]
    write_rows(tmp_path / "export.csv", rows, ["File", "RelativePath", "Class"])
    with pytest.raises(DataError, match="None of the images"):
        read_domain(tmp_path / "export.csv", root=survey / "north/may")


def test_a_column_of_folders_is_only_a_tag_where_the_names_suffice(tree):
    flat = tree("flat", "1.jpg", "2.jpg")
    write_rows(
        flat / "a.csv",
        [("1.jpg", "old", "fox"), ("2.jpg", "new", "owl")],
        ["file", "folder", "label"],
    )
    assert labelled(read_domain(flat / "a.csv"), flat) == {"1.jpg": "fox", "2.jpg": "owl"}


@pytest.mark.parametrize(
    "addresses",
    [
        ["/data/upload/1/1a2b3c4d-a-1.png", "/data/upload/1/00ff00ff-b_2.png"],
        ["http://localhost:8080/data/upload/7/1a2b3c4d-a-1.png", "upload/7/00ff00ff-b_2.png"],
        ["/data/local-files/?d=photos/a-1.png", "/data/local-files/?d=photos/more/b%20%282%29.png"],
    ],
)
def test_label_studios_addresses_lead_to_the_users_own_files(tree, tmp_path, addresses):
    photos = tree("photos", "a-1.png", "more/b (2).png")
    write_rows(
        tmp_path / "export.csv", zip(["fox", "owl"], addresses, strict=True), ["choice", "image"]
    )
    for root in (photos, None):
        found = labelled(read_domain(tmp_path / "export.csv", root=root), photos)
        assert found == {"a-1.png": "fox", "more/b (2).png": "owl"}


def test_two_uploads_of_one_name_are_told_apart_only_in_label_studios_folder(tree, tmp_path):
    uploads = {"upload/1/1a2b3c4d-a.png": "fox", "upload/1/00ff00ff-a.png": "owl"}
    media, photos = tree("media", *uploads), tree("photos", "a.png")
    write_rows(tmp_path / "export.csv", [(f"/data/{p}", name) for p, name in uploads.items()])
    assert labelled(read_domain(tmp_path / "export.csv", root=media), media) == uploads
    with pytest.raises(DataError, match="several uploads or files are called"):
        read_domain(tmp_path / "export.csv", root=photos)


def test_a_new_layout_is_one_file(tree, tmp_path, monkeypatch, example, request):
    (tmp_path / "sidecars.py").write_text(example("docs/design.md", "layout"))
    monkeypatch.setattr(layouts, "__path__", [*layouts.__path__, str(tmp_path)])
    layouts.layouts.cache_clear()
    request.addfinalizer(layouts.layouts.cache_clear)
    folder = tree("shard", "1.jpg", "2.jpg")
    (folder / "1.cls").write_text("fox\n")
    (folder / "2.cls").write_text("owl\n")
    assert labelled(read_domain(folder), folder) == {"1.jpg": "fox", "2.jpg": "owl"}
    assert list(image_paths([folder])) == [str(folder / "1.jpg"), str(folder / "2.jpg")]
