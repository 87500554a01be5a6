"""The one scorer, and the verdict that follows from its measure."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from ida.data.classes import class_key
from ida.data.domain import Domain
from ida.data.seen import Recognised, Seen
from ida.data.target_labels import UNKNOWN, is_unknown
from ida.evidence.accuracy import Evaluation, Mistake, answers_needed, measure
from ida.evidence.trials import NothingToScore, Trials, trials_of, true_names
from ida.evidence.verdict import BAD, GOOD, Name, Verdict
from ida.models.model import Model
from ida.workspace import Workspace

__all__ = [
    "Evaluation",
    "NothingToScore",
    "answers_needed",
    "outranked",
    "score",
    "score_holdout",
    "score_together",
    "trials_for",
]

_LOWEST_FOR_GOOD = 70.0
_ENOUGH_TRIALS = 20


def score(
    model: Model,
    labelled: Domain,
    *,
    unknown: bool | None = None,
    vectors: Tensor | None = None,
    workspace: Workspace | None = None,
    others: bool = False,
) -> Evaluation:
    """Samples without a label were skipped. `vectors` are `model.encode(labelled)`.

    With `others`, classes that the model lacks count as none of these, and are not refused.
    """
    return score_together(
        [model], labelled, unknown=unknown, vectors=[vectors], workspace=workspace, others=others
    )[0]


def score_together(
    models: Sequence[Model],
    labelled: Domain,
    *,
    unknown: bool | None = None,
    vectors: Sequence[Tensor | None] = (),
    workspace: Workspace | None = None,
    others: bool = False,
) -> list[Evaluation]:
    """On the same trials, which trained none of them. Each is wrong on a class that it lacks."""
    classes = [name for model in models for name in model.classes]
    labelled = labelled.knowing(classes)
    is_open = models[0].card.policy.unknown if unknown is None else unknown
    shares = not set(map(class_key, classes)).isdisjoint(map(class_key, labelled.classes))
    truth = true_names(labelled, classes, others or (is_open and shares))
    given = zip(models, vectors or [None] * len(models), strict=True)
    encoded = [(m, m.encode(labelled, workspace) if x is None else x) for m, x in given]
    trials = trials_for(encoded, labelled, truth, workspace)
    return [_judged(model, labelled, x, trials, unknown) for model, x in encoded]


def trials_for(
    encoded: Sequence[tuple[Model, Tensor]],
    labelled: Domain,
    truth: Sequence[str | None],
    workspace: Workspace | None,
) -> Trials:
    nothing = Seen.of_digests(())
    found = [(model.seen or nothing).recognise(labelled, x, workspace) for model, x in encoded]
    return trials_of(labelled, truth, found)


def score_holdout(
    model: Model, held: Domain, vectors: Tensor, groups: NDArray[np.intp]
) -> Evaluation:
    """For source images that the caller kept from training, with their whole twin `groups`."""
    none = np.zeros(len(held), bool)
    truth = true_names(held, model.classes, others=True)
    trials = trials_of(held, truth, [Recognised(groups, none, none, none)])
    return _judged(model, held, vectors, trials, unknown=False)


def _judged(
    model: Model, labelled: Domain, x: Tensor, trials: Trials, unknown: bool | None
) -> Evaluation:
    known = {row: name for row, name in zip(trials.rows, trials.truth, strict=True) if name}
    truth, scores = list(known.values()), model.scores(x[list(known)])
    forced = model.decide(scores, unknown, defer=False)
    answers = [label is not None for label in model.decide(scores, unknown).labels]
    spelling = {class_key(name): name for name in set(truth)}
    spelled = {name: spelling.get(class_key(name), name) for name in (*model.classes, UNKNOWN)}
    none = UNKNOWN if is_unknown(UNKNOWN, model.classes) else None
    said = [
        true if true == none and not answered else spelled[str(label)]
        for true, label, answered in zip(truth, forced.labels, answers, strict=True)
    ]
    wrong = [i for i, true in enumerate(truth) if said[i] != true]
    samples = labelled.take(known).samples
    found = measure(truth, said, [spelled[name] for name in model.classes])
    found = found.model_copy(update=trials.counts)
    found.unknown = sum(true == none for true in truth)
    found.mistakes = [
        Mistake(samples[i], truth[i], said[i], float(forced.confidence[i])) for i in wrong
    ]
    if found.chosen:
        found.interval = None
    if model.card.policy.defer_below is not None:
        found.answered = 100 * sum(answers) / len(answers)
        if any(answers):
            found.error_of_answered = 100 * sum(answers[i] for i in wrong) / sum(answers)
    return found


def outranked(verdict: Verdict, evaluation: Evaluation | None) -> Verdict:
    """The verdict by the measure, where there is one. The estimate stays as it was."""
    if evaluation is None:
        return verdict
    name, why = _by_measure(evaluation, verdict.name)
    reasons = [f"Measured: right on {evaluation.headline()}.", why]
    return verdict.model_copy(update={"name": name, "reasons": reasons})


def _by_measure(found: Evaluation, estimated: Name) -> tuple[Name, str]:
    classes, lowest = len(found.recall), found.lowest
    if lowest is None:
        poor = estimated == "likely-bad" and found.accuracy < GOOD
        why = "Some were chosen for teaching, so they do not show how it does on a random image."
        return "likely-bad" if poor else "unsure", why
    if found.accuracy < BAD:
        return "likely-bad", f"That is below {BAD:.0f} %."
    if classes > 1 and found.balanced_accuracy < 100 / classes + 10:
        return "likely-bad", "Averaged over the classes, that is hardly better than guessing."
    if found.images < _ENOUGH_TRIALS:
        return "unsure", f"Fewer than {_ENOUGH_TRIALS} images are too few to judge by."
    if found.accuracy < GOOD:
        return "unsure", f"That is below {GOOD:.0f} %."
    if lowest < _LOWEST_FOR_GOOD or 100 * found.right / (found.images + found.skipped) < GOOD:
        skips = ", if it is wrong on the skipped images" * bool(found.skipped)
        return "unsure", f"The true accuracy may be as low as {lowest:.0f} %{skips}."
    if lowest <= found.baseline:
        return "unsure", f"Always naming the commonest class gets {found.baseline:.0f} % of them."
    if found.balanced_accuracy < _LOWEST_FOR_GOOD:
        return "unsure", f"Averaged over the classes, it is only {found.balanced_accuracy:.0f} %."
    return "likely-good", f"With 95 % confidence, it is at least {lowest:.0f} %."
