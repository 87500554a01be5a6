"""Moved."""

from ida.encoders.devices import has_bfloat16, memory_format
from ida.encoders.names import Precision

__all__ = ["Precision", "has_bfloat16", "memory_format"]
