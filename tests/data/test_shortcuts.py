import shutil
from functools import partial

import pytest
from PIL import Image

from ida.data import shortcuts
from ida.data.inputs import read_domain
from ida.studies.datasets.colored import colour_pair, write_image_folders


@pytest.fixture
def colour_shortcut(workspace):
    return partial(shortcuts.colour_shortcut, workspace=workspace)


@pytest.fixture
def greys(tmp_path):
    def write(name, mug, pen, count=20):
        for label, level in (("mug", mug), ("pen", pen)):
            (tmp_path / name / label).mkdir(parents=True)
            for i in range(count):
                Image.new("L", (8, 8), level + i).save(tmp_path / name / label / f"{i}.png")
        return read_domain(tmp_path / name)

    return write


def test_brightness_is_a_shortcut_only_where_the_target_breaks_it(greys, colour_shortcut):
    source, alike, flat = greys("source", 30, 200), greys("alike", 31, 201), greys("flat", 99, 99)
    assert "100% accuracy (chance: 50%), but 50% in" in colour_shortcut(source, flat)
    assert "100% of the target 'flat' has other" in colour_shortcut(source, flat.unlabelled())
    assert colour_shortcut(source, alike) is None
    assert colour_shortcut(source, alike.unlabelled()) is None
    assert colour_shortcut(flat, source) is None


def test_colours_are_remembered_by_content(greys, colour_shortcut, tmp_path):
    source, flat = greys("source", 30, 200), greys("flat", 99, 99)
    warning = colour_shortcut(source, flat)
    assert colour_shortcut(source, greys("alike", 31, 201)) is None
    shutil.rmtree(tmp_path / "source")
    assert "but 50% in" in warning and colour_shortcut(source, flat) == warning


@pytest.mark.parametrize("count", [2, 3])
def test_a_few_images_prove_nothing(greys, colour_shortcut, count):
    assert colour_shortcut(greys("source", 30, 200, count), greys("flat", 99, 99)) is None


def test_real_office_images(shared_data, colour_shortcut, tmp_path):
    amazon, webcam = (read_domain(shared_data / "office31" / d) for d in ("amazon", "webcam"))
    source, target = amazon.take(range(0, 2817, 12)), webcam.take(range(0, 795, 8))
    assert colour_shortcut(source, target) is None
    assert colour_shortcut(*colour_pair(source, target, 0.5, seed=0)) is None
    assert colour_shortcut(*colour_pair(source, target, 1.0, seed=0))
    for domain in colour_pair(source, target, 0.9, seed=0):
        write_image_folders(domain, tmp_path / domain.name)
    source, target = read_domain(tmp_path / "amazon"), read_domain(tmp_path / "webcam")
    assert "Colour or brightness alone" in colour_shortcut(source, target)
    assert "has other colours" in colour_shortcut(source, target.unlabelled())
