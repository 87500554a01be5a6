"""Targets that stay on the disk, workers, and reading only what has changed."""

import itertools
import os
import re
import time
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import ida
from ida import storage
from ida.actions import predict
from ida.data import identities, near_duplicates, rows
from ida.data.dask_workers import DaskWorkers
from ida.data.domain import Sample
from ida.data.images import UnreadableImage
from ida.data.inputs import from_arrays, read_domain
from ida.data.workers import EachPicture
from ida.encoders.extractor import Extractor
from ida.errors import DataError, SettingsError
from ida.files import digest_of, digest_of_list
from ida.workspace import Workspace
from tests.drawn import FIGURES, figure, size_or_death, write_figures, write_image
from tests.projects import read_rows
from tests.released.write_examples import command


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def tiny(tiny_siglip):
    return {"backbone": "siglip2", "weights": tiny_siglip, "precision": "float32"}


@given(st.lists(st.integers(0, 29), min_size=1), st.permutations(range(20)))
def test_rows_on_the_disk_behave_as_a_tensor(wanted, places):
    table = torch.arange(60.0).view(20, 3)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rows, "MOST_BYTES_HELD", 0)
        patch.setattr(rows, "_BYTES_AT_ONCE", 50)
        lazy = rows.LazyRows.of(table.__getitem__, np.array(places))
        both = rows.stacked([-table[:10], rows.transformed([lazy, table], torch.mul)])
        found = rows.mapped(rows.taken(both, wanted), lambda x: x.sum(1))
    assert found.equal(torch.cat([-table[:10], table[places] * table])[wanted].sum(1))


def test_a_long_list_has_the_digest_that_projects_have_stored():
    for values in ([], [("a", "é")], [str(number) for number in range(25_000)]):
        assert digest_of_list(values) == digest_of(values)


@pytest.mark.parametrize("form", ["npy", "npz", "compressed", "images"])
def test_a_target_that_stays_on_the_disk_gives_the_same_project(
    form, write_features, tiny, monkeypatch
):
    source, target, settings = "src", "tgt", tiny
    if form == "images":
        write_figures()
    else:
        source, target, settings = write_features("lab.npz", 1, [30] * 3), "field.npz", {}
        x = np.load(write_features(target, 2, [90] * 3, offset=0.5))["features"]
        if form == "npy":
            np.save(target := "field.npy", x)
        elif form == "compressed":
            np.savez_compressed(target, features=x)

    def outcome(out):
        done = ida.adapt(source, target, out, unknown=True, **settings)
        command(f"label {out} --count 8")
        command(f"predict {out} {target} --out {out}.csv")
        asked = [row["path"] for row in read_rows(f"{out}/to-label.csv")]
        labels = [(row["path"], row["label"]) for row in read_rows(f"{out}.csv")]
        assert labels == [prediction[:2] for prediction in done.predictions]
        return done.model.card.run_key, labels, asked

    held = outcome("held")
    monkeypatch.setattr(rows, "MOST_BYTES_HELD", 1000)
    monkeypatch.setattr(rows, "_BYTES_AT_ONCE", 1000)
    assert form == "images" or isinstance(read_domain(target).vectors, rows.LazyRows)
    assert outcome("lazy") == held


def test_a_feature_file_that_is_written_over_is_not_read_on(monkeypatch):
    monkeypatch.setattr(rows, "MOST_BYTES_HELD", 100)
    np.save("rows.npy", np.eye(20))
    domain = read_domain("rows.npy")
    np.save("rows.npy", np.eye(21))
    with pytest.raises(DataError, match="has changed since"):
        domain.take([3])


def test_only_new_rows_are_searched_for_their_twins(monkeypatch):
    x = np.random.default_rng(0).normal(size=(400, 16)).astype(np.float32)
    x[1], x[399] = x[0] + 1e-4, x[7] + 1e-4
    asked, search = [], near_duplicates._search
    monkeypatch.setattr(near_duplicates, "_MANY", 100)
    monkeypatch.setattr(
        near_duplicates, "_search", lambda s, new: asked.append(new.sum()) or search(s, new)
    )
    for count in (390, 400, 400):
        groups = near_duplicates.near_duplicate_groups(
            from_arrays("a", x[:count]), x[:count], Workspace()
        )
    assert asked == [390, 10]
    assert groups[0] == groups[1] and groups[7] == groups[399] and len(set(groups)) == 398


def test_questions_reach_rows_beyond_the_pool(write_features, monkeypatch):
    from ida.adapting import subset
    from ida.adapting.queries import choose
    from tests.clusters import clusters, fit_of

    monkeypatch.setattr(subset, "_POOL", 50)
    source, labels, target, _ = clusters([30] * 3, [100] * 3, noise=2)
    fit, free = fit_of(source, labels, target), torch.ones(300, dtype=torch.bool)
    asked = choose(fit, 40, free, ~free)
    beyond = [row for row in asked if row not in fit.sample.rows[:50]]
    assert beyond == asked[3::4] and len(set(asked)) == 40
    margin = fit.probabilities.amax(1)
    assert margin[beyond].mean() < margin.mean()


