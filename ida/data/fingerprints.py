"""A small grey copy of each image, and how well two agree once one is laid over the other."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import chain

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from ida.console import progress_bar
from ida.data.decoding import chunks
from ida.data.domain import Domain, Sample
from ida.data.images import UnreadableImage, open_for_display
from ida.files import atomic, digest_of
from ida.workspace import Workspace

SIDE = 32

_FOLDER = "fingerprints-v1"
_RECORD = np.dtype([("digest", "S32"), ("pixels", np.uint8, (SIDE, SIDE))])
_WINDOW = 0.8
"""The middle that is compared. A crop or a turn changes what lies at the edges."""
_FREQUENCIES = 6
_FAINT = 3.0
"""In grey levels. Stronger detail counts by its sign, so that a speck weighs as an edge does."""
_STAGES = ((8, 3, 0.6), (16, 3, 0.75), (32, 2, -1.0))
"""The side, the steps at it, and the correlation that a pair needs to go on."""
_MOST_WARP = 0.3
_THREADS = 4


def fingerprints(domain: Domain, workspace: Workspace | None) -> NDArray[np.uint8]:
    """All 0 for a row of a feature file, and for an image that cannot be read."""
    if domain.vectors is not None:
        return np.zeros((len(domain), SIDE, SIDE), np.uint8)
    keys, known = [sample.digest[:32].encode() for sample in domain.samples], {}
    for file in (workspace.checks / _FOLDER).glob("*.npy") if workspace else ():
        # A damaged record only means that its images are decoded again.
        with suppress(ValueError, EOFError):
            stored = np.load(file, "r")
            stored = stored[np.isin(stored["digest"], keys)]
            known |= dict(zip(stored["digest"].tolist(), stored["pixels"], strict=True))
    todo = {key: s for key, s in zip(keys, domain.samples, strict=True) if key not in known}
    title = f"Looking for twins in {domain.name}"
    with progress_bar(title, len(todo), "image") as bar, ThreadPoolExecutor(_THREADS) as pool:
        found = (pool.map(_fingerprint, some) for some in chunks(todo.values(), 256))
        for key, pixels in zip(todo, chain.from_iterable(found), strict=True):
            known[key] = pixels
            bar.update()
    if workspace and (new := [(key, known[key]) for key in todo if known[key].any()]):
        name = digest_of(sorted(key.decode() for key, _ in new))[:32]
        with atomic(workspace.checks / _FOLDER / f"{name}.npy") as draft, draft.open("wb") as out:
            np.save(out, np.array(new, _RECORD))
    return np.array([known[key] for key in keys], np.uint8).reshape(-1, SIDE, SIDE)


def _fingerprint(sample: Sample) -> NDArray[np.uint8]:
    with suppress(UnreadableImage):
        grey = open_for_display(sample.path, 2 * SIDE).convert("L")
        return np.asarray(grey.resize((SIDE, SIDE), Image.Resampling.BICUBIC))
    return np.zeros((SIDE, SIDE), np.uint8)


def hashes(pixels: Tensor) -> Tensor:
    """A perceptual hash: the sizes of the lowest frequencies, which no flip changes."""
    angles = torch.arange(_FREQUENCIES)[:, None] * (torch.arange(SIDE - 6) + 0.5) / (SIDE - 6)
    waves = (torch.pi * angles).cos()
    sizes = torch.cat([waves @ p[:, 3:-3, 3:-3].float() @ waves.T for p in pixels.split(4096)])
    return F.normalize(sizes.flatten(1)[:, 1:].abs().sqrt())


def details(pixels: Tensor, warp: Tensor | None = None) -> Tensor:
    """Unit rows whose product is the correlation of two images' fine detail."""
    window = _window(pixels[:, None].float(), warp)
    fine = (window - F.avg_pool2d(window, 5, 1, 2, count_include_pad=False))[..., 1:-1, 1:-1]
    return _standard(torch.tanh(fine / _FAINT).flatten(1))


def agreement(one: Tensor, other: Tensor) -> Tensor:
    """For each pair, the correlation of their detail under the best flip, shift, zoom and turn."""
    flipped = torch.cat([other, other.flip(2), other.flip(1)]).float()
    rows, warp = torch.arange(len(flipped)), torch.eye(3).repeat(len(flipped), 1, 1)
    for side, steps, enough in _STAGES:
        fixed, moved = (
            F.avg_pool2d(p[:, None], SIDE // side)
            for p in (one[rows % len(one)].float(), flipped[rows])
        )
        warp, correlation = _aligned(fixed, moved, warp, steps)
        goes_on = (correlation > enough) & ((warp - torch.eye(3)).abs().amax((1, 2)) < _MOST_WARP)
        rows, warp = rows[goes_on], warp[goes_on]
        if not len(rows):
            return torch.zeros(len(one))
    found = torch.zeros(len(flipped))
    found[rows] = (details(one[rows % len(one)]) * details(flipped[rows], warp)).sum(1)
    return found.view(3, -1).amax(0)


def _aligned(fixed: Tensor, moved: Tensor, warp: Tensor, steps: int) -> tuple[Tensor, Tensor]:
    """Lucas and Kanade's steps towards the affine warp that lays `moved` over `fixed`."""
    window = _window(fixed, None)[:, 0]
    goal, side = _standard(window.flatten(1)), window.shape[-1]
    places = _WINDOW * (2 * torch.arange(side) + 1 - side) / side
    down, right = torch.gradient(goal.view_as(window), spacing=2 * _WINDOW / side, dim=(1, 2))
    slopes = torch.stack([g * by for g in (right, down) for by in (places, places[:, None], 1)], 1)
    slopes = slopes.flatten(2)
    # The damping holds still what the picture does not fix, as the turn of a disc.
    solver = torch.linalg.solve(slopes @ slopes.mT + 0.05 * torch.eye(6), slopes)
    for _ in range(steps):
        step = solver @ (_standard(_window(moved, warp).flatten(1)) - goal)[..., None]
        warp = warp @ (torch.eye(3) - F.pad(step.view(-1, 2, 3), (0, 0, 0, 1)))
    return warp, (_standard(_window(moved, warp).flatten(1)) * goal).sum(1)


def _window(images: Tensor, warp: Tensor | None) -> Tensor:
    warp = torch.eye(3).expand(len(images), 3, 3) if warp is None else warp
    side = round(_WINDOW * images.shape[-1])
    within = warp[:, :2] * torch.tensor([_WINDOW, _WINDOW, 1])
    grid = F.affine_grid(within, [len(images), 1, side, side], align_corners=False)
    return F.grid_sample(images, grid, padding_mode="border", align_corners=False)


def _standard(rows: Tensor) -> Tensor:
    """A flat image stays near 0, so that it agrees with none."""
    return F.normalize(rows - rows.mean(1, keepdim=True), eps=0.1)
