import io
import multiprocessing
import shutil
import tarfile
import threading
import zipfile
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from ida.data.checks import validate
from ida.data.domain import pool
from ida.data.layouts.archives import unpack
from ida.errors import DataError
from ida.files import digest_of, file_digest
from ida.studies.datasets import catalog
from ida.studies.datasets.catalog import catalog_domain
from ida.studies.datasets.published import IMAGE_SETS, ImageSet, Source
from ida.workspace import Workspace

DSLR = "office31/dslr"
FILES = {"mug/a.jpg": np.random.default_rng(0).bytes(20_000), "pen/b.jpg": b"b"}


@pytest.fixture
def workspace(tmp_path):
    return Workspace(tmp_path / "workspace")


@pytest.fixture(autouse=True)
def no_real_sources(monkeypatch):
    monkeypatch.delenv("IDA_DATA_MIRROR", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(catalog, "_RETRIES", 0)
    for name, wanted in IMAGE_SETS.items():
        monkeypatch.setitem(IMAGE_SETS, name, replace(wanted, sources=()))


def tar_of(files, top=""):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w:gz", compresslevel=1) as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(top + name)
            if isinstance(content, str):
                member.type, member.linkname, content = tarfile.SYMTYPE, content, b""
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return stream.getvalue()


def zip_of(files, top=""):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, content in files.items():
            archive.writestr(top + name, content)
    return stream.getvalue()


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def fetched(workspace):
    catalog_domain(DSLR, workspace)
    folder = workspace.raw / DSLR / "images"
    return {f.relative_to(folder).as_posix(): f.read_bytes() for f in folder.glob("*/*")}


@pytest.fixture
def site(monkeypatch, tmp_path):
    """A local server whose `offer` makes its files the sources of a two-image dslr."""
    state = SimpleNamespace(bodies=(), requests=[], cuts=0)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = state.bodies[int(self.path[1:])]
            state.requests.append(self.path)
            if body is None:
                return self.send_error(404)
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[: 10_000 if len(state.requests) <= state.cuts else None])

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.handle_error = lambda *_: None
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    write_files(tmp_path / "truth", FILES)
    digest = digest_of([(name, file_digest(tmp_path / "truth" / name)) for name in FILES])

    def offer(*bodies):
        state.bodies, address = bodies, f"http://127.0.0.1:{server.server_port}"
        sources = tuple(Source("dslr.tgz", f"{address}/{i}") for i in range(len(bodies)))
        monkeypatch.setitem(IMAGE_SETS, "dslr", ImageSet(DSLR, 2, digest, sources))

    state.offer = offer
    yield state
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize(
    ("pack", "top"),
    [(tar_of, "./"), (tar_of, "repo/data/Office31/dslr/images/"), (zip_of, "dslr/")],
)
def test_bad_sources_are_passed_over_and_any_layout_is_taken(site, workspace, pack, top):
    site.offer(None, b"<html>Quota exceeded</html>", pack(FILES | {"read.me": b""}, top))
    assert fetched(workspace) == FILES
    assert fetched(workspace) == FILES
    assert site.requests == ["/0", "/1", "/2"]
    assert not list(workspace.root.rglob("*.tgz"))


def test_a_cut_transfer_is_tried_again_here_and_by_a_flow(site, workspace, monkeypatch):
    site.offer(tar_of(FILES), None)
    site.cuts = 3
    # The flows retry what is a ConnectionError.
    with pytest.raises(ConnectionError, match="IncompleteRead"):
        catalog_domain(DSLR, workspace)
    assert not (workspace.raw / DSLR).exists()
    monkeypatch.setattr(catalog, "_RETRIES", 1)
    assert fetched(workspace) == FILES
    assert site.requests == ["/0", "/1", "/0", "/0"]


def test_when_all_fail_each_cause_and_the_place_for_the_files_are_named(site, workspace):
    site.offer(None, b" <!DOCTYPE html>", tar_of(FILES)[:9000], tar_of(FILES | {"pen/b.jpg": b"x"}))
    causes = r"(?s)/0: 404.*/1: it is a web page.*/2: it is damaged.*/3: it does not hold"
    with pytest.raises(DataError, match=causes) as refusal:
        catalog_domain(DSLR, workspace)
    assert f"class folders in '{workspace.raw / DSLR}'" in str(refusal.value)
    assert not list(workspace.raw.iterdir())
    assert not isinstance(refusal.value, ConnectionError)


@pytest.mark.parametrize("pack", [tar_of, zip_of])
@pytest.mark.parametrize("name", ["../out.jpg", "a\\..\\..\\out.jpg", "{}/out.jpg"])
def test_unsafe_names_are_refused(site, workspace, tmp_path, pack, name):
    site.offer(pack({name.format(tmp_path): b"x"} | FILES))
    with pytest.raises(DataError, match="unsafe name"):
        catalog_domain(DSLR, workspace)
    assert not list(tmp_path.rglob("out.jpg"))


def test_links_in_an_archive_are_not_made(tmp_path):
    (tmp_path / "a.tgz").write_bytes(tar_of({"link": str(tmp_path), "link/out.jpg": b"x"}))
    unpack(tmp_path / "a.tgz", tmp_path / "in")
    assert (tmp_path / "in/link/out.jpg").is_file() and not (tmp_path / "out.jpg").exists()


