"""`ida distil`: a small model for serving, and what it costs and gains against its teacher."""

import heapq
import shutil
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field, InstanceOf

from ida.actions.certify_distilled import ATTEMPTS, write_aside
from ida.actions.evaluate import read_check_set
from ida.actions.outputs import CERTIFICATE
from ida.console import log
from ida.data.checks import drop_or_refuse_unreadable
from ida.data.domain import Domain, pool
from ida.data.reading import Labels, Places, read_places
from ida.data.wording import counted, quoted
from ida.errors import DataError, ModelError, SettingsError, unknown_name
from ida.evidence.accuracy import Evaluation, interval
from ida.evidence.scoring import score_together
from ida.files import write_json
from ida.fitting.fitted import Fitted, fit
from ida.fitting.registration import register as register_fit
from ida.fitting.run import Run
from ida.fitting.settings import RunSettings, checked_settings
from ida.fitting.tracked import track
from ida.methods.distillation import MOST_TAUGHT, Distillation
from ida.models.card import Handover
from ida.models.model import Model
from ida.models.pair import Pair
from ida.models.saved import read_card, size_in_bytes, write_model
from ida.project.loading import TRAINING_INDEX, home_of, load
from ida.project.output_folder import ASIDE, DISTILLATION, claim, replacing
from ida.project.project import Project
from ida.storage import with_staged_out
from ida.tracking.names import checked_name
from ida.training.settings import TrainingSettings
from ida.validation import merged
from ida.workspace import Workspace

DISTILLATION_FORMAT = 2
STUDENT = "student"
LIGHT_BACKBONE = "timm:mobilenetv3_large_100.ra_in1k"

_FEWEST_IMAGES = 10
_ASIDE = 0.2
_MOST_ASIDE = 1000
_TIMED = 64
_WARM_UP = 8
_DIFFERING = 0.01
"""The share of all images on which the pair may name another class than the teacher."""
_FAR_SHORT = 5
"""The points by which a student alone may fall short without a warning."""
_SETTINGS = (
    *TrainingSettings.model_fields,
    *("backbone", "weights", "bottleneck", "device", "skip_unreadable"),
)


class Alone(BaseModel):
    """The figures of the student without its teacher."""

    agreement: float
    accuracy: float | None
    megabytes: float
    images_per_second: float


class Distilled(BaseModel):
    """The content of `distillation.json`, and the models. Rates are in percent."""

    model: InstanceOf[Pair] = Field(exclude=True, repr=False)
    """The student with its teacher. `model.student` is the student alone."""
    registered: str | None = Field(default=None, exclude=True)
    format: int = DISTILLATION_FORMAT
    backbone: str
    trained_images: int
    images_aside: int
    agreement: float
    """How often the pair names the teacher's class, on aside images that did not set its rule."""
    interval: tuple[float, float]
    passed_on: float
    """The share of the images that go to the teacher."""
    accuracy: float | None
    teacher_accuracy: float | None
    """On the check set, as is `accuracy`."""
    megabytes: float
    teacher_megabytes: float
    images_per_second: float
    teacher_images_per_second: float
    student: Alone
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
    """Train a light student on `model`'s answers for `images`. No label is read.

    `out` gets the student with its teacher in `model/`, the student alone in `student/`, and
    `distillation.json`. The images of `check_set` do not train, and all three are scored on them.
    Unless it is given, a project's check answers serve. Any other keyword is a setting, such as
    `backbone="resnet18"`.
    """
    chosen = _checked(settings, seed)
    workspace = Workspace()
    if register != (name is not None):
        raise SettingsError("Give --register and --name together, as in --name pets-small.")
    name = None if name is None else checked_name(name)
    folder = None if out is None else _claim(Path(out).expanduser())
    teacher = load(model, chosen.device).to_learn_from()
    if not teacher.card.backbones:
        raise ModelError(
            "This model was trained on feature files, so it reads no images and has no backbone "
            "to replace. Distil a model that was adapted on images."
        )
    checks = None
    skip = chosen.skip_unreadable
    is_own = check_set is None
    if not isinstance(model, Model) and Project.exists(home := home_of(model)):
        # The teacher's vectors lie in its project's caches.
        workspace = Project.caches_of(home, workspace)
        if is_own:
            checks = _check_sample_of(home, skip)
    if check_set is not None:
        checks = read_check_set(check_set, root, teacher.classes, skip_unreadable=skip)
    if not (domains := read_places(images, root, "images", workspace)):
        raise DataError("No images were given. Name image files, folders, lists or tables.")
    readable = drop_or_refuse_unreadable(pool(domains).unlabelled(), workspace, skip=skip)
    distinct = _distinct(readable, checks, teacher)
    best = teacher.scores_of_domain(distinct, workspace).probabilities.argmax(1)
    taught = distinct.with_labels(teacher.classes[number] for number in best)
    chosen = chosen.model_copy(update={"holdout": min(_ASIDE, _MOST_ASIDE / len(distinct))})
    fitted = fit(Run(taught, distinct, Distillation.name, seed, chosen, workspace, teacher=teacher))
    pair, agreement = _paired(fitted, teacher)
    measures: list[Evaluation] = []
    if checks:
        measures = score_together([pair, fitted.model, teacher], checks, workspace, others=is_own)
    done = _measured(fitted, pair, agreement, measures)
    if folder:
        _write(folder, fitted, done)
    metrics = {key: value for key, value in done if isinstance(value, float)}
    tags = {"teacher": teacher.card.run_key}
    entry = track(fitted, "distil", distinct.name, Workspace(), metrics, tags)
    if name:
        measure = measures[0] if measures else None
        how: dict[str, Any] = {"name": name, "model": pair, "measure": measure}
        done.registered = register_fit(fitted, entry, Workspace(), **how)
    return done


