"""Twins: copies of one image, and frames of one scene.

Two images are twins if their pixels agree and their vectors lie near each other. Both are judged
against what is usual in their domain, since all solar cells look alike, and no two shops do.
"""

import hashlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from ida.data.alignment import details, differences, hashes
from ida.data.decoding import SHAPE, fingerprints
from ida.data.domain import Domain
from ida.files import digest_of, remembered_json
from ida.workspace import Workspace

_FOLDER = "twins-v1"
"""Raise its version when the same images come to give other twins."""
_WIDTH = 128
_SAMPLE = 256
_USUAL_SHARE, _USUAL_SHARE_OF_FEATURES, _USUAL_RANK = 0.15, 0.04, 10
"""What is usual is the distance to this neighbour, which lies beyond an image's own twins."""
_CANDIDATES, _LEAF, _TREES = 3, 2048, 3
_PAIRS_AT_ONCE = 512

_TWINS = torch.tensor(
    [
        # The most that detail, mark, hue and vector may differ. All but hue are parts of the usual.
        [0.16, 2.1, 0.08, 1.5],  # a copy that was cropped, turned or brightened
        [0.025, 0.5, 0.3, 2.0],  # a copy in slightly other colours
        [0.35, np.inf, 0.08, 0.2],  # the next frame, in which something has moved
    ]
)
_NEAR_FEATURES = 0.15
"""Of the usual distance, where there are vectors alone."""


class Signs(NamedTuple):
    """A row for each image."""

    prints: NDArray[np.uint8]
    vectors: NDArray[np.float32]
    widths: NDArray[np.intp]
    """Of the vectors as they were given. Those of another width are another encoder's."""
    usual: NDArray[np.float32]
    """How far apart its domain's pixels usually lie, and its vectors. 0 where there are none."""

    def take(self, rows: NDArray[Any]) -> "Signs":
        return Signs(*(part[rows] for part in self))


def twin_groups(
    domain: Domain, vectors: ArrayLike | None, workspace: Workspace | None
) -> NDArray[np.intp]:
    """A number for each sample, which twins share. Without vectors, the pixels alone decide."""
    copies = equal_pairs([sample.digest for sample in domain.samples])
    twins = remembered_pairs(signs_of(domain, vectors, workspace), workspace)
    return connected(len(domain), copies, twins)


def signs_of(domain: Domain, vectors: ArrayLike | None, workspace: Workspace | None) -> Signs:
    return signs_from(fingerprints(domain, workspace), vectors) if len(domain) else no_signs()


def signs_from(prints: NDArray[np.uint8], vectors: ArrayLike | None) -> Signs:
    x = torch.zeros(len(prints), 1) if vectors is None else torch.as_tensor(vectors).cpu()
    width, pixels = x[0].numel(), torch.from_numpy(prints)
    # A random projection keeps distances, and is the same for every domain.
    projection = torch.randn(width, _WIDTH, generator=torch.Generator().manual_seed(0))
    x = x.flatten(1).float() @ (projection if width > _WIDTH else torch.eye(width, _WIDTH))
    # Without repeats, and whatever the order of the rows.
    sums = prints.sum((1, 2, 3)) if pixels.any() else x.double().sum(1).numpy()
    _, rows = np.unique(sums, return_index=True)
    some = torch.from_numpy(rows[np.linspace(0, len(rows) - 1, min(len(rows), _SAMPLE), dtype=int)])
    apart = _distances(x[some], x[some])
    if pixels.any():
        fine = details(pixels[some])
        usual = [_usual(1 - fine @ fine.T, _USUAL_SHARE), _usual(apart, _USUAL_SHARE)]
    else:
        # With few values, some of many rows lie near each other by chance.
        by_chance = min(1.0, (0.01 / len(x)) ** (1 / width) / _NEAR_FEATURES)
        usual = [0, by_chance * _usual(apart, _USUAL_SHARE_OF_FEATURES)]
    return Signs(prints, x.numpy(), np.full(len(x), width), np.full((len(x), 2), usual, np.float32))


def no_signs() -> Signs:
    vectors = np.zeros((0, _WIDTH), np.float32)
    return Signs(np.zeros((0, *SHAPE), np.uint8), vectors, np.zeros(0, np.intp), vectors[:, :2])


def together(*parts: Signs) -> Signs:
    return Signs(*map(np.concatenate, zip(*parts, strict=True)))


