import numpy as np
import pytest
from PIL import ImageColor

from ida.evidence.embedding import DOMAIN_COLOURS, class_colour, pictures, project


def test_clusters_stay_apart_and_the_seed_fixes_the_points():
    labels = np.arange(45) % 3
    features = 20 * np.eye(16)[labels] + np.random.default_rng(0).normal(size=(45, 16))
    points = np.array(project(features))
    distances = np.linalg.norm(points[:, None] - points, axis=2) + np.eye(45)
    assert (labels[distances.argmin(1)] == labels).all()
    assert (points.min(), points.max()) == (0, 1)
    assert np.array_equal(points, project(features))


@pytest.mark.parametrize("features", [np.ones((5, 8)), np.eye(3)])
def test_identical_rows_and_very_few_rows_get_points(features):
    points = np.array(project(features))
    assert points.shape == (len(features), 2)
    assert ((points >= 0) & (points <= 1)).all()


def test_the_source_is_drawn_as_rings_and_the_target_as_dots(monkeypatch):
    monkeypatch.setattr("ida.evidence.embedding.project", lambda *_: np.array([(0, 0), (0.5, 0.5)]))
    drawn = pictures(np.zeros((1, 4)), np.ones((1, 4)), classes=[0, 7])
    by_class, by_domain = drawn["by-class"], drawn["by-domain"]
    ring, dot = (17, 17), (220, 220)
    assert by_class.getpixel(dot) == ImageColor.getrgb(class_colour(7))
    assert by_domain.getpixel(dot) == ImageColor.getrgb(DOMAIN_COLOURS["target"])
    assert by_domain.getpixel(ring) == (255, 255, 255) != by_domain.getpixel((20, 17))
