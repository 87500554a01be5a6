"""The one trainer, for every method, backbone and device. It never asks a method's name."""

import pickle
import time
from collections.abc import Callable
from dataclasses import replace
from functools import cache, reduce
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ida.console import log, progress_bar
from ida.encoders.batch_norm import keep_statistics
from ida.encoders.devices import fast_products, memory_format, resident, threads, uses_bfloat16
from ida.errors import TrainingError
from ida.files import atomic
from ida.methods.base import Batch, Method, TrainingSet
from ida.training.batches import batches
from ida.training.history import History
from ida.training.optimisers import Optimisers, trainable
from ida.training.settings import TrainingSettings

TRAINER_VERSION = 2
"""Part of a run's key: raise it when the same settings come to give other results."""
CHECKPOINT_FORMAT = 1

_POINTS = 30
_SMALL_ENCODER = 500_000
_CPU = torch.device("cpu")


class Trainer:
    """Seed torch before building the method; the trainer then goes on from that state."""

    def __init__(
        self,
        method: Method[Any],
        data: TrainingSet,
        settings: TrainingSettings,
        seed: int,
        device: torch.device = _CPU,
    ) -> None:
        self.method = method
        self.settings = settings
        self.seed = seed
        self.device = device
        large = sum(p.numel() for p in method.network.encoder.parameters()) > _SMALL_ENCODER
        # A small network gains little from threads, and on one its result cannot depend on
        # how many cores or workers there are.
        self._threads = torch.get_num_threads() if large else 1
        self._bfloat16 = large and uses_bfloat16(settings.precision, device)
        mode = "reduce-overhead" if device.type == "cuda" else None
        self._compiled = cache(lambda losses: torch.compile(losses, mode=mode))
        with threads(self._threads):
            self.data = replace(
                data,
                source=resident(data.source, device),
                source_labels=data.source_labels.to(device),
                target=resident(data.target, device),
            )
            method.to(device).prepare(self.data)
            method.to(device, memory_format=memory_format(device)).train()  # type: ignore[call-overload]
            if data.pretrained:
                keep_statistics(method.pretrained())
            self.optimisers = Optimisers(method, settings, data.pretrained)

    def fit(
        self,
        checkpoint: Path | None = None,
        watch: Callable[[History], None] | None = None,
        label: str = "Training",
    ) -> History:
        """Train to the last step, from `checkpoint` if it exists. `watch` sees each new point."""
        steps = self.settings.steps
        history = self._resume(checkpoint) if checkpoint else History()
        stream = batches(self.data, self.settings, self.seed, history.step, self.device)
        interval = max(1, min(100, steps // _POINTS))
        saved_at = time.monotonic()
        shown = progress_bar(label, steps, "step", initial=history.step)
        with threads(self._threads), fast_products(), shown as bar:
            while history.step < steps:
                terms = []
                end = min(steps, history.step + interval)
                for step in range(history.step, end):
                    terms += [(step, *term) for term in self.step(next(stream), step / steps)]
                    bar.update()
                history.add(end, terms)
                if checkpoint and time.monotonic() - saved_at >= self.settings.checkpoint_seconds:
                    self._save(checkpoint, history)
                    saved_at = time.monotonic()
                if watch:
                    watch(history)
        return history

    def step(self, batch: Batch, progress: float) -> list[tuple[str, Tensor]]:
        self.method.before_step(self.data, progress)
        terms = []
        for phase in self.method.phases(progress):
            compute = self._compiled(phase.losses) if self.settings.compile else phase.losses
            with torch.autocast(self.device.type, torch.bfloat16, self._bfloat16):
                losses = compute(batch, progress)
            total = reduce(torch.add, losses.values())
            total.backward(inputs=None if phase.trains is None else trainable(phase.trains))
            self.optimisers.step(self.method.schedule(progress))
            # Copied, because a CUDA graph writes its next result over this one.
            terms += [(name, value.detach().clone()) for name, value in losses.items()]
        return terms

    def _save(self, path: Path, history: History) -> None:
        """All that an interrupted run needs to end exactly as an unbroken one would."""
        device = self.device
        random = {"cpu": torch.get_rng_state()}
        if device.type != "cpu":
            random[device.type] = torch.get_device_module(device).get_rng_state(device)
        # The schedule and the sampler are functions of the step, which the history holds.
        state = {
            "format": CHECKPOINT_FORMAT,
            "method": self.method.state_dict(),
            "optimisers": self.optimisers.state_dict(),
            "history": history.model_dump(),
            "random": random,
        }
        with atomic(path) as draft, draft.open("wb") as file:
            torch.save(state, file)

    def _resume(self, path: Path) -> History:
        """Restore the state, if there is any, and return the history so far."""
        try:
            state = torch.load(path, map_location="cpu", weights_only=True)
        except FileNotFoundError:
            return History()
        except (RuntimeError, OSError, EOFError, pickle.UnpicklingError):
            log.warning("The checkpoint '%s' is damaged; the run starts again.", path)
            return History()
        if state["format"] > CHECKPOINT_FORMAT:
            raise TrainingError(f"A newer release wrote '{path}'. Upgrade ida, or delete the file.")
        self.method.load_state_dict(state["method"])
        self.optimisers.load_state_dict(state["optimisers"])
        device = self.device
        random = state["random"]
        torch.set_rng_state(random["cpu"])
        if device.type != "cpu" and device.type in random:
            torch.get_device_module(device).set_rng_state(random[device.type], device)
        return History.model_validate(state["history"])
