"""A run as a value: equal data, settings and seed give the same key, and the same model."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from ida.adapting import LABELLING_VERSION
from ida.adapting.answers import NONE_OF_THESE, UNANSWERED, Answers
from ida.data.descriptions import read_descriptions
from ida.data.domain import Domain
from ida.data.near_duplicates import near_duplicate_groups
from ida.data.pixel_scale import PixelScale
from ida.data.rows import whole
from ida.data.target_labels import TargetLabels, refuse_class_named_unknown
from ida.data.wording import quoted
from ida.encoders.devices import find_device, uses_bfloat16
from ida.encoders.encoder import Encoder
from ida.encoders.preprocessing import Preprocessing
from ida.encoders.text import phrases
from ida.errors import DataError, SettingsError
from ida.evidence.scores import SCORING_VERSION
from ida.files import digest_of
from ida.fitting.fitters import Fitter
from ida.fitting.selection import SELECTION_VERSION
from ida.fitting.settings import RunSettings
from ida.models.model import Model
from ida.training.attention_pooling import POOLING_VERSION
from ida.workspace import Workspace

Indices = NDArray[np.intp]

NOT_IN_KEY = {"device", "checkpoint_seconds", "skip_unreadable", "plugins", "weights", "names"}
"""These say where and how work is done, or stand in the key by their content."""


class Split(NamedTuple):
    """Rows of the source, by content."""

    trained: Indices
    held: Indices
    held_groups: Indices
    """The same number for near-duplicates."""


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
    """The saved model whose summary stands in for the source, and whose encoder is used."""
    learned: Encoder | None = None
    """What a thorough fit has learned, in place of the encoder that the settings name."""
    teacher: Model | None = None
    """The model whose answers are the source's labels, for `ida distil`."""
    dropped: frozenset[str] = frozenset()
    """Classes that the model never names. The fit keeps them, or their images would pull the
    other classes towards them."""
    _prepared: "_Prepared" = field(init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_prepared", _Prepared(self))
        if self.target.classes:
            raise ValueError("A run's target holds no labels. Pass target.unlabelled().")
        if self.target.vectors is not None and (not self.settings.frozen or self.settings.thorough):
            raise SettingsError(
                "Feature files have no backbone to train. Leave 'cut', 'backbone' and "
                "--thorough out."
            )
        if self.learns and self.parent:
            raise SettingsError(
                "A saved model's summary would not follow a closer look. Leave --thorough out, or "
                "adapt from the source's images."
            )
        if self.unknown:
            refuse_class_named_unknown(self.classes)

    def with_labels(self, labels: TargetLabels) -> "Run":
        run = replace(self, labels=labels)
        object.__setattr__(run, "_prepared", self._prepared)
        return run

    @property
    def fitter(self) -> Fitter:
        return self.settings.fitter(self.method)

    @property
    def learns(self) -> bool:
        """Whether the encoder has yet to learn where to look."""
        return self.settings.thorough and self.fitter.reads_layers and not self.learned

    @cached_property
    def candidates(self) -> dict[str, "Run"]:
        """The runs to train and select among. A named method is its own only candidate."""
        names = self.settings.of_candidates(self.method)
        return {name: self if name == self.method else replace(self, method=name) for name in names}

    @property
    def earlier(self) -> Model | None:
        """The model whose classes, policy and record of seen images this one takes over."""
        return self.parent or self.teacher

    @cached_property
    def classes(self) -> tuple[str, ...]:
        """Those of the fit, the dropped ones included. A parent's merged classes share a name."""
        known = dict.fromkeys((self.earlier or self.source).classes)
        return self.labels.added_to(tuple(known))

    @property
    def parent_classes(self) -> Tensor:
        """The position in `classes` of each class of the parent."""
        assert self.parent
        return torch.tensor([self.classes.index(name) for name in self.parent.classes])

    @property
    def expects_unknown(self) -> bool:
        return self.settings.unknown or bool(self.earlier and self.earlier.policy.unknown)

    @property
    def unknown(self) -> bool:
        """Whether the model will say `unknown`. One answer "none of these" teaches it to."""
        return self.expects_unknown or None in self.labels.classes.values()

    @property
    def encoder(self) -> Encoder:
        return self._prepared.encoder

    @property
    def device(self) -> torch.device:
        return find_device(self.settings.device)

    @property
    def pixels(self) -> Preprocessing | None:
        """The preprocessing, where the network itself reads pixels."""
        reads_pixels = self.settings.frozen_to == "pixels"
        return self.encoder.backbones[0].spec.preprocessing if reads_pixels else None

    def inputs(self, domain: Domain) -> Tensor:
        return whole(self.encoder.embed(domain, self.workspace))

    @cached_property
    def reads_names(self) -> bool:
        """A text tower matches its image tower only while that stays frozen."""
        return self.settings.frozen and not self.earlier and self.encoder.reads_names

    @cached_property
    def phrases(self) -> tuple[str, ...]:
        """What the text tower reads for each class."""
        descriptions = dict(self.source.descriptions)
        if self.settings.names:
            file = self.workspace.root / Path(self.settings.names).expanduser()
            descriptions |= read_descriptions(file, self.classes, self.source.former_names)
        return tuple(phrases(self.classes, descriptions, self.settings.about))

    @cached_property
    def name_vectors(self) -> Tensor | None:
        if self.parent and self.parent.summary:
            # A saved model holds no text tower, so a class that is added now goes without.
            kept = self.parent.summary.names
            if kept is None:
                return None
            rows = [self.parent.classes.index(name) for name in dict.fromkeys(self.parent.classes)]
            return F.pad(kept[rows], (0, 0, 0, len(self.classes) - len(rows)))
        return self.encoder.name_vectors(self.phrases, self.workspace) if self.reads_names else None

    @cached_property
    def warnings(self) -> list[str]:
        """What the user gave and the run cannot use. Raises where it has nothing to learn from."""
        warnings = []
        if not self.reads_names and (self.settings.about or self.settings.names):
            why = "A saved model keeps its names, and" if self.parent else "This backbone"
            warnings.append(
                f"{why} has no text tower to use, so --about and --names are ignored. "
                "They need the frozen backbone siglip2, and a source that is no saved model."
            )
        if self.parent and self.parent.summary:
            sizes = zip(self.parent.classes, self.parent.summary.sizes.sum(0), strict=True)
            answered = set(self.labels.classes.values())
            if rare := [name for name, size in sizes if not size and name not in answered]:
                warnings.append(
                    f"The saved model saw too few images of {quoted(rare)} to keep a summary of "
                    "them. Label a few such images, or adapt from the source's images."
                )
        names_serve = self.reads_names and self.fitter.learns_from_names
        if self.earlier or not self.source.declared or names_serve:
            return warnings
        if self.reads_names:
            why = f"The method {self.method} learns from source images"
            fix = "leave --method out"
        else:
            why = "This backbone cannot read class names"
            fix = "use the frozen backbone siglip2"
        fault = (
            f"{why}, and '{self.source.name}' has no image of {quoted(self.source.declared)}. "
            f"Add images of each class, or {fix}."
        )
        if len(self.source.classes) - len(self.source.declared) < 2:
            raise DataError(fault)
        return [*warnings, fault]

    @cached_property
    def resolved(self) -> dict[str, Any]:
        """Every setting that bears on the result, with nothing left to a default."""
        settings = self.settings
        encoder = self.encoder
        unused = self.fitter.ignored_settings
        of_methods = {
            f"{label.partition('/')[0]}.{key}": value
            for label, values in settings.of_candidates(self.method).items()
            for key, value in values.model_dump(mode="json").items()
        }
        precision = "+".join(dict.fromkeys(encoder.precisions)) or "float32"
        if not settings.frozen and not settings.from_scratch:
            halved = uses_bfloat16(settings.precision, self.device)
            precision = "bfloat16" if halved else "float32"
        return {
            **settings.model_dump(mode="json", exclude=NOT_IN_KEY | unused),
            "backbone": settings.backbone if encoder.backbones else None,
            "cut": settings.frozen_to,
            "precision": precision,
            "unknown": self.expects_unknown,
            **of_methods,
        }

    @cached_property
    def key(self) -> str:
        if len(self.candidates) > 1:
            keys = [candidate.key for candidate in self.candidates.values()]
            return digest_of([self.method, SELECTION_VERSION, keys])
        samples = (*self.source.samples, *self.target.samples)
        data: dict[str, object] = {
            "domains": [self.source.digest, self.target.content_digest],
            "rescaled": sorted(s.cache_key for s in samples if s.cache_key != s.key),
            "classes": [self.classes, self.phrases if self.reads_names else None],
            "labels": dict(self.labels.classes),
            "earlier": self.earlier.card.run_key if self.earlier else None,
            "encoder": self.encoder.key,
        }
        if self.labels:
            labels = self.labels
            data["origins"] = [sorted(labels.volunteered), sorted(labels.confirmed)]
            data["labellers"] = {key: who for key, who in labels.labellers.items() if who}
        if self.dropped:
            data["dropped"] = sorted(self.dropped)
        if self.parent and len(set(self.parent.classes)) < len(self.parent.classes):
            data["merged"] = self.parent.classes
        versions: list[object] = [LABELLING_VERSION, SCORING_VERSION]
        if self.learns:
            versions.append(POOLING_VERSION)
        versions += self.fitter.version(self)
        return digest_of([data, self.resolved, self.seed, versions])

    @property
    def source_order(self) -> Indices:
        return self._prepared.source_order

    @property
    def target_order(self) -> Indices:
        """The target's rows by content digest. Their order on disk would tell their classes."""
        return self._prepared.target_order

    @property
    def split(self) -> Split:
        return self._prepared.split

    @property
    def source_labels(self) -> Tensor:
        """Of the rows that train."""
        return torch.from_numpy(self.source.class_numbers(self.classes)[self.split.trained])

    @cached_property
    def answers(self) -> Answers:
        """By content."""
        labels = self.labels
        samples = self.target.samples
        numbers = {name: number for number, name in enumerate(self.classes)}
        answers = Answers.asked(torch.full([len(samples)], UNANSWERED))
        rows = [row for row, sample in enumerate(samples) if sample.key in labels.classes]
        keys = [samples[row].key for row in rows]
        names = (labels.classes[key] for key in keys)
        columns = (
            [NONE_OF_THESE if name is None else numbers[name] for name in names],
            [key in labels.volunteered for key in keys],
            [key in labels.confirmed for key in keys],
            [labels.labellers.get(key, 0) for key in keys],
        )
        for field_, column in zip(answers, columns, strict=True):
            field_[rows] = torch.tensor(column, dtype=field_.dtype)
        return answers.take(torch.from_numpy(self.target_order))

    @property
    def given(self) -> Tensor:
        """By content: each target row's answered class, or -1."""
        return self.answers.classes.clamp_min(UNANSWERED)

    @property
    def refused(self) -> Tensor:
        """By content: whether a target row's answer is "none of these"."""
        return self.answers.classes == NONE_OF_THESE

    @property
    def pixel_scale(self) -> PixelScale | None:
        """The target's, as the model is for such images; for a kind that it lacks, the source's."""
        earlier = self.earlier.card.pixel_scale if self.earlier else self.source.scale
        if not (earlier and self.target.scale):
            return self.target.scale or earlier
        return PixelScale(
            *(
                of_target or other
                for of_target, other in zip(self.target.scale, earlier, strict=True)
            )
        )


class _Prepared:
    """What a run works out whatever its answers are. Runs that differ only in those share it."""

    def __init__(self, run: Run) -> None:
        self._run = run

    @cached_property
    def encoder(self) -> Encoder:
        run = self._run
        if run.learned:
            return run.learned
        if run.parent:
            return run.parent.encoder.as_trained(run.settings.precision)
        if run.target.vectors is not None:
            return Encoder()
        return run.settings.encoder(run.fitter.reads_layers)

    @cached_property
    def source_order(self) -> Indices:
        return _by_content(self._run.source)

    @cached_property
    def target_order(self) -> Indices:
        return _by_content(self._run.target)

    @cached_property
    def split(self) -> Split:
        """The holdout is seeded and stratified."""
        run = self._run
        order = self.source_order
        if not (run.settings.holdout and len(order)):
            return Split(order, order[:0], order[:0])
        source = run.source.take(order)
        embeddings = run.inputs(source) if run.settings.frozen else None
        groups = near_duplicate_groups(source, embeddings, run.workspace, run.encoder.key)
        labels = source.class_numbers(run.classes)
        held = held_out(labels, groups, run.settings.holdout, run.seed)
        return Split(order[~held], order[held], groups[held])


def _by_content(domain: Domain) -> Indices:
    """Python sorts the texts where they lie. NumPy would copy them, at four bytes a letter."""
    samples = domain.samples
    is_plain = not domain.classes and not any(sample.tint for sample in samples)
    texts = [s.digest if is_plain else f"{s.key} {s.label}" for s in samples]
    return np.array(sorted(range(len(texts)), key=texts.__getitem__), np.intp)


def held_out(
    labels: NDArray[np.int64], groups: NDArray[Any], share: float, seed: int
) -> NDArray[np.bool_]:
    """A mask of about that share of each class. Near-duplicates go together, and half of a class
    stays."""
    sizes = np.bincount(labels)
    wanted = np.maximum(1, np.round(share * sizes))
    taken = np.zeros_like(sizes)
    order = np.argsort(groups, kind="stable")
    members = np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)
    members.sort(key=lambda rows: rows[0])
    held = np.zeros(len(labels), bool)
    for group in np.random.default_rng([seed, 2]).permutation(len(members)):
        classes, counts = np.unique(labels[members[group]], return_counts=True)
        is_wanted = (taken[classes] < wanted[classes]).all()
        if is_wanted and (taken[classes] + counts <= sizes[classes] // 2).all():
            held[members[group]] = True
            taken[classes] += counts
    return held
