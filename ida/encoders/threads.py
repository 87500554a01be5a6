"""How many threads torch gives the calling thread, with no effect on any other."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

T = TypeVar("T")
_TURN = threading.Lock()


def own_threads() -> int:
    with _TURN:
        return torch.get_num_threads()


def set_own_threads(count: int) -> None:
    """torch also makes the count the default of every later thread. Only a new thread can read
    that default, and put it back without changing this one's count."""
    with _TURN:
        if torch.get_num_threads() != count:
            default = _on_a_new_thread(torch.get_num_threads)
            torch.set_num_threads(count)
            _on_a_new_thread(lambda: torch.set_num_threads(default))


def _on_a_new_thread(call: Callable[[], T]) -> T:
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(call).result()
