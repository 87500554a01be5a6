from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw, ImageOps

from benchmarks.near_duplicates import COPIES, planted
from ida.data import near_duplicates, store
from ida.data.domain import pool
from ida.data.inputs import from_arrays, read_domain
from ida.data.near_duplicates import near_duplicate_groups
from ida.data.training_index import TrainingIndex
from ida.encoders.encoder import Encoder
from ida.errors import ModelError
from ida.workspace import Workspace
from tests.drawn import saved, scene


def parts(groups):
    return sorted(np.flatnonzero(groups == group).tolist() for group in set(groups.tolist()))


def runs_of(length, count):
    return np.arange(length * count).reshape(count, length).tolist()


@pytest.mark.parametrize(("clips", "frames"), [(10, 4), (8, 15), (2, 2), (1, 1)])
def test_each_clip_is_one_group_even_where_all_images_are_twins(clips, frames, tmp_path):
    images = [scene(clip, frame) for clip in range(clips) for frame in range(frames)]
    assert parts(near_duplicate_groups(*saved(tmp_path / "a", images), None)) == runs_of(
        frames, clips
    )


@pytest.mark.parametrize("with_vectors", [True, False])
def test_a_photo_and_its_altered_copies_are_one_group(with_vectors, tmp_path):
    ways = [*COPIES.values(), lambda image, _: ImageOps.flip(image)]
    images = [way(scene(number), number / 12) for number in range(12) for way in ways]
    domain, vectors = saved(tmp_path / "a", images)
    groups = near_duplicate_groups(domain, vectors if with_vectors else None, None)
    by_photo = groups.reshape(12, -1)
    assert len(set(by_photo[:, 0])) == 12 and (by_photo[:, 1:] == by_photo[:, :1]).mean() >= 0.95


def test_discs_that_differ_only_in_colour_or_in_a_speck_are_no_twins(tmp_path):
    images = [scene(number) for number in range(12)]
    for colour, speck in [("navy", 20), ("maroon", 20), ("navy", 72)]:
        images.append(Image.new("RGB", (96, 96), "silver"))
        ImageDraw.Draw(images[-1]).ellipse((28, 28, 66, 66), colour)
        ImageDraw.Draw(images[-1]).rectangle((speck, 14 + speck // 2, speck + 2, 16 + speck // 2))
    assert near_duplicate_groups(saved(tmp_path / "a", images)[0], None, None).max() == 14


def test_a_fixed_camera_does_not_make_twins_of_all_its_images(tmp_path):
    images = [scene(0, frame) for frame in range(30)]
    for number, image in enumerate(images):
        left, top = 20 + 10 * (number % 6), 20 + 12 * (number // 6)
        ImageDraw.Draw(image).rectangle((left, top, left + 3, top + 3), "white")
    domain, _ = saved(tmp_path / "a", images)
    assert (
        near_duplicate_groups(domain, np.random.default_rng(0).normal(size=(30, 64)), None).max()
        == 29
    )


def test_no_image_is_decoded_twice_and_a_damaged_record_is_made_again(tmp_path):
    domain, vectors = saved(tmp_path / "a", [scene(n // 2, n) for n in range(12)])
    workspace = Workspace(tmp_path)
    near_duplicate_groups(domain, vectors, workspace)
    (record,) = workspace.checks.glob("images-*/data/*")
    record.write_bytes(record.read_bytes()[:500])
    store._shared_store.cache_clear()  # as in a new process
    assert parts(near_duplicate_groups(domain, None, workspace)) == runs_of(2, 6)
    for sample in domain.samples:
        Path(sample.path).unlink()
    assert parts(near_duplicate_groups(domain, None, workspace)) == runs_of(2, 6)


@pytest.mark.parametrize("width", [2, 8, 300])
def test_rows_of_a_feature_file_are_twins_only_far_within_the_usual(width):
    generator = np.random.default_rng(0)
    rows = 5 * generator.normal(size=(6, width))[np.arange(600) % 6]
    rows += generator.normal(size=rows.shape)
    rows[-5:] = rows[:5] + 1e-4 * generator.normal(size=(5, width))
    found = parts(near_duplicate_groups(from_arrays("a", rows), rows, None))
    assert [part for part in found if len(part) > 1] == [[n, 595 + n] for n in range(5)]


def test_many_rows_are_compared_within_small_parts_only(monkeypatch):
    sizes, distances = [], near_duplicates._distances
    monkeypatch.setattr(near_duplicates, "_LEAF", 256)
    monkeypatch.setattr(
        near_duplicates, "_distances", lambda a, b: sizes.append(len(b)) or distances(a, b)
    )
    rows = np.random.default_rng(0).normal(size=(3000, 32))
    rows[-100:] = rows[:100] + 0.01
    groups = near_duplicate_groups(from_arrays("a", rows), rows, None)
    assert (groups[-100:] == groups[:100]).all() and groups.max() == 2899 and max(sizes) <= 256


def test_copies_of_real_cells_are_found_and_the_cells_stay_apart(shared_data, tmp_path):
    cells = read_domain(shared_data / "shifts/blood/cellavision").take(range(0, 97, 4))
    copies, rows = planted(cells, 2, tmp_path)
    both = pool([cells, copies])
    groups = near_duplicate_groups(
        both, Encoder.open("resnet18").embed(both, Workspace(tmp_path)), None
    )
    assert len(set(groups[:25])) == 25 and (groups[25:] == groups[rows]).all()


@pytest.fixture
def seen(tmp_path):
    """Six source scenes, and a target of scenes 5 to 14 whose row 1 trained and row 2 was asked."""
    source = saved(tmp_path / "source", [scene(n) for n in range(6)])
    target, x = saved(tmp_path / "target", [scene(n, 1) for n in range(5, 15)])
    digests = [sample.digest for sample in target.samples]
    return TrainingIndex.of(*source, target, x, None).marked(digests[1:2], digests[1:3]), target, x


def test_a_saved_record_knows_twins_of_what_trained_and_holds_no_other_image(seen, tmp_path):
    seen, target, x = seen
    seen.save(tmp_path / "seen.npz")
    loaded = TrainingIndex.load(tmp_path / "seen.npz")
    found = loaded.recognise(target.take(range(4)), x[:4], None)
    assert [part.tolist() for part in found[1:]] == [[0, 1, 0, 0], [1, 1, 0, 0], [0, 1, 1, 0]]
    new = saved(tmp_path / "new", [ImageOps.mirror(scene(n, 2)) for n in (0, 6, 9, 40)])
    assert loaded.recognise(*new, None).group_trained.tolist() == [True, True, False, False]
    assert len(loaded.descriptors.prints) == 8
    (tmp_path / "seen.npz").write_bytes(b"PK\3\4")
    with pytest.raises(ModelError, match="is damaged"):
        TrainingIndex.load(tmp_path / "seen.npz")


def test_what_trained_a_teacher_of_another_encoder_is_still_known(seen, tmp_path):
    target, x = saved(tmp_path / "later", [scene(n, 3) for n in (6, 30, 31, 32)])
    wider = torch.cat([x, -x], 1)
    joined = TrainingIndex.of(None, None, target, wider, None).joined(seen[0])
    assert joined.recognise(target, wider, None).group_trained.tolist() == [1, 0, 0, 0]
    assert joined.holds(s.digest for s in seen[1].samples[:3]).tolist() == [False, True, False]
    assert len(joined.joined(seen[0]).digests) <= len(joined.digests) + 2
