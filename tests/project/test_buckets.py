"""Images and outputs in a bucket, on a real S3 server."""

import io
import logging
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import ida
from benchmarks import bucket as servers
from ida import storage
from ida.data.inputs import read_domain
from ida.errors import DataError, SettingsError
from ida.project.project import Project
from ida.web.app.pictures import picture
from ida.workspace import Workspace
from tests.drawn import figure, write_figures
from tests.projects import fill_in, history, predicted, read_rows
from tests.released.write_examples import command

pytestmark = [
    pytest.mark.xdist_group("bucket"),
    pytest.mark.skipif(not servers.has_server(), reason="there is no `weed` (SeaweedFS) on PATH"),
]


@pytest.fixture(scope="module")
def port(tmp_path_factory):
    with servers.s3_server(tmp_path_factory.mktemp("s3")) as port:
        yield port


def use(monkeypatch, variables):
    import s3fs

    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    storage._file_system.cache_clear()
    s3fs.S3FileSystem.clear_instance_cache()


class Bucket:
    def __init__(self, port, name):
        self.files, self.relay = servers.client(port), servers.Relay(port)
        self.home = f"s3://{servers.BUCKET}/{name}"

    def upload(self, *folders):
        for file in (f for folder in folders for f in Path(folder).rglob("*") if f.is_file()):
            self.put(file, file.read_bytes())

    def put(self, name, content):
        self.files.pipe_file(f"{self.home}/{name}", content)

    def get(self, name):
        return self.files.cat_file(f"{self.home}/{name}")

    def downloads(self):
        """Of images, since it was last asked."""
        requests, self.relay.requests = self.relay.requests, []
        return [line for line in requests if line.startswith("GET") and ".png HTTP" in line]


