"""From a run to a model: the one way for users, studies, the estimator and `ida distil`."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from ida.adapting import Fit
from ida.adapting.adapter import SAMPLE_SIZE
from ida.adapting.agreement import temperature_for
from ida.adapting.queries import choose
from ida.data.npy import computed
from ida.data.rows import Rows, mapped, taken, whole
from ida.data.target_labels import TargetLabels
from ida.data.training_index import TrainingIndex
from ida.evidence.accuracy import Evaluation
from ida.evidence.diagnosis import warnings_of
from ida.evidence.scores import label_free
from ida.evidence.scoring import score_holdout
from ida.evidence.verdict import Verdict, judge_fit, misfit
from ida.fitting.embeddings import Embeddings
from ida.fitting.fitters import Watch
from ida.fitting.record import Record, RunFolder
from ida.fitting.run import Run
from ida.fitting.thorough import learn_encoder
from ida.models.card import Card, Policy
from ida.models.inference import outputs_from_encodings
from ida.models.model import Decisions, Model, Scores
from ida.models.network import Network
from ida.training.attention_pooling import FEWEST_ANSWERS
from ida.training.history import History

Progress = Callable[[int, int], None] | None

_ROWS_AT_ONCE = 65_536
_NEVER = 30.0
"""A logit this far below the others has no probability to speak of."""


def fit(run: Run, progress: Progress = None, watch: Watch = None) -> "Fitted":
    """`progress` follows the images through the encoder, and `watch` the trainer's losses."""
    embeddings = embed(run, progress)
    if run.learns:
        return fit(replace(run, learned=learn_encoder(run, progress)), progress)
    return run.fitter.fit(run, embeddings, watch)


def embed(run: Run, progress: Progress = None) -> Embeddings:
    """The first half of a fit, which no answer bears on."""
    _ = run.warnings  # refuses a source that it cannot learn from, before any image is read
    if run.target.vectors is None:
        # Both at once, so that the progress is one figure that only grows.
        run.encoder.cache([*run.source.samples, *run.target.samples], run.workspace, progress)
    source = taken(run.encoder.embed(run.source, run.workspace), run.source_order)
    target = taken(run.encoder.embed(run.target, run.workspace), run.target_order)
    return Embeddings(run.with_labels(TargetLabels()), whole(source), target)


def stored(run: Run, watch: Watch = None) -> "Fitted":
    """Fit it, and keep it under its key unless it is there."""
    fitted = fit(run, watch=watch)
    folder = RunFolder.of(run)
    with folder.lock():
        if not folder.record():
            fitted.keep(run)
    return fitted


