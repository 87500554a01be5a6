"""Which arithmetic and which memory layout a backbone runs in on a device."""

from typing import Literal

import torch

Precision = Literal["float32", "bfloat16", "int8"]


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


def nearest_precision(wanted: Precision, device: torch.device) -> Precision:
    """For a saved model on another machine: its own, unless the device is bad at that."""
    runs_well = has_bfloat16(device) if wanted == "bfloat16" else device.type == "cpu"
    return wanted if runs_well else "float32"


def memory_format(device: torch.device) -> torch.memory_format:
    # On MPS, BatchNorm gives wrong results in channels-last before torch 2.14.
    is_faulty = device.type == "mps" and torch.__version__ < "2.14"
    return torch.contiguous_format if is_faulty else torch.channels_last
