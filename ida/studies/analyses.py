"""The analyses that a planned run asks for: each is done once, and logged to its MLflow entry."""

import heapq
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ida.data.domain import Domain
from ida.evidence.bound import FEWEST_SAMPLES, MOST_SAMPLES, a_distance, joint_error
from ida.evidence.embedding import POINTS_A_DOMAIN, pictures
from ida.evidence.grad_cam import grad_cam
from ida.files import atomic
from ida.fitting.record import RunFolder
from ida.models.inference import Outputs, outputs_from_encodings
from ida.studies.planned_run import PlannedRun

ANALYSIS_VERSION = 2
"""Raise it when the same run comes to give other figures: they are then made again."""

_EXPLAINED = {"source": 3, "target": 5}
_PICTURE_SIDE = 224


def is_analysed(planned: PlannedRun) -> bool:
    """Of a run that is done."""
    return not planned.analyses or planned.folder.note("logged", _logged(planned)).exists()


def analyse_run(planned: PlannedRun) -> dict[str, float]:
    """Return the A-distance and the joint error, where they are asked for and can be measured."""
    if not planned.analyses:
        return {}
    analyses = Analyses(planned)
    entry = planned.entry
    results = {kind: analyses.found(kind) for kind in sorted(planned.analyses)}
    metrics: dict[str, float] = results.get("bound", {})

    def log_pictures() -> None:
        for kind in results:
            if analyses.folder_of(kind).is_dir():
                entry.log_folder(analyses.folder_of(kind), f"figures/{kind}")

    with entry.lock():
        entry.log_metrics(metrics)
        planned.folder.remember("logged", _logged(planned), log_pictures)
    return metrics


def _logged(planned: PlannedRun) -> list[object]:
    return [ANALYSIS_VERSION, sorted(planned.analyses), planned.entry.run_id]


class Analyses:
    """Those of one finished run. Every method is shown on the same samples."""

    def __init__(self, planned: PlannedRun) -> None:
        # A selection has the network of the candidate that it kept, and shares its analyses.
        chosen = planned.record().chosen
        self._run = planned.run.candidates[chosen] if chosen else planned.run
        self._folder = RunFolder.of(self._run)
        self._target = planned.target
        # The run's key leaves the target's labels out, and the analyses read them.
        self._about = [ANALYSIS_VERSION, planned.target.digest]

    def found(self, kind: str) -> Any:
        measures = {"bound": self._bound, "embed": self._embed, "explain": self._explain}
        return self._folder.remember(kind, self._about, measures[kind])

    def folder_of(self, kind: str) -> Path:
        """Where its pictures lie."""
        return self._folder.note(kind, self._about).with_suffix("")

    def _save(self, picture: Image.Image, kind: str, name: str) -> None:
        with atomic(self.folder_of(kind) / f"{name}.png") as draft:
            picture.save(draft, "PNG")

    def _outputs(self, domain: Domain) -> Outputs:
        model = self._folder.load(self._run)
        return outputs_from_encodings(model.network, model.encode(domain, self._run.workspace))

    def _bound(self) -> dict[str, float]:
        run = self._run
        source = _sample(run.source, MOST_SAMPLES)
        target = _sample(self._target, MOST_SAMPLES)
        if len(target) < FEWEST_SAMPLES:
            return {}
        source_f, target_f = (self._outputs(d).features.numpy() for d in (source, target))
        metrics = {"a_distance": a_distance(source_f, target_f, run.seed)}
        source_y = source.class_numbers(run.classes)
        target_y = target.class_numbers(run.classes)
        if (known := target_y >= 0).sum() >= FEWEST_SAMPLES:
            metrics["joint_error"] = joint_error(
                source_f, source_y, target_f[known], target_y[known], run.seed
            )
        return metrics

    def _embed(self) -> None:
        """t-SNE of F, by class and by domain."""
        features = []
        classes = []
        for domain in self._run.source, self._target:
            sample = _sample(domain, POINTS_A_DOMAIN)
            outputs = self._outputs(sample)
            labels = sample.class_numbers(self._run.classes)
            features.append(outputs.features.numpy())
            classes += np.where(labels >= 0, labels, outputs.logits.argmax(1).numpy()).tolist()
        for name, picture in pictures(features[0], features[1], classes, self._run.seed).items():
            self._save(picture, "embed", name)

    def _explain(self) -> list[list[str | None]]:
        """Grad-CAM for the predicted class: each picture's side, label, prediction and name."""
        model = self._folder.load(self._run)
        explained = []
        for side, domain in {"source": self._run.source, "target": self._target}.items():
            samples = _sample(domain, 100).samples if domain.vectors is None else ()
            one_a_class = list({sample.label or sample.key: sample for sample in samples}.values())
            for number, sample in enumerate(one_a_class[: _EXPLAINED[side]], 1):
                explanation = grad_cam(model, sample.path, tint=sample.tint, side=_PICTURE_SIDE)
                self._save(explanation.picture, "explain", f"{side}-{number}")
                self._save(explanation.overlay(), "explain", f"{side}-{number}-map")
                explained.append([side, sample.label, explanation.label, f"{side}-{number}"])
        return explained


def _sample(domain: Domain, count: int) -> Domain:
    """The lowest digests: a random sample that does not depend on the order of the files."""
    return domain.take(heapq.nsmallest(count, range(len(domain)), lambda i: domain.samples[i].key))
