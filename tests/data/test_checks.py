import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from ida.data.checks import drop_or_refuse_unreadable, validate
from ida.data.decoding import fingerprints
from ida.data.inputs import from_arrays, read_domain
from ida.errors import DataError


@pytest.fixture
def source(tree):
    return tree("source", "mug/a.png", "mug/b.png", "pen/c.png", "pen/d.png")


@pytest.fixture
def target(tree):
    return tree("target", "t.png")


def test_all_unreadable_images_are_listed_or_skipped(source, workspace, notices):
    (source / "mug/cut.png").write_bytes((source / "mug/a.png").read_bytes()[:-100])
    (source / "mug/empty.jpg").touch()
    (source / "pen/phone.HEIC").write_text("ftypheic")
    (source / "pen/link.jpg").symlink_to("gone")
    domain = read_domain(source)
    every = r"(?s)4 unreadable.*cut\.png.*empty\.jpg.*link\.jpg.*missing.*HEIC.*--skip-unreadable"
    with pytest.raises(DataError, match=every):
        drop_or_refuse_unreadable(domain, workspace, skip=False)
    kept = drop_or_refuse_unreadable(domain, workspace, skip=True)
    assert [s.path[-5] for s in kept.samples] == ["a", "b", "c", "d"]
    assert "cut.png" in notices.text
    with pytest.raises(DataError, match=r"(?s)4 unreadable.*cut\.png"):
        validate(domain, kept.take([0]), workspace)
    with pytest.raises(DataError, match="Nothing would be left"):
        drop_or_refuse_unreadable(domain.take([2]), workspace, skip=True)


def test_an_image_is_decoded_once(source, workspace):
    domain = read_domain(source)
    drop_or_refuse_unreadable(domain, workspace, skip=False)
    shutil.rmtree(source)
    assert drop_or_refuse_unreadable(domain, workspace, skip=False) is domain
    assert fingerprints(domain, workspace).any((1, 2, 3)).all()


def test_tiny_domains_pass_and_a_repeat_needs_no_heavy_import(source, target, workspace):
    assert validate(read_domain(source), read_domain(target), workspace) == []
    script = (
        "import sys, pathlib, ida.data.shortcuts\n"
        "from ida.data.checks import Workspace, validate\n"
        "from ida.data.inputs import read_domain\n"
        "source, target, root = map(pathlib.Path, sys.argv[1:])\n"
        "print(validate(read_domain(source), read_domain(target), Workspace(root)))\n"
        "print({'great_expectations', 'sklearn', 'torch'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", script, source, target, workspace.root]
    assert subprocess.check_output(command, text=True).split() == ["[]", "set()"]


def test_harmless_faults_are_warnings(source, target, workspace):
    shutil.copy(source / "mug/a.png", source / "mug/copy.png")
    (source / "ant").mkdir()
    Image.new("L", (3, 30)).save(source / "ant/thin.png")
    small, duplicate, lone = validate(read_domain(source), read_domain(target), workspace)
    assert "under 8 pixels" in small and "thin.png" in small
    assert "1 duplicate image." in duplicate and f"a.png = {source}/mug/copy.png" in duplicate
    assert "single sample of 'ant'" in lone


def test_conflicts_stop_and_name_both_files(source, target, workspace):
    shutil.copy(source / "mug/a.png", source / "pen/twin.png")
    shutil.copy(source / "pen/c.png", target / "leak.png")
    with pytest.raises(DataError) as refusal:
        validate(read_domain(source), read_domain(target), workspace)
    assert f"{source}/mug/a.png (mug) = {source}/pen/twin.png (pen)" in str(refusal.value)
    assert f"{target}/leak.png = {source}/pen/c.png" in str(refusal.value)
    # A published benchmark cannot be mended, and is scored as it is.
    moved = [shutil.copytree(f, workspace.raw / "office-home" / f.name) for f in (source, target)]
    assert "shares 1 image with" in validate(*map(read_domain, moved), workspace)[-1]


def test_a_source_that_skipping_left_with_one_class_stops(source, target, workspace):
    with pytest.raises(DataError, match="fewer than two classes"):
        validate(read_domain(source).take([0, 1]), read_domain(target), workspace)


def test_vectors_are_left_alone_and_their_overlap_is_counted_in_full(workspace):
    domain = from_arrays("rows", np.arange(600).reshape(300, 2), np.arange(300) % 2)
    assert drop_or_refuse_unreadable(domain, workspace, skip=False) is domain
    (warning,) = validate(domain, domain, workspace)
    assert "shares 300 rows with the source" in warning


def test_labels_for_the_target_do_not_run_the_suites_again(source, tree, workspace):
    domains = read_domain(source), read_domain(tree("target", "t.png", "u.png"))
    validate(*domains, workspace)
    records = set(workspace.checks.rglob("*.json"))
    assert validate(domains[0], domains[1].with_labels(["pen", None]), workspace) == []
    assert set(workspace.checks.rglob("*.json")) == records