def _check_sample_of(folder: Path, skip: bool) -> Domain | None:
    sample = Project(folder, Workspace()).state().check_sample
    return drop_or_refuse_unreadable(sample, None, skip=skip) if sample.classes else None


def _write(folder: Path, fitted: Fitted, done: Distilled) -> None:
    run = fitted.run
    aside = run.source.take(run.split.held)
    with replacing(folder) as draft:
        for model, home in ((done.model, draft), (fitted.model, draft / STUDENT)):
            home.mkdir(exist_ok=True)
            write_model(model, home / "model", run.workspace.backbones)
            fitted.training_index.save(home / TRAINING_INDEX)
            write_aside(home, model.scores_of_domain(aside, run.workspace))
        write_json(draft / DISTILLATION, done.model_dump())
        # Attempts at a proof stay on record, as the same check images may serve again.
        if (attempts := folder / STUDENT / ATTEMPTS).is_file():
            shutil.copy(attempts, draft / STUDENT)
        (folder / CERTIFICATE).unlink(missing_ok=True)


def _paired(fitted: Fitted, teacher: Model) -> tuple[Pair, NDArray[np.bool_]]:
    """The pair, and for each scene that was kept aside whether it agrees with the teacher there.

    For that, the rule comes from the other scenes alone.
    """
    run = fitted.run
    student = fitted.model
    _, rows, near_duplicates = run.split
    if len(np.unique(near_duplicates)) < 2:
        raise DataError(
            f"The images of '{run.source.name}' are too few or too alike to keep any aside. Give "
            "more, and of other scenes."
        )
    scores = student.scores(fitted.source_x[rows])
    differs = scores.probabilities.argmax(1) != run.source.class_numbers(student.classes)[rows]
    strange = student.policy.unknown_threshold or 0.0
    is_strange = scores.unfamiliarity > strange
    doubts = np.where(is_strange, -1.0, scores.margin)
    scenes, firsts = np.unique(near_duplicates, return_index=True)
    agrees = [
        not differs[row]
        or doubts[row]
        < _handover(doubts[near_duplicates != scene], differs[near_duplicates != scene])
        for scene, row in zip(scenes, firsts, strict=True)
    ]
    handover = Handover(
        margin_below=_handover(doubts, differs),
        unfamiliarity_above=strange,
        unfamiliarity_shift=strange - (teacher.policy.unknown_threshold or 0.0),
    )
    return Pair.of(student, teacher, handover), np.array(agrees)


