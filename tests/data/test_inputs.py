from pathlib import Path

import numpy as np
import pytest
from scipy.io import savemat
from scipy.sparse import coo_array

from ida.data.inputs import describe, from_arrays, read_domain, read_images
from ida.data.layouts import archives
from ida.errors import DataError
from ida.files import file_digest


def labels(domain):
    return [sample.label for sample in domain.samples]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["mug/a.jpg", "pen/b.PNG"], ["mug", "pen"]),
        (["export/images/mug/a.jpg", "export/images/pen/b.jpg"], ["mug", "pen"]),
        (["mug/2023/a.jpg", "mug/b.jpg", "pen/x/y/c.jpg"], ["mug", "mug", "pen"]),
        (["images/mug/a.jpg", "images/pen/b.jpg", "preview.jpg"], ["mug", "pen", None]),
        (["train/mug/a.jpg", "train/pen/b.jpg", "val/mug/c.jpg"], ["mug", "pen", "mug"]),
        (["a b, c/é.jpeg", "猫/1.webp"], ["a b, c", "猫"]),
        (["a.jpg", "b.tif"], [None, None]),
        (["images/a.jpg", "images/b.jpg"], [None, None]),
        (["images/mug/a.jpg"], ["mug"]),
    ],
)
def test_folder_layouts(tree, names, expected):
    folder = tree("photos", *names)
    domain = read_domain(folder)
    assert domain.name == "photos"
    assert labels(domain) == expected
    assert [s.path for s in domain.samples] == [str(folder / name) for name in names]
    assert domain.samples[0].digest == file_digest(folder / names[0])


def test_clutter_is_ignored(tree):
    clutter = [".DS_Store", "Thumbs.db", "mug/._a.jpg", "__MACOSX/mug/a.jpg", "notes/read.me"]
    folder = tree("photos", "mug/a.jpg", "pen/b.jpg", ".ipynb_checkpoints/a.png", *clutter)
    assert labels(read_domain(folder)) == ["mug", "pen"]


def test_links_are_followed_but_not_in_circles(tree):
    folder, elsewhere = tree("photos", "mug/a.jpg"), tree("elsewhere", "b.jpg")
    (folder / "pen").symlink_to(elsewhere)
    (folder / "mug" / "b.jpg").symlink_to(elsewhere / "b.jpg")
    (folder / "mug" / "back").symlink_to(folder)
    (folder / "up").symlink_to(folder.parent)
    assert labels(read_domain(folder)) == ["mug", "mug", "pen"]


def test_paths_start_with_the_users_argument(tree, tmp_path, monkeypatch):
    tree("photos", "images/mug/a.jpg", "images/pen/b.jpg")
    monkeypatch.chdir(tmp_path)
    domain = read_domain("photos/images/")
    assert (domain.name, domain.samples[0].path) == ("photos", "photos/images/mug/a.jpg")


def test_a_changed_file_gets_a_new_digest(tree):
    folder = tree("photos", "a.jpg")
    before = read_domain(folder).digest
    (folder / "a.jpg").write_bytes(b"other")
    assert read_domain(folder).digest != before


def test_what_is_no_domain_is_refused(tree):
    folder = tree("photos", "a.rar")
    for path, message in [("gone", "does not exist"), ("a.rar", "unpack"), (".", "is empty")]:
        with pytest.raises(DataError, match=message):
            read_domain(folder / path)


def test_read_images_keeps_the_order_given_and_drops_labels(tree):
    folder = tree("photos", "z.jpg", "scan", "set/mug/a.jpg", "set/pen/b.jpg")
    (folder / "list.txt").write_text("z.jpg 4\n")
    domain = read_images(folder / name for name in ("z.jpg", "set", "scan", "list.txt", "gone.jpg"))
    names = [Path(s.path).name for s in domain.samples]
    assert names == ["z.jpg", "a.jpg", "b.jpg", "scan", "z.jpg", "gone.jpg"]
    assert domain.classes == ()


VECTORS = np.arange(6.0).reshape(3, 2)


