"""A study's report: one page, its tables as Markdown and LaTeX, and the files for `dvc plots`."""

from pathlib import Path

from pandas import DataFrame

from ida.data.spreadsheet import write_csv
from ida.files import digest_of, write_text
from ida.report.page import write_page
from ida.studies.analyses import ANALYSIS_VERSION
from ida.studies.plan import Plan
from ida.studies.report.claims import judge_claims
from ida.studies.report.study_figures import first_runs, study_figures
from ida.studies.report.table_text import as_latex, as_markdown
from ida.studies.report.tables import result_tables, seconds_table
from ida.studies.results import ACCURACY, of_metric

REPORT_VERSION = 3
"""Raise it when the same runs come to give another report: it is then written again."""

_PLOTS = ("plots/accuracy.csv", "plots/colored.csv", "plots/losses.csv")


def write_study_report(plan: Plan, results: DataFrame) -> Path:
    """Write the report of a finished plan, unless the one there was made from the same runs."""
    folder = plan.workspace.reports(plan.name)
    page = folder / "report.html"
    runs = [(p.name, p.run.key, p.target.digest, sorted(p.analyses)) for p in plan.runs]
    digest = digest_of([REPORT_VERSION, ANALYSIS_VERSION, plan.description, runs, results.to_csv()])
    files = "report.html", "tables.md", "tables.tex", *_PLOTS
    if all((folder / name).exists() for name in files) and digest.encode() in page.read_bytes():
        return page

    seconds = [(p.experiment, p.method, p.record().seconds) for p in plan.runs]
    # The page vouches for the other files, so it goes first and comes back last.
    page.unlink(missing_ok=True)
    tables = [*result_tables(results), seconds_table(seconds)]
    write_text(folder / "tables.md", as_markdown(tables))
    write_text(folder / "tables.tex", as_latex(tables))
    for name, points in zip(_PLOTS, _plots(plan, results), strict=True):
        write_csv(folder / name, points.columns, points.itertuples(index=False))
    write_page(
        page,
        "study.html",
        plan=plan,
        digest=digest,
        # A run that is fitted directly has no steps and no batch.
        settings=next(
            (p for p in plan.runs if not p.run.fitter.ignored_settings), plan.runs[0]
        ).run.resolved,
        claims=judge_claims(results),
        tables=tables,
        **study_figures(plan.runs, results),
    )
    return page


def _plots(plan: Plan, results: DataFrame) -> list[DataFrame]:
    """Each of `_PLOTS`: means over seeds, and the first task's first seed's losses."""
    cells = of_metric(results, ACCURACY).groupby(["experiment", "task", "method"], sort=False)
    means = cells.agg(accuracy=("value", "mean"), pair=("pair", "first"), P=("P", "first"))
    means = means.round({"accuracy": 2}).reset_index()
    coloured = means.dropna()
    if len(coloured.drop_duplicates(["experiment", "pair"])) > 1:
        coloured = coloured.assign(method=coloured["method"] + " " + coloured["pair"])
    losses = [
        (step, f"{method}: {term}", round(value, 5))
        for method, planned in first_runs(plan.runs).items()
        for term, points in planned.record().history.losses.items()
        for step, value in points
    ]
    return [
        means[["experiment", "task", "method", "accuracy"]],
        coloured[["P", "method", "accuracy"]].sort_values(["method", "P"]),
        DataFrame(losses, columns=["step", "series", "value"]),
    ]
