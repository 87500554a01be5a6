"""What a fit has seen. It tells of single images, so it lies beside a model and never in it."""

import zipfile
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ida.data.domain import Domain
from ida.data.near_duplicates import (
    Descriptors,
    OptionalRows,
    connected,
    descriptors_of,
    equal_pairs,
    near_duplicate_pairs,
    no_descriptors,
    remembered_pairs,
    together,
)
from ida.data.store import among
from ida.errors import ModelError
from ida.files import atomic
from ida.workspace import Workspace

TRAINING_INDEX_FORMAT = 1


class Recognised(NamedTuple):
    """Of each sample of a check set."""

    groups: NDArray[np.intp]
    """The same number for near-duplicates."""
    trained: NDArray[np.bool_]
    group_trained: NDArray[np.bool_]
    """It or one of its near-duplicates."""
    chosen: NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class TrainingIndex:
    """The rows are the source's, the target's, and then those of earlier fits."""

    digests: NDArray[np.bytes_]
    groups: NDArray[np.intp]
    trained: NDArray[np.bool_]
    chosen: NDArray[np.bool_]
    """For teaching, and so not at random."""
    in_target: NDArray[np.bool_]
    descriptors: Descriptors
    described: NDArray[np.intp]
    """The rows that `descriptors` describes."""

    @classmethod
    def of(
        cls,
        source: Domain | None,
        source_x: OptionalRows,
        target: Domain,
        target_x: OptionalRows,
        workspace: Workspace | None,
        encoder: str = "",
    ) -> "TrainingIndex":
        """`encoder` names what made the vectors."""
        descriptors = descriptors_of(target, target_x, workspace)
        samples = target.samples
        if source and source_x is not None:
            descriptors = together(descriptors_of(source, source_x, workspace), descriptors)
            samples = source.samples + samples
        digests = _short(s.digest for s in samples)
        rows = np.arange(len(samples))
        near_duplicates = remembered_pairs(descriptors, digests, encoder, workspace)
        groups = connected(len(rows), equal_pairs(digests), near_duplicates)
        in_target = rows >= len(rows) - len(target)
        return cls(digests, groups, ~in_target, rows < 0, in_target, descriptors, rows)

    @classmethod
    def of_digests(cls, trained: Iterable[str]) -> "TrainingIndex":
        """It knows these images by their bytes alone, and so none of their near-duplicates."""
        rows = np.arange(len(digests := _short(sorted(trained))))
        return cls(digests, rows, rows >= 0, rows < 0, rows < 0, no_descriptors(), rows[:0])

    @property
    def source_groups(self) -> NDArray[np.intp]:
        return self.groups[: self.in_target.argmax()] if self.in_target.any() else self.groups

    @property
    def target_groups(self) -> NDArray[np.intp]:
        return self.groups[self.in_target]

    def shared_groups(self) -> dict[str, int]:
        """The group of each image that has a near-duplicate or a copy, by its short id."""
        is_shared = np.bincount(self.groups)[self.groups] > 1
        images = self.digests[is_shared].astype(str).tolist()
        return dict(zip(images, self.groups[is_shared].tolist(), strict=True))

    def marked(self, trained: Iterable[str] = (), chosen: Iterable[str] = ()) -> "TrainingIndex":
        """With these, and no others, as the target's images that trained or were chosen."""
        trains, asked = (among(self.digests, _short(some)) for some in (trained, chosen))
        return replace(
            self,
            trained=np.where(self.in_target, trains, self.trained),
            chosen=np.where(self.in_target, asked, self.chosen),
        )

    def joined(self, earlier: "TrainingIndex | None") -> "TrainingIndex":
        """With what a parent or a teacher has seen."""
        if earlier is None:
            return self
        # Without what this one already says, a line of refits would grow with each.
        new = earlier.trained & ~self.holds(earlier.digests.astype(str))
        known = among(earlier.digests, self.digests)
        rows = np.flatnonzero(new | earlier.chosen | ~known)
        described = np.isin(earlier.described, rows)
        count = len(self.digests)
        digests = np.concatenate([self.digests, earlier.digests[rows]])
        groups = np.concatenate([self.groups, count + earlier.groups[rows]])
        descriptors = together(self.descriptors, earlier.descriptors.take(described))
        places = np.concatenate(
            [self.described, count + rows.searchsorted(earlier.described[described])]
        )
        near_duplicates = places[near_duplicate_pairs(descriptors, len(self.described))]
        return TrainingIndex(
            digests,
            connected(len(digests), equal_pairs(digests), equal_pairs(groups), near_duplicates),
            np.concatenate([self.trained, earlier.trained[rows]]),
            np.concatenate([self.chosen, earlier.chosen[rows]]),
            np.concatenate([self.in_target, rows < 0]),
            descriptors,
            places,
        )

    def holds(self, digests: Iterable[str]) -> NDArray[np.bool_]:
        """Whether the label of each trained."""
        return among(_short(digests), self.digests[self.trained])

    def recognise(
        self, domain: Domain, vectors: OptionalRows, workspace: Workspace | None
    ) -> Recognised:
        asked = _short(sample.digest for sample in domain.samples)
        count = len(self.digests)
        same = np.flatnonzero(among(self.digests, asked))
        if among(asked, self.digests[same[self.in_target[same]]]).all():
            order = same[np.argsort(self.digests[same])]
            known = self.groups
            groups = self.groups[order[self.digests[order].searchsorted(asked)]]
        else:
            pairs = [equal_pairs(self.groups), equal_pairs(np.concatenate([self.digests, asked]))]
            new = descriptors_of(domain, vectors, workspace)
            # A check set may be too small, or too full of near-duplicates, to show what is usual.
            usual = self.descriptors.usual[self.in_target[self.described]].max(0, initial=0)
            descriptors = together(
                self.descriptors, new._replace(usual=np.maximum(new.usual, usual))
            )
            places = np.concatenate([self.described, count + np.arange(len(asked))])
            pairs.append(places[near_duplicate_pairs(descriptors, len(self.described))])
            known, groups = np.split(connected(count + len(asked), *pairs), [count])
        # All of the target is no choice among it.
        is_whole = self.in_target.any() and self.in_target[same].sum() == self.in_target.sum()
        return Recognised(
            groups,
            among(asked, self.digests[self.trained]),
            np.isin(groups, known[self.trained]),
            among(asked, self.digests[self.chosen]) & ~is_whole,
        )

    def save(self, path: Path) -> None:
        """Only what trained keeps its signs, and one row for how near the target's images lie."""
        kept = self.trained[self.described]
        kept[np.flatnonzero(self.in_target[self.described])[:1]] = True
        arrays: dict[str, Any] = vars(self) | {"signed": self.described[kept]}
        del arrays["described"]
        arrays |= arrays.pop("descriptors").take(kept)._asdict()
        # Pixels hardly shrink, but a feature file's are all 0.
        write = np.savez if arrays["prints"].any() else np.savez_compressed
        with atomic(path) as draft, draft.open("wb") as file:
            write(file, format=TRAINING_INDEX_FORMAT, **arrays)

    @classmethod
    def load(cls, path: Path) -> "TrainingIndex":
        try:
            with np.load(path) as stored:
                arrays = dict(stored)
            if arrays.pop("format") > TRAINING_INDEX_FORMAT:
                raise ModelError(f"A newer release wrote '{path}'. Upgrade ida.")
            descriptors = Descriptors(*(arrays.pop(name) for name in Descriptors._fields))
        except (KeyError, ValueError, EOFError, zipfile.BadZipFile) as error:
            raise ModelError(f"'{path}' is damaged. Run its `ida adapt` again.") from error
        return cls(descriptors=descriptors, described=arrays.pop("signed"), **arrays)


def _short(digests: Iterable[str]) -> NDArray[np.bytes_]:
    return np.array(list(digests), "S16")