@pytest.fixture
def bucket(port, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bucket = Bucket(port, tmp_path.name)
    use(monkeypatch, servers.environment(bucket.relay.port))
    bucket.truth = write_figures()
    bucket.upload("src", "tgt")
    yield bucket
    bucket.relay.close()


@pytest.fixture
def tiny(tiny_siglip):
    return {"backbone": "siglip2", "weights": tiny_siglip, "precision": "float32"}


def png(image):
    image.save(content := io.BytesIO(), "PNG")
    return content.getvalue()


def test_a_project_in_a_bucket_is_that_on_a_disk_and_reads_only_what_changed(bucket, tiny):
    source, target = f"{bucket.home}/src", f"{bucket.home}/tgt/"
    remote = ida.adapt(source, target, "remote", **tiny)
    local = ida.adapt("src", "tgt", "local", **tiny)
    assert remote.model.card.run_key == local.model.card.run_key
    assert predicted("remote") == {f"{bucket.home}/{p}": c for p, c in predicted("local").items()}

    bucket.put("tgt/new.png", png(figure("box", 500)))
    bucket.put("tgt/00.png", png(figure("cone", 501)))
    bucket.downloads()
    command(f"predict remote {target} --out {bucket.home}/out/rows.parquet --details")
    # Once to check it, and once to embed it.
    names = sorted(line.split()[1].rpartition("/")[2] for line in bucket.downloads())
    assert names == ["00.png", "00.png", "new.png", "new.png"]
    command("adapt remote")
    command(f"predict remote {target} --out {bucket.home}/out/rows.parquet --details")
    rows = pd.read_parquet(io.BytesIO(bucket.get("out/rows.parquet")))
    assert dict(zip(rows["path"], rows["label"], strict=True)) == predicted("remote")
    assert np.allclose(rows[["p:ball", "p:box", "p:cone"]].max(axis=1), rows["confidence"])


def test_its_images_are_shown_answered_and_kept_when_their_batch_goes(bucket, tiny):
    ida.adapt("src", f"{bucket.home}/tgt", "out", **tiny)
    sample = read_domain(f"{bucket.home}/tgt").samples[0]
    shown = Image.open(io.BytesIO(picture(sample, "screen")[0]))
    assert np.array_equal(shown, Image.open("tgt/00.png"))
    command("label out --count 5")
    fill_in("out/to-label.csv", lambda path: bucket.truth[path.removeprefix(f"{bucket.home}/")])
    for number in range(12):
        bucket.put(f"week/{number}.png", png(figure("ball", 600 + number)))
    command(f"refresh out {bucket.home}/week --tag site=north")
    assert len(history("out").settled) == 5
    assert "data:image" in Path("out/report.html").read_text()
    command(f"answers out --out {bucket.home}/answers.csv")
    assert bucket.get("answers.csv").count(f"{bucket.home}/tgt/".encode()) == 5
    bucket.files.rm(f"{bucket.home}/tgt", recursive=True)
    command("adapt out")
    assert len(predicted("out")) == 12 and len(Project("out", Workspace()).state().training) == 5


def test_tables_features_archives_and_odd_names_are_read_as_on_a_disk(bucket):
    import shutil

    bucket.put("odd/a b+c%20#1.png", png(figure("box", 1)))
    bucket.put("odd/[x]*é.png", png(figure("box", 2)))
    bucket.put("odd/.hidden/no.png", b"")
    bucket.put("odd/_SUCCESS", b"")
    names = [Path(sample.path).name for sample in read_domain(f"{bucket.home}/odd").samples]
    assert names == ["[x]*é.png", "a b+c%20#1.png"]

    def labels(place, **how):
        return [(sample.digest, sample.label) for sample in read_domain(place, **how).samples]

    rows = "".join(f"{path},{name}\n" for path, name in bucket.truth.items())
    Path("table.csv").write_text(f"path,label\n{rows}")
    Path("ids.csv").write_text(f"id,label\n{rows}".replace(".png", ""))
    Path("whole.csv").write_text(f"path,label\n{rows}".replace("tgt/", f"{bucket.home}/tgt/"))
    np.savez("rows.npz", features=np.eye(4), labels=list("abab"))
    shutil.make_archive("packed", "zip", "src")
    for name in ("table.csv", "ids.csv", "rows.npz", "packed.zip"):
        bucket.put(name, Path(name).read_bytes())
        assert labels(f"{bucket.home}/{name}") == labels(name), name
    assert labels("whole.csv") == labels("table.csv")
    Path("far").mkdir()
    assert labels(shutil.move("table.csv", "far"), root=bucket.home) == labels("whole.csv")


def test_a_listing_goes_on_past_its_first_page(bucket):
    bucket.files.pipe({f"{bucket.home}/many/{number}.txt": b"-" for number in range(1100)})
    assert len(storage.objects_under(f"{bucket.home}/many")) == 1100
    assert sum("continuation-token" in line for line in bucket.relay.requests) == 1


def test_a_passing_fault_is_retried_and_a_bad_file_costs_only_itself(bucket, tiny):
    ida.adapt("src", "tgt", "out", **tiny)
    failed = []
    bucket.relay.drops = lambda line: "/03.png" in line and len(failed) < 2 and not failed.append(1)
    bucket.put("tgt/broken.png", b"no image")
    command(f"predict out {bucket.home}/tgt --skip-unreadable")
    assert len(failed) == 2 and len(read_rows("predictions.csv")) == 24
    with pytest.raises(DataError, match=rf"{bucket.home}/tgt/broken\.png: it is not a JPEG"):
        ida.predict("out", f"{bucket.home}/tgt", "predictions.csv")


def test_no_credential_reaches_a_project_a_log_or_a_message(bucket, tiny, monkeypatch, caplog):
    caplog.set_level(logging.INFO)
    ida.adapt("src", f"{bucket.home}/tgt", "out", **tiny)
    said = []
    for address in (
        f"s3://{servers.KEY}:{servers.SECRET}@images/tgt",
        f"az://images/tgt?sv=1&sig={servers.SECRET}",
    ):
        with pytest.raises(SettingsError, match="holds a credential") as raised:
            ida.adapt("src", address, "out", **tiny)
        said.append(str(raised.value))
    use(monkeypatch, {"AWS_SECRET_ACCESS_KEY": f"{servers.SECRET}-wrong"})
    with pytest.raises(storage.StorageError, match="is denied") as raised:
        ida.adapt("out", skip_unreadable=True)
    files = [file.read_bytes() for file in Path().rglob("*") if file.is_file()]
    for text in (*files, f"{said}{raised.value}{caplog.text}".encode()):
        assert servers.SECRET.encode() not in text and servers.KEY.encode() not in text


def test_mistakes_name_their_cause(bucket, tiny):
    with pytest.raises(DataError, match=f"'{bucket.home}/nowhere' does not exist"):
        ida.adapt("src", Path(f"{bucket.home}/nowhere"), "out", **tiny)
    with pytest.raises(DataError, match="needs a disk"):
        ida.adapt("src", "tgt", f"{bucket.home}/out", **tiny)
    ida.adapt("src", "tgt", "out", **tiny)
    bucket.put("notes.csv", b"my notes")
    with pytest.raises(DataError, match=f"'{bucket.home}/notes.csv' holds something else"):
        ida.predict("out", "tgt", f"{bucket.home}/notes.csv")
    with pytest.raises(storage.StorageError, match="does not exist"):
        ida.predict("out", "tgt", "s3://no-such-bucket/rows.csv")
    assert bucket.get("notes.csv") == b"my notes" and not Path("s3:").exists()


def test_a_model_is_read_from_a_bucket(bucket, tiny):
    model = ida.adapt("src", "tgt", "out", **tiny).model
    bucket.upload("out/model")
    assert ida.load(f"{bucket.home}/out/model").digest == model.digest
