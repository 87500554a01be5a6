"""One queue for all requests. The images that wait while the model works are its next batch."""

import asyncio
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import chain, islice, zip_longest

from ida.console import log
from ida.errors import DataError
from ida.models.model import Scores
from ida.tracking.uploads import BATCH, Upload, batches, score_batch
from ida.web.service.current import Loaded
from ida.web.service.limits import MOST_WAITING, Refusal


@dataclass(eq=False)
class _Job:
    loaded: Loaded
    """One model answers a whole request, though another be promoted meanwhile."""
    uploads: list[Upload]
    done: "asyncio.Future[list[Scores | DataError]]"
    results: list[Scores | DataError] = field(default_factory=list)

    @property
    def left(self) -> list[Upload]:
        return self.uploads[len(self.results) :]


class Batcher:
    def __init__(self) -> None:
        self._jobs: deque[_Job] = deque()
        self._wake = asyncio.Event()
        self.batches = self.images = 0

    @property
    def waiting(self) -> int:
        return sum(len(job.left) for job in self._jobs)

    async def score(self, loaded: Loaded, uploads: list[Upload]) -> list[Scores | DataError]:
        if self.waiting + len(uploads) > MOST_WAITING:
            raise Refusal(429, f"The queue holds at most {MOST_WAITING} images. Try again shortly.")
        self._jobs.append(job := _Job(loaded, uploads, asyncio.get_running_loop().create_future()))
        self._wake.set()
        return await job.done

    async def work(self) -> None:
        with ThreadPoolExecutor(1, "model") as thread:
            while await self._wake.wait():
                self._wake.clear()
                while self._jobs:
                    await self._next_batch(thread)

    async def _next_batch(self, thread: ThreadPoolExecutor) -> None:
        # An image of each request in turn, so that a large request holds up no small one.
        loaded = self._jobs[0].loaded
        turns = ([(job, u) for u in job.left[:BATCH]] for job in self._jobs if job.loaded is loaded)
        order = list(islice(filter(None, chain.from_iterable(zip_longest(*turns))), BATCH))
        batch = next(batches([upload for _, upload in order]))
        jobs = [job for job, _ in order[: len(batch)]]
        failure = None
        try:
            work = thread.submit(score_batch, loaded.model, batch)
            for job, result in zip(jobs, await asyncio.wrap_future(work), strict=True):
                job.results.append(result)
        except Exception as error:  # such as a GPU with no memory left
            log.exception("The model failed on a batch.")
            failure = Refusal(503, f"The model failed ({error}). Try again shortly.")
        self.batches, self.images = self.batches + 1, self.images + len(batch)
        for job in dict.fromkeys(jobs):
            self._jobs.remove(job)
            if job.done.cancelled():
                continue
            if failure:
                job.done.set_exception(failure)
            elif job.left:
                self._jobs.append(job)
            else:
                job.done.set_result(job.results)
