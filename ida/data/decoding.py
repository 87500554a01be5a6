"""Decoding every image of a domain once, and remembering what that showed by its content."""

import json
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import islice
from typing import NamedTuple, TypeVar

from ida.console import progress_bar
from ida.data.domain import Domain
from ida.data.images import ImageFacts, UnreadableImage, image_facts
from ida.data.pixel_scale import Span
from ida.files import digest_of, write_json
from ida.workspace import Workspace

_FOLDER = "images-v3"
_MOST_THREADS, _AT_ONCE = 8, 256

Item = TypeVar("Item")


class Decoded(NamedTuple):
    facts: dict[str, ImageFacts]
    """By digest, for the images that decode."""
    faults: dict[int, str]
    """The reason by row, for those that do not."""


def decode(domain: Domain, workspace: Workspace) -> Decoded:
    if domain.vectors is not None:
        return Decoded({}, {})
    facts = _remembered(workspace)
    todo = [(row, s) for row, s in enumerate(domain.samples) if s.digest not in facts]
    new, faults = {}, {}
    with progress_bar(f"Checking {domain.name}", len(todo), "image") as bar:
        for (row, sample), found in checked(todo, lambda t: image_facts(t[1].path, t[1].digest)):
            if isinstance(found, ImageFacts):
                new[sample.digest] = found
            else:
                faults[row] = found
            bar.update()
    if new:
        write_json(workspace.checks / _FOLDER / f"{digest_of(sorted(new))[:32]}.json", new)
    return Decoded(facts | new, faults)


def checked(
    items: Iterable[Item], read: Callable[[Item], ImageFacts]
) -> Iterator[tuple[Item, ImageFacts | str]]:
    """Each item with its facts, or with the reason why it cannot be read."""

    def attempt(item: Item) -> tuple[Item, ImageFacts | str]:
        try:
            return item, read(item)
        except UnreadableImage as error:
            return item, error.args[1]

    with ThreadPoolExecutor(min(_MOST_THREADS, os.cpu_count() or 1)) as pool:
        for chunk in chunks(items, _AT_ONCE):
            yield from pool.map(attempt, chunk)


def chunks(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    rest = iter(items)
    return iter(lambda: list(islice(rest, size)), [])


def _remembered(workspace: Workspace) -> dict[str, ImageFacts]:
    facts = {}
    for record in (workspace.checks / _FOLDER).glob("*.json"):
        # A damaged record only means that its images are decoded again.
        with suppress(ValueError):
            for digest, (width, height, span) in json.loads(record.read_bytes()).items():
                facts[digest] = ImageFacts(width, height, span and Span(*span))
    return facts
