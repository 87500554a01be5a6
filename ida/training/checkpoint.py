"""All that an interrupted run needs to end exactly as an unbroken one would."""

import pickle
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ida.console import log
from ida.errors import TrainingError
from ida.files import atomic
from ida.training.history import History
from ida.training.optimisers import Optimisers

CHECKPOINT_FORMAT = 1


def save_checkpoint(
    path: Path, method: nn.Module, optimisers: Optimisers, history: History, device: torch.device
) -> None:
    # The schedule and the sampler are functions of the step, which the history holds.
    state = {
        "format": CHECKPOINT_FORMAT,
        "method": method.state_dict(),
        "optimisers": optimisers.state_dict(),
        "history": history.model_dump(),
        "random": {"cpu": torch.get_rng_state()},
    }
    if device.type != "cpu":
        state["random"][device.type] = torch.get_device_module(device).get_rng_state(device)  # type: ignore[index]
    with atomic(path) as draft, draft.open("wb") as file:
        torch.save(state, file)


def load_checkpoint(
    path: Path, method: nn.Module, optimisers: Optimisers, device: torch.device
) -> History:
    """Restore the state, if there is any, and return the history so far."""
    try:
        state: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=True)
    except FileNotFoundError:
        return History()
    except (RuntimeError, OSError, EOFError, pickle.UnpicklingError):
        log.warning("The checkpoint '%s' is damaged; the run starts again.", path)
        return History()
    if state["format"] > CHECKPOINT_FORMAT:
        raise TrainingError(f"A newer release wrote '{path}'. Upgrade ida, or delete the file.")
    method.load_state_dict(state["method"])
    optimisers.load_state_dict(state["optimisers"])
    torch.set_rng_state(state["random"]["cpu"])
    if device.type != "cpu" and device.type in state["random"]:
        torch.get_device_module(device).set_rng_state(state["random"][device.type], device)
    return History.model_validate(state["history"])
