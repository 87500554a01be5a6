"""The figures of a study's page, from its finished runs."""

import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ida.report.confusion import Confusion
from ida.report.page import class_legend, inline
from ida.studies.analyses import embedding_of, explanations_of
from ida.studies.datasets.colored import write_colored
from ida.studies.plan import PlannedRun
from ida.studies.report import charts
from ida.studies.report.grid import ACCURACY, BySeed, Grid, task_average
from ida.studies.result import Result

Finished = Sequence[tuple[PlannedRun, Result]]
Figure = dict[str, Any]

_HEADLINE = ("source", "dann", "ida", "ida-plus")
_MOST_METHODS, _MOST_CURVES, _MOST_CONFUSED_TASKS, _MOST_CLASSES = 4, 6, 12, 200
_BOUND = {"a_distance": "A-distance", "joint_error": "Joint error (%)"}


def study_figures(grids: Sequence[Grid], finished: Finished) -> dict[str, list[Figure]]:
    return {
        "coloured": list(_coloured(grids, finished)),
        "label_curves": list(_label_curves(grids)),
        "bounds": list(_bounds(grids)),
        "embeddings": list(_embeddings(finished)),
        "explanations": list(_explanations(finished)),
        "classes": list(_classes(finished)),
        "curves": list(_curves(finished)),
    }


def by_task(finished: Finished) -> dict[str, dict[str, list[Result]]]:
    """Under each task's title, each method's results in the order of their seeds."""
    tasks: dict[str, dict[str, list[Result]]] = {}
    for planned, result in finished:
        title = f"{planned.task.name.replace('->', ' → ')} ({planned.experiment})"
        tasks.setdefault(title, {}).setdefault(planned.method, []).append(result)
    return tasks


def colour_sweeps(grid: Grid) -> dict[str, dict[str, dict[float, BySeed]]]:
    """For each pair of domains, each method's accuracy at each P."""
    sweeps: dict[str, dict[str, dict[float, BySeed]]] = {}
    for (method, task, metric), cell in grid.cells.items():
        if metric == ACCURACY and (rate := grid.tasks[task].colour_rate) is not None:
            sweeps.setdefault(task.rpartition(" P=")[0], {}).setdefault(method, {})[rate] = cell
    return sweeps


def _pictured(methods: Iterable[str], most: int = _MOST_METHODS) -> list[str]:
    """Pictures of twenty methods would bury those that the paper compares."""
    names = list(methods)
    kept = sorted(names, key=lambda method: method not in _HEADLINE)[:most]
    return [method for method in names if method in kept]


def _asking_for(kind: str, finished: Finished) -> Iterator[tuple[str, Mapping[str, Result]]]:
    for title, methods in by_task([run for run in finished if kind in run[0].analyses]).items():
        yield title, {method: methods[method][0] for method in _pictured(methods)}


def _coloured(grids: Sequence[Grid], finished: Finished) -> Iterator[Figure]:
    for grid in grids:
        for pair, sweeps in colour_sweeps(grid).items():
            rate = max(rate for cells in sweeps.values() for rate in cells)
            task = grid.tasks[f"{pair} P={rate}"]
            shown = next(result for planned, result in finished if planned.task == task)
            with tempfile.TemporaryDirectory() as folder:
                write_colored(shown.run.source, shown.target, Path(folder))
                sheet = inline(Path(folder) / "contact-sheet.png")
            across = "P, the share of source images in their label's colour"
            chart = charts.accuracy_chart(sweeps, pair.replace("->", " → "), across)
            yield {"chart": chart, "sheet": sheet, "rate": rate}


def _label_curves(grids: Sequence[Grid]) -> Iterator[Figure]:
    """Accuracy against the number of target labels. The plain tasks give the point at 0."""
    few = [grid for grid in grids if grid.experiment == "few-labels"]
    for data in dict.fromkeys(grid.data for grid in few):
        curves: dict[str, dict[float, BySeed]] = {}
        for grid in (grid for grid in few if grid.data == data):
            count, at_random = next(iter(grid.tasks.values())).labels
            for method in grid.methods:
                name = f"{method}, {'random labels' if at_random else 'chosen by ida label'}"
                curves.setdefault(name, {})[count] = task_average(
                    grid, method, grid.tasks_with(ACCURACY)
                )
                plain = [task.removesuffix(f" {grid.shift}") for task in grid.tasks]
                for other in grids:
                    if other.data == data and other.experiment != "described" and not other.shift:
                        curves[name].setdefault(0, task_average(other, method, plain))
        curves = {name: {n: c for n, c in curve.items() if c} for name, curve in curves.items()}
        title = "Accuracy on the images that were not labelled"
        chart = charts.accuracy_chart({n: c for n, c in curves.items() if c}, title, "labels")
        yield {"chart": chart, "subject": data or "your domains"}


def _bounds(grids: Sequence[Grid]) -> Iterator[Figure]:
    for grid in grids:
        for task in grid.tasks_with("a_distance"):
            for metric, name in _BOUND.items():
                bars = {m: cell for m in grid.methods if (cell := grid.values(m, task, metric))}
                if bars:
                    title = f"{name}, {grid.short_name(task)}"
                    yield {"title": title, "chart": charts.bar_chart(bars, title)}


def _embeddings(finished: Finished) -> Iterator[Figure]:
    for title, results in _asking_for("embed", finished):
        yield {
            "title": title,
            "methods": {method: embedding_of(result) for method, result in results.items()},
            "legend": class_legend(next(iter(results.values())).run.classes),
        }


def _explanations(finished: Finished) -> Iterator[Figure]:
    for title, results in _asking_for("explain", finished):
        methods = {method: explanations_of(result) for method, result in results.items()}
        if images := next(iter(methods.values())):
            yield {"title": title, "images": images, "methods": methods}


def _classes(finished: Finished) -> Iterator[Figure]:
    labelled = by_task([run for run in finished if run[1].target.classes])
    for place, (title, methods) in enumerate(labelled.items()):
        confusions = {method: Confusion.of(results) for method, results in methods.items()}
        first = next(iter(confusions.values()))
        present = [number for number, size in enumerate(first.sizes) if size]
        drawn = _pictured(methods) if place < _MOST_CONFUSED_TASKS else []
        yield {
            "title": title,
            "methods": list(methods),
            "rows": [
                (first.classes[number], [c.accuracy(number) for c in confusions.values()])
                for number in present[:_MOST_CLASSES]
            ],
            "left_out": max(0, len(present) - _MOST_CLASSES),
            "matrices": {method: confusions[method].matrix() for method in drawn},
        }


def _curves(finished: Finished) -> Iterator[Figure]:
    title, methods = next(iter(by_task(finished).items()))
    trained = [method for method, results in methods.items() if results[0].record.history.losses]
    for method in _pictured(trained, _MOST_CURVES):
        record = methods[method][0].record
        name = f"{method} (kept {record.chosen})" if record.chosen else method
        chart = charts.loss_chart(record.history, name)
        yield {"task": title, "seed": record.seed, "method": method, "chart": chart}
