"""How well the fingerprints of two images agree, once one is laid over the other."""

from functools import cache
from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor

from ida.data.decoding import SIDE

_WINDOW = 6 / 7
"""The middle that is compared, which a cropped copy still has."""
_FREQUENCIES = 6
_PROMISING = 0.55
_STEPS = 4
_FAINT = 3.0
"""In grey levels. Stronger detail counts by its sign alone."""
_BLEACHED = 250


def hashes(pixels: Tensor) -> Tensor:
    """A perceptual hash: the sizes of the lowest frequencies, which no flip changes."""
    waves = (
        torch.pi * torch.arange(_FREQUENCIES)[:, None] * (torch.arange(SIDE) + 0.5) / SIDE
    ).cos()
    sizes = torch.cat([waves @ _grey(some) @ waves.T for some in pixels.split(4096)])
    return F.normalize(sizes.flatten(1)[:, 1:].abs().sqrt())


def details(pixels: Tensor) -> Tensor:
    """Unit rows whose product is the correlation of two images' detail."""
    return _standard(torch.tanh(_window(_fine(_grey(pixels))) / _FAINT))


def differences(one: Tensor, other: Tensor) -> Tensor:
    """For each pair, unflipped and under each flip, after the best shift, zoom and turn: 1 less
    the correlation of their detail, the strongest mark that only one has, and the gap in hue."""
    (warps, coarse) = _search()
    flips = torch.stack([one, one.flip(3), one.flip(2)], 1)
    fixed = F.avg_pool2d(_grey(flips), 2).flatten(2) @ coarse[:, 0]
    moved = F.avg_pool2d(_grey(other), 2).flatten(1) @ coarse.flatten(1)
    moved = moved.unflatten(1, (len(warps), -1))
    best, which = (F.normalize(fixed, dim=2) @ F.normalize(moved, dim=2).mT).max(2)
    # What is nearly symmetric fits under several flips, and only the detail can tell.
    tried = (best > _PROMISING) & (best > best.amax(1, keepdim=True) - 0.05)
    gaps = torch.full((len(one), 3, 3), torch.inf)
    if tried.any():
        one = flips[tried].float()
        other = other[tried.nonzero()[:, 0]].float()
        warp = _refined(_fine(_grey(one), 7), _fine(_grey(other), 7), warps[which[tried]])
        inside = _window(torch.ones_like(other[:, :1]), warp, "zeros")[:, 0] > 0.999
        gaps[tried] = _differences(_window(one), _window(other, warp), inside)
    return gaps


def _differences(one: Tensor, other: Tensor, inside: Tensor) -> Tensor:
    fine = torch.stack([_fine(_grey(one)), _fine(_grey(other))]) * inside
    correlation = (
        _standard(torch.tanh(fine[0] / _FAINT)) * _standard(torch.tanh(fine[1] / _FAINT))
    ).sum(1)
    # Brightening wipes out what was nearly white, and leaves the hue of what is dark.
    seen = inside & (_around(torch.maximum(one, other).amax(1)) < _BLEACHED)
    marks = seen * (fine[0] - fine[1]).abs() / (_around(fine.abs()).amin(0) + _FAINT)
    light = (_grey(one + other) + 1000 * ~inside).flatten(1)
    darkest = light.topk(light.shape[1] // 10, largest=False).indices[:, None].expand(-1, 3, -1)
    dark = torch.stack([image.flatten(2).gather(2, darkest).mean(2) for image in (one, other)])
    hues = (dark - dark.mean(2, keepdim=True)) / (dark.mean(2, keepdim=True) + 32)
    return torch.stack([1 - correlation, marks.amax((1, 2)), (hues[0] - hues[1]).norm(dim=1)], 1)


@cache
def _search() -> tuple[Tensor, Tensor]:
    """The warps to start from, and the linear map from half-size pixels to detail under each."""
    shifts = list(product((0, -0.085, 0.085), repeat=2))
    warps = [[[z, 0, z * x], [0, z, z * y]] for z in (1, 0.9, 1 / 0.9) for x, y in shifts]
    warps += [[[z, -t, 0], [t, z, 0]] for z, t in ((1, 0.1), (1, -0.1), (0.8, 0), (1.25, 0))]
    square = torch.tensor([[*warp, [0, 0, 1]] for warp in warps])
    basis = torch.eye((SIDE // 2) ** 2).view(-1, SIDE // 2, SIDE // 2)
    moved = [_fine(_window(basis, warp.expand(len(basis), 3, 3))).flatten(1) for warp in square]
    return square, torch.stack(moved, 1)


def _refined(fixed: Tensor, moved: Tensor, warp: Tensor) -> Tensor:
    """Lucas and Kanade's steps towards the affine warp that lays `moved` over `fixed`."""
    window = _window(fixed)
    goal = _standard(window)
    side = window.shape[-1]
    places = _WINDOW * (2 * torch.arange(side) + 1 - side) / side
    down, right = torch.gradient(goal.view_as(window), spacing=2 * _WINDOW / side, dim=(1, 2))
    along = [slope * by for slope in (right, down) for by in (places, places[:, None], 1)]
    slopes = torch.stack(along, 1).flatten(2)
    # The damping holds still what the picture does not fix, as the turn of a disc.
    solver = torch.linalg.solve(slopes @ slopes.mT + torch.eye(6), slopes)
    for _ in range(_STEPS):
        step = solver @ (_standard(_window(moved, warp)) - goal)[..., None]
        warp = warp @ (torch.eye(3) - F.pad(step.view(-1, 2, 3), (0, 0, 0, 1)))
    return warp


def _window(images: Tensor, warp: Tensor | None = None, padding: str = "border") -> Tensor:
    edge = round(images.shape[-1] * (1 - _WINDOW) / 2)
    middle = images[..., edge:-edge, edge:-edge]
    if warp is None:
        return middle
    within = warp[:, :2] * torch.tensor([_WINDOW, _WINDOW, 1])
    grid = F.affine_grid(within, [len(images), 1, *middle.shape[-2:]], align_corners=False)
    planes = images.view(len(images), -1, *images.shape[-2:])
    return F.grid_sample(planes, grid, padding_mode=padding, align_corners=False).view_as(middle)


def _grey(images: Tensor) -> Tensor:
    """JPEG keeps this mix sharp, and blurs any other."""
    return (images * torch.tensor([0.299, 0.587, 0.114])[:, None, None]).sum(-3)


def _fine(images: Tensor, reach: int = 5) -> Tensor:
    places = torch.arange(images.shape[-1])
    mean = F.normalize(((places - places[:, None]).abs() <= reach // 2).float(), p=1)
    return images - mean @ images @ mean.T


def _around(images: Tensor) -> Tensor:
    return F.max_pool2d(images, 3, 1, 1)


def _standard(images: Tensor) -> Tensor:
    """A flat image stays near 0, so that it agrees with none."""
    rows = images.flatten(1)
    return F.normalize(rows - rows.mean(1, keepdim=True), eps=0.1)
