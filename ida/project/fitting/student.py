"""Training a small model, the student, on a saved model's answers for unlabelled images."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor, nn

from ida.adapting import Hints
from ida.adapting.open_set import fit_reference, unknown_threshold
from ida.data.decoding import chunks
from ida.data.domain import Domain
from ida.encoders.devices import explaining_out_of_memory, find_device, seeded, threads
from ida.encoders.extractor import Extractor
from ida.encoders.views import view_vectors
from ida.evidence.calibration import temperature_for
from ida.files import digest_of
from ida.methods.base import TrainingSet
from ida.methods.distillation import Distillation
from ida.models.inference import outputs
from ida.models.model import Card, Model
from ida.models.network import Network
from ida.models.saved import short_digests
from ida.project.fitting.features import extractors, inputs_of
from ida.project.fitting.settings import RunSettings
from ida.project.fitting.standardisation import Standardisation
from ida.training.history import History
from ida.training.settings import TrainingSettings
from ida.training.trainer import Trainer, trainer_version
from ida.workspace import Workspace

_MOST_CROPS, _ENOUGH_ROWS = 7, 20_000
_AT_ONCE = 1024


@dataclass(frozen=True, eq=False)
class Student:
    teacher: Model
    images: Domain
    """Distinct and unlabelled. The last `aside` of them do not train."""
    aside: int
    seed: int
    settings: RunSettings
    workspace: Workspace

    @cached_property
    def extractors(self) -> list[Extractor]:
        return extractors(self.settings)

    @cached_property
    def resolved(self) -> dict[str, object]:
        own = {*TrainingSettings.model_fields, "backbone", "bottleneck", "reference"}
        precision = "+".join(extractor.precision for extractor in self.extractors)
        return self.settings.model_dump(mode="json", include=own) | {"precision": precision}

    @cached_property
    def key(self) -> str:
        data = [[sample.cache_key for sample in self.images.samples], self.aside]
        versions = [trainer_version(fine_tunes=False), Distillation.version]
        frozen = [extractor.key for extractor in self.extractors]
        teacher = [self.teacher.card.run_key, self.teacher.card.temperature]
        return digest_of([teacher, data, frozen, self.resolved, self.seed, versions])

    @cached_property
    def answers(self) -> Tensor:
        """The teacher's probabilities. Images that it was adapted to are in the cache."""
        parts = (self.images.take(rows) for rows in chunks(range(len(self.images)), _AT_ONCE))
        inputs = (inputs_of(part, self.teacher.extractors, self.workspace) for part in parts)
        return torch.cat([torch.from_numpy(self.teacher.probabilities(x)) for x in inputs])

    @cached_property
    def labels(self) -> Tensor:
        return torch.from_numpy(self.teacher.card.decide(self.answers.numpy()).classes)

    @cached_property
    def vectors(self) -> Tensor:
        return inputs_of(self.images, self.extractors, self.workspace)

    @property
    def trained(self) -> Domain:
        return self.images.take(range(len(self.images) - self.aside))

    def train(self) -> tuple[Model, History]:
        network, history = self._fit()
        card = Card(
            classes=self.teacher.classes,
            backbones=tuple(extractor.backbone.spec for extractor in self.extractors),
            cut="fc7",
            width=network.width,
            bottleneck=network.bottleneck_kind,
            method=Distillation.name,
            run_key=self.key,
            source=self.images.name,
            precisions=tuple(extractor.precision for extractor in self.extractors),
            pixel_scale=self.teacher.card.pixel_scale,
        )
        # On the images that it learned, a student scores like its teacher, and not like itself.
        learned = short_digests(sample.digest for sample in self.trained.samples)
        model = Model(
            card.model_copy(update={"temperature": self._temperature(network, card)}),
            network,
            tuple(extractor.backbone for extractor in self.extractors),
            trained_on=frozenset([*learned, *(self.teacher.trained_on or ())]),
        )
        return self._with_reference(model) if self.settings.reference else model, history

    def _fit(self) -> tuple[Network, History]:
        count, device = len(self.trained), find_device(self.settings.device)
        views = self.vectors[:count, None]
        if crops := min(_MOST_CROPS, _ENOUGH_ROWS // count) * self.settings.augment:
            pictures = [sample.picture for sample in self.trained.samples]
            views = torch.cat([views, view_vectors(pictures, crops, self.extractors, self.seed)], 1)
        x = views.flatten(0, 1)
        labels, answers = (
            values[:count].repeat_interleave(1 + crops, 0) for values in (self.labels, self.answers)
        )
        standard = Standardisation.of(x)
        data = standard.applied_to(TrainingSet(x, labels, x))
        with seeded(self.seed, device), explaining_out_of_memory(device):
            shape = x.shape[1], len(self.teacher.classes)
            network = Network(nn.Sequential(), *shape, self.settings.bottleneck)
            method = Distillation(network, answers)
            history = Trainer(method, data, self.settings, self.seed, device).fit()
        standard.fold_into(network.eval())
        return network, history

    def _temperature(self, network: Network, card: Card) -> float:
        """It is as sure of its answers to unseen images as the teacher is that they are right."""
        logits = outputs(network, self.vectors[-self.aside :]).logits
        chosen = card.decide(card.probabilities(logits)).classes
        believed = self.answers[-self.aside :][range(self.aside), chosen]
        return temperature_for(logits, float(believed.mean()))

    def _with_reference(self, model: Model) -> Model:
        # Half of each class on each side: an image must not be familiar for meeting itself.
        rows = self.labels.argsort(stable=True)
        source, target = rows[::2], rows[1::2]
        present, labels = self.labels[source].unique(return_inverse=True)
        with threads(1):
            found = fit_reference(
                self.vectors[source], labels, self.vectors[target], Hints(), self.seed
            )
            card = model.card.model_copy(update={"unknown_threshold": unknown_threshold(found)})
        reference = replace(found, source_labels=present[found.source_labels])
        return replace(model, card=card, reference=reference)
