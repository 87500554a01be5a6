"""Scoring a finished run. The target's labels travel beside the run, and are first read here."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from ida.data.domain import Domain
from ida.data.target_labels import UNKNOWN
from ida.errors import TrainingError
from ida.evidence.calibration import calibration_error
from ida.models.model import Decisions, Model
from ida.models.saved import read_card, save_model, short_digests, store_backbones
from ida.project.fitting.record import Record
from ida.project.fitting.run import Run
from ida.project.fitting.train import finished
from ida.project.fitting.training_set import reference_of, whole_set

_RECALLED = 0.1


@dataclass(frozen=True, eq=False)
class Result:
    run: Run
    record: Record
    target: Domain
    """The run's target, with whatever evaluation labels it has."""

    @property
    def method(self) -> str:
        """The candidate that trained the model."""
        return self.record.chosen or next(iter(self.run.candidates))

    @cached_property
    def model(self) -> Model:
        return self.run.saved_model()

    @cached_property
    def _completed(self) -> tuple[Model, Tensor]:
        run, data = self.run, whole_set(self.run)
        source, target = (x.cpu() for x in data.encode(self.model.network))
        reference, threshold = reference_of(run, data, source, target)
        labelled = [sample.digest for sample in run.source.samples] + list(run.labels.classes)
        inherited = run.parent.trained_on or () if run.parent else ()
        about: dict[str, object] = {"unknown_threshold": threshold, "source": run.source.name}
        about["pixel_scale"] = run.pixel_scale
        model = replace(
            self.model,
            card=self.model.card.model_copy(update=about),
            reference=reference,
            trained_on=frozenset([*short_digests(labelled), *inherited]),
        )
        return model, target[np.argsort(run.target_order)]

    @property
    def full_model(self) -> Model:
        """With its reference. A study's hundreds of runs do not store one each."""
        return self._completed[0]

    @property
    def shipped_model(self) -> Model:
        return (
            self.full_model
            if self.run.settings.reference
            else replace(self.full_model, reference=None)
        )

    @contextmanager
    def shipped_folder(self) -> Iterator[Path]:
        """The shipped model as files, without its frozen backbone."""
        store_backbones(self.run.backbones, self.model.card, self.run.workspace.backbones, True)
        with TemporaryDirectory() as scratch:
            save_model(self.shipped_model, Path(scratch) / "model", self.run.workspace.backbones)
            yield Path(scratch) / "model"

    @property
    def encodings(self) -> Tensor:
        """A row for each of the target's samples, in the target's own order, as are all below."""
        return self._completed[1]

    @cached_property
    def probabilities(self) -> NDArray[np.float32]:
        return self.run.folder.probabilities()[np.argsort(self.run.target_order)]

    @cached_property
    def unfamiliarity(self) -> NDArray[np.float32]:
        return self.full_model.scores(self.encodings).unfamiliarity

    @cached_property
    def best_known(self) -> Decisions:
        """The likeliest class, also for an image that counts as unknown."""
        return read_card(self.run.folder.model).decide(self.probabilities)

    @cached_property
    def decisions(self) -> Decisions:
        if not self.run.settings.unknown:
            return self.best_known
        return self.full_model.card.decide(self.probabilities, self.unfamiliarity)

    @property
    def outcomes(self) -> tuple[str, ...]:
        """What `labels` and `decisions` count in."""
        return (*self.run.classes, UNKNOWN) if self.run.settings.unknown else self.run.classes

    @cached_property
    def labels(self) -> NDArray[np.int64]:
        """Each target sample's true class; -1 where it has none, or its label was trained on."""
        trained = [sample.key in self.run.labels.classes for sample in self.target.samples]
        return np.where(trained, -1, self.target.class_numbers(self.outcomes))

    @cached_property
    def metrics(self) -> dict[str, float | None]:
        """Rates in percent, None where there are no labels; then what needs no label."""
        verdict = self.record.verdict
        return {
            "source_accuracy": self.record.source_accuracy,
            "holdout_accuracy": self.record.holdout_accuracy,
            **self._on_labels(),
            "estimated_accuracy": verdict.estimated_accuracy if verdict else None,
            **self.record.scores,
            **(verdict.signs if verdict else {}),
            "name_weight": self.record.name_weight,
        }

    def _on_labels(self) -> dict[str, float | None]:
        scored = self.labels >= 0
        if not scored.any():
            return dict.fromkeys(["target_accuracy", "balanced_accuracy", "calibration_error"])
        labels, correct = self.labels[scored], (self.decisions.classes == self.labels)[scored]
        sizes = np.bincount(labels)
        recall = np.bincount(labels, correct)[sizes > 0] / sizes[sizes > 0]
        rates = {
            "target_accuracy": correct.mean(),
            "balanced_accuracy": recall.mean(),
            "classes_recalled": (recall > _RECALLED).mean(),
        }
        unknown = labels == len(self.run.classes)
        if unknown.any() and not unknown.all():
            from sklearn.metrics import roc_auc_score

            known, rejected = correct[~unknown].mean(), correct[unknown].mean()
            rates |= {
                "known_accuracy": known,
                "unknown_recall": rejected,
                "harmonic_mean": 2 * known * rejected / max(known + rejected, 1e-12),
                "auroc": roc_auc_score(unknown, self.unfamiliarity[scored]),
            }
        was_right = (self.best_known.classes == self.labels)[scored]
        error = calibration_error(self.best_known.confidence[scored], was_right)
        return {**{k: 100 * float(rate) for k, rate in rates.items()}, "calibration_error": error}

    def accuracy_on(self, domain: Domain) -> float:
        """In percent, on the labelled images of a domain that training never saw."""

        def measure() -> float:
            labels = domain.class_numbers(self.run.classes)
            decided = self.model.card.decide(self.model.probabilities(self.run.inputs(domain)))
            return 100 * float((decided.classes == labels)[labels >= 0].mean())

        return self.run.folder.remember("accuracy", domain.digest, measure)


def load_result(run: Run, target: Domain) -> Result:
    """For those who only read: it never trains."""
    if record := finished(run):
        return Result(run, record, target)
    raise TrainingError(
        f"There is no result of {run.method} on {run.source.name}->{run.target.name}, seed "
        f"{run.seed}. Train it first, with `ida study`, or `dvc repro --force` under DVC."
    )
