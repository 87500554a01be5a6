"""JSON Lines as the rows of a table."""

import json
from pathlib import Path
from typing import Any

from ida.data.columns import LABEL_COLUMNS, Row, column
from ida.data.wording import printable
from ida.errors import DataError

_MOST_KEYS = 1000


def json_rows(file: Path, text: str) -> tuple[list[str], list[Row]]:
    """The keys as a header, and a row for each line."""
    lines = enumerate(text.split("\n"), start=1)
    records = [(number, _record(file, number, line)) for number, line in lines if line.strip()]
    header = list(dict.fromkeys(key for _, record in records for key in record))
    if len(header) > _MOST_KEYS:
        raise DataError(
            f"'{file}' has more than {_MOST_KEYS:,} different keys. Write each line as "
            '{"file_name": "1.jpg", "label": "mug"}.'
        )
    label_column = column(header, LABEL_COLUMNS)
    rows = []
    for number, record in records:
        cells = [_text(record.get(key)) for key in header]
        if label_column is not None and cells[label_column] is None:
            raise DataError(
                f"'{file}', line {number} has several values under '{header[label_column]}', "
                "but an image has one class. Give one name or number."
            )
        rows.append((number, [value or "" for value in cells]))
    return header, rows


def _record(file: Path, number: int, line: str) -> dict[str, Any]:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        record = None
    if not isinstance(record, dict):
        raise DataError(
            f"'{file}', line {number} is not a JSON object. Write each line as "
            '{"file_name": "1.jpg", "label": "mug"}.'
        )
    return record


def _text(value: object) -> str | None:
    """None for a value that fits no cell."""
    if isinstance(value, list) and len(value) < 2:
        value = next(iter(value), None)
    if isinstance(value, list | dict):
        return None
    return "" if value is None else printable(str(value)).strip()
