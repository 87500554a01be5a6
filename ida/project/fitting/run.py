"""A run as a value: equal data, settings and seed give the same key, and so the same folder."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ida.adapting import LABELLING_VERSION
from ida.data.descriptions import read_descriptions
from ida.data.domain import Domain
from ida.data.pixel_scale import PixelScale
from ida.data.target_labels import TargetLabels, refuse_class_named_unknown
from ida.encoders.backbones import Backbone
from ida.encoders.devices import find_device, uses_bfloat16
from ida.encoders.extractor import Extractor
from ida.encoders.text import has_text_tower
from ida.errors import SettingsError
from ida.evidence.scores import SCORING_VERSION
from ida.files import digest_of
from ida.methods.registry import find_method, method_version
from ida.models.model import Model
from ida.models.saved import load_model, read_card, store_backbones
from ida.project.fitting.class_names import phrases
from ida.project.fitting.features import extractors, inputs_of
from ida.project.fitting.record import RunFolder
from ida.project.fitting.selection import SELECTION_VERSION
from ida.project.fitting.settings import RunSettings
from ida.project.fitting.standardisation import Standardisation
from ida.training.trainer import trainer_version
from ida.workspace import Workspace

# These say where and how work is done, or stand in the key by their content.
_NOT_IN_KEY = {"device", "checkpoint_seconds", "skip_unreadable", "plugins", "weights", "reference"}
_ONLY_WHERE_SET = {"about", "names", "unknown", "unknown_threshold"}


@dataclass(frozen=True, eq=False)
class Run:
    source: Domain
    target: Domain
    """Without labels: those for evaluation travel beside the run."""
    method: str
    seed: int
    settings: RunSettings
    workspace: Workspace
    labels: TargetLabels = field(default_factory=TargetLabels)
    """The target labels that the user handed over for training."""
    parent: Model | None = None
    """The saved model whose reference is the source, and whose backbones read the target."""

    def __post_init__(self) -> None:
        if self.target.classes:
            raise ValueError("A run's target holds no labels. Pass target.unlabelled().")
        if self.source.vectors is not None and self.settings.frozen_to != "fc7":
            raise SettingsError(
                "Feature files have no backbone to train. Leave 'cut' and 'backbone' unset."
            )
        if self.settings.unknown:
            refuse_class_named_unknown(self.classes)

    @cached_property
    def extractors(self) -> list[Extractor]:
        if self.target.vectors is not None:
            return []
        if self.parent:
            # The engine too: the reference, which is the source, came from it.
            return self.parent.extractors_on(find_device(self.settings.device))
        return extractors(self.settings)

    @property
    def backbones(self) -> tuple[Backbone, ...]:
        return tuple(extractor.backbone for extractor in self.extractors)

    @cached_property
    def reads_names(self) -> bool:
        """A text tower matches its image tower only while that stays frozen."""
        frozen = self.settings.frozen_to == "fc7" and not self.parent
        return frozen and any(map(has_text_tower, self.backbones))

    @cached_property
    def phrases(self) -> list[str]:
        """What the text tower reads for each class."""
        file = self.settings.names and self.workspace.root / Path(self.settings.names).expanduser()
        descriptions = read_descriptions(file, self.classes) if file else {}
        return phrases(self.classes, descriptions, self.settings.about)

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
        frozen = "+".join(dict.fromkeys(extractor.precision for extractor in self.extractors))
        is_whole = settings.frozen_to == "fc7" and frozen
        vectors = self.source.vectors
        unusual = vectors is not None and Standardisation.of(torch.from_numpy(vectors)).is_unusual
        return {
            **settings.model_dump(mode="json", exclude=_NOT_IN_KEY | _ONLY_WHERE_SET),
            "backbone": settings.backbone if self.backbones else None,
            "cut": settings.frozen_to,
            "precision": frozen if is_whole else "bfloat16" if bfloat16 else "float32",
            **self._additions,
            **({"standardised": True} if unusual else {}),
            **own,
        }

    @cached_property
    def _additions(self) -> dict[str, Any]:
        """Each stands in the key only where it is used, so that other runs keep their keys."""
        settings, additions = self.settings, {}
        if self.reads_names and (settings.about or settings.names):
            additions["phrases"] = digest_of(self.phrases)
        if self.labels:
            additions["labels"] = digest_of(dict(self.labels.classes))
        samples = (*self.source.samples, *self.target.samples)
        if rescaled := sorted(s.cache_key for s in samples if s.cache_key != s.key):
            additions["pixel_scales"] = digest_of(rescaled)
        if self.parent:
            additions["parent"] = self.parent.card.run_key
        if settings.unknown:
            threshold = settings.unknown_threshold
            additions["unknown"] = "auto" if threshold is None else str(threshold)
        return additions

    @cached_property
    def candidates(self) -> dict[str, "Run"]:
        """The runs to select among. A named method is its own only candidate."""
        names = self.settings.of_candidates(self.method)
        return {name: self if name == self.method else replace(self, method=name) for name in names}

    @cached_property
    def key(self) -> str:
        only, *others = self.candidates
        if others:
            keys = [candidate.key for candidate in self.candidates.values()]
            return digest_of([self.method, SELECTION_VERSION, SCORING_VERSION, keys])
        method, _ = find_method(only, self.settings.plugins)
        trainer = trainer_version(fine_tunes=self.settings.frozen_to != "fc7")
        versions = [trainer, method.name, method_version(method)]
        return digest_of([*self._data, self.resolved, self.seed, versions])

    def shared_file(self, *purpose: object) -> Path:
        """For what all methods on the same data have in common, and can make again."""
        about = [*self._data, self._additions, self.settings.holdout, self.seed, LABELLING_VERSION]
        name = f"{digest_of([about, purpose])[:24]}.safetensors"
        return self.workspace.runs / "pseudo-labels" / name

    @property
    def _data(self) -> list[object]:
        frozen = [(e.key, e.backbone.spec.digest) for e in self.extractors]
        return [[self.source.digest, self.target.content_digest], frozen]

    @property
    def folder(self) -> RunFolder:
        return RunFolder(self.workspace.runs / self.key[:24])

    @cached_property
    def classes(self) -> tuple[str, ...]:
        return self.labels.added_to(self.parent.classes if self.parent else self.source.classes)

    @cached_property
    def target_order(self) -> NDArray[np.intp]:
        """The target's rows by content digest. Their order on disk would tell their classes."""
        return np.argsort([sample.key for sample in self.target.samples], kind="stable")

    @property
    def pixel_scale(self) -> PixelScale | None:
        """The target's, as the model is for such images; for a kind that it lacks, the source's."""
        earlier = self.parent.card.pixel_scale if self.parent else self.source.scale
        if not (earlier and self.target.scale):
            return self.target.scale or earlier
        return PixelScale(
            *(own or other for own, other in zip(self.target.scale, earlier, strict=True))
        )

    def saved_model(self) -> Model:
        """A stored backbone that is lost or damaged is first written again."""
        device, store = find_device(self.settings.device), self.workspace.backbones
        store_backbones(self.backbones, read_card(self.folder.model), store)
        return load_model(self.folder.model, device, [store])

    def inputs(self, domain: Domain) -> Tensor:
        return inputs_of(domain, self.extractors, self.workspace)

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
