"""Choosing a device, and what follows from it: precision, threads and memory."""

import re
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any

import torch
from torch import Tensor

from ida.console import log
from ida.errors import SettingsError, TrainingError, unknown_name

CPU = torch.device("cpu")
_THREAD_COUNTS = threading.Lock()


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
        reason = str(error).strip().partition("\n")[0]
        log.warning(
            f"torch {torch.__version__} cannot run on '{name}' ({reason}). "
            "To use it, install a build that supports it."
        )
        return True
    return False


def cpu_has(feature: str) -> bool:
    return torch.cpu.get_capabilities().get(feature, False)


def is_mkl_slow() -> bool:
    """On AMD's AVX-512 cores, its float32 products take twice as long as oneDNN's."""
    return cpu_has("avx512_bf16") and not cpu_has("amx_tile")


def has_bfloat16(device: torch.device) -> bool:
    """In hardware. Emulated, it is three times slower than float32."""
    if device.type == "cuda":
        with torch.cuda.device(device):  # torch answers for the current GPU
            return torch.cuda.is_bf16_supported(including_emulation=False)
    # The second is false where ONEDNN_MAX_CPU_ISA has switched the instructions off.
    allowed = torch.ops.mkldnn._is_mkldnn_bf16_supported
    return device.type == "cpu" and cpu_has("avx512_bf16") and allowed()


def uses_bfloat16(precision: str, device: torch.device) -> bool:
    return has_bfloat16(device) if precision == "auto" else precision == "bfloat16"


def memory_format(device: torch.device) -> torch.memory_format:
    # On MPS, BatchNorm gives wrong results in channels-last before torch 2.14.
    is_faulty = device.type == "mps" and torch.__version__ < "2.14"
    return torch.contiguous_format if is_faulty else torch.channels_last


def resident(values: Tensor, device: torch.device) -> Tensor:
    """The data on the device, unless it would take more than a third of the free memory."""
    if device.type == "cuda" and 3 * values.nbytes > torch.cuda.mem_get_info(device)[0]:
        return values
    return values.to(device)


def _own_threads() -> int:
    with _THREAD_COUNTS:
        return torch.get_num_threads()


def _set_own_threads(count: int) -> None:
    """torch also makes the count the default of every later thread. Only a new thread can read
    that default, and put it back without changing this one's count."""
    with _THREAD_COUNTS, ThreadPoolExecutor(1) as new_thread:
        if torch.get_num_threads() != count:
            default = new_thread.submit(torch.get_num_threads).result()
            torch.set_num_threads(count)
            new_thread.submit(torch.set_num_threads, default)


@contextmanager
def threads(count: int) -> Iterator[None]:
    """For the calling thread alone."""
    before = _own_threads()
    _set_own_threads(count)
    try:
        yield
    finally:
        _set_own_threads(before)


def single_threads() -> ThreadPoolExecutor:
    """A pool with as many threads as torch gives the caller, on each of which torch uses one."""
    return ThreadPoolExecutor(_own_threads(), initializer=_set_own_threads, initargs=(1,))


@contextmanager
def fast_products() -> Iterator[None]:
    """Give float32 matrix products to oneDNN where MKL is slow.

    Allowing bfloat16 is torch's one switch for that. oneDNN takes the offer only on processors
    with AMX, so those are left out, and the arithmetic stays float32.
    """
    products: Any = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before = products.fp32_precision
    # Of overlapping callers, only the one that set the switch puts it back.
    switches = is_mkl_slow() and before != "bf16"
    if switches:
        products.fp32_precision = "bf16"
    try:
        yield
    finally:
        if switches:
            products.fp32_precision = before


def on_gpu(number: int) -> AbstractContextManager[object]:
    """Let `cuda` mean that GPU, counted round, and then what it meant before."""
    if not torch.cuda.is_available():
        return nullcontext()
    return torch.cuda.device(number % torch.cuda.device_count())


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch's generators, and give the caller's state back afterwards."""
    devices = [] if device.type == "cpu" else [device]
    with torch.random.fork_rng(devices, device_type=device.type if devices else "cuda"):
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
