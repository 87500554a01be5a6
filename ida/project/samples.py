"""`samples.npz`: what `ida label` needs of an adaptation, so that it loads no model."""

import os
import zipfile
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ida.errors import DataError
from ida.files import atomic

if TYPE_CHECKING:
    from ida.project.fitting.evaluate import Result

SAMPLES = "samples.npz"
SAMPLES_FORMAT = 1

_SUGGESTIONS, _EXAMPLES = 3, 3


class Samples(NamedTuple):
    folder: NDArray[np.str_]
    """Where relative paths start."""
    has_images: NDArray[np.bool_]
    classes: NDArray[np.str_]
    examples: NDArray[np.str_]
    """A few source images of each class; '' where there are fewer."""
    paths: NDArray[np.str_]
    digests: NDArray[np.str_]
    trained: NDArray[np.bool_]
    suggestions: NDArray[np.intp]
    probabilities: NDArray[np.float32]
    """Of each sample's suggestions."""
    rows: NDArray[np.intp]
    """The samples that may be asked about for training, with their vectors and weights."""
    vectors: NDArray[np.float32]
    weights: NDArray[np.float32]


def write_samples(path: Path, result: "Result") -> None:
    from ida.models.saved import short_digests
    from ida.project.fitting.queries import query_pool

    run, p = result.run, result.probabilities
    examples: dict[str | None, list[str]] = {name: [] for name in run.classes}
    for sample in sorted(run.source.samples, key=lambda sample: sample.key):
        examples[sample.label] += [sample.path] * (run.source.vectors is None)
    suggestions = np.argsort(-p, 1, kind="stable")[:, :_SUGGESTIONS]
    rows, vectors, weights = query_pool(run, result.model.network)
    samples = Samples(
        folder=np.array(os.getcwd()),
        has_images=np.array(run.target.vectors is None),
        classes=np.array(run.classes),
        examples=np.array([[*own, *[""] * _EXAMPLES][:_EXAMPLES] for own in examples.values()]),
        paths=np.array([sample.path for sample in run.target.samples]),
        digests=np.array(short_digests(sample.digest for sample in run.target.samples)),
        trained=np.array([sample.key in run.labels.classes for sample in run.target.samples]),
        suggestions=suggestions,
        probabilities=np.take_along_axis(p, suggestions, 1),
        rows=rows,
        vectors=vectors.numpy(),
        weights=weights.numpy(),
    )
    arrays: dict[str, Any] = {"format": SAMPLES_FORMAT, **samples._asdict()}
    with atomic(path) as draft, draft.open("wb") as file:
        np.savez_compressed(file, **arrays)


def read_samples(folder: Path) -> Samples:
    try:
        with np.load(folder / SAMPLES) as stored:
            samples, format_ = (
                Samples(*(stored[name] for name in Samples._fields)),
                stored["format"],
            )
    except (OSError, KeyError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise DataError(
            f"'{folder}' holds no usable {SAMPLES}. Name the --out folder of `ida adapt`, and run "
            "that command again if an earlier release wrote it."
        ) from error
    if format_ > SAMPLES_FORMAT:
        raise DataError(f"A newer release wrote '{folder / SAMPLES}'. Upgrade ida.")
    return samples