@pytest.fixture
def reads(monkeypatch):
    """The files that are hashed. Each counts as settled at once."""
    paths, digest = [], identities.cached_digest
    monkeypatch.setattr(storage, "_SETTLING_NANOSECONDS", 0)
    monkeypatch.setattr(identities, "cached_digest", lambda p: paths.append(p) or digest(p))
    return paths


def test_a_file_is_read_again_only_when_it_has_changed(reads):
    write_figures()
    before = read_domain("tgt", workspace=Workspace())
    stat = os.stat("tgt/03.png")
    time.sleep(0.02)
    Path("tgt/03.png").write_bytes(Path("tgt/03.png").read_bytes()[::-1])
    os.utime("tgt/03.png", ns=(stat.st_atime_ns, stat.st_mtime_ns))
    reads.clear()
    after = read_domain("tgt", workspace=Workspace())
    assert reads == ["tgt/03.png"]
    assert [a.path for a, b in zip(before.samples, after.samples, strict=True) if a != b] == reads


def test_a_change_that_the_disk_hides_is_noticed_when_the_file_is_read(tiny, monkeypatch):
    write_figures()
    monkeypatch.setattr(storage, "version_of", lambda path: "always the same")
    read_domain("tgt", workspace=Workspace())
    write_image("tgt/03.png", figure("box", 999))
    with pytest.raises(DataError, match=r"03\.png: it has changed"):
        ida.adapt("src", "tgt", "out", **tiny)
    assert len(ida.adapt("src", "tgt", "out", **tiny).predictions) == 24


def test_predict_embeds_only_what_its_project_has_not(tiny, monkeypatch):
    write_figures()
    ida.adapt("src", "tgt", "out", **tiny)
    write_image("tgt/new.png", figure("box", 999))
    embedded, decode = [], Extractor._decode
    monkeypatch.setattr(Extractor, "_decode", lambda e, p: embedded.extend(p) or decode(e, p))
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    for _ in range(2):
        assert ida.predict("../out", "../tgt", "rows.csv").counts.total() == 25
    assert [picture.source for picture in embedded] == ["../tgt/new.png"]
    assert os.listdir() == ["rows.csv"]


@pytest.mark.parametrize(("seconds", "hours"), [(120, None), (180, "5 hours")])
def test_distilling_is_suggested_where_it_saves_an_hour(tiny, monkeypatch, notices, seconds, hours):
    """The teacher reads 49 of 100 images and the pair takes a quarter, which saves 26 %."""
    write_figures()
    ida.adapt("src", "tgt", "out", **tiny)
    for number in range(100):
        write_image(f"many/{number}.png", figure(FIGURES[number % 3], 200 + number))
    clock = SimpleNamespace(perf_counter=itertools.count(0, seconds * predict._TIMED).__next__)
    monkeypatch.setattr(predict, "time", clock)
    monkeypatch.setattr(predict, "_FEWEST_FOR_A_HINT", 100)
    monkeypatch.setattr(predict, "MOST_TAUGHT", 49)
    assert ida.predict("out", "many", "rows.csv").counts.total() == 100
    hint = re.search(r"will take about (.*?)\. .* ida distil", notices.text)
    assert (hint and hint[1]) == hours


def test_workers_give_the_predictions_of_one_process(tiny, monkeypatch):
    write_figures()
    for number in range(100):
        write_image(f"many/{number}.png", figure(FIGURES[number % 3], 200 + number))
    Path("many/broken.png").write_bytes(b"no image")
    alone = ida.adapt("src", "many", skip_unreadable=True, **tiny).predictions
    monkeypatch.setenv("IDA_CACHE", "other")
    embedded, decode = [], Extractor._decode
    monkeypatch.setattr(Extractor, "_decode", lambda e, p: embedded.extend(p) or decode(e, p))
    spread = ida.adapt("src", "many", skip_unreadable=True, workers=2, **tiny).predictions
    assert [row[:2] for row in spread] == [row[:2] for row in alone] and not embedded


def test_a_file_that_kills_its_workers_costs_only_itself():
    import dask

    for number in range(80):
        Path(f"{number}.png").write_bytes(b"deadly" if number == 30 else b"-" * number)
    samples = [Sample(f"{number}.png", "") for number in range(80)]
    with ExitStack() as lifetime, dask.config.set({"distributed.scheduler.allowed-failures": 1}):
        found = dict(DaskWorkers(lifetime, 2, None)(EachPicture(size_or_death), samples))
    assert isinstance(fault := found.pop(samples[30]), UnreadableImage) and "died" in str(fault)
    assert found == {sample: n for n, sample in enumerate(samples) if n != 30}


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ({"workers": 0}, "cannot be 0"),
        ({"workers": 2, "scheduler": "tcp://127.0.0.1:1"}, "not both"),
        ({"scheduler": "nonsense://127.0.0.1:1"}, "No Dask scheduler answers"),
    ],
)
def test_wrong_workers_are_refused_before_any_work(how, message):
    with pytest.raises(SettingsError, match=message):
        ida.adapt("src", "tgt", **how)
