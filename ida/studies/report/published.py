"""The paper's own tables, as published on AlexNet. Nothing here was measured by this package."""

from functools import cache
from pathlib import Path

from ida.project.yaml_text import read_yaml

AVERAGE = "average"

Cells = dict[tuple[str, str], str]
"""The printed text, such as `84.3 ± 0.4`, for each task (or `AVERAGE`) and metric."""


def published_rows(experiment: str, data: str | None) -> dict[str, Cells]:
    """Each method's row; none where the paper has no such table."""
    return _tables().get((experiment, data), {})


@cache
def _tables() -> dict[tuple[str, str | None], dict[str, Cells]]:
    tables = {}
    for table in read_yaml(Path(__file__).with_suffix(".yaml")):
        columns = [(t, metric) for t in (*table["tasks"], AVERAGE) for metric in table["metrics"]]
        tables[table["experiment"], table["data"]] = {
            method: dict(zip(columns, cells.split(", "), strict=True))
            for method, cells in table["rows"].items()
        }
    return tables
