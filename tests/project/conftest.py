import shutil
from contextlib import chdir

import pytest

import ida
from tests.projects import animals


@pytest.fixture(scope="session")
def _zoo(tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("zoo")):
        animals("src", 120, 0, labelled=True)
        truth = animals("tgt", 600, 1) | animals("week", 200, 2) | animals("more", 200, 3)
        ida.adapt("src.npz", "tgt.npz", "p")
    (folder / "p" / ".ida-homes.json").unlink()
    return folder, truth


@pytest.fixture
def zoo(_zoo, tmp_path, monkeypatch):
    """Beside the project `p` on `tgt.npz`: each row's class, also for `week.npz` and `more.npz`."""
    monkeypatch.chdir(shutil.copytree(_zoo[0], tmp_path / "home", symlinks=True))
    return _zoo[1]
