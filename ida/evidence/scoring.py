"""The one scorer: which samples of a check set are independent trials, and how a model fares."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from ida.data.classes import class_key
from ida.data.domain import Coverage, Domain, Sample
from ida.data.near_duplicates import connected, equal_pairs
from ida.data.rows import Rows, taken
from ida.data.target_labels import UNKNOWN, is_unknown
from ida.data.training_index import Recognised, TrainingIndex
from ida.data.wording import counted, quoted
from ida.errors import DataError
from ida.evidence.accuracy import Evaluation, Mistake, measure
from ida.models.model import Model
from ida.workspace import Workspace


class NothingToScore(DataError):
    """No labelled image is left once those that trained are."""


class Trials(NamedTuple):
    samples: list[Sample]
    truth: list[str | None]
    """In the spelling of the classes. None for a skipped image."""
    vectors: list[Rows]
    """By each of the compared models."""
    counts: dict[str, int]
    """The fields of `Evaluation` that say what became of the samples."""
    coverage: Coverage | None
    every_frame: "Trials | None" = None
    """The other reading, where it differs: each image counts, whatever its near-duplicates."""

    @property
    def readings(self) -> list["Trials"]:
        return [self, self.every_frame] if self.every_frame else [self]


def score(
    model: Model,
    labelled: Domain,
    *,
    vectors: "Rows | None" = None,
    workspace: Workspace | None = None,
    others: bool = False,
) -> Evaluation:
    """Samples without a label were skipped. `vectors` are `model.encode(labelled)`.

    With `others`, classes that the model lacks count as none of these, and are not refused.
    """
    trials = find_trials([model], labelled, workspace, others, [] if vectors is None else [vectors])
    return _leading([model], trials)[0]


def score_checks(
    model: Model, labelled: Domain, workspace: Workspace, vectors: "Rows | None" = None
) -> Evaluation | None:
    """On a project's answers, which may name other classes. None if nothing can be scored."""
    if not labelled.classes:
        return None
    try:
        return score(model, labelled, vectors=vectors, workspace=workspace, others=True)
    except NothingToScore:
        return None


def _leading(models: Sequence[Model], trials: Trials) -> list[Evaluation]:
    """In a project's draw, the reading that is the lower for the first model leads."""
    readings = trials.readings if trials.coverage else [trials]
    by_reading = [
        [_judged(model, x, reading) for model, x in zip(models, reading.vectors, strict=True)]
        for reading in readings
    ]
    lower = min(by_reading, key=lambda evaluations: evaluations[0].accuracy)
    if len(by_reading) > 1:
        for leading, by_scene, by_image in zip(lower, *by_reading, strict=True):
            leading.readings = {"scenes": by_scene.accuracy, "images": by_image.accuracy}
            assert leading.interval and by_scene.interval and by_image.interval
            leading.interval = min(by_scene.interval[0], by_image.interval[0]), leading.interval[1]
    return lower


def score_together(
    models: Sequence[Model],
    labelled: Domain,
    workspace: Workspace | None = None,
    others: bool = False,
) -> list[Evaluation]:
    """On the same trials, which trained none of them. Each is wrong on a class that it lacks."""
    return _leading(models, find_trials(models, labelled, workspace, others))


def score_holdout(
    model: Model, held: Domain, vectors: Tensor, groups: NDArray[np.intp]
) -> Evaluation:
    """For source images that the caller kept from training, with their whole near-duplicate
    `groups`."""
    truth = true_names(held, model.classes, others=True)
    none = np.zeros(len(held), bool)
    trials = _trials_of(held, truth, [vectors], [Recognised(groups, none, none, none)])
    return _judged(model.with_rule(unknown=False), trials.vectors[0], trials)


def find_trials(
    models: Sequence[Model],
    labelled: Domain,
    workspace: Workspace | None,
    others: bool,
    vectors: Sequence[Rows] = (),
) -> Trials:
    """Those that trained none of the models. `vectors` spare each its `encode(labelled)`."""
    classes = [name for model in models for name in model.classes]
    labelled = labelled.knowing(classes)
    shared = set(map(class_key, classes)) & set(map(class_key, labelled.classes))
    truth = true_names(labelled, classes, others or (models[0].policy.unknown and bool(shared)))
    vectors = vectors or [model.encoded(labelled, workspace) for model in models]
    recognised = [
        (model.training_index or TrainingIndex.of_digests(())).recognise(
            labelled, model.own_columns(x), workspace
        )
        for model, x in zip(models, vectors, strict=True)
    ]
    return _trials_of(labelled, truth, vectors, recognised)


