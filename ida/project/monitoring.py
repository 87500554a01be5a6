"""`ida monitor`: are today's images still like those that the model was adapted to?"""

import os
import shlex
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from ida.console import log
from ida.data.checks import drop_or_refuse_unreadable
from ida.data.inputs import read_images
from ida.data.wording import counted
from ida.errors import DataError
from ida.evidence.drift import FEWEST_IMAGES, MOST_IMAGES, Drift, measure_drift
from ida.files import write_json
from ida.models.model import Model
from ida.project.destination import writable
from ida.project.loading import load
from ida.project.reading import Places, listed
from ida.workspace import Workspace

_OUTPUTS = {"report.html": b": drift report</title>", "drift.json": b'"reference_images"'}
"""Each with a mark that tells it from a user's own file."""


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
    opened, places = load(model, device), listed(paths)
    opened.require_summary("look for drift")
    # Using a model leaves no cache behind.
    with TemporaryDirectory() as scratch:
        images = read_images(places, root=root, workspace=(workspace := Workspace(Path(scratch))))
        # By content: copies of one image are no more evidence than the image.
        distinct = np.unique([sample.key for sample in images.samples], return_index=True)[1]
        if len(distinct) > MOST_IMAGES:
            log.info("A sample of %d of the %d images is tested.", MOST_IMAGES, len(distinct))
        images = images.take(distinct[:MOST_IMAGES])
        images = drop_or_refuse_unreadable(images, workspace, skip=skip_unreadable)
        drift, labels, moved_first = drift_of(opened, opened.encode(images))
        if not isinstance(model, Model):
            drift.model = str(model) if str(model).startswith("models:/") else _absolute(model)
            if drift.drift and opened.card.cut == "fc7":
                options = ["--root", _absolute(root)] if root else []
                options += ["--skip-unreadable"] * skip_unreadable
                drift.command = _command(drift.model, places, options, folder or Path())
        if folder:
            from ida.report.monitoring import write_drift_report

            write_drift_report(folder / "report.html", drift, images, labels, moved_first)
            write_json(folder / "drift.json", drift.model_dump())
    return drift


def drift_of(model: Model, x: torch.Tensor) -> tuple[Drift, list[str], list[int]]:
    """From the vectors of distinct new images: the test, their likeliest classes, and their rows,
    those that moved most first. Of many images, it takes a sample."""
    summary = model.require_summary("look for drift")
    if min(len(x), before := int(summary.counts.sum())) < FEWEST_IMAGES:
        fix = "Collect" if before >= FEWEST_IMAGES else "Adapt the model to"
        raise DataError(
            f"{counted(len(x), 'distinct image')} against the {before:,} that the model was "
            f"adapted to are too few to judge: each side needs {FEWEST_IMAGES}. {fix} more images."
        )
    classes = torch.from_numpy(model.decide(model.scores(x), False, defer=False).classes)
    rows = torch.randperm(len(x), generator=torch.Generator().manual_seed(0))[:MOST_IMAGES]
    drift, order = measure_drift(summary, x[rows], classes[rows], model.classes)
    drift.model = f"the model with the digest {model.digest[:12]}"
    drift.time = datetime.now(UTC).isoformat(timespec="seconds")
    if drift.drift and model.policy.certificate:
        drift.reasons.append(
            "The model's proven error does not hold for these images. Adapt it, check some of "
            "them, and run `ida certify` again."
        )
    return drift, [model.classes[number] for number in classes.tolist()], rows[order].tolist()


def _absolute(path: str | Path) -> str:
    return os.path.abspath(os.path.expanduser(path))


def _command(model: str, places: Sequence[str | Path], options: list[str], out: Path) -> str:
    """With whole paths, as the page is read elsewhere."""
    from ida.project.project import Project

    first, *more = map(_absolute, places)
    for folder in (Path(model), *[Path(model).parent] * (Path(model).name == "model")):
        if Project.exists(folder):
            return shlex.join(["ida", "refresh", str(folder), first, *more, *options])
    targets = [word for place in more for word in ("--target", place)]
    adapted = _absolute(out / "adapted")
    return shlex.join(["ida", "adapt", model, first, *targets, *options, "--out", adapted])


def _claim(folder: Path) -> Path:
    """Earlier results go first, so that none passes for that of a run which could not judge."""
    earlier = [folder / name for name in _OUTPUTS if (folder / name).is_file()]
    for path in earlier:
        if _OUTPUTS[path.name] not in path.read_bytes():
            raise DataError(
                f"'{path}' would be replaced, and `ida monitor` did not write it. "
                "Name another folder for the results."
            )
    writable(folder)
    for path in earlier:
        path.unlink()
    return folder
