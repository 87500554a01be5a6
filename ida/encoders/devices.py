"""Choosing a device, and what follows from it: precision, threads and memory."""

import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any

import torch
from torch import Tensor

from ida.console import log
from ida.encoders.engines import has_bfloat16, is_mkl_slow
from ida.encoders.threads import own_threads, set_own_threads
from ida.errors import SettingsError, TrainingError, unknown_name


def find_device(name: str) -> torch.device:
    available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
    if name == "auto":
        usable = (kind for kind, there in available.items() if there and not _is_unusable(kind))
        return torch.device(next(usable, "cpu"))
    if not re.fullmatch(r"cpu|mps|cuda(:\d{1,2})?", name):
        raise SettingsError(unknown_name("device", name, ["auto", "cpu", "mps", "cuda", "cuda:N"]))
    device = torch.device(name)
    if not available.get(device.type, True) or (
        device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count()
    ):
        raise SettingsError(f"This machine has no device '{name}'. Set device=auto or device=cpu.")
    if device.type != "cpu" and _is_unusable(name):
        raise SettingsError(f"The device '{name}' cannot be used. Set device=auto or device=cpu.")
    return device


@cache
def _is_unusable(name: str) -> bool:
    """A GPU counts as available also where this build of torch has no kernels for it."""
    try:
        (torch.ones(2, device=name) + 1).sum().item()
    except (RuntimeError, AssertionError) as error:
        log.warning(
            "torch %s cannot run on '%s' (%s). To use it, install a build that supports it.",
            *(torch.__version__, name, str(error).strip().partition("\n")[0]),
        )
        return True
    return False


def uses_bfloat16(precision: str, device: torch.device) -> bool:
    return has_bfloat16(device) if precision == "auto" else precision == "bfloat16"


def resident(values: Tensor, device: torch.device) -> Tensor:
    """The data on the device, unless it would take more than a third of the free memory."""
    if device.type == "cuda" and 3 * values.nbytes > torch.cuda.mem_get_info(device)[0]:
        return values
    return values.to(device)


@contextmanager
def threads(count: int) -> Iterator[None]:
    """For the calling thread alone."""
    before = own_threads()
    set_own_threads(count)
    try:
        yield
    finally:
        set_own_threads(before)


@contextmanager
def fast_products() -> Iterator[None]:
    """Give float32 matrix products to oneDNN where MKL is slow.

    Allowing bfloat16 is torch's one switch for that. oneDNN takes the offer only on processors
    with AMX, so those are left out, and the arithmetic stays float32.
    """
    products: Any = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before = products.fp32_precision
    # Of overlapping callers, only the one that set the switch puts it back.
    if switches := is_mkl_slow() and before != "bf16":
        products.fp32_precision = "bf16"
    try:
        yield
    finally:
        if switches:
            products.fp32_precision = before


def _index(device: torch.device) -> int:
    if device.index is None and device.type == "cuda":
        return torch.cuda.current_device()
    return device.index or 0


def on_gpu(number: int) -> AbstractContextManager[object]:
    """Let `cuda` mean that GPU, counted round, and then what it meant before."""
    if not torch.cuda.is_available():
        return nullcontext()
    return torch.cuda.device(number % torch.cuda.device_count())


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch's generators, and give the caller's state back afterwards."""
    own = [] if device.type == "cpu" else [_index(device)]
    with torch.random.fork_rng(own, device_type=device.type if own else "cuda"):
        torch.manual_seed(seed)
        yield


@contextmanager
def explaining_out_of_memory(device: torch.device) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        # MPS and the CPU raise a plain RuntimeError.
        by_text = re.search("out of memory|can't allocate memory", str(error))
        if not (by_text or isinstance(error, torch.OutOfMemoryError | MemoryError)):
            raise
        raise TrainingError(
            f"The device '{device}' ran out of memory. Lower batch_size, run fewer workers, "
            "or freeze more of the backbone with cut=fc6 or cut=fc7."
        ) from error
