"""A domain: a list of images or feature vectors, with or without class names."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ida.data.classes import class_order
from ida.data.images import Picture
from ida.data.pixel_scale import FULL_RANGE, PixelScale
from ida.errors import DataError
from ida.files import digest_of


class Sample(NamedTuple):
    path: str
    """An image file, or `FILE#ROW` for a row of a feature file."""
    digest: str
    """SHA-256 of the file's or the row's bytes."""
    label: str | None = None
    tint: str | None = None
    """The colour that the grey image is multiplied by, in a coloured domain."""
    scale: PixelScale | None = None
    """Its domain's, for an image of more than 8 bits."""

    @property
    def key(self) -> str:
        """The same for equal content, wherever it lies."""
        return f"{self.digest}:{self.tint}" if self.tint else self.digest

    @property
    def cache_key(self) -> str:
        as_stored = self.scale in (None, PixelScale(FULL_RANGE))
        return self.key if as_stored else digest_of([self.key, self.scale])

    @property
    def picture(self) -> Picture:
        return Picture(self.path, self.tint, self.scale, self.digest)


@dataclass(frozen=True, eq=False)
class Domain:
    name: str
    samples: tuple[Sample, ...] = field(repr=False)
    vectors: NDArray[np.float32] | None = field(default=None, repr=False)
    """One row for each sample, where the domain holds features and not images."""

    def __len__(self) -> int:
        return len(self.samples)

    @cached_property
    def classes(self) -> tuple[str, ...]:
        """The class names in use, sorted; empty for an unlabelled domain."""
        return tuple(
            sorted({s.label for s in self.samples if s.label is not None}, key=class_order)
        )

    @cached_property
    def content_digest(self) -> str:
        """Names the content alone, whatever its order, paths and labels."""
        return digest_of(sorted(s.key for s in self.samples))

    @cached_property
    def digest(self) -> str:
        """Names the content and its labels, whatever their order and paths."""
        return digest_of(sorted((s.key, s.label or "") for s in self.samples))

    @cached_property
    def scale(self) -> PixelScale | None:
        return next((sample.scale for sample in self.samples if sample.scale), None)

    def class_numbers(self, classes: Sequence[str]) -> NDArray[np.int64]:
        """Each sample's position in `classes`, or -1 where it has none."""
        numbers: dict[str | None, int] = {name: i for i, name in enumerate(classes)}
        return np.array([numbers.get(s.label, -1) for s in self.samples], dtype=np.int64)

    def take(self, rows: Iterable[int]) -> "Domain":
        chosen = list(rows)
        vectors = None if self.vectors is None else self.vectors[chosen]
        return Domain(self.name, tuple(self.samples[i] for i in chosen), vectors)

    def with_labels(self, labels: Iterable[str | None]) -> "Domain":
        pairs = zip(self.samples, labels, strict=True)
        return replace(self, samples=tuple(s._replace(label=label) for s, label in pairs))

    def unlabelled(self) -> "Domain":
        return self.with_labels([None] * len(self))


def pool(domains: Sequence[Domain]) -> Domain:
    """Join domains into one, which keeps no trace of where each sample came from."""
    if len(domains) == 1:
        return domains[0]
    require_one_kind(domains)
    vectors = [d.vectors for d in domains if d.vectors is not None]
    return Domain(
        "+".join(d.name for d in domains),
        tuple(chain.from_iterable(d.samples for d in domains)),
        np.concatenate(vectors) if vectors else None,
    )


def require_one_kind(domains: Sequence[Domain]) -> None:
    kinds = [
        "images" if d.vectors is None else f"vectors of {d.vectors.shape[1]} values"
        for d in domains
    ]
    if len(set(kinds)) > 1:
        found = ", ".join(f"'{d.name}' holds {k}" for d, k in zip(domains, kinds, strict=True))
        raise DataError(f"{found}. Give images everywhere, or features of one width everywhere.")
