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


def test_each_content_is_computed_once_and_read_in_any_order(tmp_path):
    cache, backbone = FeatureCache(tmp_path, "recipe"), Backbone()
    assert cache.fill(samples(1, 2, 2), backbone, "") == 2
    renamed = [s._replace(path="elsewhere.jpg") for s in samples(2, 3)]
    assert cache.fill(renamed + samples(2, tint="red"), backbone, "") == 2
    wanted = samples(3, 1, 3) + samples(2, tint="red")
    assert cache.read(wanted).tolist() == [[3, 0], [1, 0], [3, 0], [2, 1]]
    assert len(backbone.seen) == 4


def test_another_recipe_shares_nothing(tmp_path):
    FeatureCache(tmp_path, "one").fill(samples(1), Backbone(), "")
    assert FeatureCache(tmp_path, "two").missing(samples(1)) == samples(1)


def test_an_interrupted_fill_keeps_its_finished_shards(tmp_path):
    cache, wanted = FeatureCache(tmp_path, "recipe"), samples(*range(300))
    with pytest.raises(KeyboardInterrupt):
        cache.fill(wanted, Backbone(breaks_at=280), "")
    assert cache.fill(wanted, Backbone(), "") == 300 - 256
    assert cache.read(wanted)[:, 0].tolist() == list(range(300))


def test_a_damaged_shard_is_computed_again(tmp_path):
    cache = FeatureCache(tmp_path, "recipe")
    cache.fill(samples(1, 2), Backbone(), "")
    (shard,) = cache.folder.glob("*.npy")
    shard.write_bytes(shard.read_bytes()[:-9])
    cache = FeatureCache(tmp_path, "recipe")
    assert cache.fill(samples(1, 2), Backbone(), "") == 2
    assert cache.read(samples(2)).tolist() == [[2, 0]]


def test_a_fill_reads_no_shard_more_often_as_the_cache_grows(tmp_path, monkeypatch):
    opened, rows = [], cache_module._cached_rows
    monkeypatch.setattr(cache_module, "_cached_rows", lambda s: opened.append(s) or rows(s))
    FeatureCache(tmp_path, "recipe").fill(samples(*range(40)), Backbone(), "", at_once=1)
    assert len(opened) <= 2 * 40


def test_two_fills_compute_side_by_side_and_repeat_nothing(tmp_path):
    both_inside, seen = threading.Barrier(2, timeout=60), []

    def fill(wanted):
        def compute(shard):
            if not backbone.seen:
                both_inside.wait()
            return backbone(shard)

        backbone, cache = Backbone(), FeatureCache(tmp_path, "recipe")
        cache.fill(wanted, compute, "", at_once=8)
        seen.extend(backbone.seen)
        return cache.read(wanted)[:, 0].tolist()

    with ThreadPoolExecutor(2) as pool:
        found = list(pool.map(fill, [samples(*range(50)), samples(*range(3, 60))]))
    assert found == [list(range(50)), list(range(3, 60))]
    assert len(seen) == len(set(seen)) == 60


def test_the_claim_of_a_process_that_failed_falls_to_the_other(tmp_path):
    claimed, other_is_done = threading.Event(), threading.Event()

    def failing(_shard):
        claimed.set()
        other_is_done.wait(60)
        raise MemoryError

    def compute(shard):
        other_is_done.set()
        return Backbone()(shard)

    with ThreadPoolExecutor(1) as pool:
        pool.submit(FeatureCache(tmp_path, "recipe").fill, samples(1, 2), failing, "")
        claimed.wait(60)
        assert FeatureCache(tmp_path, "recipe").fill(samples(1, 2, 3), compute, "") == 3
