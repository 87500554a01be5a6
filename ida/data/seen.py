"""What a fit has seen. It tells of single images, so it lies beside a model and never in it."""

import zipfile
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ida.data.domain import Domain
from ida.data.store import among
from ida.data.twins import (
    Signs,
    Vectors,
    connected,
    equal_pairs,
    no_signs,
    remembered_pairs,
    signs_of,
    together,
    twin_pairs,
)
from ida.errors import ModelError
from ida.files import atomic
from ida.workspace import Workspace

SEEN_FORMAT = 1


class Recognised(NamedTuple):
    """Of each sample of a check set."""

    groups: NDArray[np.intp]
    """The same number for twins."""
    trained: NDArray[np.bool_]
    twin_trained: NDArray[np.bool_]
    """It or one of its twins."""
    chosen: NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Seen:
    """The rows are the source's, the target's, and then those of earlier fits."""

    digests: NDArray[np.bytes_]
    groups: NDArray[np.intp]
    trained: NDArray[np.bool_]
    chosen: NDArray[np.bool_]
    """For teaching, and so not at random."""
    in_target: NDArray[np.bool_]
    signs: Signs
    signed: NDArray[np.intp]
    """The rows that `signs` describes."""

    @classmethod
    def of(
        cls,
        source: Domain | None,
        source_x: Vectors,
        target: Domain,
        target_x: Vectors,
        workspace: Workspace | None,
        encoder: str = "",
    ) -> "Seen":
        """`encoder` names what made the vectors."""
        signs, samples = signs_of(target, target_x, workspace), target.samples
        if source and source_x is not None:
            signs = together(signs_of(source, source_x, workspace), signs)
            samples = source.samples + samples
        digests, rows = _short(s.digest for s in samples), np.arange(len(samples))
        twins = remembered_pairs(signs, digests, encoder, workspace)
        groups = connected(len(rows), equal_pairs(digests), twins)
        in_target = rows >= len(rows) - len(target)
        return cls(digests, groups, ~in_target, rows < 0, in_target, signs, rows)

    @classmethod
    def of_digests(cls, trained: Iterable[str]) -> "Seen":
        """It knows these images by their bytes alone, and so none of their twins."""
        rows = np.arange(len(digests := _short(sorted(trained))))
        return cls(digests, rows, rows >= 0, rows < 0, rows < 0, no_signs(), rows[:0])

    @property
    def source_groups(self) -> NDArray[np.intp]:
        return self.groups[: self.in_target.argmax()] if self.in_target.any() else self.groups

    @property
    def target_groups(self) -> NDArray[np.intp]:
        return self.groups[self.in_target]

    def shared_groups(self) -> dict[str, int]:
        """The group of each image that has a twin or a copy, by its short id."""
        is_shared = np.bincount(self.groups)[self.groups] > 1
        images = self.digests[is_shared].astype(str).tolist()
        return dict(zip(images, self.groups[is_shared].tolist(), strict=True))

    def marked(self, trained: Iterable[str] = (), chosen: Iterable[str] = ()) -> "Seen":
        """With these, and no others, as the target's images that trained or were chosen."""
        trains, asked = (among(self.digests, _short(some)) for some in (trained, chosen))
        return replace(
            self,
            trained=np.where(self.in_target, trains, self.trained),
            chosen=np.where(self.in_target, asked, self.chosen),
        )

    def joined(self, earlier: "Seen | None") -> "Seen":
        """With what a parent or a teacher has seen."""
        if earlier is None:
            return self
        # Without what this one already says, a line of refits would grow with each.
        new = earlier.trained & ~self.holds(earlier.digests.astype(str))
        known = among(earlier.digests, self.digests)
        rows = np.flatnonzero(new | earlier.chosen | ~known)
        signed, count = np.isin(earlier.signed, rows), len(self.digests)
        digests = np.concatenate([self.digests, earlier.digests[rows]])
        groups = np.concatenate([self.groups, count + earlier.groups[rows]])
        signs = together(self.signs, earlier.signs.take(signed))
        places = np.concatenate([self.signed, count + rows.searchsorted(earlier.signed[signed])])
        twins = places[twin_pairs(signs, len(self.signed))]
        return Seen(
            digests,
            connected(len(digests), equal_pairs(digests), equal_pairs(groups), twins),
            np.concatenate([self.trained, earlier.trained[rows]]),
            np.concatenate([self.chosen, earlier.chosen[rows]]),
            np.concatenate([self.in_target, rows < 0]),
            signs,
            places,
        )

    def holds(self, digests: Iterable[str]) -> NDArray[np.bool_]:
        """Whether the label of each trained."""
        return among(_short(digests), self.digests[self.trained])

    def recognise(
        self, domain: Domain, vectors: Vectors, workspace: Workspace | None
    ) -> Recognised:
        own, count = _short(sample.digest for sample in domain.samples), len(self.digests)
        same = np.flatnonzero(among(self.digests, own))
        if among(own, self.digests[same[self.in_target[same]]]).all():
            order = same[np.argsort(self.digests[same])]
            known, groups = self.groups, self.groups[order[self.digests[order].searchsorted(own)]]
        else:
            pairs = [equal_pairs(self.groups), equal_pairs(np.concatenate([self.digests, own]))]
            new = signs_of(domain, vectors, workspace)
            # A check set may be too small, or too full of twins, to show what is usual.
            usual = self.signs.usual[self.in_target[self.signed]].max(0, initial=0)
            signs = together(self.signs, new._replace(usual=np.maximum(new.usual, usual)))
            places = np.concatenate([self.signed, count + np.arange(len(own))])
            pairs.append(places[twin_pairs(signs, len(self.signed))])
            known, groups = np.split(connected(count + len(own), *pairs), [count])
        # All of the target is no choice among it.
        is_whole = self.in_target.any() and self.in_target[same].sum() == self.in_target.sum()
        return Recognised(
            groups,
            among(own, self.digests[self.trained]),
            np.isin(groups, known[self.trained]),
            among(own, self.digests[self.chosen]) & ~is_whole,
        )

    def save(self, path: Path) -> None:
        """Only what trained keeps its signs, and one row for how near the target's images lie."""
        kept = self.trained[self.signed]
        kept[np.flatnonzero(self.in_target[self.signed])[:1]] = True
        arrays: dict[str, Any] = vars(self) | {"signed": self.signed[kept]}
        arrays |= arrays.pop("signs").take(kept)._asdict()
        # Pixels hardly shrink, but a feature file's are all 0.
        write = np.savez if arrays["prints"].any() else np.savez_compressed
        with atomic(path) as draft, draft.open("wb") as file:
            write(file, format=SEEN_FORMAT, **arrays)

    @classmethod
    def load(cls, path: Path) -> "Seen":
        try:
            with np.load(path) as stored:
                arrays = dict(stored)
            if arrays.pop("format") > SEEN_FORMAT:
                raise ModelError(f"A newer release wrote '{path}'. Upgrade ida.")
            signs = Signs(*(arrays.pop(name) for name in Signs._fields))
        except (KeyError, ValueError, EOFError, zipfile.BadZipFile) as error:
            raise ModelError(f"'{path}' is damaged. Run its `ida adapt` again.") from error
        return cls(signs=signs, **arrays)


def _short(digests: Iterable[str]) -> NDArray[np.bytes_]:
    return np.array(list(digests), "S16")
