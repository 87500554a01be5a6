"""On a stored project: caches, runs, a checkpoint, outputs and a registry."""

import os
import tarfile
from pathlib import Path

import pytest
from filelock import FileLock

import ida
from tests.released.write_examples import RUNS, command, counting_steps

ARCHIVE = Path(__file__).resolve().parents[1] / "released/0.1.0/project.tar.xz"
CACHES = ("data/features/", "data/checks/")


@pytest.fixture
def interrupted(tmp_path, monkeypatch):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path / "project", filter="data")
    monkeypatch.chdir(tmp_path / "project")
    (checkpoint,) = Path.cwd().glob("data/runs/*/checkpoint.pt")
    return checkpoint


@pytest.fixture
def project(interrupted):
    interrupted.unlink()


def files():
    found = (
        p for p in Path().rglob("*") if p.is_file() and not p.name.endswith((".lock", ".journal"))
    )
    return {path.as_posix(): path.read_bytes() for path in found}


def write(name, content=b"mine"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content)
    return Path(name)


def test_only_the_caches_go_and_nothing_is_trained_again(project):
    ida.adapt(**RUNS["images"] | {"steps": 2})  # today's code, too, writes every cache
    cached = {name: content for name, content in files().items() if name.startswith(CACHES)}
    assert all(any(name.startswith(cache) for name in cached) for cache in CACHES)
    shards = next(Path("data/features").iterdir())
    for folder in (*CACHES, shards, "data/colored/source"):
        write(f"{folder}/mine.npy")
    before = files()

    assert "would be removed" in command("clean --dry-run")
    assert ida.clean(dry_run=True).freed == sum(map(len, cached.values()))
    assert files() == before
    assert "Freed" in command("clean")
    assert files() == {name: content for name, content in before.items() if name not in cached}
    assert ida.clean().freed == 0
    with counting_steps() as steps:
        ida.adapt(**RUNS["images"] | {"steps": 2})
    assert not steps


def test_a_checkpoint_keeps_everything(interrupted):
    before = files()
    assert f"can resume from '{interrupted}'" in command("clean")
    assert files() == before


@pytest.mark.parametrize("place", ["data/runs/*", "data/features/*", "mlruns/receipts"])
def test_a_held_lock_keeps_everything(project, place):
    Path("mlruns/receipts").mkdir(exist_ok=True)
    before, lock = files(), next(Path.cwd().glob(place)) / ".lock"
    with FileLock(lock):
        done = ida.clean()
    assert (done.in_progress, done.freed, files()) == ([lock], 0, before)
    assert ida.clean().freed


def test_a_cache_outside_the_project_stays(project, tmp_path, monkeypatch):
    monkeypatch.setenv("IDA_CACHE", str(shared := Path("data/features").rename(tmp_path / "all")))
    before = set(shared.rglob("*.npy"))
    cache = ida.clean().parts[0]
    assert cache.size and not cache.freed and "other projects" in cache.kept
    assert set(shared.rglob("*.npy")) == before


def test_hard_links_count_once_and_only_old_drafts_go(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert command("clean") == "Freed 0B of 0B.\n" and not os.listdir()
    model = write("data/runs/a/model/network.safetensors", bytes(1000))
    write("mlruns/adapt/1/artifacts/registered-0/MLmodel", bytes(200))
    os.link(model, "mlruns/adapt/1/artifacts/network.safetensors")
    old = write("data/runs/a/.model.0123abcd.tmp/model.json", bytes(30)).parent
    os.link(model, old / "network.safetensors")
    os.utime(old, (0, 0))
    young = write("data/runs/a/.record.json.0123abcd.tmp", bytes(4))

    done = ida.clean()
    assert (sum(part.size for part in done.parts), done.freed) == (1234, 30)
    assert {part.name: part.size for part in done.parts}["registry"] == 200
    assert model.exists() and young.exists() and not old.exists()