def true_names(labelled: Domain, classes: Sequence[str], others: bool) -> list[str | None]:
    """With `others`, a class that is not among `classes` is none of them. Else it is refused."""
    spelling = {class_key(name): name for name in reversed(classes)}
    lacked = [
        n for n in labelled.classes if class_key(n) not in spelling and not is_unknown(n, classes)
    ]
    if lacked and not others:
        raise DataError(
            f"'{labelled.name}' has classes that the model lacks: {quoted(lacked)}. Use its "
            f"names, {quoted(list(dict.fromkeys(classes)))}, or 'unknown' for an image of none."
        )
    # A class may bear that very name, and a model must not be right by naming it.
    none = UNKNOWN if is_unknown(UNKNOWN, classes) else "none of these"
    names: dict[str | None, str] = {n: spelling.get(class_key(n), none) for n in labelled.classes}
    first: dict[str, str] = {}
    for sample in (sample for sample in labelled.samples if sample.label is not None):
        if names[first.setdefault(sample.key, str(sample.label))] != names[sample.label]:
            raise DataError(
                f"'{sample.path}', or a copy of it, is labelled both '{first[sample.key]}' and "
                f"'{sample.label}'. Keep one label."
            )
    return [names.get(sample.label) for sample in labelled.samples]


def _trials_of(
    labelled: Domain,
    truth: list[str | None],
    vectors: Sequence[Rows],
    recognised: list[Recognised],
) -> Trials:
    """`recognised` holds what each of the compared models recognises."""
    groups = connected(len(labelled), *(equal_pairs(one.groups) for one in recognised))
    _, trained, group_trained, chosen = (np.any(part, 0) for part in zip(*recognised, strict=True))
    spent = np.isin(groups, groups[group_trained])
    keys = [sample.key for sample in labelled.samples]
    # Which near-duplicate stands for a group depends neither on the rows' order nor on any answer
    # of a model.
    images: dict[str, int] = {}
    for row in sorted(range(len(keys)), key=lambda row: (truth[row] is None, keys[row])):
        images.setdefault(keys[row], row)
    fresh = [row for row in images.values() if not spent[row]]
    rows = sorted({groups[row]: row for row in reversed(fresh)}.values())
    left_out = int(trained[list(images.values())].sum())
    skipped = sum(truth[row] is None for row in rows)
    if skipped == len(rows):
        raise NothingToScore(
            f"Nothing is left to score: of the {counted(len(images), 'image')} of "
            f"'{labelled.name}', {len(images) - len(fresh):,} were trained on or have a "
            f"near-duplicate that was, and {len(fresh):,} have no label. "
            "Label a fresh sample: ida label DIR --count 50 --check."
        )
    counts = {
        "left_out": left_out,
        "twins_of_trained": len(images) - len(fresh) - left_out,
        "twins": len(fresh) - len(rows),
        "repeats": len(keys) - len(images),
        "chosen": int(chosen[fresh].sum()),
    }
    if coverage := labelled.coverage:
        # An image that the draw has reached is a random one, whatever it was first asked for.
        counts["chosen"] = 0

    def reading(kept: list[int], **changed: int) -> Trials:
        gaps = sum(truth[row] is None for row in kept) + (coverage.removed if coverage else 0)
        samples = [labelled.samples[row] for row in kept]
        truths = [truth[row] for row in kept]
        own_counts = counts | changed | {"skipped": gaps}
        return Trials(samples, truths, [taken(x, kept) for x in vectors], own_counts, coverage)

    frames = sorted(row for row in images.values() if not trained[row])
    if frames == rows:
        return reading(rows)
    return reading(rows)._replace(every_frame=reading(frames, twins=0, twins_of_trained=0))


def _judged(model: Model, x: Rows, trials: Trials) -> Evaluation:
    known = {row: name for row, name in enumerate(trials.truth) if name}
    truth = list(known.values())
    scores = model.scores(taken(x, list(known)))
    forced = model.with_rule(defer=False).decide(scores)
    answers = [label is not None for label in model.decide(scores).labels]
    spelling = {class_key(name): name for name in set(truth)}
    spelled = {name: spelling.get(class_key(name), name) for name in (*model.classes, UNKNOWN)}
    none = UNKNOWN if is_unknown(UNKNOWN, model.classes) else None
    said = [
        true if true == none and not answered else spelled[str(label)]
        for true, label, answered in zip(truth, forced.labels, answers, strict=True)
    ]
    wrong = [i for i, true in enumerate(truth) if said[i] != true]
    samples = [trials.samples[row] for row in known]
    evaluation = measure(truth, said, [spelled[name] for name in model.classes])
    evaluation = evaluation.model_copy(update=trials.counts)
    evaluation.unknown = sum(true == none for true in truth)
    evaluation.mistakes = [
        Mistake(samples[i], truth[i], said[i], float(forced.confidence[i])) for i in wrong
    ]
    if trials.coverage:
        evaluation.covers = list(trials.coverage.batches)
        evaluation.due = dict(trials.coverage.due)
    if evaluation.chosen:
        evaluation.interval = None
    if model.policy.defer_below is not None:
        evaluation.answered = 100 * sum(answers) / len(answers)
        if any(answers):
            evaluation.error_of_answered = 100 * sum(answers[i] for i in wrong) / sum(answers)
    return evaluation
