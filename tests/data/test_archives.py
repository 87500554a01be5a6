import io
import shutil
import tarfile
import tempfile
import zipfile
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ida.data.inputs import read_domain, read_images
from ida.data.layouts import archives
from ida.errors import DataError

QUICK = settings(max_examples=60, deadline=None, derandomize=True, database=None)
KINDS = st.sampled_from(["zip", "tar", "tar.gz"])
FILES = {"mug/a.jpg": b"a" * 600, "pen/b.jpg": b"b" * 700, "pen/c.jpg": b"c"}


@pytest.fixture(autouse=True)
def _in_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def packed(folder, kind, files, method=zipfile.ZIP_DEFLATED):
    archive = Path(folder) / f"set.{kind}"
    if kind == "zip":
        with zipfile.ZipFile(archive, "w", method) as zipped:
            for name, content in files.items():
                zipped.writestr(name, content)
        return archive
    with tarfile.open(archive, f"w:{kind[4:]}") as tarred:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tarred.addfile(member, io.BytesIO(content))
    return archive


def files_in(folder):
    files = filter(Path.is_file, folder.rglob("*"))
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "bztar", "xztar"])
def test_an_archive_is_the_domain_of_its_folder(tree, tmp_path, kind):
    folder = tree("photos", "mug/a.jpg", "猫/b.jpg")
    archive = shutil.make_archive("set.v2", kind, tmp_path, "photos")
    domain = read_domain(archive)
    assert (domain.name, domain.digest) == ("set.v2", read_domain(folder).digest)
    assert [s.path for s in read_images([archive]).samples] == [s.path for s in domain.samples]


def test_the_top_folder_is_no_class_and_a_changed_archive_is_read_again(tmp_path):
    files = {"photos/a.jpg": b"a", "__MACOSX/photos/._a.jpg": b""}
    assert read_domain(packed(tmp_path, "zip", files)).classes == ()
    files["photos/metadata.csv"] = b"file_name,label\na.jpg,mug"
    assert read_domain(packed(tmp_path, "zip", files)).classes == ("mug",)


def test_utf_8_names_that_a_zip_does_not_flag_are_kept(tmp_path):
    archive = packed(tmp_path, "zip", {"cafXX/a.jpg": b"a", "mug/b.jpg": b"b"})
    archive.write_bytes(archive.read_bytes().replace(b"XX", "é".encode()))
    assert read_domain(archive).classes == ("café", "mug")


def test_links_are_left_out_and_named(tree, tmp_path, notices):
    (tree("photos", "a.jpg") / "b.jpg").symlink_to("a.jpg")
    assert len(read_domain(shutil.make_archive("set", "tar", tmp_path, "photos"))) == 1
    assert "without 1 member ('photos/b.jpg')" in notices.text


@pytest.mark.parametrize("kind", ["zip", "tar.gz"])
@pytest.mark.parametrize(
    ("limit", "value", "files", "message"),
    [
        ("_ALWAYS_ALLOWED_BYTES", 9999, {"a.bin": bytes(2**20)}, "100 times its own size"),
        ("_MOST_BYTES", 1000, FILES, "unpacks to more than"),
        ("_MOST_MEMBERS", 2, FILES, "more than 2 members"),
        ("MOST_LEVELS", 32, {"a/" * 33 + "b.jpg": b""}, "more than 32 deep"),
    ],
)
def test_limits_leave_nothing_behind(tmp_path, monkeypatch, kind, limit, value, files, message):
    monkeypatch.setattr(archives, limit, value)
    with pytest.raises(DataError, match=message):
        read_domain(packed(tmp_path, kind, files))
    assert files_in(tmp_path / "data").keys() <= {"unpacked/.lock"}


def test_what_would_unpack_in_memory_is_refused(tmp_path):
    with pytest.raises(DataError, match="another method than Deflate"):
        read_domain(packed(tmp_path, "zip", FILES, zipfile.ZIP_BZIP2))
    with pytest.raises(DataError, match="damaged"):
        read_domain(packed(tmp_path, "tar.gz", {"a" * 2**21: b""}))


@QUICK
@given(
    kind=KINDS,
    files=st.dictionaries(
        st.lists(
            st.text("ab é猫", min_size=1, max_size=3).map("x{}x".format), min_size=1, max_size=3
        )
        .map("/".join)
        .map("{}.jpg".format),
        st.binary(max_size=600),
        min_size=1,
        max_size=4,
    ),
)
def test_any_archive_gives_back_its_files(kind, files):
    with tempfile.TemporaryDirectory() as folder:
        archives.unpack(packed(folder, kind, files), Path(folder, "out"))
        assert files_in(Path(folder, "out")) == files


@QUICK
@given(kind=KINDS, parts=st.lists(st.sampled_from(["../", "..\\", "./", "a/", "a\\"]), max_size=4))
def test_no_member_lands_outside_its_folder(kind, parts):
    with tempfile.TemporaryDirectory() as folder:
        archive = packed(folder, kind, {"".join(parts) + "x.jpg": b"x"})
        inside = Path(folder, "1/2/3/4/out")
        with suppress(DataError):
            archives.unpack(archive, inside)
        written = [file.is_relative_to(inside) for file in Path(folder).rglob("x.jpg")]
        assert written == ([] if ".." in "".join(parts) else [True])


@QUICK
@given(kind=KINDS, share=st.integers(0, 99))
def test_a_cut_archive_gives_everything_or_a_message(kind, share):
    with tempfile.TemporaryDirectory() as folder:
        archive = packed(folder, kind, FILES)
        whole = archive.read_bytes()
        archive.write_bytes(whole[: min(len(whole), 5000) * share // 100])
        try:
            archives.unpack(archive, Path(folder, "out"))
        except DataError as error:
            assert "damaged" in str(error)
        else:
            assert files_in(Path(folder, "out")) == FILES


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_empty_class_folders_survive_packing_and_land_in_the_workspace(tree, workspace, kind):
    (tree("photos", "mug/a.jpg") / "pen").mkdir()
    archive = shutil.make_archive("set", kind, ".", "photos")
    domain = read_domain(archive, names=True, workspace=workspace)
    assert (domain.classes, domain.declared) == (("mug", "pen"), ("pen",))
    assert Path(domain.samples[0].path).is_relative_to(workspace.root)