def remembered_pairs(signs: Signs, workspace: Workspace | None) -> NDArray[np.intp]:
    """Aligning the candidates takes seconds, and each refit and each method would repeat it."""
    if workspace is None:
        return twin_pairs(signs)
    key = digest_of([hashlib.sha256(np.ascontiguousarray(part).data).hexdigest() for part in signs])
    record = workspace.checks / _FOLDER / f"{key[:32]}.json"
    pairs = remembered_json(record, lambda: twin_pairs(signs).ravel().tolist())
    return np.array(pairs, np.intp).reshape(-1, 2)


def twin_pairs(signs: Signs, start: int = 0) -> NDArray[np.intp]:
    """Pairs of rows that join all twins, where those before `start` are joined already."""
    places = hashes(torch.from_numpy(signs.prints)), torch.from_numpy(signs.vectors)
    groups, found = np.arange(len(signs.widths)), [np.empty((0, 2), np.intp)]
    asking, tried = groups >= start, np.empty(0, np.intp)
    # An image's nearest may all be frames of its own clip, so a group that grew looks again.
    while asking.any():
        ends = np.sort(np.concatenate([_nearest(x, asking, groups) for x in places]))
        codes = np.setdiff1d(ends @ [len(groups), 1], tried)
        pairs, tried = np.column_stack(np.divmod(codes, len(groups))), np.append(tried, codes)
        parts = np.array_split(pairs, 1 + len(pairs) // _PAIRS_AT_ONCE)
        found.append(np.concatenate([p[_are_twins(*map(signs.take, p.T))] for p in parts]))
        groups = connected(len(groups), *found)
        asking = np.isin(groups, groups[found[-1]])
    return np.concatenate(found)


def _are_twins(one: Signs, other: Signs) -> NDArray[np.bool_]:
    # Two images alone say nothing of what is usual, so the wider domain does.
    usual = torch.from_numpy(np.maximum(one.usual, other.usual))
    apart = torch.from_numpy(one.vectors - other.vectors).norm(dim=1) / usual[:, 1]
    comparable = torch.from_numpy(one.widths == other.widths) & (usual[:, 1] > 0)
    if not usual[:, 0].any():
        return (comparable & (apart < _NEAR_FEATURES)).numpy()
    gaps = differences(*map(torch.from_numpy, (one.prints, other.prints)))
    gaps[..., :2] /= usual[:, :1, None]
    pixels_agree = (gaps[:, :, None] <= _TWINS[:, :3]).all(3).any(1)
    return (pixels_agree & (apart.where(comparable, 1)[:, None] <= _TWINS[:, 3])).any(1).numpy()


def _nearest(x: Tensor, asking: NDArray[np.bool_], groups: NDArray[np.intp]) -> NDArray[np.intp]:
    """Each row that asks, paired with its nearest of other groups."""
    found, generator, present = [], np.random.default_rng(0), np.flatnonzero(x.any(1))
    for _ in range(_TREES if len(present) > _LEAF else 1):
        for rows in _leaves(x, present, generator):
            own = rows[asking[rows]]
            apart = _distances(x[own], x[rows])
            apart[torch.from_numpy(groups[own][:, None] == groups[rows])] = torch.inf
            gaps, near = apart.topk(min(_CANDIDATES, len(rows)), largest=False)
            pairs = np.stack(np.broadcast_arrays(own[:, None], rows[near.numpy()]), 2)
            found.append(pairs[gaps.isfinite().numpy()])
    return np.concatenate(found)


def _leaves(
    x: Tensor, rows: NDArray[np.intp], generator: np.random.Generator
) -> Iterator[NDArray[np.intp]]:
    """Halves the rows along random lines until each part is small enough to compare within."""
    if len(rows) <= _LEAF:
        yield rows
        return
    one, other = x[generator.choice(rows, 2, replace=False)]
    for half in np.array_split(rows[(x[rows] @ (one - other)).argsort().numpy()], 2):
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
    (one, other), lowest = np.concatenate(pairs).T, np.arange(count)
    while (lowest[one] != lowest[other]).any():
        ends = np.sort([lowest[one], lowest[other]], 0)
        np.minimum.at(lowest, ends[1], ends[0])
        while (lowest[lowest] != lowest).any():
            lowest = lowest[lowest]
    return np.unique(lowest, return_inverse=True)[1]
