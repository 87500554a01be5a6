"""Near-duplicates: copies of one image, and frames of one scene.

Two images are near-duplicates if their pixels agree and their vectors lie near each other. Both are
judged against what is usual in their domain, since all solar cells look alike, and no two shops do.
"""

import hashlib
import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from ida.data.alignment import details, differences, hashes
from ida.data.decoding import SHAPE, fingerprints
from ida.data.domain import Domain, as_vectors
from ida.data.rows import LazyRows, as_rows, mapped, stacked, transformed
from ida.data.store import Keys, keys_of, places_in
from ida.files import atomic, digest_of, is_writable, remembered_json
from ida.workspace import Workspace

_FOLDER = "twins-v1"
"""Raise its version when the same images come to give other near-duplicates."""
_WIDTH = 128
_SAMPLE = 256
_USUAL_SHARE, _USUAL_SHARE_OF_FEATURES, _USUAL_RANK = 0.15, 0.04, 10
"""What is usual is the distance to this neighbour, which lies beyond an image's own
near-duplicates."""
_CANDIDATES = 3
_LEAF = 2048
_TREES = 3
_PAIRS_AT_ONCE = 512
_PAIRS_BETWEEN_JOINS = 32_768
_ROWS_AT_ONCE = 8192
_MANY, _SEARCHES_KEPT = 20_000, 4
"""Among more images, a search builds on an earlier one."""

OptionalRows = ArrayLike | LazyRows | None

_LIMITS = torch.tensor(
    [
        # The most that detail, mark, hue and vector may differ. All but hue are parts of the usual.
        [0.16, 2.1, 0.08, 1.5],  # a copy that was cropped, turned or brightened
        [0.025, 0.5, 0.3, 2.0],  # a copy in slightly other colours
        [0.35, np.inf, 0.08, 0.2],  # the next frame, in which something has moved
    ]
)
_NEAR_FEATURES = 0.15
"""Of the usual distance, where there are vectors alone."""


class Descriptors(NamedTuple):
    """A row for each image. The fingerprints and the vectors of many stay on the disk."""

    prints: Any
    vectors: Any
    widths: NDArray[np.intp]
    """Of the vectors as they were given. Those of another width are another encoder's."""
    usual: NDArray[np.float32]
    """How far apart its domain's pixels usually lie, and its vectors. 0 where there are none."""

    def take(self, rows: NDArray[Any]) -> "Descriptors":
        """In memory."""
        return Descriptors(*(np.asarray(part[rows]) for part in self))


def near_duplicate_groups(
    domain: Domain, vectors: OptionalRows, workspace: Workspace | None, encoder: str = ""
) -> NDArray[np.intp]:
    """A number for each sample, which near-duplicates share. Without vectors, the pixels alone
    decide."""
    images = keys_of(sample.digest for sample in domain.samples)
    near_duplicates = remembered_pairs(
        descriptors_of(domain, vectors, workspace), images, encoder, workspace
    )
    return connected(len(domain), equal_pairs(images), near_duplicates)


def descriptors_of(
    domain: Domain, vectors: OptionalRows, workspace: Workspace | None
) -> Descriptors:
    if not len(domain):
        return no_descriptors()
    some = None
    if len(domain) > _MANY:
        some = np.argsort(keys_of(sample.digest for sample in domain.samples))[:_LEAF]
    return descriptors_from(fingerprints(domain, workspace), vectors, some)