@pytest.mark.parametrize("in_mirror", [True, False])
@pytest.mark.parametrize(
    "files",
    [{"dslr.tgz": tar_of(FILES)}, {f"mine/dslr/{name}": data for name, data in FILES.items()}],
    ids=["archive", "folder"],
)
def test_local_copies_come_before_downloads(
    site, workspace, tmp_path, monkeypatch, in_mirror, files
):
    site.offer(None)
    monkeypatch.setenv("IDA_DATA_MIRROR", str(tmp_path / "mirror"))
    place = tmp_path / "mirror" if in_mirror else workspace.raw
    write_files(place, files)
    assert fetched(workspace) == FILES
    assert not site.requests
    assert all((place / name).exists() for name in files)


def test_a_changed_copy_is_refused_and_kept(site, workspace):
    site.offer(tar_of(FILES))
    catalog_domain(DSLR, workspace)
    file = workspace.raw / DSLR / "images/pen/b.jpg"
    file.write_bytes(b"edited")
    with pytest.raises(DataError, match="other names or content"):
        catalog_domain(DSLR, workspace)
    file.unlink()
    with pytest.raises(DataError, match=r"should hold the 2 images .* but has 1"):
        catalog_domain(DSLR, workspace)
    assert file.parent.is_dir()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_two_processes_download_once(site, workspace):
    site.offer(tar_of(FILES))
    context = multiprocessing.get_context("fork")
    workers = [context.Process(target=catalog_domain, args=(DSLR, workspace)) for _ in range(2)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert [worker.exitcode for worker in workers] == [0, 0]
    assert len(site.requests) == 1


def test_an_unknown_reference_gets_the_nearest(workspace):
    with pytest.raises(DataError, match="Did you mean 'office31/webcam'"):
        catalog_domain("office31/webcams", workspace)


def test_digits_are_seeded_and_fill_the_frame_alike(workspace, tmp_path):
    for name, count in (("handwritten", 1797), ("printed", 1800)):
        domain = catalog_domain(f"digits/{name}", workspace)
        assert (domain.name, len(domain), domain.classes) == (name, count, tuple("0123456789"))
        assert len({s.digest for s in domain.samples}) == count
        pixels = np.array([Image.open(s.path) for s in domain.samples[::20]])
        assert pixels.shape[1:] == (16, 16)
        assert np.median(pixels[:, :, 0]) == 0
        assert (pixels.max(axis=2) > 64).sum(axis=1).mean() > 14
    assert catalog_domain("digits/printed", Workspace(tmp_path / "again")).digest == domain.digest


def test_the_real_office_sets_from_the_mirror_pass_validation(shared_data, workspace, monkeypatch):
    monkeypatch.setenv("IDA_DATA_MIRROR", str(shared_data))
    names = ("amazon", "caltech", "dslr", "webcam")
    ten = [catalog_domain(f"office-caltech10/{name}", workspace) for name in names]
    assert [len(domain) for domain in ten] == [958, 1123, 157, 295]
    assert {domain.classes for domain in ten} == {ten[0].classes}
    assert ten[1].classes[0] == "back_pack"
    amazon, webcam = (catalog_domain(f"office31/{n}", workspace) for n in ("amazon", "webcam"))
    assert set(ten[0].samples) < set(amazon.samples)
    (warning,) = validate(amazon, webcam, workspace)
    assert "71 duplicate images" in warning
    assert "'caltech' has 1 duplicate" in validate(ten[1], pool([ten[0], *ten[2:]]), workspace)[0]


def test_caltech_is_found_under_caltech_256s_folder_names(shared_data, workspace):
    for folder in (shared_data / "caltech10").iterdir():
        number = next(folder.iterdir()).name[:3]
        shutil.copytree(folder, workspace.raw / "256_ObjectCategories" / f"{number}.other-name")
    write_files(workspace.raw / "256_ObjectCategories", {"001.ak47/001_0001.jpg": b""})
    samples = catalog_domain("office-caltech10/caltech", workspace).samples
    assert sum(sample.label == "mug" for sample in samples) == 87


@pytest.mark.parametrize(
    ("name", "count"), [("Art", 2427), ("Clipart", 4365), ("Product", 4439), ("Real_World", 4357)]
)
def test_office_home_is_known_by_its_real_names(shared_data, workspace, name, count):
    lines = (shared_data / "lists" / "office-home" / f"{name}.txt").read_text().splitlines()
    files = {"/".join(line.split()[0].split("/")[-2:]): b"" for line in lines}
    # The published archive spells one of its folders 'Real World'.
    write_files(workspace.raw / "office-home" / ("Real World" if "_" in name else name), files)
    domain = catalog_domain(f"office-home/{name.lower()}", workspace)
    assert (domain.name, len(domain), len(domain.classes)) == (name.lower(), count, 65)
    folder = workspace.raw / "office-home" / name / "Drill"
    next(folder.iterdir()).rename(folder / "renamed.jpg")
    with pytest.raises(DataError, match="other names"):
        catalog_domain(f"office-home/{name.lower()}", workspace)
