"""A run as a value: equal data, settings and seed give the same key, and so the same folder."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ida.analysis.scores import SCORING_VERSION
from ida.data.domain import Domain
from ida.errors import SettingsError
from ida.files import digest_of
from ida.labelling import label_target
from ida.methods.base import TrainingSet
from ida.methods.registry import find_method, method_version
from ida.models.backbones import Backbone
from ida.models.extractor import Extractor
from ida.models.saved import Model, load_model
from ida.runs.features import extractors, inputs_of
from ida.runs.record import RunFolder, remembered_tensors
from ida.runs.selection import SELECTION_VERSION
from ida.runs.settings import RunSettings
from ida.training.devices import find_device, uses_bfloat16
from ida.training.trainer import trainer_version
from ida.workspace import Workspace

# These say where and how work is done, or stand in the key by their content.
_NOT_IN_KEY = {"device", "checkpoint_seconds", "skip_unreadable", "plugins", "weights"}


@dataclass(frozen=True, eq=False)
class Run:
    source: Domain
    target: Domain
    """Without labels: those for evaluation travel beside the run."""
    method: str
    seed: int
    settings: RunSettings
    workspace: Workspace

    def __post_init__(self) -> None:
        if self.target.classes:
            raise ValueError("A run's target holds no labels. Pass target.unlabelled().")
        if self.source.vectors is not None and self.settings.frozen_to != "fc7":
            raise SettingsError(
                "Feature files have no backbone to train. Leave 'cut' and 'backbone' unset."
            )

    @cached_property
    def _extractors(self) -> list[Extractor]:
        return extractors(self.settings) if self.source.vectors is None else []

    @property
    def backbones(self) -> tuple[Backbone, ...]:
        return tuple(extractor.backbone for extractor in self._extractors)

    @cached_property
    def resolved(self) -> dict[str, Any]:
        """Every setting that bears on the result, with nothing left to a default."""
        settings = self.settings
        own = {
            f"{label.partition('/')[0]}.{key}": value
            for label, values in settings.of_candidates(self.method).items()
            for key, value in values.model_dump(mode="json").items()
        }
        pretrained = bool(self.backbones) and not settings.from_scratch
        bfloat16 = pretrained and uses_bfloat16(settings.precision, find_device(settings.device))
        return {
            **settings.model_dump(mode="json", exclude=_NOT_IN_KEY),
            "backbone": settings.backbone if self.backbones else None,
            "cut": settings.frozen_to,
            "precision": "bfloat16" if bfloat16 else "float32",
            **own,
        }

    @cached_property
    def candidates(self) -> dict[str, "Run"]:
        """The runs to select among. A named method is its own only candidate."""
        names = self.settings.of_candidates(self.method)
        return {name: self if name == self.method else replace(self, method=name) for name in names}

    @cached_property
    def key(self) -> str:
        if len(self.candidates) > 1:
            keys = [candidate.key for candidate in self.candidates.values()]
            return digest_of([self.method, SELECTION_VERSION, SCORING_VERSION, keys])
        method, _ = find_method(self.method, self.settings.plugins)
        trainer = trainer_version(fine_tunes=self.settings.frozen_to != "fc7")
        versions = [trainer, method.name, method_version(method)]
        return digest_of([*self._data_key, self.resolved, self.seed, versions])

    @property
    def _data_key(self) -> list[object]:
        frozen = [(e.key, e.backbone.spec.digest) for e in self._extractors]
        return [[self.source.digest, self.target.content_digest], frozen]

    @property
    def folder(self) -> RunFolder:
        return RunFolder(self.workspace.runs / self.key[:24])

    @property
    def classes(self) -> tuple[str, ...]:
        return self.source.classes

    @cached_property
    def target_order(self) -> NDArray[np.intp]:
        """The target's rows by content digest. Their order on disk would tell their classes."""
        return np.argsort([sample.key for sample in self.target.samples], kind="stable")

    def saved_model(self) -> Model:
        device = find_device(self.settings.device)
        return load_model(self.folder.model, device, [self.workspace.backbones])

    def inputs(self, domain: Domain) -> Tensor:
        return inputs_of(domain, self.settings, self.workspace)

    def split_source(self) -> tuple[Domain, Domain]:
        """The part that trains, and the seeded, stratified holdout."""
        samples, generator = self.source.samples, np.random.default_rng([self.seed, 2])
        order = np.array(
            sorted(range(len(samples)), key=lambda i: (samples[i].key, samples[i].label))
        )
        labels, held = self.source.class_numbers(self.classes)[order], np.zeros(len(order), bool)
        for number in range(len(self.classes)) if self.settings.holdout else ():
            rows = generator.permutation(np.flatnonzero(labels == number))
            share = max(1, round(self.settings.holdout * len(rows)))
            held[rows[: min(share, len(rows) - 1)]] = True
        return self.source.take(order[~held]), self.source.take(order[held])

    def training_set(self) -> TrainingSet:
        source, _ = self.split_source()
        reads_pixels = self.settings.frozen_to == "pixels"
        data = TrainingSet(
            source=self.inputs(source),
            source_labels=torch.from_numpy(source.class_numbers(self.classes)),
            target=self.inputs(self.target.take(self.target_order)),
            pixels=self.backbones[0].spec.preprocessing if reads_pixels else None,
            pretrained=not self.settings.from_scratch,
        )
        if self.settings.frozen_to != "fc7":
            return data
        # Frozen features give every method the same pseudo-labels, so they are made once.
        key = digest_of([*self._data_key, self.settings.holdout, self.seed, SCORING_VERSION])
        pseudo_labels = remembered_tensors(
            self.workspace.runs / "pseudo-labels" / f"{key[:24]}.safetensors",
            lambda: {"p": label_target(data.source, data.source_labels, data.target, self.seed)},
        )
        return replace(data, pseudo_labels=pseudo_labels["p"])