def descriptors_from(
    prints: Any, vectors: OptionalRows, some: NDArray[np.intp] | None = None
) -> Descriptors:
    """What is usual is judged by `some` of the rows, or by all."""
    count = len(prints)
    given = torch.zeros(count, 1) if vectors is None else as_rows(vectors)
    if count > _MANY and isinstance(given, Tensor):
        given = LazyRows(given.__getitem__, np.arange(count), given[:0])
    width = math.prod(given.shape[1:])
    # A random projection keeps distances, and is the same for every domain.
    projection = torch.randn(width, _WIDTH, generator=torch.Generator().manual_seed(0))
    if width <= _WIDTH:
        projection = torch.eye(width, _WIDTH)
    x = transformed([given], lambda rows: rows.cpu().flatten(1).float() @ projection)
    judged = slice(None) if some is None else some
    usual = _usual_of(as_rows(prints)[judged], x[judged], count, width)
    usual_of_each = np.broadcast_to(np.array(usual, np.float32), (count, 2))
    return Descriptors(
        as_vectors(as_rows(prints)), as_vectors(x), np.full(count, width), usual_of_each
    )


def _usual_of(pixels: Tensor, x: Tensor, count: int, width: int) -> list[float]:
    # Without repeats, and whatever the order of the rows.
    sums = pixels.numpy().sum((1, 2, 3)) if pixels.any() else x.double().sum(1).numpy()
    _, rows = np.unique(sums, return_index=True)
    some = torch.from_numpy(rows[np.linspace(0, len(rows) - 1, min(len(rows), _SAMPLE), dtype=int)])
    apart = _distances(x[some], x[some])
    if pixels.any():
        fine = details(pixels[some])
        return [_usual(1 - fine @ fine.T, _USUAL_SHARE), _usual(apart, _USUAL_SHARE)]
    # With few values, some of many rows lie near each other by chance.
    by_chance = min(1.0, (0.01 / count) ** (1 / width) / _NEAR_FEATURES)
    return [0, by_chance * _usual(apart, _USUAL_SHARE_OF_FEATURES)]


def no_descriptors() -> Descriptors:
    vectors = np.zeros((0, _WIDTH), np.float32)
    return Descriptors(
        np.zeros((0, *SHAPE), np.uint8), vectors, np.zeros(0, np.intp), vectors[:, :2]
    )


def together(*parts: Descriptors) -> Descriptors:
    columns = zip(*parts, strict=True)
    prints, vectors = (stacked([as_rows(part) for part in next(columns)]) for _ in range(2))
    return Descriptors(as_vectors(prints), as_vectors(vectors), *map(np.concatenate, columns))


def remembered_pairs(
    descriptors: Descriptors, images: Keys, encoder: str, workspace: Workspace | None
) -> NDArray[np.intp]:
    """Aligning the candidates takes seconds, and each refit and each method would repeat it.

    `images` has each row's id, and `encoder` names what made the vectors.
    """
    if workspace is None:
        return near_duplicate_pairs(descriptors)
    if len(images) > _MANY:
        return _pairs_with_earlier(descriptors, images, workspace.checks / _FOLDER, encoder)
    held = descriptors.take(np.arange(len(images)))
    key = digest_of([hashlib.sha256(np.ascontiguousarray(part).data).hexdigest() for part in held])
    record = workspace.checks / _FOLDER / f"{key[:32]}.json"
    pairs = remembered_json(record, lambda: near_duplicate_pairs(held).ravel().tolist())
    return np.array(pairs, np.intp).reshape(-1, 2)


def _pairs_with_earlier(
    descriptors: Descriptors, images: Keys, folder: Path, encoder: str
) -> NDArray[np.intp]:
    """Only those images are searched for that the most similar earlier search did not hold."""
    start = digest_of(encoder)[:16]
    searches = sorted(folder.glob(f"{start}*.npz"), key=lambda file: -file.stat().st_mtime)
    groups = np.full(len(images), -1)
    for file in searches:
        stored_groups = _groups_in(file, images)
        groups = max(groups, stored_groups, key=lambda candidate: np.count_nonzero(candidate >= 0))
        if (groups >= 0).all():
            return equal_pairs(groups)
    known = np.flatnonzero(groups >= 0)
    pairs = np.concatenate([known[equal_pairs(groups[known])], _search(descriptors, groups < 0)])
    if is_writable(folder):
        order = np.argsort(images)
        file = folder / f"{start}{hashlib.sha256(images[order].data).hexdigest()[:16]}.npz"
        with atomic(file) as draft, draft.open("wb") as stream:
            np.savez(stream, images=images[order], groups=connected(len(images), pairs)[order])
        for old in set(searches[_SEARCHES_KEPT - 1 :]) - {file}:
            old.unlink(missing_ok=True)
    return pairs


