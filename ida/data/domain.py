"""A domain: a list of images or feature vectors, with or without class names."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ida.data.classes import class_key, class_order
from ida.data.images import Picture
from ida.data.pixel_scale import FULL_RANGE, PixelScale
from ida.data.rows import LazyRows, Rows, as_rows, stacked, taken
from ida.errors import DataError
from ida.files import digest_of, digest_of_list


class Sample(NamedTuple):
    path: str
    """An image file, or `FILE#ROW` for a row of a feature file."""
    digest: str
    """The image's id: the SHA-256 of the file's or the row's bytes."""
    label: str | None = None
    tint: str | None = None
    """The colour that the grey image is multiplied by, in a coloured domain."""
    scale: PixelScale | None = None
    """Its domain's, for an image of more than 8 bits."""
    resaved: str | None = None
    """The SHA-256 of the file, where the picture was saved anew and has kept its id."""

    @property
    def file_digest(self) -> str:
        return self.resaved or self.digest

    @property
    def key(self) -> str:
        """The same for equal content, wherever it lies."""
        return f"{self.digest}:{self.tint}" if self.tint else self.digest

    @property
    def cache_key(self) -> str:
        key = self.resaved or self.key
        as_stored = self.scale is None or self.scale == PixelScale(FULL_RANGE)
        return key if as_stored else digest_of([key, self.scale])

    @property
    def picture(self) -> Picture:
        return Picture(self.path, self.tint, self.scale, self.file_digest)


def short_id(image: str) -> str:
    """Enough of an id to tell it from the others in one project."""
    return image[:16]


class AlternativeLabels(NamedTuple):
    """Another way to read some labels. Only classes that are known from elsewhere can decide."""

    labels: Mapping[str, str]
    """By path."""
    message: str | None = None
    """Both readings and the way to choose, where the first may not be taken without that."""


class Coverage(NamedTuple):
    """What a sample that a project drew at random speaks for."""

    batches: tuple[str, ...]
    due: Mapping[str, int]
    """The other batches, each with the check answers that it lacks."""
    removed: int
    """Images that were drawn and have gone since. They count as skipped."""


