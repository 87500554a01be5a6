"""What the `ida` command and Python programs do with their own data."""

from typing import Any


def __getattr__(name: str) -> Any:
    # On first use, as it imports torch and `ida clean` needs none.
    if name != "load":
        raise AttributeError(f"module 'ida.api' has no attribute '{name}'")
    from ida.api.loading import load

    return load
