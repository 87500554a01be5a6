from statistics import mean

import pytest

from ida.studies.report.published import AVERAGE, published_rows
from ida.studies.report.table_text import as_latex, as_markdown
from ida.studies.report.tables import Line, Table, result_tables, seconds_table


def score(planned):
    accuracy = 60 + 2 * planned.seed + 10 * (planned.method == "ida") + ("dslr->" in planned.name)
    unseen = {"unseen_accuracy": accuracy - 20} if planned.task.unseen else {}
    return {"target_accuracy": accuracy, **unseen}


def cells(lines):
    return {line.name: list(line.cells) for line in lines}


def test_a_cell_is_the_mean_and_deviation_over_seeds_beside_the_published_row(made_up_grids):
    first, second, third, fourth, *_ = result_tables(made_up_grids("office", score))
    assert first.header == ["Method", "A→W", "D→W", "W→D", "A→D", "W→A", "D→A", "Average"]
    # Seeds 0 to 4 give 70, 72, .. 78, whose deviation is the root of 10.
    assert cells(first.lines)["ida"][::5] == ["74.0 ± 3.2", "75.0 ± 3.2"]
    assert cells(first.lines)["ida"][-1] == "74.3 ± 3.2"
    assert [line.name for line in first.lines if line.best] == ["ida"]
    assert cells(first.published)["ida"][::6] == ["84.3 ± 0.4", "82.6"]
    assert (second.caption, second.header) == ("Not run in this study.", ())
    assert third.header[1] == "A→C,D,W"
    assert fourth.header[-2:] == ["Average target", "Average unseen"]
    assert cells(fourth.lines)["dann"][:2] == ["62.0 ± 2.0", "42.0 ± 2.0"]
    assert cells(fourth.published)["dann"][-2:] == ["92.3", "80.0"]


def test_office_home_has_its_own_table(made_up_grids):
    first, second, *_ = result_tables(made_up_grids("alexnet", score, methods="jan", seeds=[0]))
    assert (len(first.header), len(second.header), second.header[3]) == (8, 14, "Ar→Rw")
    assert cells(second.lines) == {"jan": ["60.0"] * 13}
    assert cells(second.published)["jan"][-1] == "48.2"


def test_the_mean_of_six_real_shifts_has_that_of_five_beside_it(made_up_grids):
    def by_set(planned):
        return {"target_accuracy": 100 if "massey" in planned.task.name else 40}

    table = result_tables(made_up_grids("real-shifts", by_set, experiments="real-shifts"))[0]
    assert table.header[-2:] == ["Average", "Average without hands"]
    assert cells(table.lines)["auto"][-2:] == ["50.0 ± 0.0", "40.0 ± 0.0"]


def test_the_published_average_is_over_the_tasks_that_were_run(made_up_grids):
    tables = result_tables(made_up_grids("layers", score))
    (ablation,) = (table for table in tables if table.header)
    assert cells(ablation.published)["ida"] == ["84.3 ± 0.4", "64.9 ± 0.3", "74.6"]
    assert "dann" not in cells(ablation.published)


@pytest.mark.parametrize(("study", "count"), [("quickstart", 2), ("label-shift", 2)])
def test_nothing_published_stands_beside_other_data(made_up_grids, study, count):
    tables = [table for table in result_tables(made_up_grids(study, score)) if table.header]
    assert [table.published for table in tables] == [[]] * count


def test_the_published_cells_add_up_to_the_published_averages():
    tables = ("one-to-one", "office31"), ("one-to-one", "office-home")
    tables += ("agnostic", "office-caltech10"), ("generalization", "office-caltech10")
    rows = [row for table in tables for row in published_rows(*table).values()]
    assert len(rows) == 14 + 13 + 9 + 6
    for row in rows:
        own = {task: float(c.split()[0]) for (task, m), c in row.items() if m == "target_accuracy"}
        # The paper's own averages are off by up to a quarter of a point.
        assert own.pop(AVERAGE) == pytest.approx(mean(own.values()), abs=0.25)


def test_seconds_are_averaged_for_each_method_and_experiment():
    table = seconds_table([("a", "ida", 1), ("a", "ida", 4), ("b", "ida", 7), ("b", "dann", 3)])
    assert cells(table.lines) == {"ida": ["2.5", "7.0"], "dann": ["\N{EN DASH}", "3.0"]}


def test_names_stay_text_in_markdown_and_latex():
    ours = Line("[a](b)|<i>\n\\input{x}_%", ["1.0 ± 0.5"], frozenset({0}))
    table = Table("T", "c", ["Method", "a&b → $c"], [ours], [Line("ida", ["2.0"])])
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
