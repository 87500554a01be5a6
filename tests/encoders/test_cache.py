import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from ida.data.domain import Sample
from ida.encoders import cache as cache_module
from ida.encoders.cache import FeatureCache


def samples(*numbers, tint=None):
    return [Sample(f"{n}.jpg", f"{n:064}", tint=tint) for n in numbers]


class Backbone:
    def __init__(self, breaks_at=None):
        self.seen, self.breaks_at = [], breaks_at

    def __call__(self, wanted):
        for sample in wanted:
            if len(self.seen) == self.breaks_at:
                raise KeyboardInterrupt
            self.seen.append(sample.key)
            yield torch.tensor([[float(sample.digest), bool(sample.tint)]])


def cache_of(compute, root, recipe="recipe"):
    return FeatureCache(root, recipe, compute, "")


def test_each_content_is_computed_once_and_read_in_any_order(tmp_path):
    cache = cache_of(backbone := Backbone(), tmp_path)
    assert cache.fill(samples(1, 2, 2), 9) == 2
    renamed = [s._replace(path="elsewhere.jpg") for s in samples(2, 3)]
    assert cache.fill(renamed + samples(2, tint="red"), 9) == 2
    wanted = samples(3, 1, 3) + samples(2, tint="red")
    assert cache.read(wanted).tolist() == [[3, 0], [1, 0], [3, 0], [2, 1]]
    assert len(backbone.seen) == 4
    assert {file.suffix for file in cache.folder.iterdir()} == {".npy"}


def test_another_recipe_shares_nothing(tmp_path):
    cache_of(Backbone(), tmp_path, "one").read(samples(1))
    assert cache_of(Backbone(), tmp_path, "two").missing(samples(1)) == samples(1)


def test_an_interrupted_fill_keeps_its_finished_shards(tmp_path):
    wanted, backbone = samples(*range(300)), Backbone()
    with pytest.raises(KeyboardInterrupt):
        cache_of(Backbone(breaks_at=280), tmp_path).read(wanted)
    assert cache_of(backbone, tmp_path).read(wanted)[:, 0].tolist() == list(range(300))
    assert len(backbone.seen) == 300 - 256


def test_a_damaged_shard_is_computed_again(tmp_path):
    cache_of(Backbone(), tmp_path).read(samples(1, 2))
    (shard,) = tmp_path.glob("*/*.npy")
    shard.write_bytes(shard.read_bytes()[:-9])
    cache = cache_of(Backbone(), tmp_path)
    assert cache.fill(samples(1, 2), 9) == 2
    assert cache.read(samples(2)).tolist() == [[2, 0]]


def test_a_fill_reads_no_shard_more_often_as_the_cache_grows(tmp_path, monkeypatch):
    opened, rows = [], cache_module._cached_rows
    monkeypatch.setattr(cache_module, "_cached_rows", lambda s: opened.append(s) or rows(s))
    cache_of(Backbone(), tmp_path).fill(samples(*range(40)), at_once=1)
    assert len(opened) <= 2 * 40


def side_by_side(lists, root):
    """Each list's values, and all that was computed, by two fills that compute at one time."""
    both_inside, seen = threading.Barrier(2, timeout=60), []

    def read(numbers):
        def compute(shard):
            if not backbone.seen:
                both_inside.wait()
            return backbone(shard)

        backbone = Backbone()
        values = cache_of(compute, root).read(samples(*numbers), at_once=8)
        seen.extend(backbone.seen)
        return values[:, 0].tolist()

    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(read, lists)), seen


def test_two_fills_of_the_same_images_compute_side_by_side_and_repeat_nothing(tmp_path):
    lists = [list(range(50))] * 2
    found, seen = side_by_side(lists, tmp_path)
    assert found == lists and len(seen) == 50


def test_two_fills_of_overlapping_images_each_get_their_own(tmp_path):
    lists = [list(range(50)), list(range(3, 60))]
    assert side_by_side(lists, tmp_path)[0] == lists


def test_the_shard_of_a_process_that_failed_falls_to_one_that_came_later(tmp_path):
    claimed, other_is_done, backbone = threading.Event(), threading.Event(), Backbone()
    wanted = samples(*range(5))

    def failing(shard):
        if shard == wanted[:2]:
            return Backbone()(shard)
        claimed.set()
        other_is_done.wait(60)
        raise MemoryError

    def compute(shard):
        other_is_done.set()
        return backbone(shard)

    with ThreadPoolExecutor(1) as pool:
        pool.submit(cache_of(failing, tmp_path).fill, wanted, 2)
        claimed.wait(60)
        assert cache_of(compute, tmp_path).fill(wanted, 2) == 3
    assert backbone.seen == [sample.key for sample in samples(4, 2, 3)]
