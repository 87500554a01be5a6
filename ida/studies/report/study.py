"""A study's report: one page, its tables as Markdown and LaTeX, and the files for `dvc plots`."""

from collections.abc import Sequence
from pathlib import Path
from statistics import mean

from ida.data.spreadsheet import write_csv
from ida.files import digest_of, write_text
from ida.report.page import write_page
from ida.studies.analyses import ANALYSIS_VERSION
from ida.studies.plan import Plan
from ida.studies.report.claims import judge_claims
from ida.studies.report.grid import ACCURACY, Grid, grids_of
from ida.studies.report.study_figures import Finished, by_task, colour_sweeps, study_figures
from ida.studies.report.table_text import as_latex, as_markdown
from ida.studies.report.tables import result_tables, seconds_table
from ida.studies.results import Row

REPORT_VERSION = 3
"""Raise it when the same runs come to give another report: it is then written again."""

_PLOTS = {
    "plots/accuracy.csv": ("experiment", "task", "method", "accuracy"),
    "plots/colored.csv": ("P", "method", "accuracy"),
    "plots/losses.csv": ("step", "series", "value"),
}


def write_study_report(plan: Plan, rows: Sequence[Row]) -> Path:
    """Write the report of a finished plan, unless the one there was made from the same runs."""
    folder = plan.workspace.reports(plan.name)
    page = folder / "report.html"
    runs = [(p.name, p.run.key, p.target.digest, sorted(p.analyses)) for p in plan.runs]
    digest = digest_of([REPORT_VERSION, ANALYSIS_VERSION, plan.description, runs, rows])
    files = "report.html", "tables.md", "tables.tex", *_PLOTS
    if all((folder / name).exists() for name in files) and digest.encode() in page.read_bytes():
        return page

    finished = [(planned, planned.result()) for planned in plan.runs]
    # The page vouches for the other files, so it goes first and comes back last.
    page.unlink(missing_ok=True)
    grids = grids_of(plan, rows)
    seconds = ((p.experiment, p.method, result.record.seconds) for p, result in finished)
    tables = [*result_tables(grids), seconds_table(seconds)]
    write_text(folder / "tables.md", as_markdown(tables))
    write_text(folder / "tables.tex", as_latex(tables))
    for (name, header), points in zip(_PLOTS.items(), _plots(grids, finished), strict=True):
        write_csv(folder / name, header, points)
    write_page(
        page,
        "study.html",
        plan=plan,
        digest=digest,
        # A run that is fitted directly has no steps and no batch.
        settings=next((p for p in plan.runs if not p.run.is_direct), plan.runs[0]).run.resolved,
        claims=judge_claims(grids),
        tables=tables,
        **study_figures(grids, finished),
    )
    return page


def _plots(grids: Sequence[Grid], finished: Finished) -> list[Sequence[tuple[object, ...]]]:
    """The rows of each of `_PLOTS`: means over seeds, and the first task's first seed's losses."""
    accuracy = [
        (grid.experiment, task, method, round(mean(cell.values()), 2))
        for grid in grids
        for (method, task, metric), cell in grid.cells.items()
        if metric == ACCURACY
    ]
    sweeps = [sweep for grid in grids for sweep in colour_sweeps(grid).items()]
    coloured = [
        (rate, method if len(sweeps) == 1 else f"{method} {pair}", round(mean(cell.values()), 2))
        for pair, methods in sweeps
        for method, cells in methods.items()
        for rate, cell in sorted(cells.items())
    ]
    losses = [
        (step, f"{method}: {term}", round(value, 5))
        for method, results in next(iter(by_task(finished).values())).items()
        for term, points in results[0].record.history.losses.items()
        for step, value in points
    ]
    return [accuracy, coloured, losses]
