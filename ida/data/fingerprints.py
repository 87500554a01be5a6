"""A small copy of each image, remembered by its content."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import chain

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ida.console import progress_bar
from ida.data.decoding import chunks
from ida.data.domain import Domain, Sample
from ida.data.images import UnreadableImage, open_for_display
from ida.files import atomic, digest_of
from ida.workspace import Workspace

SIDE = 28
SHAPE = (3, SIDE, SIDE)

_FOLDER = "fingerprints-v1"
_RECORD = np.dtype([("digest", "S32"), ("print", np.uint8, SHAPE)])
_MARGIN = 1 / 16
"""Is cut off, as a turned copy is blank in its corners."""
_THREADS = 4


def fingerprints(domain: Domain, workspace: Workspace | None) -> NDArray[np.uint8]:
    """All 0 for a row of a feature file, and for an image that cannot be read."""
    if domain.vectors is not None:
        return np.zeros((len(domain), *SHAPE), np.uint8)
    keys = [sample.digest[:32].encode() for sample in domain.samples]
    known: dict[bytes, NDArray[np.uint8]] = {}
    for file in (workspace.checks / _FOLDER).glob("*.npy") if workspace else ():
        # A damaged record only means that its images are decoded again.
        with suppress(ValueError, EOFError):
            stored = np.load(file, "r")
            stored = stored[np.isin(stored["digest"], keys)]
            known |= dict(zip(stored["digest"].tolist(), stored["print"], strict=True))
    todo = {key: s for key, s in zip(keys, domain.samples, strict=True) if key not in known}
    title = f"Looking for twins in {domain.name}"
    with progress_bar(title, len(todo), "image") as bar, ThreadPoolExecutor(_THREADS) as pool:
        found = (pool.map(_fingerprint, some) for some in chunks(todo.values(), 256))
        for key, one in zip(todo, chain.from_iterable(found), strict=True):
            known[key] = one
            bar.update()
    if workspace and (new := [(key, known[key]) for key in todo if known[key].any()]):
        name = digest_of(sorted(key.decode() for key, _ in new))[:32]
        with atomic(workspace.checks / _FOLDER / f"{name}.npy") as draft, draft.open("wb") as out:
            np.save(out, np.array(new, _RECORD))
    return np.array([known[key] for key in keys], np.uint8)


def _fingerprint(sample: Sample) -> NDArray[np.uint8]:
    try:
        image = open_for_display(sample.path, 2 * SIDE)
    except UnreadableImage:
        return np.zeros(SHAPE, np.uint8)
    box = np.outer([_MARGIN, 1 - _MARGIN], image.size).ravel().tolist()
    small = image.resize((SIDE, SIDE), Image.Resampling.BICUBIC, tuple(box))
    return np.asarray(small).transpose(2, 0, 1)
