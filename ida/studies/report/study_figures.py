"""The figures of a study's page, from its finished runs."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from pandas import DataFrame, concat

from ida.evidence.accuracy import Evaluation, measure
from ida.report.confusion import confusion_matrix
from ida.report.page import class_legend, inline
from ida.studies.analyses import Analyses
from ida.studies.datasets.colored import contact_sheet
from ida.studies.few_labels import labels_of
from ida.studies.planned_run import PlannedRun
from ida.studies.report import charts
from ida.studies.report.grid import grids_of
from ida.studies.results import ACCURACY, PER_IMAGE, average_by_seed, of_metric

Runs = Sequence[PlannedRun]
Figure = dict[str, Any]

_HEADLINE = ("source", "dann", "ida", "ida-plus")
_MOST_METHODS = 4
_MOST_CURVES = 6
_MOST_CONFUSED_TASKS = 12
_MOST_CLASSES = 200
_BOUND = {"a_distance": "A-distance", "joint_error": "Joint error (%)"}


def study_figures(runs: Runs, results: DataFrame) -> dict[str, list[Figure]]:
    accuracies = of_metric(results, ACCURACY)
    return {
        "coloured": list(_coloured(runs, accuracies)),
        "label_curves": list(_label_curves(accuracies)),
        "bounds": list(_bounds(results)),
        "embeddings": list(_embeddings(runs)),
        "explanations": list(_explanations(runs)),
        "classes": list(_classes(runs)),
        "curves": list(_curves(runs)),
    }


def first_runs(runs: Runs) -> dict[str, PlannedRun]:
    """Each method's, on the first task at its first seed."""
    return {method: seeds[0] for method, seeds in _by_task(runs)[_title(runs[0])].items()}


def _title(planned: PlannedRun) -> str:
    return f"{planned.task.name.replace('->', ' → ')} ({planned.experiment})"


def _by_task(runs: Iterable[PlannedRun]) -> dict[str, dict[str, list[PlannedRun]]]:
    """Under each task's title, each method's runs in the order of their seeds."""
    tasks: dict[str, dict[str, list[PlannedRun]]] = {}
    for planned in runs:
        tasks.setdefault(_title(planned), {}).setdefault(planned.method, []).append(planned)
    return tasks


def _pictured(methods: Iterable[str], most: int = _MOST_METHODS) -> list[str]:
    """Pictures of twenty methods would bury those that the paper compares."""
    names = list(methods)
    kept = sorted(names, key=lambda method: method not in _HEADLINE)[:most]
    return [method for method in names if method in kept]


def _asking_for(kind: str, runs: Runs) -> Iterator[tuple[str, dict[str, Analyses]]]:
    for title, methods in _by_task(p for p in runs if kind in p.analyses).items():
        yield title, {method: Analyses(methods[method][0]) for method in _pictured(methods)}


def _coloured(runs: Runs, accuracies: DataFrame) -> Iterator[Figure]:
    across = "P, the share of source images in their label's colour"
    for (_, pair), sweep in accuracies.dropna().groupby(["experiment", "pair"], sort=False):
        rate = sweep["P"].max()
        task = next(p.task for p in runs if p.task.name == f"{pair} P={rate}")
        chart = charts.accuracy_chart(sweep, "P", pair.replace("->", " → "), across)
        yield {"chart": chart, "sheet": inline(contact_sheet(*task.domains)), "rate": rate}


def _label_curves(accuracies: DataFrame) -> Iterator[Figure]:
    """Accuracy against the number of target labels. The plain tasks give the point at 0."""
    same = ["data", "pair", "method", "seed"]
    plain = accuracies.query("task == pair and experiment != 'described'").drop_duplicates(same)
    for data, few in accuracies.query("experiment == 'few-labels'").groupby("data", sort=False):
        points = []
        for shift, rows in few.groupby("shift", sort=False):
            count, at_random = labels_of(shift)
            how = ", random labels" if at_random else ", chosen by ida label"
            without = rows.drop(columns="value").merge(plain[[*same, "value"]], "left", same)
            for labels, its_rows in {0: without, count: rows}.items():
                means = average_by_seed(its_rows).reset_index(name="value")
                points.append(means.assign(method=means["method"] + how, labels=labels))
        curves = concat(points).drop_duplicates(["method", "labels", "seed"])
        title = "Accuracy on the images that were not labelled"
        chart = charts.accuracy_chart(curves, "labels", title, "labels")
        yield {"chart": chart, "subject": data or "your domains"}


def _bounds(results: DataFrame) -> Iterator[Figure]:
    for grid in grids_of(results[results["metric"].isin(_BOUND)]):
        for (task, metric), rows in grid.rows.groupby(["task", "metric"], sort=False):
            title = f"{_BOUND[metric]}, {grid.short_name(task)}"
            yield {"title": title, "chart": charts.bar_chart(rows, title)}


def _embeddings(runs: Runs) -> Iterator[Figure]:
    for title, analyses in _asking_for("embed", runs):
        methods = {method: analysed.folder_of("embed") for method, analysed in analyses.items()}
        classes = next(p.run.classes for p in runs if _title(p) == title)
        yield {"title": title, "methods": methods, "legend": class_legend(classes)}


def _explanations(runs: Runs) -> Iterator[Figure]:
    for title, analyses in _asking_for("explain", runs):
        methods = {method: _explained(analysed) for method, analysed in analyses.items()}
        if images := next(iter(methods.values())):
            yield {"title": title, "images": images, "methods": methods}


def _explained(analyses: Analyses) -> list[Figure]:
    folder = analyses.folder_of("explain")
    return [
        {
            "domain": domain,
            "label": label,
            "predicted": predicted,
            "picture": folder / f"{name}.png",
            "overlay": folder / f"{name}-map.png",
        }
        for domain, label, predicted, name in analyses.found("explain")
    ]


def _classes(runs: Runs) -> Iterator[Figure]:
    labelled = _by_task(planned for planned in runs if PER_IMAGE in planned.metrics())
    for place, (title, methods) in enumerate(labelled.items()):
        measures = {method: _over_seeds(seeds) for method, seeds in methods.items()}
        recalls = [evaluation.recall for evaluation in measures.values()]
        rows = [(name, [recall.get(name) for recall in recalls]) for name in recalls[0]]
        drawn = _pictured(methods) if place < _MOST_CONFUSED_TASKS else []
        yield {
            "title": title,
            "methods": list(methods),
            "rows": rows[:_MOST_CLASSES],
            "left_out": len(rows[_MOST_CLASSES:]),
            "matrices": {method: confusion_matrix(measures[method]) for method in drawn},
        }


def _over_seeds(seeds: Runs) -> Evaluation:
    pairs = [pair for planned in seeds for pair in planned.true_and_predicted()]
    true, predicted = zip(*pairs, strict=True)
    return measure(true, predicted, seeds[0].run.classes)


def _curves(runs: Runs) -> Iterator[Figure]:
    records = {method: planned.record() for method, planned in first_runs(runs).items()}
    trained = [method for method, record in records.items() if record.history.losses]
    for method in _pictured(trained, _MOST_CURVES):
        record = records[method]
        name = f"{method} (kept {record.chosen})" if record.chosen else method
        chart = charts.loss_chart(record.history, name)
        yield {"task": _title(runs[0]), "seed": record.seed, "method": method, "chart": chart}
