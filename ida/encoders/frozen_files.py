"""Moved."""

from ida.encoders.weights import is_intact, opens, require_intact, save_tensors, store_frozen

__all__ = ["is_intact", "opens", "require_intact", "save_tensors", "store_frozen"]
