"""`ida evaluate`: a model's accuracy on labelled images."""

from pathlib import Path

from ida.console import log
from ida.errors import DataError
from ida.evidence.accuracy import Evaluation
from ida.evidence.check_set import evaluate_on
from ida.files import write_json
from ida.models.model import Model
from ida.project.loading import loaded
from ida.project.predictions import readable
from ida.project.reading import Labels, read_labelled


def evaluate(
    model: Model | str | Path,
    labelled: Labels,
    out: str | Path | None = None,
    *,
    unknown: bool = False,
    root: str | Path | None = None,
    skip_unreadable: bool = False,
    device: str = "auto",
) -> Evaluation:
    """Score the model, leaving out images whose labels trained it. `out` gets the JSON."""
    file = None if out is None else Path(out).expanduser()
    if file and file.exists() and not (file.is_file() and b'"left_out"' in file.read_bytes()):
        raise DataError(f"'{file}' holds something else than an evaluation. Name a new file.")
    model = loaded(model, device)
    if model.trained_on is None:
        log.warning(
            "This model does not say which images trained it, so none is left out. "
            "Make sure that these are not from its source."
        )
    images = readable(read_labelled(labelled, root), skip_unreadable)
    evaluation = evaluate_on(model, images, model.trained_on or (), unknown)
    if file:
        write_json(file, evaluation.model_dump())
    return evaluation
