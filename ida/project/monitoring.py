"""`ida monitor`: are today's images still like those that the model was adapted to?"""

from pathlib import Path

import numpy as np
import torch

from ida.console import log
from ida.data.inputs import read_images
from ida.data.wording import counted
from ida.errors import DataError
from ida.evidence.drift import FEWEST_IMAGES, Drift, measure_drift
from ida.files import write_json
from ida.models.model import Model
from ida.project.destination import writable
from ida.project.loading import loaded
from ida.project.predictions import readable
from ida.project.reading import Places, listed

_MOST_IMAGES = 1000


def monitor(
    model: Model | str | Path,
    paths: Places,
    out: str | Path | None = None,
    *,
    root: str | Path | None = None,
    skip_unreadable: bool = False,
    device: str = "auto",
) -> Drift:
    """Test the images for drift. `out` gets `drift.json` and `report.html`."""
    folder = None if out is None else _claim(Path(out).expanduser())
    model = loaded(model, device)
    reference = model.require_reference("look for drift")
    images = read_images(listed(paths), root=root)
    # By content: copies of one image are no more evidence than the image.
    distinct = np.unique([sample.key for sample in images.samples], return_index=True)[1]
    if len(distinct) > _MOST_IMAGES:
        log.info("A sample of %d of the %d images is tested.", _MOST_IMAGES, len(distinct))
    images = readable(images.take(distinct[:_MOST_IMAGES]), skip_unreadable)
    if len(images) < FEWEST_IMAGES or len(reference.target) < FEWEST_IMAGES:
        raise DataError(
            f"{counted(len(images), 'distinct image')} against {len(reference.target)} in the "
            f"model's reference are too few to judge: each side needs {FEWEST_IMAGES}. "
            "Collect more images."
        )

    drift, labels, farthest_first = drift_of(model, torch.from_numpy(model.embed(images)))
    if folder:
        from ida.report.monitoring import write_drift_report

        write_json(folder / "drift.json", drift.model_dump())
        write_drift_report(folder / "report.html", drift, images, labels, farthest_first)
    return drift


def drift_of(model: Model, new: torch.Tensor) -> tuple[Drift, list[str], list[int]]:
    """From the new images' vectors: the test, their labels, and their rows, the farthest first."""
    reference = model.require_reference("look for drift")
    x = torch.cat([reference.vectors(reference.target), new])
    is_new, scores = torch.arange(len(x)) >= len(reference.target), model.scores(x)
    known, with_unknown = model.card.decide(scores.probabilities), model.card.decide(*scores)
    classes, placed = torch.from_numpy(known.classes), reference.placed(x)
    unfamiliar = torch.from_numpy(with_unknown.classes) != classes
    order = (placed[is_new] @ placed[~is_new].T).amax(1).argsort(stable=True)
    drift = measure_drift(placed, classes, unfamiliar, is_new, model.classes)
    return drift, known.labels[-len(new) :], order.tolist()


def _claim(folder: Path) -> Path:
    page, figures = folder / "report.html", folder / "drift.json"
    for path, mark in ((page, b": drift report</title>"), (figures, b'"reference_images"')):
        if path.is_file() and mark not in path.read_bytes():
            raise DataError(
                f"'{path}' would be replaced, and `ida monitor` did not write it. "
                "Name another folder for the results."
            )
    return writable(folder)
