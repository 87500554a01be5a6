"""`ida distil`: a small model for serving, and what it costs and gains against its teacher."""

import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, InstanceOf

from ida.actions.evaluate import read_check_set
from ida.console import log
from ida.data.checks import drop_or_refuse_unreadable
from ida.data.domain import Domain, pool
from ida.data.reading import Labels, Places, read_places
from ida.data.wording import counted, quoted
from ida.errors import DataError, ModelError, SettingsError, unknown_name
from ida.evidence.accuracy import Evaluation
from ida.evidence.scoring import score_together
from ida.files import write_json
from ida.fitting.fitted import Fitted, fit
from ida.fitting.registration import register as register_fit
from ida.fitting.run import Run
from ida.fitting.settings import RunSettings, checked_settings
from ida.fitting.tracked import track
from ida.methods.distillation import Distillation
from ida.models.model import Model
from ida.models.saved import read_card, size_in_bytes, write_model
from ida.project.destination import DISTILLATION, claim, replacing
from ida.project.loading import SEEN, load
from ida.storage import with_staged_out
from ida.tracking.names import checked_name
from ida.training.settings import TrainingSettings
from ida.validation import merged
from ida.workspace import Workspace

DISTILLATION_FORMAT = 1
LIGHT_BACKBONE = "timm:mobilenetv3_large_100.ra_in1k"

_FEWEST_IMAGES, _ASIDE, _MOST_ASIDE, _TIMED, _WARM_UP = 10, 0.2, 1000, 64, 8
_SETTINGS = (
    *TrainingSettings.model_fields,
    *("backbone", "weights", "bottleneck", "device", "skip_unreadable"),
)


class Distilled(BaseModel):
    """The content of `distillation.json`, and the model. Rates are in percent."""

    model: InstanceOf[Model] = Field(exclude=True, repr=False)
    registered: str | None = Field(default=None, exclude=True)
    format: int = DISTILLATION_FORMAT
    backbone: str
    trained_images: int
    images_aside: int
    agreement: float
    """How often the student names the teacher's class, on the images kept aside."""
    interval: tuple[float, float]
    accuracy: float | None
    teacher_accuracy: float | None
    """On the check set, as is `accuracy`."""
    megabytes: float
    teacher_megabytes: float
    images_per_second: float
    teacher_images_per_second: float
    warnings: list[str]


@with_staged_out
def distil(
    model: Model | str | Path,
    images: Places,
    out: str | Path | None = None,
    *,
    seed: int = 0,
    root: str | Path | None = None,
    check_set: Labels | None = None,
    register: bool = False,
    name: str | None = None,
    **settings: Any,
) -> Distilled:
    """Train a light backbone's classifier on `model`'s answers for `images`. No label is read.

    `out` gets `model/` and `distillation.json`. The images of `check_set` do not train, and both
    models are scored on them. Any other keyword is a setting, such as `backbone="resnet18"`.
    """
    chosen, workspace = _checked(settings, seed), Workspace()
    if register != (name is not None):
        raise SettingsError("Give --register and --name together, as in --name pets-small.")
    name = None if name is None else checked_name(name)
    folder = None if out is None else _claim(Path(out).expanduser())
    teacher = load(model, chosen.device)
    if not teacher.card.backbones:
        raise ModelError(
            "This model was trained on feature files, so it reads no images and has no backbone "
            "to replace. Distil a model that was adapted on images."
        )
    checks, skip = None, chosen.skip_unreadable
    if check_set is not None:
        checks = read_check_set(check_set, root, teacher.classes, skip_unreadable=skip)
    if not (domains := read_places(images, root, "images", workspace)):
        raise DataError("No images were given. Name image files, folders, lists or tables.")
    readable = drop_or_refuse_unreadable(pool(domains).unlabelled(), workspace, skip=skip)
    distinct = _distinct(readable, checks, teacher)
    best = teacher.scores(teacher.encode(distinct, workspace)).probabilities.argmax(1)
    taught = distinct.with_labels(teacher.classes[number] for number in best)
    chosen = chosen.model_copy(update={"holdout": min(_ASIDE, _MOST_ASIDE / len(distinct))})
    fitted = fit(Run(taught, distinct, Distillation.name, seed, chosen, workspace, teacher=teacher))
    measure = to_reach = None
    if checks:
        measure, to_reach = score_together([fitted.model, teacher], checks, workspace=workspace)
    done = _measured(fitted, teacher, measure, to_reach)
    if folder:
        with replacing(folder) as draft:
            write_model(fitted.model, draft / "model", workspace.backbones)
            fitted.seen.save(draft / SEEN)
            write_json(draft / DISTILLATION, done.model_dump())
    metrics = {key: value for key, value in done if isinstance(value, float)}
    tags = {"teacher": teacher.card.run_key}
    entry = track(fitted, "distil", distinct.name, workspace, metrics, tags)
    done.registered = name and register_fit(fitted, entry, workspace, name=name, measure=measure)
    return done


