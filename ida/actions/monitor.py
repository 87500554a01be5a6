"""`ida monitor`: are today's images still like those that the model was adapted to?"""

import os
import shlex
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import torch

from ida import storage
from ida.console import log
from ida.data.checks import drop_or_refuse_unreadable
from ida.data.domain import Domain
from ida.data.inputs import read_images
from ida.data.reading import Places, listed
from ida.data.rows import Rows
from ida.data.wording import counted
from ida.encoders.names import FROZEN
from ida.errors import DataError
from ida.evidence.drift import FEWEST_IMAGES, MOST_IMAGES, Drift, measure_drift
from ida.files import write_json
from ida.models.model import Model
from ida.project.loading import load
from ida.project.output_folder import writable
from ida.report.page import thumbnail, write_page

_MOVED = 30
_MOST_CLASSES = 200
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
    folder = None if out is None else Path(out).expanduser()
    if folder and not storage.is_remote(folder):
        _claim(folder)
    opened = load(model, device)
    places = listed(paths)
    opened.require_summary("look for drift")
    images = read_images(places, root=root)
    # By content: copies of one image are no more evidence than the image.
    distinct = np.unique([sample.key for sample in images.samples], return_index=True)[1]
    if len(distinct) > MOST_IMAGES:
        log.info("A sample of %d of the %d images is tested.", MOST_IMAGES, len(distinct))
    images = images.take(distinct[:MOST_IMAGES])
    images = drop_or_refuse_unreadable(images, None, skip=skip_unreadable)
    drift, moved_first = drift_of(opened, opened.encode(images))
    if not isinstance(model, Model):
        drift.model = str(model) if str(model).startswith("models:/") else _absolute(model)
        if drift.drift and opened.card.cut == FROZEN:
            drift.command = _command(drift.model, places, root, skip_unreadable, folder or Path())
    if folder:
        with storage.staged(folder) as draft:
            _write_report(draft / "report.html", drift, images, moved_first)
            write_json(draft / "drift.json", drift.model_dump())
    return drift


def drift_of(model: Model, x: Rows) -> tuple[Drift, list[tuple[int, str]]]:
    """From the vectors of distinct new images: the test, and their rows with their likeliest
    classes, those that moved most first. Of many images, it takes a sample."""
    summary = model.require_summary("look for drift")
    if min(len(x), before := int(summary.counts.sum())) < FEWEST_IMAGES:
        fix = "Collect" if before >= FEWEST_IMAGES else "Adapt the model to"
        raise DataError(
            f"{counted(len(x), 'distinct image')} against the {before:,} that the model was "
            f"adapted to are too few to judge: each side needs {FEWEST_IMAGES}. {fix} more images."
        )
    rows = torch.randperm(len(x), generator=torch.Generator().manual_seed(0))[:MOST_IMAGES]
    tested = x[rows]
    classes = torch.from_numpy(model.scores(tested).probabilities).argmax(1)
    drift, order = measure_drift(summary, tested[:, : model.card.width], classes, model.classes)
    drift.model = f"the model with the digest {model.digest[:12]}"
    drift.time = datetime.now(UTC).isoformat(timespec="seconds")
    if drift.drift and model.policy.certificate:
        drift.reasons.append(
            "The model's proven error does not hold for these images. Adapt it, check some of "
            "them, and run `ida certify` again."
        )
    return drift, [(int(rows[number]), model.classes[classes[number]]) for number in order]


def _write_report(path: Path, drift: Drift, images: Domain, rows: list[tuple[int, str]]) -> None:
    is_image = images.vectors is None
    moved = [(thumbnail(images.samples[row].path, is_image), name) for row, name in rows[:_MOVED]]
    shares = sorted(drift.class_shares.items(), key=lambda item: -abs(item[1][1] - item[1][0]))
    shown = {"drift": drift, "moved": moved, "shares": shares[:_MOST_CLASSES]}
    write_page(path, "monitor.html", name=images.name, **shown)


def _absolute(path: str | Path) -> str:
    return storage.absolute(os.path.expanduser(path))


def _command(model: str, places: list[str], root: str | Path | None, skip: bool, out: Path) -> str:
    """With whole paths, as the page is read elsewhere."""
    from ida.project.project import Project

    options = ["--root", _absolute(root)] if root else []
    if skip:
        options.append("--skip-unreadable")
    first, *more = map(_absolute, places)
    home = model if Project.exists(model) else model.removesuffix("/model")
    if Project.exists(home):
        return shlex.join(["ida", "refresh", home, first, *more, *options])
    targets = [word for place in more for word in ("--target", place)]
    adapted = _absolute("adapted" if storage.is_remote(out) else out / "adapted")
    return shlex.join(["ida", "adapt", model, first, *targets, *options, "--out", adapted])


def _claim(folder: Path) -> None:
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
