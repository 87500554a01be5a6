"""The analyses that a planned run asks for: each is done once, and logged to its MLflow entry."""

import heapq
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from ida.data.domain import Domain
from ida.evidence.bound import FEWEST_SAMPLES, MOST_SAMPLES, a_distance, joint_error
from ida.evidence.embedding import POINTS_A_DOMAIN, Embedding, project
from ida.evidence.grad_cam import grad_cam
from ida.files import atomic
from ida.models.inference import Outputs, outputs_from_encodings
from ida.studies.plan import PlannedRun
from ida.studies.result import Result

ANALYSIS_VERSION = 2
"""Raise it when the same run comes to give other figures: they are then made again."""

_EXPLAINED = {"source": 3, "target": 5}
_PICTURE_SIDE = 224


class Explained(NamedTuple):
    domain: str
    label: str | None
    predicted: str
    picture: Path
    overlay: Path


def is_analysed(planned: PlannedRun) -> bool:
    if not planned.analyses:
        return True
    return planned.is_done() and planned.folder.note("logged", _logged(planned)).exists()


def analyse(planned: PlannedRun) -> dict[str, float]:
    """The A-distance and the joint error, where they are asked for and can be measured."""
    result, entry = _kept(planned.result()), planned.entry
    found = {kind: _remembered(result, kind) for kind in sorted(planned.analyses)}
    metrics: dict[str, float] = found.get("bound", {})

    def log_pictures() -> None:
        for kind in found:
            if _pictures(result, kind).is_dir():
                entry.log_folder(_pictures(result, kind), f"figures/{kind}")

    with entry.lock():
        entry.log_metrics(metrics)
        planned.folder.remember("logged", _logged(planned), log_pictures)
    return metrics


def embedding_of(result: Result) -> Embedding:
    """t-SNE of F, on the same few hundred samples of each domain for every method."""
    return Embedding.model_validate(_remembered(_kept(result), "embed"))


def explanations_of(result: Result) -> list[Explained]:
    """Grad-CAM for the predicted class, on the same images for every method; none for features."""
    result = _kept(result)
    folder = _pictures(result, "explain")
    return [
        Explained(domain, label, predicted, folder / f"{name}.png", folder / f"{name}-map.png")
        for domain, label, predicted, name in _remembered(result, "explain")
    ]


def _kept(result: Result) -> Result:
    """A selection has the network of the candidate that it kept, and shares its analyses."""
    return Result(result.run.candidates.get(result.method, result.run), result.target)


def _about(result: Result) -> list[object]:
    # The run's key leaves the target's labels out, and the analyses read them.
    return [ANALYSIS_VERSION, result.target.digest]


def _logged(planned: PlannedRun) -> list[object]:
    return [ANALYSIS_VERSION, sorted(planned.analyses), planned.entry.run_id]


def _remembered(result: Result, kind: str) -> Any:
    return result.folder.remember(kind, _about(result), partial(_MEASURES[kind], result))


def _pictures(result: Result, kind: str) -> Path:
    return result.folder.note(kind, _about(result)).with_suffix("")


def _save(picture: Image.Image, path: Path) -> None:
    with atomic(path) as draft:
        picture.save(draft, "PNG")


def _sample(domain: Domain, count: int) -> Domain:
    """The lowest digests: a random sample that does not depend on the order of the files."""
    return domain.take(heapq.nsmallest(count, range(len(domain)), lambda i: domain.samples[i].key))


def _outputs(result: Result, domain: Domain) -> Outputs:
    model = result.model
    return outputs_from_encodings(model.network, model.encode(domain, result.run.workspace))


def _bound(result: Result) -> dict[str, float]:
    run = result.run
    source, target = _sample(run.source, MOST_SAMPLES), _sample(result.target, MOST_SAMPLES)
    if len(target) < FEWEST_SAMPLES:
        return {}
    source_f, target_f = (_outputs(result, domain).features.numpy() for domain in (source, target))
    metrics = {"a_distance": a_distance(source_f, target_f, run.seed)}
    source_y, target_y = source.class_numbers(run.classes), target.class_numbers(run.classes)
    if (known := target_y >= 0).sum() >= FEWEST_SAMPLES:
        metrics["joint_error"] = joint_error(
            source_f, source_y, target_f[known], target_y[known], run.seed
        )
    return metrics


def _embed(result: Result) -> dict[str, Any]:
    run, features, classes = result.run, [], []
    for domain in _sample(run.source, POINTS_A_DOMAIN), _sample(result.target, POINTS_A_DOMAIN):
        found, labels = _outputs(result, domain), domain.class_numbers(run.classes)
        features.append(found.features.numpy())
        classes += np.where(labels >= 0, labels, found.logits.argmax(1).numpy()).tolist()
    points = project(np.concatenate(features), run.seed)
    embedding = Embedding(points=points, source_count=len(features[0]), classes=classes)
    _save(embedding.by_class(), _pictures(result, "embed") / "by-class.png")
    _save(embedding.by_domain(), _pictures(result, "embed") / "by-domain.png")
    return embedding.model_dump()


def _explain(result: Result) -> list[list[str | None]]:
    run, folder, explained = result.run, _pictures(result, "explain"), []
    for side, domain in {"source": run.source, "target": result.target}.items():
        samples = _sample(domain, 100).samples if domain.vectors is None else ()
        one_a_class = list({sample.label or sample.key: sample for sample in samples}.values())
        for number, sample in enumerate(one_a_class[: _EXPLAINED[side]], 1):
            found = grad_cam(result.model, sample.path, tint=sample.tint, side=_PICTURE_SIDE)
            _save(found.picture, folder / f"{side}-{number}.png")
            _save(found.overlay(), folder / f"{side}-{number}-map.png")
            explained.append([side, sample.label, found.label, f"{side}-{number}"])
    return explained


_MEASURES: dict[str, Callable[[Result], Any]] = {
    "bound": _bound,
    "embed": _embed,
    "explain": _explain,
}
