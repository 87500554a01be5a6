"""Each file's digest, which is its image's id. A file is read for it once, until it changes."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ida import storage
from ida.console import progress_bar
from ida.data.decoding import IMAGES, PIXELS, image_record, pixels_record
from ida.data.digests import file_keys, files_store
from ida.data.domain import Domain, Sample
from ida.data.images import Content, Picture, UnreadableImage
from ida.data.store import Columns
from ida.data.workers import EachPicture, or_fault, run_job
from ida.files import cached_digest, digest_of
from ida.workspace import Workspace


class _Download(NamedTuple):
    """All that one download tells, so that the checks need no second one."""

    digest: str
    image: Columns | UnreadableImage
    pixels: Columns | UnreadableImage | None


def identified(domain: Domain, workspace: Workspace | None, pixels: bool = True) -> Domain:
    """The domain with a digest for each sample that lacks one.

    `pixels` is false where no project will ask for the digests of the decoded pictures.
    """
    paths = [sample.path for sample in domain.samples if not sample.digest]
    if not paths:
        return domain
    digests = iter(_digests(paths, workspace, pixels))
    samples = (s if s.digest else Sample(s.path, next(digests), *s[2:]) for s in domain.samples)
    return replace(domain, samples=tuple(samples))


def _digests(paths: Sequence[str], workspace: Workspace | None, pixels: bool) -> list[str]:
    store = files_store(workspace)
    keys = file_keys(paths)
    is_known = store.has(keys)
    digests = [""] * len(paths)
    if is_known.any():
        known = store.get(keys[is_known], "digest").tobytes().hex()
        for number, row in enumerate(np.flatnonzero(is_known).tolist()):
            digests[row] = known[64 * number : 64 * number + 64]
    rows_by_path: dict[str, list[int]] = {}
    for row in np.flatnonzero(~is_known).tolist():
        rows_by_path.setdefault(paths[row], []).append(row)
    if not rows_by_path:
        return digests
    with store.filling() as add, progress_bar("Reading images", len(rows_by_path), "image") as bar:
        for path, digest in _read(list(rows_by_path), workspace, pixels):
            for row in rows_by_path[path]:
                # An unreadable file stays in the domain, so that the checks list all at once.
                digests[row] = digest or digest_of(["unreadable", path])
            if digest and (key := keys[row].decode()):
                add(key, {"digest": np.frombuffer(bytes.fromhex(digest), np.uint8)})
            bar.update()
    return digests


def _read(
    paths: Sequence[str], workspace: Workspace | None, pixels: bool
) -> Iterator[tuple[str, str | None]]:
    """Each path with its digest, in any order."""
    yield from ((path, _on_disk(path)) for path in paths if not storage.is_remote(path))
    if remote := [Sample(path, "") for path in paths if storage.is_remote(path)]:
        yield from _in_buckets(remote, workspace, pixels)


def _on_disk(path: str) -> str | None:
    with suppress(OSError):
        if os.path.isfile(path):
            return cached_digest(path)
    return None


def _in_buckets(
    samples: Iterable[Sample], workspace: Workspace | None, pixels: bool
) -> Iterator[tuple[str, str | None]]:
    with ExitStack() as stores:
        adders = [
            stores.enter_context(kind.store(workspace).filling()) for kind in (IMAGES, PIXELS)
        ]
        for sample, download in run_job(EachPicture(partial(_download, pixels=pixels)), samples):
            if not isinstance(download, _Download):
                yield sample.path, None
                continue
            for add, record in zip(adders, (download.image, download.pixels), strict=True):
                if isinstance(record, dict):
                    add(download.digest, record)
            yield sample.path, download.digest


def _download(picture: Picture, pixels: bool) -> _Download | None:
    assert isinstance(picture.source, Content)
    if isinstance(content := picture.source.data, OSError):
        return None
    return _Download(
        hashlib.sha256(content).hexdigest(),
        or_fault(image_record, picture),
        or_fault(pixels_record, picture) if pixels else None,
    )
