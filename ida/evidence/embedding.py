"""Both domains' features in one plane, by t-SNE, and its pictures."""

from collections.abc import Sequence
from colorsys import hls_to_rgb
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

POINTS_A_DOMAIN = 300
DOMAIN_COLOURS = {"source": "#2f6fba", "target": "#e8833a"}


def class_colour(number: int) -> str:
    from matplotlib import colormaps, colors

    if number < 10:
        return colors.to_hex(colormaps["tab10"](number))
    # Steps of the golden ratio keep any number of hues apart.
    return colors.to_hex(hls_to_rgb(number * 0.618034 % 1, 0.35 + 0.15 * (number % 3), 0.65))


def project(features: ArrayLike, seed: int = 0) -> NDArray[np.float64]:
    """A point in the unit square for each row."""
    from sklearn.manifold import TSNE

    rows = np.asarray(features, np.float32)
    # t-SNE starts from the principal components, which identical rows do not have.
    start = "pca" if np.ptp(rows, axis=0).any() else "random"
    perplexity = min(30, (len(rows) - 1) / 3)
    tsne = TSNE(perplexity=perplexity, max_iter=450, angle=0.8, init=start, random_state=seed)
    points = tsne.fit_transform(rows).astype(float)
    points -= (points.min(0) + points.max(0)) / 2
    return (0.5 + points / (np.ptp(points, axis=0).max() or 1)).round(4)


def pictures(
    source: NDArray[Any], target: NDArray[Any], classes: Sequence[int], seed: int = 0
) -> dict[str, Image.Image]:
    """`classes` has the source's first: each row's true class, or else the predicted one."""
    points = project(np.concatenate([source, target]), seed)
    domains = [DOMAIN_COLOURS["source"]] * len(source) + [DOMAIN_COLOURS["target"]] * len(target)
    return {
        "by-class": _picture(points, len(source), [class_colour(number) for number in classes]),
        "by-domain": _picture(points, len(source), domains),
    }


def _picture(points: NDArray[Any], source_count: int, colours: list[str]) -> Image.Image:
    """Rings for the source, and dots for the target."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    canvas = FigureCanvasAgg(Figure(figsize=(4.4, 4.4), dpi=100, facecolor="white"))
    axes = canvas.figure.add_axes((0.04, 0.04, 0.92, 0.92), xlim=(0, 1), ylim=(1, 0))
    # In a mixed order, so that neither domain hides the other.
    rows = np.random.default_rng(0).permutation(len(points))
    (x, y) = points[rows].T
    edges = [colours[row] for row in rows]
    faces = np.where(rows < source_count, "none", edges)
    axes.scatter(x, y, s=24, facecolors=faces, edgecolors=edges, linewidths=1, clip_on=False)
    axes.set_axis_off()
    canvas.draw()
    return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
