"""Finished studies, from their analyses to their pages."""

import csv
import re
import subprocess
import sys
from dataclasses import replace
from statistics import mean

import pytest

from ida.studies.analyses import analyse_run, is_analysed
from ida.studies.report.study import write_study_report
from ida.studies.results import of_metric
from ida.tracking.store import client

AGAIN = """
import sys
from ida.studies.plan import plan_study
from ida.studies.stages import analyse, report
plan = plan_study("images")
analyse(plan), report(plan)
print(*{"matplotlib", "sklearn", "jinja2"} & set(sys.modules))
"""


def plotted(page, name):
    with (page.parent / "plots" / name).open(encoding="utf-8") as file:
        return list(csv.reader(file))


def accuracies(rows, method):
    own = rows[(rows["experiment"] == "one-to-one") & (rows["method"] == method)]
    return of_metric(own, "target_accuracy")["value"]


def test_analyses_reach_the_mlflow_entry_of_each_study_that_asks(studies):
    plan, _ = studies["images"]
    planned = replace(plan.runs[0], study="another")
    assert is_analysed(plan.runs[0]) and not is_analysed(planned)
    planned.execute()
    metrics = analyse_run(planned)
    assert is_analysed(planned)
    assert metrics.keys() == {"a_distance", "joint_error"}
    store, run_id = client(plan.workspace), planned.entry.run_id
    assert store.get_run(run_id).data.metrics.items() >= metrics.items()
    assert len(store.list_artifacts(run_id, "figures/embed")) == 2
    assert len(store.list_artifacts(run_id, "figures/explain")) == 8


def test_the_page_shows_its_tables_and_figures_and_names_stay_text(studies, opened, odd_classes):
    plan, rows = studies["images"]
    with opened(write_study_report(plan, rows)) as page:
        table = page.locator("table.results").first
        assert table.is_visible()
        assert f"ida\t{mean(accuracies(rows, 'ida')):.1f} ±" in table.inner_text()
        assert page.locator(".published").count() == 0
        parts = page.locator("main > *").evaluate_all("parts => parts.map(part => part.id)")
        figures = "figure-1", "figure-3", "figure-4", "classes", "curves"
        assert parts == ["tables", *figures, "claims", "not-run"]
        assert page.locator(".verdict").all_inner_texts()[1] == "too few pairs"
        for absent in ("Table 3. Domain-agnostic adaptation", "IDA beats DANN in the agnostic"):
            assert absent in page.text_content("#not-run") and absent not in page.inner_text("main")
        pictures = {"figure-1": 2, "figure-3": 2 + 4, "figure-4": 3 * 4, "curves": 2}
        for section, count in pictures.items():
            assert page.locator(f"#{section} img:visible").count() == count
        assert page.locator("#classes svg:visible").count() == 2
        assert "<script>alert(1)</script>" in page.inner_text("header")
        for section in ("#figure-3", "#figure-4", "#classes"):
            assert all(name in page.inner_text(section) for name in odd_classes)


def test_the_plot_files_hold_means_over_seeds(studies):
    plan, rows = studies["images"]
    page = write_study_report(plan, rows)
    header, first, *_ = plotted(page, "accuracy.csv")
    assert header == ["experiment", "task", "method", "accuracy"]
    assert float(first[3]) == pytest.approx(mean(accuracies(rows, first[2])), abs=0.01)
    sweep = [" ".join(row[:2]) for row in plotted(page, "colored.csv")]
    assert sweep == ["P method", "0.5 dann", "1.0 dann", "0.5 ida", "1.0 ida"]
    step, value = plan.runs[0].record().history.losses["domain"][-1]
    assert [str(step), "dann: domain", str(round(value, 5))] in plotted(page, "losses.csv")


def test_an_unlabelled_study_of_feature_files_gets_what_can_be_had(studies):
    plan, rows = studies["features"]
    assert set(rows["metric"]) & {"a_distance", "joint_error"} == {"a_distance"}
    page = write_study_report(plan, rows)
    text = page.read_text(encoding="utf-8")
    assert "No target labels, so no accuracy" in text and "t-SNE of source by class" in text
    assert "t-SNE of auto by class" in text and "Grad-CAM of" not in text
    assert re.findall(r'<section id="(.+?)"', text) == ["tables", "figure-3", "curves"]
    assert re.findall(r'href="#(.+?)"', text) == ["tables", "figure-3", "curves"]
    assert "<li>Grad-CAM: needs a task of images" in text
    assert plotted(page, "colored.csv") == [["P", "method", "accuracy"]]


def test_a_finished_study_answers_without_writing_or_heavy_imports(studies):
    plan, rows = studies["images"]
    page = write_study_report(plan, rows)
    written = page.stat().st_mtime_ns
    command = [sys.executable, "-c", AGAIN]
    imported = subprocess.check_output(command, cwd=plan.workspace.root, text=True)
    assert (imported.strip(), page.stat().st_mtime_ns) == ("", written)


def test_other_results_or_a_lost_file_bring_a_new_report(studies):
    plan, rows = studies["features"]
    tables = write_study_report(plan, rows).with_name("tables.md")
    tables.unlink()
    write_study_report(plan, rows)
    assert "0.125" not in tables.read_text(encoding="utf-8")
    write_study_report(plan, rows.assign(value=0.125))
    assert re.search(r"\| source +\| +\*\*0.125\*\* \|", tables.read_text(encoding="utf-8"))