@dataclass(frozen=True, eq=False)
class Fitted:
    """All that the next question does not need is computed when it is first asked for."""

    run: Run
    embeddings: Embeddings
    direct: Fit
    """The direct fit on these vectors: the model itself, or what a trained one is judged by."""
    network: Network
    method: str
    """For `auto` on a backbone that trains, the candidate that it kept."""
    seconds: float
    history: History = field(default_factory=History)
    reason: str | None = None
    is_calibrated: bool = False
    """Whether the network's logits need no temperature."""
    fixed: Model | None = None
    """The model, where it was fitted to another target."""

    def with_labels(self, labels: TargetLabels) -> "Fitted":
        """The fit with these answers in place of its own."""
        run = self.run.with_labels(labels)
        return run.fitter.fit(run, self.embeddings.frozen_part)

    @classmethod
    def around(cls, model: Model, embeddings: Embeddings, labels: TargetLabels) -> "Fitted | None":
        """All that is said of a fit, for a model that was fitted to another target.

        None where its classes are not those of the embeddings' source and the labels.
        """
        run = embeddings.run.with_labels(labels)
        if tuple(name for name in run.classes if name not in run.dropped) != model.classes:
            return None
        embeddings = embeddings.through(model.network)
        return cls(
            run, embeddings, embeddings.fit(run), model.network, model.card.method, 0, fixed=model
        )

    def applied_to(self, embeddings: Embeddings) -> "Fitted":
        """The same model on a wider target."""
        applied = Fitted.around(self.shipped, embeddings, self.run.labels)
        assert applied
        return replace(applied, history=self.history, reason=self.reason)

    @cached_property
    def classes(self) -> tuple[str, ...]:
        """The model's."""
        return tuple(self.run.classes[number] for number in self._named)

    @cached_property
    def _named(self) -> list[int]:
        """The positions of the model's classes among those of the fit."""
        return [n for n, name in enumerate(self.run.classes) if name not in self.run.dropped]

    def questions(
        self,
        count: int,
        allowed: NDArray[np.bool_],
        asked: NDArray[np.bool_],
        seed: int,
        progress: Progress = None,
    ) -> list[int]:
        """The target's rows to ask about, the most useful first. Masks are in its own order."""
        order = self.run.target_order
        may, has = (torch.from_numpy(np.asarray(mask, bool)[order]) for mask in (allowed, asked))
        return order[choose(self.direct, count, may, has, seed, progress)].tolist()

    def keep(self, run: Run) -> None:
        """Store it under the key of the run that was asked for."""
        record = Record(
            key=run.key,
            method=run.method,
            seed=run.seed,
            settings=run.resolved,
            seconds=self.seconds,
            history=self.history,
            chosen=self.method if self.reason else None,
            reason=self.reason,
        )
        RunFolder.of(run).finish(run, self.shipped, record)

    @property
    def source_x(self) -> Tensor:
        return self.embeddings.source_x

    @property
    def target_x(self) -> Rows:
        return self.embeddings.target_x

    @cached_property
    def _logits(self) -> Rows:
        """Of a large target, only those rows are computed that are asked for."""
        if self._is_direct:
            return self.direct.logits
        return computed(self.embeddings.target, self._logits_of)

    @property
    def _is_direct(self) -> bool:
        """Whether the network is the direct fit's head, whose logits are at hand."""
        weight = self.network.classifier.weight
        direct_weight = self.direct.weight
        is_linear = not len(self.network.bottleneck) and weight.shape == direct_weight.shape
        bias = self.network.classifier.bias
        return (
            is_linear and weight.cpu().equal(direct_weight) and bias.cpu().equal(self.direct.bias)
        )

    def _logits_of(self, x: Tensor) -> Tensor:
        """For each class of the fit, also where the network has no dropped ones."""
        logits = outputs_from_encodings(self.network, x).logits
        if logits.shape[1] == len(self.run.classes):
            return logits
        widened = (logits.amin(1, keepdim=True) - _NEVER).repeat(1, len(self.run.classes))
        widened[:, self._named] = logits
        return widened

    @cached_property
    def shipped(self) -> Model:
        """The model as it is saved: without the record of the images that it has seen."""
        if self.fixed:
            return self.fixed
        run = self.run
        encoder = self.run.encoder
        summary, threshold = self.embeddings.summary(
            run, self.direct, self._probabilities(self.direct.sample.rows), self._named
        )
        card = Card(
            classes=self.classes,
            backbones=tuple(backbone.spec for backbone in encoder.backbones),
            encoder=encoder.spec,
            precisions=encoder.precisions,
            cut=run.settings.frozen_to,
            width=self.network.width,
            bottleneck=self.network.bottleneck_kind,
            method=self.method,
            run_key=run.key,
            source=run.source.name,
            pixel_scale=run.pixel_scale,
            temperature=self._temperature,
            policy=Policy(unknown=run.unknown, unknown_threshold=threshold),
        )
        network = self.network.narrowed(self._named) if run.dropped else self.network
        return Model(card, network, encoder, summary)

    def _probabilities(self, rows: Any) -> Tensor:
        """Of some rows, which are numbered by content."""
        parts = torch.as_tensor(rows).split(_ROWS_AT_ONCE)
        result = torch.empty(len(rows), len(self._named))
        for part, destination in zip(parts, result.split(_ROWS_AT_ONCE), strict=True):
            destination[:] = (self._logits[part][:, self._named] / self._temperature).softmax(1)
        return result

    @cached_property
    def _temperature(self) -> float:
        """A student is as sure of its holdout as its teacher is that those answers are right."""
        run = self.run
        teacher = self.run.teacher
        rows = self.run.split.held
        if self.fixed:
            return self.fixed.card.temperature
        if self.is_calibrated:
            return 1.0
        if not (teacher and len(rows)):
            return temperature_for(
                self._logits[:SAMPLE_SIZE], self.verdict.estimated_accuracy / 100
            )
        x = teacher.encode(run.source.take(rows), run.workspace)
        believed = teacher.scores(x).probabilities
        logits = self._logits_of(self.source_x[rows])
        return temperature_for(logits, float(believed[range(len(rows)), logits.argmax(1)].mean()))

    @cached_property
    def training_index(self) -> TrainingIndex:
        run = self.run
        answered = {s.digest for s in run.target.samples if s.key in run.labels.classes}
        training_index = self.embeddings.training_index.marked(answered, answered)
        training_index = training_index.joined(run.earlier.training_index if run.earlier else None)
        return training_index.joined(self.fixed.training_index if self.fixed else None)

    @cached_property
    def model(self) -> Model:
        return replace(self.shipped, training_index=self.training_index)

    @property
    def source_only_classes(self) -> NDArray[np.int64]:
        """What a probe on the source alone calls each target row. For a frozen encoder."""
        weight, bias = self.embeddings.adapter.source_only()
        known = [number for number in self._named if number < len(bias)]
        return mapped(
            self.target_x, lambda x: F.linear(x, weight, bias)[:, known].argmax(1)
        ).numpy()

    @cached_property
    def probabilities(self) -> NDArray[np.float32]:
        """Those of `scores`, without the cost of the summary."""
        return self._probabilities(np.argsort(self.run.target_order)).numpy()

    @cached_property
    def scores(self) -> Scores:
        return self.shipped.scores(self.target_x)

    @cached_property
    def unseen_margins(self) -> NDArray[np.float32] | None:
        return self.run.fitter.unseen_margins(self)

    @cached_property
    def decisions(self) -> Decisions:
        return self.shipped.decide(self.scores)

    @cached_property
    def source_accuracy(self) -> float | None:
        """On the images that trained. A saved model's stand-ins are no images."""
        x, labels = self.embeddings.source
        if self.run.parent or not len(x):
            return None
        is_right = self._logits_of(x).argmax(1) == labels
        return 100 * float(is_right[torch.isin(labels, torch.tensor(self._named))].double().mean())

    @cached_property
    def holdout(self) -> Evaluation | None:
        _, rows, near_duplicates = self.run.split
        is_named = np.isin(self.run.source.class_numbers(self.run.classes)[rows], self._named)
        rows = rows[is_named]
        near_duplicates = near_duplicates[is_named]
        if not len(rows):
            return None
        return score_holdout(
            self.shipped, self.run.source.take(rows), self.source_x[rows], near_duplicates
        )

    @cached_property
    def verdict(self) -> Verdict:
        return judge_fit(self.direct, self._logits, self.source_accuracy)

    @cached_property
    def label_free(self) -> dict[str, float]:
        return label_free(self.direct, self._logits)

    @cached_property
    def warnings(self) -> list[str]:
        run = self.run
        accuracy = self.source_accuracy
        fault = None if accuracy is None else misfit(accuracy, len(run.source.classes))
        diagnosed = warnings_of(self.direct, run.classes, run.dropped)
        return [*run.warnings, *filter(None, [fault]), *diagnosed]

    @cached_property
    def metrics(self) -> dict[str, float | None]:
        """Accuracies in percent, and the label-free scores. None reads a target label."""
        return {
            "source_accuracy": self.source_accuracy,
            "holdout_accuracy": self.holdout.accuracy if self.holdout else None,
            "estimated_accuracy": self.verdict.estimated_accuracy,
            **self.label_free,
            **self.verdict.agreement_scores,
            "name_weight": float(self.direct.name_weight),
        }

    @property
    def suggests_thorough(self) -> bool:
        run = self.run
        can_learn = run.encoder.pooling_extractor and not run.parent and not run.settings.thorough
        has_answers = sum(map(bool, run.labels.classes.values())) >= FEWEST_ANSWERS
        return bool(can_learn and has_answers) and self.direct.suggests_thorough
