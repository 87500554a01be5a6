from statistics import mean

import pytest
from pandas import DataFrame

from ida.studies.report.published import AVERAGE, published_table
from ida.studies.report.table_text import as_latex, as_markdown
from ida.studies.report.tables import Table, result_tables, seconds_table


def score(planned):
    accuracy = (
        60 + 2 * planned.task.seed + 10 * (planned.method == "ida") + ("dslr->" in planned.name)
    )
    unseen = {"unseen_accuracy": accuracy - 20} if planned.task.unseen else {}
    return {"target_accuracy": accuracy, **unseen}


def cells(frame):
    return {method: list(row) for method, row in frame.iterrows()}


def test_a_cell_is_the_mean_and_deviation_over_seeds_beside_the_published_row(made_up_results):
    first, second, third, fourth, *_ = result_tables(made_up_results("office", score))
    assert list(first.cells) == ["A→W", "D→W", "W→D", "A→D", "W→A", "D→A", "Average"]
    # Seeds 0 to 4 give 70, 72, .. 78, whose deviation is the root of 10.
    assert cells(first.cells)["ida"][::5] == ["74.0 ± 3.2", "75.0 ± 3.2"]
    assert cells(first.cells)["ida"][-1] == "74.3 ± 3.2"
    assert [method for method, best in cells(first.best).items() if any(best)] == ["ida"]
    assert cells(first.published)["ida"][::6] == ["84.3 ± 0.4", "82.6"]
    assert second.caption == "Not run in this study." and second.cells.empty
    assert third.cells.columns[0] == "A→C,D,W"
    assert list(fourth.cells)[-2:] == ["Average target", "Average unseen"]
    assert cells(fourth.cells)["dann"][:2] == ["62.0 ± 2.0", "42.0 ± 2.0"]
    assert cells(fourth.published)["dann"][-2:] == ["92.3", "80.0"]


def test_a_method_that_lacks_a_task_has_no_average(made_up_results):
    def apart(planned):
        return score(planned) if ("dslr->" in planned.name) == (planned.method == "ida") else {}

    chosen = {"tasks": "amazon->webcam,dslr->webcam", "methods": "dann,ida", "seeds": [0]}
    first, *_ = result_tables(made_up_results("office", apart, **chosen))
    none = "\N{EN DASH}"
    assert cells(first.cells) == {"dann": ["60.0", none, none], "ida": [none, "71.0", none]}
    assert cells(first.best) == {"dann": [True, False, False], "ida": [False, True, False]}


def test_office_home_has_its_own_table(made_up_results):
    first, second, *_ = result_tables(made_up_results("alexnet", score, methods="jan", seeds=[0]))
    assert (first.cells.shape[1], second.cells.shape[1], second.cells.columns[2]) == (
        7,
        13,
        "Ar→Rw",
    )
    assert cells(second.cells) == {"jan": ["60.0"] * 13}
    assert cells(second.published)["jan"][-1] == "48.2"


def test_the_mean_of_six_real_shifts_has_that_of_five_beside_it(made_up_results):
    def by_set(planned):
        return {"target_accuracy": 100 if "massey" in planned.task.name else 40}

    table = result_tables(made_up_results("real-shifts", by_set, experiments="real-shifts"))[0]
    assert list(table.cells)[-2:] == ["Average", "Average without hands"]
    assert cells(table.cells)["auto"][-2:] == ["50.0 ± 0.0", "40.0 ± 0.0"]


def test_only_an_average_by_data_set_is_called_one(made_up_results):
    def caption(study):
        tables = result_tables(made_up_results(study, score, experiments=study))
        return next(table.caption for table in tables if "(real shifts)" in table.title)

    assert "data sets' own" in caption("real-shifts")
    assert "data sets' own" not in caption("open-set")


def test_the_published_average_is_over_the_tasks_that_were_run(made_up_results):
    tables = result_tables(made_up_results("layers", score))
    (ablation,) = (table for table in tables if len(table.cells))
    assert cells(ablation.published)["ida"] == ["84.3 ± 0.4", "64.9 ± 0.3", "74.6"]
    assert "dann" not in cells(ablation.published)


@pytest.mark.parametrize(("study", "count"), [("quickstart", 2), ("label-shift", 2)])
def test_nothing_published_stands_beside_other_data(made_up_results, study, count):
    tables = [table for table in result_tables(made_up_results(study, score)) if len(table.cells)]
    assert [len(table.published) for table in tables] == [0] * count


def test_the_published_cells_add_up_to_the_published_averages():
    tables = ("one-to-one", "office31"), ("one-to-one", "office-home")
    tables += ("agnostic", "office-caltech10"), ("generalization", "office-caltech10")
    rows = [row for table in tables for _, row in published_table(*table).iterrows()]
    assert len(rows) == 14 + 13 + 9 + 6
    for row in rows:
        own = {task: float(c.split()[0]) for (task, m), c in row.items() if m == "target_accuracy"}
        # The paper's own averages are off by up to a quarter of a point.
        assert own.pop(AVERAGE) == pytest.approx(mean(own.values()), abs=0.25)


def test_seconds_are_averaged_for_each_method_and_experiment():
    table = seconds_table([("a", "ida", 1), ("a", "ida", 4), ("b", "ida", 7), ("b", "dann", 3)])
    assert cells(table.cells) == {"ida": ["2.5", "7.0"], "dann": ["\N{EN DASH}", "3.0"]}


def test_names_stay_text_in_markdown_and_latex():
    ours = DataFrame({"a&b → $c": {"[a](b)|<i>\n\\input{x}_%": "1.0 ± 0.5"}})
    table = Table("T", "c", ours, ours.notna(), DataFrame({"a&b → $c": {"ida": "2.0"}}))
    head, rule, *rows = (" ".join(line.split()) for line in as_markdown([table]).splitlines()[4:])
    assert (head, rule[:3], rule[-3:]) == (r"| Method | a\&b → \$c |", "|:-", "-:|")
    assert rows == [
        r"| \[a\](b)\|\<i\> \\input{x}\_% | **1.0 ± 0.5** |",
        "| ida (published, AlexNet) | 2.0 |",
    ]
    assert [line for line in as_latex([table]).splitlines() if " & " in line] == [
        r"Method & a\&b $\rightarrow$ \$c \\",
        r"{[}a{]}(b)\textbar{}\textless{}i\textgreater{} \textbackslash{}input\{x\}\_\% & "
        r"\textbf{1.0 $\pm$ 0.5} \\",
        r"ida (published, AlexNet) & 2.0 \\",
    ]
