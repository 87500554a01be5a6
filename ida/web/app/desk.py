"""Which open question lies before which person, so that no two get the same one."""

import json
import threading
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from ida.files import atomic
from ida.project.state import Role

DESK = ".ida-desk.json"

_AWAY_SECONDS = {"train": 600, "check": 120}
"""After so long without a word from a person, their questions may go to others. A check that stays
open counts as a mistake once later ones are answered, so it waits less."""
_MOST_REMEMBERED = 200


@dataclass
class _Hand:
    person: str
    role: Role
    images: list[str] = field(default_factory=list)
    """The first open one is on the person's screen."""
    offered: list[str] = field(default_factory=list)
    """The latest that it has ever held."""
    time: float = 0.0

    @property
    def is_held(self) -> bool:
        return time.time() - self.time < _AWAY_SECONDS[self.role]


class Desk:
    """With a `file`, it outlasts a kill, as the questions on people's screens do."""

    def __init__(self, file: Path | None) -> None:
        self._file = file
        self._lock = threading.Lock()
        self._hands: dict[tuple[str, Role], _Hand] = {}
        with suppress(OSError, ValueError, TypeError):
            hands = [_Hand(**one) for one in json.loads(file.read_bytes())] if file else []
            self._hands = {(hand.person, hand.role): hand for hand in hands}

    def hands(self, role: Role) -> dict[str, list[str]]:
        """By person, of those who are at work."""
        held = (hand for hand in list(self._hands.values()) if hand.role == role and hand.is_held)
        return {hand.person: hand.images for hand in held}

    def was_offered(self, person: str, image: str) -> bool:
        return any(image in h.offered for h in list(self._hands.values()) if h.person == person)

    def put_first(self, person: str, role: Role, image: str) -> None:
        self.deal(person, role, lambda held, _: list(dict.fromkeys([image, *held])))

    def deal(
        self, person: str, role: Role, choose: Callable[[Sequence[str], Collection[str]], list[str]]
    ) -> list[str]:
        """`choose` gives the new hand, from the person's own and the images in the others'."""
        with self._lock:
            others = {
                i
                for who, their_hand in self.hands(role).items()
                if who != person
                for i in their_hand
            }
            hand = self._hands.setdefault((person, role), _Hand(person, role))
            images = choose([image for image in hand.images if image not in others], others)
            is_news = images != hand.images or not hand.is_held
            hand.images, hand.time = images, time.time()
            hand.offered = list(dict.fromkeys([*images, *hand.offered]))[:_MOST_REMEMBERED]
            if is_news and self._file:
                with suppress(OSError), atomic(self._file) as draft:  # it only spares a repeat
                    draft.write_text(json.dumps([asdict(one) for one in self._hands.values()]))
            return images