@pytest.mark.parametrize(
    ("name", "arrays", "expected"),
    [
        ("a.npz", {"features": VECTORS, "labels": [1.0, 10.0, np.nan]}, ["1", "10", None]),
        ("a.npz", {"X": VECTORS, "y": [b"a", b"b", b"a"]}, ["a", "b", "a"]),
        ("a.npz", {"pool5": VECTORS}, [None] * 3),
        ("a.mat", {"feas": VECTORS, "labels": [[1], [2], [2]]}, ["1", "2", "2"]),
        ("a.mat", {"fts": VECTORS, "labels": ["a", "bb", "a"]}, ["a", "bb", "a"]),
        ("a.mat", {"X": VECTORS, "Y": np.array(["a", "bb", "a"], object)}, ["a", "bb", "a"]),
    ],
)
def test_feature_files(tmp_path, name, arrays, expected):
    file = tmp_path / name
    np.savez(file, **arrays) if name.endswith("npz") else savemat(file, arrays)
    domain = read_domain(file)
    assert (domain.name, domain.samples[2].path) == ("a", f"{file}#2")
    assert labels(domain) == expected
    assert domain.vectors.tolist() == VECTORS.tolist()
    assert domain.content_digest == from_arrays("same", VECTORS).content_digest


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"a": VECTORS, "b": VECTORS}, "which array"),
        ({"X": VECTORS, "y": np.array([{}, {}, {}])}, "not of objects"),
        ({"X": VECTORS, "y": [1, 2]}, "3 rows of features, but labels"),
        ({"X": VECTORS, "y": np.eye(3)}, "one label for each row"),
        ({"X": [[1, 2], [np.nan, 1], [1e300, 1]]}, "2 rows, first in row 1"),
        ({"X": [1, 2, 3]}, r"shape \(3,\)"),
        ({"X": [["a", "b"]]}, "not a table of real numbers"),
    ],
)
def test_bad_feature_files(tmp_path, arrays, message):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(DataError, match=message):
        read_domain(tmp_path / "a.npz")


@pytest.mark.parametrize("name", ["a.npz", "a.mat"])
def test_damaged_feature_files(tmp_path, name):
    (tmp_path / name).write_text("not features")
    with pytest.raises(DataError, match="Cannot read the feature file"):
        read_domain(tmp_path / name)


@pytest.mark.parametrize("name", ["a.npz", "a.mat"])
def test_a_feature_file_may_not_unpack_far_beyond_its_size(tmp_path, monkeypatch, name):
    def save(features, other):
        if name.endswith("npz"):
            np.savez_compressed(tmp_path / name, X=features, other=other)
        else:
            cells = np.array([other, 0], object)
            savemat(tmp_path / name, {"X": features, "other": cells}, do_compression=True)

    monkeypatch.setattr(archives, "_ALWAYS_ALLOWED_BYTES", 1000)
    save(VECTORS, np.random.default_rng(0).random(1000))
    assert read_domain(tmp_path / name).vectors.tolist() == VECTORS.tolist()
    save(VECTORS, np.zeros(2**18))
    with pytest.raises(DataError, match=r"100 times its own size.*without compression"):
        read_domain(tmp_path / name)


def test_a_sparse_table_is_refused_before_it_is_made_dense():
    with pytest.raises(DataError, match="limit of 536,870,912 values"):
        from_arrays("words", coo_array((10**6, 10**6)))


def test_an_error_about_data_is_a_value_error():
    with pytest.raises(ValueError, match="NaN"):
        from_arrays("a", [[np.nan]])


def test_a_description_counts_each_class(tree):
    folder = tree("photos", "mug/a.jpg", "mug/b.jpg", "pen/c.jpg", "d.jpg")
    domain = read_domain(folder)
    assert describe(domain) == "4 images, 2 classes: mug (2), pen (1); 1 without a label"
    assert describe(domain.take([3])) == "1 image, 1 class: pen (1)"
    assert describe(from_arrays("a", VECTORS)) == "3 rows, no labels"
    many = from_arrays("a", np.zeros((72, 1)), np.arange(72))
    assert describe(many).endswith(", 68 (1), 69 (1) and 2 more")


def test_real_decaf_features(shared_data):
    domain = read_domain(shared_data / "decaf6" / "dslr_decaf.mat")
    assert domain.vectors.shape == (157, 4096)
    assert domain.classes == tuple(str(number) for number in range(1, 11))
