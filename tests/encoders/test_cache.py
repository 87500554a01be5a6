import shutil
import subprocess
import sys

import numpy as np
import pytest

from ida.data import rows, store
from ida.data.domain import Sample
from ida.data.images import UnreadableImage, UnreadableImages
from ida.encoders.cache import FeatureCache
from ida.errors import DataError


def samples(*numbers, tint=None):
    return [Sample(f"{n}.jpg", f"{n:032}" * 2, tint=tint) for n in numbers]


class Backbone:
    def __init__(self, breaks_at=None):
        self.seen, self.breaks_at = [], breaks_at

    def __call__(self, wanted):
        for sample in wanted:
            if len(self.seen) == self.breaks_at:
                raise KeyboardInterrupt
            self.seen.append(sample.key)
            yield sample, np.array([int(sample.digest[:32]), bool(sample.tint)], np.float32)


def cache_of(compute, root, recipe="recipe"):
    return FeatureCache(root, recipe, compute, "")


def test_each_content_is_computed_once_and_read_in_any_order(tmp_path):
    cache = cache_of(backbone := Backbone(), tmp_path)
    assert cache.fill(samples(1, 2, 2)) == 2
    renamed = [s._replace(path="elsewhere.jpg") for s in samples(2, 3)]
    assert cache.fill(renamed + samples(2, tint="red")) == 2
    wanted = samples(3, 1, 3) + samples(2, tint="red")
    assert cache.read(wanted).tolist() == [[3, 0], [1, 0], [3, 0], [2, 1]]
    assert len(backbone.seen) == 4


def test_another_recipe_shares_nothing(tmp_path):
    cache_of(Backbone(), tmp_path, "one").read(samples(1))
    assert cache_of(Backbone(), tmp_path, "two").missing(samples(1)) == samples(1)


def test_an_interrupted_fill_keeps_every_finished_row(tmp_path):
    wanted, backbone = samples(*range(300)), Backbone()
    with pytest.raises(KeyboardInterrupt):
        cache_of(Backbone(breaks_at=280), tmp_path).read(wanted)
    assert cache_of(backbone, tmp_path).read(wanted)[:, 0].tolist() == list(range(300))
    assert len(backbone.seen) == 20


def test_an_unreadable_image_costs_only_its_own_row(tmp_path):
    def compute(wanted):
        for sample, row in Backbone()(wanted):
            yield sample, UnreadableImage(sample.path, "it is damaged") if row[0] % 2 else row

    with pytest.raises(UnreadableImages, match=r"Cannot read 1\.jpg") as raised:
        cache_of(compute, tmp_path).fill(samples(*range(6)))
    assert list(raised.value.faults) == ["1.jpg", "3.jpg", "5.jpg"]
    assert cache_of(compute, tmp_path).missing(samples(*range(6))) == samples(1, 3, 5)


@pytest.mark.parametrize(("part", "lost"), [("data/*.lance", 2), ("_versions/*.manifest", 3)])
def test_what_is_damaged_is_computed_again(tmp_path, part, lost):
    cache_of(Backbone(), tmp_path).read(samples(1, 2))
    first = list(tmp_path.glob(f"*/{part}"))
    cache_of(Backbone(), tmp_path).read(samples(3))
    for file in first if part.startswith("data") else tmp_path.glob(f"*/{part}"):
        file.write_bytes(file.read_bytes()[:-9])
    store._shared_store.cache_clear()  # as in a new process
    cache = cache_of(Backbone(), tmp_path)
    assert cache.fill(samples(1, 2, 3)) == lost
    assert cache.read(samples(2, 3)).tolist() == [[2, 0], [3, 0]]


def test_many_rows_stay_on_the_disk_and_a_cache_that_vanishes_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(rows, "MOST_BYTES_HELD", 80)
    numbers = np.random.default_rng(0).permutation(600).tolist()
    table = cache_of(Backbone(), tmp_path).read(samples(*numbers))
    assert isinstance(table, rows.LazyRows)
    assert rows.mapped(table, lambda x: x[:, 0]).tolist() == numbers
    shutil.rmtree(tmp_path)
    with pytest.raises(DataError, match="damaged or removed"):
        table[[5]]


def test_a_fill_leaves_out_what_another_has_stored_meanwhile(tmp_path):
    wanted, backbone = samples(*range(1000)), Backbone()

    def compute(todo):
        for found in backbone(todo):
            if len(backbone.seen) == 1:
                cache_of(Backbone(), tmp_path).fill(wanted)
            yield found

    assert cache_of(compute, tmp_path).read(wanted)[:, 0].tolist() == list(range(1000))
    assert len(backbone.seen) <= 256


def test_processes_that_write_at_once_lose_no_row(tmp_path):
    code = """if True:
        import sys, numpy, pathlib
        from ida.data.store import store_at
        store = store_at(pathlib.Path(sys.argv[1]))
        for number in range(int(sys.argv[2]), 80, 2):
            with store.filling() as add:
                add(f"{number:032}", {"value": numpy.array([number])})
    """
    writers = [subprocess.Popen([sys.executable, "-c", code, tmp_path, n]) for n in "01"]
    assert [writer.wait() for writer in writers] == [0, 0]
    held, keys = store.store_at(tmp_path), store.keys_of(f"{number:032}" for number in range(80))
    assert held.has(keys).all() and held.get(keys, "value")[:, 0].tolist() == list(range(80))