@dataclass(frozen=True, eq=False)
class Domain:
    name: str
    samples: tuple[Sample, ...] = field(repr=False)
    vectors: NDArray[np.float32] | LazyRows | None = field(default=None, repr=False)
    """One row for each sample, where the domain holds features and not images."""
    declared: tuple[str, ...] = ()
    """Classes that are known by name, and need no sample."""
    descriptions: Mapping[str, str] = field(default_factory=dict)
    alternatives: tuple[AlternativeLabels, ...] = field(default=(), repr=False)
    former_names: Mapping[str, str] = field(default_factory=dict, repr=False)
    """Today's name for each name that a class has had."""
    columns: Mapping[str, Mapping[str, str]] = field(default_factory=dict, repr=False)
    """The further columns of the table that listed it, each with its cells by path."""
    coverage: Coverage | None = None
    unread: int = 0
    """The further images of its place, where only a sample was read."""

    def __len__(self) -> int:
        return len(self.samples)

    @cached_property
    def classes(self) -> tuple[str, ...]:
        """The names in use or declared, sorted; empty for an unlabelled domain."""
        used = {s.label for s in self.samples if s.label is not None}
        return tuple(sorted(used.union(self.declared), key=class_order))

    @cached_property
    def content_digest(self) -> str:
        """Names the content alone, whatever its order, paths and labels."""
        return digest_of_list(sorted(s.key for s in self.samples))

    @cached_property
    def digest(self) -> str:
        """Names the content and its labels, whatever their order and paths."""
        labels = sorted((s.key, s.label or "") for s in self.samples)
        return digest_of_list([*labels, *sorted(self.declared), *sorted(self.descriptions.items())])

    @cached_property
    def scale(self) -> PixelScale | None:
        return next((sample.scale for sample in self.samples if sample.scale), None)

    def class_numbers(self, classes: Sequence[str]) -> NDArray[np.int64]:
        """Each sample's position in `classes`, or -1 where it has none."""
        numbers: dict[str | None, int] = {name: i for i, name in enumerate(classes)}
        return np.array([numbers.get(s.label, -1) for s in self.samples], dtype=np.int64)

    def named(self, name: str) -> "Domain":
        return replace(self, name=name)

    def covering(self, coverage: Coverage) -> "Domain":
        return replace(self, coverage=coverage)

    def take(self, rows: Iterable[int]) -> "Domain":
        chosen = rows.tolist() if isinstance(rows, np.ndarray) else list(rows)
        vectors = None if self.vectors is None else as_vectors(taken(as_rows(self.vectors), chosen))
        return replace(self, samples=tuple(self.samples[i] for i in chosen), vectors=vectors)

    def where(self, is_kept: Callable[[Sample], object]) -> "Domain":
        return self.take(row for row, sample in enumerate(self.samples) if is_kept(sample))

    def with_labels(self, labels: Iterable[str | None]) -> "Domain":
        pairs = zip(self.samples, labels, strict=True)
        samples = tuple(s if s.label == label else s._replace(label=label) for s, label in pairs)
        return replace(self, samples=samples, alternatives=())

    def unlabelled(self) -> "Domain":
        return replace(self.with_labels([None] * len(self)), declared=(), descriptions={})

    def knowing(self, classes: Iterable[str]) -> "Domain":
        """The same rows, with each doubt settled for the reading that names some of `classes`."""
        keys = set(map(class_key, classes))
        if not self.alternatives or not keys:
            return self

        def is_known(names: Iterable[str | None]) -> bool:
            return any(name and class_key(name) in keys for name in set(names))

        paths = [os.path.abspath(sample.path) for sample in self.samples]
        labels = [sample.label for sample in self.samples]
        for alternative in (
            alternative
            for alternative in self.alternatives
            if is_known(alternative.labels.values())
        ):
            other = {os.path.abspath(path): name for path, name in alternative.labels.items()}
            rows = list(zip(paths, labels, strict=True))
            if not is_known(label for path, label in rows if path in other):
                labels = [other.get(path, label) for path, label in rows]
            elif alternative.message:
                raise DataError(alternative.message)
        return self.with_labels(labels)


def is_many(domain: Domain, sample_size: int) -> bool:
    """Whether a sample of that size is read so much sooner that it is worth a first model."""
    return domain.vectors is None and len(domain) > 3 * sample_size


def as_vectors(rows: Rows) -> NDArray[np.float32] | LazyRows:
    return rows if isinstance(rows, LazyRows) else rows.numpy()


def pool(domains: Sequence[Domain]) -> Domain:
    """Join domains into one, which keeps no trace of where each sample came from."""
    if len(domains) == 1:
        return domains[0]
    require_one_kind(domains)
    vectors = [as_rows(d.vectors) for d in domains if d.vectors is not None]
    return Domain(
        "+".join(d.name for d in domains),
        tuple(chain.from_iterable(d.samples for d in domains)),
        as_vectors(stacked(vectors)) if vectors else None,
        tuple(dict.fromkeys(name for d in domains for name in d.declared)),
        {name: text for d in domains for name, text in d.descriptions.items()},
        tuple(alternative for d in domains for alternative in d.alternatives),
    )


def require_one_kind(domains: Sequence[Domain]) -> None:
    domains = [domain for domain in domains if len(domain)]  # names alone go with either kind
    kinds = [
        "images" if d.vectors is None else f"vectors of {d.vectors.shape[1]} values"
        for d in domains
    ]
    if len(set(kinds)) > 1:
        contents = ", ".join(f"'{d.name}' holds {k}" for d, k in zip(domains, kinds, strict=True))
        raise DataError(f"{contents}. Give images everywhere, or features of one width everywhere.")
