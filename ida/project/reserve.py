"""The check reserve: target images in a fixed random order, of which the first are set aside."""

from collections.abc import Iterable
from hashlib import sha256

from ida.data.seen import Seen
from ida.project.answers import Answers

SHARE, MOST = 0.2, 1000


class Reserve:
    """`seen` knows the twins. A group of them goes aside whole, and is asked about once."""

    def __init__(self, answers: Answers, images: set[str], seen: Seen | None, seed: int) -> None:
        self._answers, self.seen = answers, seen
        self._groups: dict[str, object] = {}
        if seen:
            digests = seen.digests.astype(str).tolist()
            self._groups.update(zip(digests, seen.groups.tolist(), strict=True))
        first: dict[object, str] = {}
        for digest in sorted(images, key=lambda d: sha256(f"{seed}{d}".encode()).digest()):
            first.setdefault(self.group(digest), digest)
        self._order = list(first.values())

    def group(self, digest: str) -> object:
        return self._groups.get(digest[:16], digest)

    def fill(self) -> None:
        """Set aside its share, and each new image whose turn has already come."""
        held, free = self._answers.reserved(), self._free()
        taken = [place for place, digest in enumerate(self._order) if digest in held]
        lacking = min(MOST, int(SHARE * len(self._order))) - len(taken)
        due = set(self._order[: max(taken, default=0)])
        fresh = [digest for digest in free if digest not in held]
        self._answers.reserve(d for n, d in enumerate(fresh) if n < lacking or d in due)

    def next(self, count: int, pending: bool) -> list[str]:
        """The reserve grows where it must. `pending` ones were asked about and have no answer."""
        found = self._free(pending)[:count]
        self._answers.reserve(found)
        return found

    def passed_over(self) -> list[str]:
        """Images that joined the target after their turn. Until answered, they count as skipped."""
        held, given = self._answers.reserved(), self._answers.current()
        checks = {digest for digest in held & given.keys() if given[digest].role == "check"}
        last = max((n for n, digest in enumerate(self._order) if digest in checks), default=0)
        due = set(self._order[:last])
        return [digest for digest in self._free() if digest in due]

    def hidden(self, images: Iterable[str]) -> set[str]:
        """Those of `images` that may not be asked about for training."""
        roles = self._answers.roles()
        taught = {self.group(digest) for digest, role in roles.items() if role == "train"}
        aside = set(map(self.group, self._answers.reserved())) - taught
        aside |= {self.group(digest) for digest, role in roles.items() if role == "check"}
        return {digest for digest in images if self.group(digest) in aside}

    def _free(self, pending: bool = False) -> list[str]:
        roles, given = self._answers.roles(), self._answers.current()
        waiting = {d for d, role in roles.items() if pending and role == "check" and d not in given}
        used = {self.group(digest) for digest in roles.keys() - waiting}
        return [digest for digest in self._order if self.group(digest) not in used]
