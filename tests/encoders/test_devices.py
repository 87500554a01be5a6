from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest
import torch

from ida.encoders.backbones import find_backbones
from ida.encoders.devices import has_bfloat16, threads
from ida.encoders.extractor import Extractor


def threads_of_a_new_thread():
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(torch.get_num_threads).result()


@pytest.fixture
def three_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize("kind", ["images", "threads"])
def test_overlapping_requests_leave_the_threads_as_they_were(kind, pictures, three_threads):
    extractor = Extractor(find_backbones("small-cnn")[0], "pixels")

    def start():
        request = ExitStack()
        if kind == "images":
            next(batches := extractor.rows(pictures))
            request.callback(batches.close)
        else:
            request.enter_context(threads(1))
            assert torch.get_num_threads() == 1
        return request

    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        requests = [(pool, pool.submit(start).result()) for pool in (first, second)]
        for pool, request in requests:
            pool.submit(request.close).result()
        assert second.submit(torch.get_num_threads).result() == 3
    assert threads_of_a_new_thread() == 3


def test_bfloat16_is_asked_of_the_gpu_that_will_run(monkeypatch):
    current = [0]

    @contextmanager
    def device(chosen):
        current.append(chosen.index)
        yield
        current.pop()

    monkeypatch.setattr(torch.cuda, "device", device)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: current[-1] == 0)
    assert [has_bfloat16(torch.device("cuda", number)) for number in (0, 1)] == [True, False]