def _groups_in(file: Path, images: Keys) -> NDArray[np.intp]:
    """-1 for an image that it lacks. Damage only means that they are searched for again."""
    with suppress(OSError, ValueError, KeyError, EOFError, BadZipFile), np.load(file) as stored:
        places = places_in(stored["images"], images)
        return np.where(places >= 0, stored["groups"][places], -1)
    return np.full(len(images), -1)


def near_duplicate_pairs(descriptors: Descriptors, start: int = 0) -> NDArray[np.intp]:
    """Pairs of rows that join all near-duplicates, where those before `start` are joined
    already."""
    return _search(descriptors, np.arange(len(descriptors.widths)) >= start)


def _search(descriptors: Descriptors, asking: NDArray[np.bool_]) -> NDArray[np.intp]:
    groups = np.arange(len(asking))
    joined = [np.empty((0, 2), np.intp)]
    if not asking.any():
        return joined[0]
    places = [_placed(descriptors.vectors)]
    tried = np.empty(0, np.intp)
    if descriptors.usual[:, 0].any():
        places.insert(0, mapped(as_rows(descriptors.prints), hashes))

    def match(pairs: NDArray[np.intp]) -> NDArray[np.bool_]:
        prints = np.asarray(descriptors.prints[pairs.ravel()]).reshape(-1, 2, *SHAPE)
        sides = (
            Descriptors(
                prints[:, n],
                places[-1][rows].float().numpy(),
                descriptors.widths[rows],
                descriptors.usual[rows],
            )
            for n, rows in enumerate(pairs.T)
        )
        return _match(*sides)

    def may_match(pairs: NDArray[np.intp]) -> NDArray[np.bool_]:
        """By their vectors alone, which spares reading the fingerprints of the others."""
        one, other = pairs.T
        apart = (places[-1][one].float() - places[-1][other].float()).norm(dim=1).numpy()
        usual = np.maximum(descriptors.usual[one], descriptors.usual[other])
        most = np.where(usual[:, 0] > 0, float(_LIMITS[:, 3].max()), _NEAR_FEATURES) * usual[:, 1]
        comparable = (descriptors.widths[one] == descriptors.widths[other]) & (usual[:, 1] > 0)
        return np.where(comparable, apart <= most, usual[:, 0] > 0)

    # An image's nearest may all be frames of its own clip, so a group that grew looks again.
    while asking.any():
        candidates = (pairs for x in places for pairs in _nearest(x, asking, groups))
        codes = [np.sort(pairs[may_match(pairs)]) @ [len(groups), 1] for pairs in candidates]
        new = np.setdiff1d(np.concatenate([tried[:0], *codes]), tried)
        tried = np.append(tried, new)
        known = len(joined)
        for some in np.array_split(new, 1 + len(new) // _PAIRS_BETWEEN_JOINS):
            pairs = np.column_stack(np.divmod(some, len(groups)))
            pairs = pairs[groups[pairs[:, 0]] != groups[pairs[:, 1]]]
            parts = np.array_split(pairs, 1 + len(pairs) // _PAIRS_AT_ONCE) if len(pairs) else []
            joined.append(np.concatenate([joined[0], *(part[match(part)] for part in parts)]))
            if len(joined[-1]):
                groups = connected(len(groups), groups[joined[-1]])[groups]
        asking = np.isin(groups, groups[np.concatenate(joined[known:])])
    return np.concatenate(joined)


def _placed(vectors: Any) -> Tensor:
    """In memory. Many are held in half the room, about a centre so that little is lost."""
    if not isinstance(vectors, LazyRows):
        return torch.from_numpy(vectors)
    centre = vectors[:_SAMPLE].mean(0)
    return mapped(vectors, lambda rows: (rows - centre).bfloat16())


def _match(one: Descriptors, other: Descriptors) -> NDArray[np.bool_]:
    # Two images alone say nothing of what is usual, so the wider domain does.
    usual = torch.from_numpy(np.maximum(one.usual, other.usual))
    apart = torch.from_numpy(one.vectors - other.vectors).norm(dim=1) / usual[:, 1]
    comparable = torch.from_numpy(one.widths == other.widths) & (usual[:, 1] > 0)
    if not usual[:, 0].any():
        return (comparable & (apart < _NEAR_FEATURES)).numpy()
    gaps = differences(*map(torch.from_numpy, (one.prints, other.prints)))
    gaps[..., :2] /= usual[:, :1, None]
    pixels_agree = (gaps[:, :, None] <= _LIMITS[:, :3]).all(3).any(1)
    return (pixels_agree & (apart.where(comparable, 1)[:, None] <= _LIMITS[:, 3])).any(1).numpy()


def _nearest(
    x: Tensor, asking: NDArray[np.bool_], groups: NDArray[np.intp]
) -> Iterator[NDArray[np.intp]]:
    """Each row that asks, paired with its nearest of other groups."""
    generator = np.random.default_rng(0)
    present = np.flatnonzero(torch.cat([part.any(1) for part in x.split(_ROWS_AT_ONCE)]))
    for _ in range(_TREES if len(present) > _LEAF else 1):
        for rows in _leaves(x, present, generator):
            askers = rows[asking[rows]]
            apart = _distances(x[askers].float(), x[rows].float())
            apart[torch.from_numpy(groups[askers][:, None] == groups[rows])] = torch.inf
            gaps, near = apart.topk(min(_CANDIDATES, len(rows)), largest=False)
            pairs = np.stack(np.broadcast_arrays(askers[:, None], rows[near.numpy()]), 2)
            yield pairs[gaps.isfinite().numpy()]


def _leaves(
    x: Tensor, rows: NDArray[np.intp], generator: np.random.Generator
) -> Iterator[NDArray[np.intp]]:
    """Halves the rows along random lines until each part is small enough to compare within."""
    if len(rows) <= _LEAF:
        yield rows
        return
    one, other = x[generator.choice(rows, 2, replace=False)].float()
    parts = torch.from_numpy(rows).split(_ROWS_AT_ONCE)
    # A list of small results would keep the memory between them from being used again.
    along = torch.empty(len(rows))
    for part, destination in zip(parts, along.split(_ROWS_AT_ONCE), strict=True):
        destination[:] = x.index_select(0, part).float() @ (one - other)
    for half in np.array_split(rows[np.argsort(along.numpy())], 2):
        yield from _leaves(x, half, generator)


def _usual(distances: Tensor, share: float) -> float:
    rank = max(min(_USUAL_RANK, len(distances) // 2), round(share * len(distances)))
    return float(distances.kthvalue(rank + 1).values.median()) if rank else 0.0


def _distances(some: Tensor, others: Tensor) -> Tensor:
    centre = others.mean(0)
    return torch.cdist(some - centre, others - centre)


def equal_pairs(values: ArrayLike) -> NDArray[np.intp]:
    """Each row with the first one of its value."""
    _, first, which = np.unique(values, return_index=True, return_inverse=True)
    return np.column_stack([np.arange(len(which)), first[which]])


def connected(count: int, *pairs: NDArray[np.intp]) -> NDArray[np.intp]:
    """A number for each row, from 0 up: the same for rows that a chain of pairs joins."""
    (one, other) = np.concatenate(pairs).T
    lowest = np.arange(count)
    while (lowest[one] != lowest[other]).any():
        ends = np.sort([lowest[one], lowest[other]], 0)
        np.minimum.at(lowest, ends[1], ends[0])
        while (lowest[lowest] != lowest).any():
            lowest = lowest[lowest]
    return np.unique(lowest, return_inverse=True)[1]
