"""The reports' charts, as SVG whose text the browser sets, so that any script shows."""

import io
import re
import warnings
from collections.abc import Callable
from typing import Any

from pandas import DataFrame

from ida.fitting.selection import AUTO
from ida.report.page import data_uri
from ida.training.history import History

_COLOURS = {
    "source": "#8a919c",
    "dann": "#e8833a",
    "ida": "#2f6fba",
    "ida-plus": "#2e9e6b",
    "auto": "#8e5bb5",
}
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "ida",
    "text.parse_math": False,
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#aab1bb",
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "grid.color": "#e8ebef",
    "legend.frameon": False,
    "legend.fontsize": 8,
    "xtick.color": "#56606e",
    "ytick.color": "#56606e",
}
_CURVE_POINTS = 200


def accuracy_chart(rows: DataFrame, place: str, title: str, across: str) -> str:
    """Each method's accuracy against the column `place`, in a band of one standard deviation."""

    def draw(axes: Any) -> None:
        lines = []
        for method, of_method in rows.groupby("method", sort=False):
            points = of_method.groupby(place)["value"]
            means = points.mean()
            spreads = points.std().fillna(0)
            # Dashes, as auto may lie on another method's line.
            line = "o--" if method == AUTO else "o-"
            lines += axes.plot(means, line, color=_COLOURS.get(method), markersize=4)
            band = means.index, means - spreads, means + spreads
            axes.fill_between(*band, color=lines[-1].get_color(), alpha=0.12, linewidth=0)
        axes.set_xticks(sorted(set(rows[place])))
        axes.set(title=_legible(title), xlabel=across, ylabel="target accuracy (%)")
        axes.legend(lines, map(_legible, rows["method"].unique()))

    return _chart(draw, 5.2, 3.4)


def bar_chart(rows: DataFrame, title: str) -> str:
    """Each method's mean, with whiskers of one standard deviation."""
    bars = rows.groupby("method", sort=False)["value"].agg(["mean", "std"]).fillna(0)

    def draw(axes: Any) -> None:
        colours = [_COLOURS.get(method, "#b9c3d1") for method in bars.index]
        drawn = axes.barh(range(len(bars)), bars["mean"], 0.62, xerr=bars["std"], color=colours)
        axes.bar_label(drawn, fmt="%.2f", padding=4)
        axes.set_yticks(range(len(bars)), [_legible(method) for method in bars.index])
        axes.invert_yaxis()
        axes.margins(x=0.18)
        axes.set_xlim(left=0)
        axes.grid(False)
        axes.set_title(_legible(title))

    return _chart(draw, 5.2, 0.9 + 0.27 * len(bars))


def loss_chart(history: History, title: str) -> str:
    def draw(axes: Any) -> None:
        lines = []
        for points in history.losses.values():
            kept = points[:: -(-len(points) // _CURVE_POINTS)]
            line = "-" if len(kept) > 1 else "o"
            lines += axes.plot(*zip(*kept, strict=True), line, linewidth=1.3)
        axes.locator_params(nbins=5)
        axes.set(title=_legible(title), xlabel="step")
        axes.legend(lines, [_legible(name) for name in history.losses], loc="upper right")

    return _chart(draw, 3.6, 2.5)


def _chart(draw: Callable[[Any], None], width: float, height: float) -> str:
    from matplotlib import style
    from matplotlib.figure import Figure

    # Missing glyphs are no fault: matplotlib's font only measures the text.
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently|Tight layout")
        figure = Figure((width, height), layout="tight")
        svg = io.BytesIO()
        draw(figure.subplots())
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return data_uri(svg.getvalue(), "svg+xml")


def _legible(text: str) -> str:
    """Without the characters that XML cannot hold, and short enough to leave room for the axes."""
    text = re.sub("[\x00-\x1f\ud800-\udfff\ufffe\uffff]", " ", text)
    return text if len(text) <= 64 else f"{text[:63]}…"