def _handover(margin: NDArray[Any], differs: NDArray[np.bool_]) -> float:
    """The lowest margin from which on the student seldom differs from its teacher."""
    mistakes = np.sort(margin[differs])[::-1]
    allowed = int(_DIFFERING * len(margin))
    if len(mistakes) <= allowed:
        return 0.0
    return max(0.0, float(np.nextafter(np.float32(mistakes[allowed]), np.float32(2))))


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
    if (folder / STUDENT).exists() and not (folder / STUDENT / ASIDE).exists():
        raise DataError(f"'{folder / STUDENT}' would be replaced, and is not ida's. Move it away.")
    return claim(folder, ("model", STUDENT, TRAINING_INDEX, ASIDE, DISTILLATION), "ida distil")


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
    some = set(heapq.nsmallest(MOST_TAUGHT, by_key))
    samples = (s._replace(scale=s.scale and scale) for key, s in by_key.items() if key in some)
    return replace(images, samples=tuple(samples))


def _measured(
    fitted: Fitted, pair: Pair, agrees: NDArray[np.bool_], measures: list[Evaluation]
) -> Distilled:
    """`measures` are those of the pair, the student and the teacher, if there is a check set."""
    run = fitted.run
    student = fitted.model
    teacher = pair.teacher
    assert fitted.holdout
    accuracies: list[float | None] = [m.accuracy for m in measures] if measures else [None] * 3
    aside = run.source.take(run.split.held)
    passed_on = float(pair.passes_on(student.scores(fitted.source_x[run.split.held])).mean())
    files = [sample.path for sample in run.source.samples[-_TIMED:]]
    student.warn_about(files)
    rate = _rate(student, files)
    teachers_rate = _rate(teacher, files)
    alone = Alone(
        agreement=fitted.holdout.accuracy,
        accuracy=accuracies[1],
        megabytes=_megabytes(student),
        images_per_second=rate,
    )
    warnings = list(_warnings(fitted, alone, accuracies[2]))
    for warning in warnings:
        log.warning(warning)
    return Distilled(
        model=pair,
        backbone=run.settings.backbone,
        trained_images=len(run.split.trained),
        images_aside=len(aside),
        agreement=100 * float(agrees.mean()),
        interval=interval(int(agrees.sum()), len(agrees)),
        passed_on=100 * passed_on,
        accuracy=accuracies[0],
        teacher_accuracy=accuracies[2],
        megabytes=_megabytes(pair),
        teacher_megabytes=_megabytes(teacher),
        images_per_second=round(1 / (1 / rate + passed_on / teachers_rate), 2),
        teacher_images_per_second=teachers_rate,
        student=alone,
        warnings=warnings,
    )


def _warnings(fitted: Fitted, alone: Alone, to_reach: float | None) -> Iterator[str]:
    if unseen := [name for name in fitted.classes if name not in fitted.run.source.classes]:
        yield (
            f"The teacher finds no training image of {quoted(unseen)}, so the student will hardly "
            "ever answer so. Add such images; those of the source will do."
        )
    fix = "Use it with its teacher, or distil from more images or with a larger --backbone."
    if alone.accuracy is not None and to_reach is not None:
        if alone.accuracy < to_reach - _FAR_SHORT:
            yield (
                f"The student alone is right on {alone.accuracy:.0f} % of the check set, and its "
                f"teacher on {to_reach:.0f} %. {fix}"
            )
    elif alone.agreement < 100 - _FAR_SHORT:
        yield f"The student alone agrees with its teacher on {alone.agreement:.0f} % only. {fix}"


def _megabytes(model: Model) -> float:
    return round(size_in_bytes(model) / 1e6, 2)


def _rate(model: Model, files: list[str]) -> float:
    """From the files to the scores, as `ida predict` does it once the model is built."""
    model.scores_of_images(files[:_WARM_UP])  # kernels are compiled for each size of batch
    started = time.perf_counter()
    model.scores_of_images(files)
    return round(len(files) / (time.perf_counter() - started), 2)
