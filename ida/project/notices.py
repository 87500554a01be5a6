"""Saying a thing once. `ida status` lists all that still holds."""

import json
import logging
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from ida.console import Notice, log
from ida.files import digest_of, write_json

NOTICES = ".ida-notices.json"


class Notices:
    """Under each topic, a notice is said when it is new, or has come back after it had gone."""

    def __init__(self, folder: Path) -> None:
        self._file = folder / NOTICES
        self._said: dict[str, list[str]] = {}
        with suppress(OSError, ValueError):
            self._said = json.loads(self._file.read_bytes())
        self._stored = dict(self._said)
        self._standing: dict[str, list[Notice]] = {}
        self.unrepeated: set[str] = set()
        """The warnings that an earlier command has said."""
        self.is_silent = False

    def tell(self, topic: str, notices: Iterable[Notice | str]) -> None:
        worded = [Notice(logging.WARNING, one) if isinstance(one, str) else one for one in notices]
        self._standing[topic] = list(dict.fromkeys(worded))
        for level, text in () if self.is_silent else self._standing[topic]:
            if _key(text) not in self._said.get(topic, ()):
                log.log(level, "%s", text)
            elif level >= logging.WARNING and _key(text) in self._stored.get(topic, ()):
                self.unrepeated.add(text)
        self._said[topic] = [_key(text) for _, text in self._standing[topic]]

    @property
    def warnings(self) -> list[str]:
        """All that this command has met, whether it has said them or not."""
        return self.under(*self._standing)

    def under(self, *topics: str) -> list[str]:
        """The warnings that stand under these."""
        notices = (notice for topic in topics for notice in self._standing.get(topic, ()))
        return [text for level, text in notices if level >= logging.WARNING]

    def store(self) -> None:
        if self._said != self._stored and not self.is_silent:
            write_json(self._file, self._said)


def _key(text: str) -> str:
    return digest_of(text)[:16]
