"""Whether colour or brightness gives the label away in the source alone."""

import warnings

import numpy as np
from numpy.typing import NDArray

from ida.data.domain import Domain, Sample
from ida.data.images import open_image, tinted
from ida.files import digest_of, remembered_json
from ida.workspace import Workspace

_FOLDER = "colours-v2"
_MOST_IMAGES = 1000
_STRONG = 0.35
"""How far from chance to perfect the colour alone must get to count as a shortcut."""
_UNFAMILIAR = 0.25
"""The share of an unlabelled target in colours unlike the source's that earns a warning."""


def colour_shortcut(source: Domain, target: Domain, workspace: Workspace) -> str | None:
    """A warning where an image's mean colour predicts the source's labels but not the target's.

    Without target labels, it warns where much of the target has colours that the source lacks.
    """
    if not len(source) or source.vectors is not None or target.vectors is not None:
        return None
    # The answer is remembered, as importing scikit-learn alone takes a second.
    key = digest_of([(d.name, d.digest, d.scale) for d in (source, target)])
    record = workspace.checks / _FOLDER / f"pair-{key[:32]}.json"
    return remembered_json(record, lambda: _shortcut(source, target, workspace))


def _shortcut(source: Domain, target: Domain, workspace: Workspace) -> str | None:
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
    from sklearn.model_selection import cross_val_predict

    classes = source.classes
    source = _some(source)
    target = _some(target)
    labels = source.class_numbers(classes)
    # Cross-validation needs a few images of each class.
    usable = np.flatnonzero((np.bincount(labels + 1)[labels + 1] >= 3) & (labels >= 0))
    source = source.take(usable)
    labels = labels[usable]
    count = len(set(labels))
    if count < 2:
        return None
    colours = _mean_colours(source, workspace)
    model = LinearDiscriminantAnalysis(priors=np.full(count, 1 / count))
    with warnings.catch_warnings(action="ignore"):
        in_source = _balanced_accuracy(labels, cross_val_predict(model, colours, labels, cv=3))
        model.fit(colours, labels)
    chance = 1 / count
    luck = 3 * np.sqrt(chance * (1 - chance) * np.mean(1 / np.bincount(labels)[labels]) / count)
    if in_source - chance < max(_STRONG * (1 - chance), luck):
        return None
    target_colours = _mean_colours(target, workspace)
    target_labels = target.class_numbers(classes)
    known = np.isin(target_labels, labels)
    if known.any():
        in_target = _balanced_accuracy(target_labels[known], model.predict(target_colours[known]))
        if in_target - chance > (in_source - chance) / 2:
            return None
        contrast = f"but {in_target:.0%} in the target '{target.name}'"
    else:
        unfamiliar = _unfamiliar_share(colours, target_colours)
        if unfamiliar < _UNFAMILIAR:
            return None
        contrast = f"but {unfamiliar:.0%} of the target '{target.name}' has other colours"
    return (
        f"Colour or brightness alone predicts the label in the source '{source.name}' with "
        f"{in_source:.0%} accuracy (chance: {chance:.0%}), {contrast}. A model may learn the "
        "colour in place of the object. auto and ida-plus resist that best. Source images in "
        "which the colour does not follow the class help too."
    )


def _some(domain: Domain) -> Domain:
    return domain.take(np.random.default_rng(0).permutation(len(domain))[:_MOST_IMAGES])


def _mean_colour(sample: Sample) -> list[float]:
    image = open_image(sample.path, 16, sample.scale).resize((16, 16))
    pixels = np.asarray(tinted(image, sample.tint) if sample.tint else image)
    return pixels.mean(axis=(0, 1)).tolist()


def _mean_colours(domain: Domain, workspace: Workspace) -> NDArray[np.float64]:
    def measure() -> list[list[float]]:
        return list(map(_mean_colour, domain.samples))

    name = f"{digest_of([sample.cache_key for sample in domain.samples])[:32]}.json"
    means = remembered_json(workspace.checks / _FOLDER / name, measure)
    # Half a grey level of noise keeps grey images and flat colours from a singular covariance.
    return np.array(means) + np.random.default_rng(0).normal(0, 0.5, (len(means), 3))


def _balanced_accuracy(labels: NDArray[np.int64], predicted: NDArray[np.int64]) -> float:
    return float(np.mean([np.mean(predicted[labels == k] == k) for k in np.unique(labels)]))


def _unfamiliar_share(source: NDArray[np.float64], target: NDArray[np.float64]) -> float:
    """The share of the target far from every source colour, by the source's own spacing."""
    within = np.sort(np.linalg.norm(source[:, None] - source, axis=2), axis=1)[:, 1]
    across = np.linalg.norm(target[:, None] - source, axis=2).min(axis=1)
    return float(np.mean(across > 3 * np.quantile(within, 0.95)))
