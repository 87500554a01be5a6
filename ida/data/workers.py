"""Doing one job on many images: in this process, or on the workers that a caller has put in place.

A job gets pictures and gives one result for each, in their order. For a picture that cannot be
read, the result is the `UnreadableImage`, so a bad file costs only itself.
"""

import errno
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import chain, islice, tee
from typing import Any, TypeVar

from ida import storage
from ida.data.domain import Sample
from ida.data.images import Content, Picture, UnreadableImage

Item = TypeVar("Item")
Result = TypeVar("Result")

Job = Callable[[Iterable[Picture]], Iterator[Any]]
"""It is pickled once for all workers, with whatever it needs: they share no disk."""
Workers = Callable[[Job, Iterable[Sample]], Iterator[tuple[Sample, Any]]]
"""Gives each sample with its result, in any order."""

_DOWNLOADS = 32
_MOST_THREADS = 8
_PICTURES_A_THREAD = 8


def in_this_process(job: Job, samples: Iterable[Sample]) -> Iterator[tuple[Sample, Any]]:
    named, read = tee(samples)
    results = job(downloaded(sample.picture for sample in read))
    return ((sample, result) for result, sample in zip(results, named, strict=False))


_workers: ContextVar[Workers] = ContextVar("workers", default=in_this_process)


@contextmanager
def using(workers: Workers) -> Iterator[None]:
    token = _workers.set(workers)
    try:
        yield
    finally:
        _workers.reset(token)


def is_spread() -> bool:
    """Whether jobs go to other processes."""
    return _workers.get() is not in_this_process


def run_job(job: Job, samples: Iterable[Sample]) -> Iterator[tuple[Sample, Any]]:
    return _workers.get()(job, samples)


@dataclass(frozen=True)
class EachPicture:
    """The job that calls a function on each picture, on several threads."""

    function: Callable[[Picture], Any]

    def __call__(self, pictures: Iterable[Picture]) -> Iterator[Any]:
        threads = min(_MOST_THREADS, os.cpu_count() or 1)
        with ThreadPoolExecutor(threads) as pool:
            batches = chunks(pictures, _PICTURES_A_THREAD)
            yield from chain.from_iterable(ahead(pool, self._results, batches, 2 * threads))

    def _results(self, pictures: list[Picture]) -> list[Any]:
        return [or_fault(self.function, picture) for picture in pictures]


def or_fault(function: Callable[[Picture], Result], picture: Picture) -> Result | UnreadableImage:
    try:
        return function(picture)
    except UnreadableImage as fault:
        # Without its traceback, which would keep the image in memory.
        return UnreadableImage(*fault.args)


def downloaded(pictures: Iterable[Picture]) -> Iterator[Picture]:
    """Those in a bucket come with their bytes, which are fetched while earlier ones are used."""
    rest = iter(pictures)
    for picture in rest:
        if _is_in_a_bucket(picture):
            with ThreadPoolExecutor(_DOWNLOADS) as pool:
                yield from ahead(pool, _with_download, chain([picture], rest), _DOWNLOADS)
        else:
            yield picture


def _is_in_a_bucket(picture: Picture) -> bool:
    return isinstance(picture.source, str) and storage.is_remote(picture.source)


def _with_download(picture: Picture) -> Picture:
    return with_content(picture) if _is_in_a_bucket(picture) else picture


def with_content(picture: Picture) -> Picture:
    """The picture apart from its file. A fault in reading it shows when it is opened."""
    if not isinstance(picture.source, str):
        return picture
    return picture._replace(source=content_of(picture.source))


def content_of(path: str) -> Content:
    name = storage.address(path)
    try:
        if not storage.is_remote(name) and os.path.exists(name) and not os.path.isfile(name):
            raise OSError(errno.EINVAL, "It is no ordinary file")
        return Content(name, storage.read_bytes(name))
    except OSError as error:
        return Content(name, OSError(error.errno, error.strerror))


def ahead(
    pool: Executor, function: Callable[[Item], Result], items: Iterable[Item], count: int
) -> Iterator[Result]:
    """As `pool.map`, with at most `count` items under way, however many there are."""
    under_way: deque[Future[Result]] = deque()
    try:
        for item in items:
            under_way.append(pool.submit(function, item))
            if len(under_way) >= count:
                yield under_way.popleft().result()
        while under_way:
            yield under_way.popleft().result()
    finally:
        for future in under_way:
            future.cancel()


def chunks(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    rest = iter(items)
    while chunk := list(islice(rest, size)):
        yield chunk
