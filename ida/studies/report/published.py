"""The paper's own tables, as published on AlexNet. Nothing here was measured by this package."""

from pathlib import Path

from pandas import DataFrame, MultiIndex

from ida.yaml_text import read_yaml

AVERAGE = "Average"


def published_table(experiment: str, data: str) -> DataFrame:
    """The printed texts, such as `84.3 ± 0.4`, with a row for each method, and a column for each
    task (or `AVERAGE`) and metric. Empty where the paper has no such table."""
    if experiment == "ablation":
        # The paper lists its variants in the one-to-one tables.
        return published_table("one-to-one", data).filter(regex="^ida", axis="index")
    for table in read_yaml(Path(__file__).with_suffix(".yaml")):
        if (table["experiment"], table["data"]) == (experiment, data):
            columns = MultiIndex.from_product([[*table["tasks"], AVERAGE], table["metrics"]])
            cells = [row.split(", ") for row in table["rows"].values()]
            return DataFrame(cells, list(table["rows"]), columns)
    return DataFrame()


def published_cells(experiment: str, data: str, columns: list[tuple[str, str]]) -> DataFrame:
    """The average is over the tasks of these columns, so that it compares with ours."""
    table = published_table(experiment, data)
    tasks = sorted({task for task, _ in columns if "->" in task})
    papers = sorted({task for task, _ in table.columns} - {AVERAGE})
    cells = table.reindex(columns=columns)
    for name, metric in columns:
        if name == AVERAGE and tasks != papers:
            shown = table.reindex(columns=[(task, metric) for task in tasks])
            numbers = shown.map(lambda text: float(text.split()[0]), na_action="ignore")
            means = numbers.mean(axis="columns", skipna=False)
            cells[name, metric] = means.map("{:.1f}".format, na_action="ignore")
    return cells.dropna(how="all")
