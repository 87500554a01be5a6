"""`project.json`, laid out for git: every entry has a line of its own, and ends with a comma.

Where two copies have changed it, git keeps the lines of both, and that is still valid JSON.
"""

import json
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ida.data.wording import quoted
from ida.errors import DataError
from ida.files import write_text
from ida.project.places import Home, Place
from ida.project.settings import PATH_OPTIONS, Batch, Settings, free_name

SETTINGS = "project.json"
SETTINGS_FORMAT = 2

Entries = list[tuple[str, Any]]

_PLAIN = {"method", "seed", "draw", "reserve", "name"}
# An option may join several paths with '+' or ','.
_PATH_IN_AN_OPTION = re.compile(r"(?:^|(?<=[+,]))\.{0,2}/.*?(?=[+,]\.{0,2}/|$)")


class _Object(dict[str, Any]):
    """A JSON object that remembers its entries, of which a merge may have doubled some."""

    def __init__(self, entries: Entries) -> None:
        super().__init__(entries)
        self.entries = entries


def stored_form(folder: Path) -> _Object:
    """The file's JSON, of this format or an earlier one."""
    file = folder / SETTINGS
    try:
        stored: _Object = json.loads(file.read_bytes(), object_pairs_hook=_Object)
        is_newer = stored["format"] > SETTINGS_FORMAT
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise damaged(folder) from error
    if is_newer:
        raise DataError(f"A newer release wrote '{file}'. Upgrade ida.")
    return stored


def damaged(folder: Path) -> DataError:
    return DataError(
        f"'{folder / SETTINGS}' is damaged, or is not ida's. Restore it, or move it away and run "
        f"`ida adapt SOURCE TARGET --out {folder}`: any answers are kept."
    )


def read_settings(folder: Path, home: Home) -> Settings:
    entries = stored_form(folder).entries
    values: dict[str, Any] = {}
    for key, value in entries:
        if not key.startswith(("source ", "batch ")) and values.setdefault(key, value) != value:
            raise DataError(
                f"'{folder / SETTINGS}' has two values for {quoted([key])}, as two copies of the "
                "project have each changed it. Delete the line that you do not want."
            )
    del values["format"]
    options = {key[4:]: values.pop(key) for key in list(values) if key.startswith("set ")}
    try:
        sources = [_place(value, home) for key, value in entries if key.startswith("source ")]
        batches = [_batch(k[6:], value, home) for k, value in entries if k.startswith("batch ")]
        values["caches"] = home.located(values["caches"], "data")
        return Settings(
            sources=tuple({place.path: place for place in sources}.values()),
            batches=_merged(batches),
            options=with_paths(options, home.located),
            **values,
        )
    except (ValueError, KeyError, TypeError) as error:
        raise damaged(folder) from error


def write_settings(settings: Settings, folder: Path, home: Home) -> None:
    """The file is left alone where it says the same already."""
    # What was named by an absolute path outside this folder is no part of a repository.
    within = os.path.commonpath([settings.caches, home.folder])

    def stored(place: Place) -> dict[str, Any]:
        return _stored_place(place, home, os.sep if place.written else within)

    def relative(path: str) -> str:
        return os.path.join(".", home.stored(path, within)).replace("./../", "../", 1)

    entries: Entries = []
    for place in settings.sources:
        entries.append((f"source {stored(place)['path']}", stored(place)))
    for batch in settings.batches:
        places = list(map(stored, batch.places))
        others = batch.model_dump(exclude={"name", "places"}, exclude_defaults=True)
        entries.append((f"batch {batch.name}", others | {"places": places}))
    options = with_paths(settings.options, relative)
    entries += [(f"set {key}", value) for key, value in options.items()]
    if settings.parent:
        is_path = os.path.isabs(settings.parent)
        entries.append(("parent", home.stored(settings.parent) if is_path else settings.parent))
    entries += settings.model_dump(include=_PLAIN).items()
    entries += [("caches", home.stored(settings.caches)), ("format", SETTINGS_FORMAT)]
    # Git takes changes of neighbouring lines for a conflict, so an empty line parts them.
    lines = ",\n\n".join(f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in entries)
    text = f"{{\n{lines}\n}}\n"
    file = folder / SETTINGS
    if not file.is_file() or file.read_text(encoding="utf-8") != text:
        write_text(file, text)


def _place(stored: dict[str, Any], home: Home) -> Place:
    paths = {key: home.located(stored[key]) for key in ("path", "root") if key in stored}
    return Place(**stored | paths)


def _stored_place(place: Place, home: Home, within: str) -> dict[str, Any]:
    fields = place.model_dump(exclude_defaults=True)
    return fields | {
        key: home.stored(fields[key], within) for key in ("path", "root") if key in fields
    }


def _batch(name: str, stored: dict[str, Any], home: Home) -> Batch:
    places = tuple(_place(place, home) for place in stored["places"])
    return Batch(name=name, **stored | {"places": places})


def _merged(batches: list[Batch]) -> tuple[Batch, ...]:
    """Two lines for one batch are joined. Two batches of one name both stay."""
    distinct: dict[tuple[str, ...], Batch] = {}
    for batch in sorted(batches, key=lambda batch: batch.added):
        key = (batch.name, *batch.paths)
        first = distinct.get(key, batch)
        joined = {"tags": first.tags | batch.tags, "retired": first.retired or batch.retired}
        distinct[key] = first.model_copy(update=joined)
    named: dict[str, Batch] = {}
    for batch in distinct.values():
        name = free_name(batch.name, named)
        named[name] = batch.model_copy(update={"name": name})
    return tuple(named.values())


def with_paths(options: dict[str, Any], convert: Callable[[str], str]) -> dict[str, Any]:
    def converted(value: Any) -> Any:
        if isinstance(value, list):
            return [converted(one) for one in value]
        if isinstance(value, str):
            return _PATH_IN_AN_OPTION.sub(lambda path: convert(path[0]), value)
        return value

    return {k: converted(value) if k in PATH_OPTIONS else value for k, value in options.items()}