def _checked(settings: Mapping[str, Any], seed: int) -> RunSettings:
    for key in merged(settings).keys() - set(_SETTINGS):
        raise SettingsError(unknown_name("setting of `ida distil`", key, _SETTINGS))
    chosen = checked_settings({"backbone": LIGHT_BACKBONE, **settings}, "source", seed)
    if not chosen.frozen:
        raise SettingsError("A student's backbone stays frozen. Choose a pretrained one.")
    return chosen


def _claim(folder: Path) -> Path:
    for held in (place for place in (folder, folder / "model") if (place / "model.json").exists()):
        if held == folder or read_card(held).method != Distillation.name:
            raise DataError(f"'{folder}' holds another model. Name a new folder for the small one.")
    return claim(folder, ("model", SEEN, DISTILLATION), "ida distil")


def _distinct(images: Domain, checks: Domain | None, teacher: Model) -> Domain:
    if images.vectors is not None:
        raise DataError(f"'{images.name}' holds features. Give the images themselves.")
    kept_out = {sample.key for sample in checks.samples} if checks else set()
    by_key = {sample.key: sample for sample in images.samples if sample.key not in kept_out}
    if len(by_key) < _FEWEST_IMAGES:
        raise DataError(
            f"'{images.name}' has only {counted(len(by_key), 'distinct image')} to learn from. "
            f"Give at least {_FEWEST_IMAGES}, and better 50 for each class."
        )
    # Deep pixels are scaled as the teacher scales them, and as the student will.
    scale = teacher.card.pixel_scale
    samples = (s._replace(scale=s.scale and scale) for s in by_key.values())
    return replace(images, samples=tuple(samples))


def _measured(
    fitted: Fitted, teacher: Model, measure: Evaluation | None, to_reach: Evaluation | None
) -> Distilled:
    run, small, agreed = fitted.run, fitted.model, fitted.holdout
    if not (agreed and agreed.interval):
        raise DataError(
            f"The images of '{run.source.name}' are too few or too alike to keep any aside. Give "
            "more, and of other scenes."
        )
    warnings = []
    if unseen := [name for name in teacher.classes if name not in run.source.classes]:
        warnings.append(
            f"The teacher finds no training image of {quoted(unseen)}, so the student will hardly "
            "ever answer so. Add such images; those of the source will do."
        )
        log.warning(warnings[0])
    files = [sample.path for sample in run.source.samples[-_TIMED:]]
    small.warn_about(files)
    return Distilled(
        model=small,
        backbone=run.settings.backbone,
        trained_images=len(run.split.trained),
        images_aside=len(run.split.held),
        agreement=agreed.accuracy,
        interval=agreed.interval,
        accuracy=measure and measure.accuracy,
        teacher_accuracy=to_reach and to_reach.accuracy,
        megabytes=round(size_in_bytes(small) / 1e6, 2),
        teacher_megabytes=round(size_in_bytes(teacher) / 1e6, 2),
        images_per_second=_rate(small, files),
        teacher_images_per_second=_rate(teacher, files),
        warnings=warnings,
    )


def _rate(model: Model, files: list[str]) -> float:
    """From the files to the scores, as `ida predict` does it once the model is built."""
    model.scores_of_images(files[:_WARM_UP])  # kernels are compiled for each size of batch
    started = time.perf_counter()
    model.scores_of_images(files)
    return round(len(files) / (time.perf_counter() - started), 2)
