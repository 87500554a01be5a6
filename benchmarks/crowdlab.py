"""Finding wrong answers, beside CROWDLAB: `python -m benchmarks.crowdlab`.

CROWDLAB is written here from its paper (Goh, Tkachenko and Mueller, 2022, arXiv 2210.06812). It
takes any classifier's cross-validated probabilities, and gets those of a plain model and of ours.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.learning import Figures, measured, plain_probabilities, table_of
from benchmarks.tasks import Task, tasks
from ida.adapting import Answers
from ida.adapting.answers import UNANSWERED

_QUESTIONS = 60
_LABELLERS = 3
_WRONG = 6
_LISTED = 12
_FOLDS = 5
_SECOND_ANSWER_EVERY = 5
"""CROWDLAB learns its weights from the images with several answers, so it gets more than usual."""
_TINY = 1e-6


def class_probabilities(table: Tensor, predicted: Tensor) -> Tensor:
    """CROWDLAB's, for each image. `table` has a column of answers for each labeller."""
    class_count = predicted.shape[1]
    has_answered = table != UNANSWERED
    answers = F.one_hot(table.clamp_min(0), class_count) * has_answered[..., None]
    votes = answers.sum(1)
    counts = has_answered.sum(1)
    is_shared = counts > 1
    # The classifier breaks the ties of a majority vote.
    majority = (votes + predicted / 2).argmax(1)[is_shared]
    reliability = (votes[is_shared].gather(1, majority[:, None])[:, 0] / counts[is_shared]).mean()
    likelihoods = torch.where(answers == 1, reliability, (1 - reliability) / (class_count - 1))

    baseline_error = (majority != majority.bincount().argmax()).float().mean().clamp_min(_TINY)
    model_error = (predicted[is_shared].argmax(1) != majority).float().mean()
    model_skill = (1 - model_error / baseline_error).clamp_min(_TINY)
    model_weight = model_skill * counts.float().mean().sqrt()
    agreeing = (answers * (votes[:, None] - 1)).sum((0, 2))
    compared = (has_answered * (counts[:, None] - 1)).sum(0)
    labeller_weights = (1 - (1 - agreeing / compared) / baseline_error).clamp_min(_TINY)

    weights = labeller_weights * has_answered
    total = model_weight * predicted + (weights[..., None] * likelihoods).sum(1)
    return total / (model_weight + weights.sum(1, keepdim=True))


def _cross_validated(given: Tensor, rows: Tensor, fit: Callable[[Tensor], Tensor]) -> Tensor:
    """`fit` gives the probabilities of `rows` from some of the answers."""
    folds = torch.arange(len(rows)) % _FOLDS
    fits = [fit(given.index_fill(0, rows[folds == fold], UNANSWERED)) for fold in range(_FOLDS)]
    return torch.stack(fits)[folds, range(len(rows))].float()


def wrong_answers(task: Task, seed: int) -> Figures:
    """Three labellers share the questions. The slips are anyone's, or all one labeller's."""
    adapter = task.adapter(seed)
    generator = torch.Generator().manual_seed(seed)
    class_count = int(task.labels.max()) + 1
    rows = (task.answered(adapter, _QUESTIONS, seed, 10) >= 0).nonzero()[:, 0]
    rows = rows[torch.randperm(len(rows), generator=generator)]
    numbers = torch.arange(len(rows))
    labellers = numbers % _LABELLERS
    shared = numbers[: len(rows) // _SECOND_ANSWER_EVERY]
    classifiers: dict[str, Callable[[Tensor], Tensor]] = {
        "a plain model": lambda given: plain_probabilities(task, given, task.target[rows]),
        "our model": lambda given: adapter.fit(given).probabilities[rows],
    }
    for whose, may_slip in {"anyone's": numbers, "one labeller's": numbers[labellers == 0]}.items():
        wrong = may_slip[torch.randperm(len(may_slip), generator=generator)[:_WRONG]]
        first = task.truth[rows]
        first[wrong] += torch.randint(1, class_count, wrong.shape, generator=generator)
        first %= class_count
        table = torch.full([len(rows), _LABELLERS], UNANSWERED)
        table[numbers, labellers] = first
        table[shared, (labellers[shared] + 1) % _LABELLERS] = task.truth[rows[shared]]

        # As in a project, a conflict does not train, and is listed first.
        is_conflict = torch.isin(numbers, shared) & (first != task.truth[rows])
        given = torch.full_like(task.truth, UNANSWERED)
        given[rows[~is_conflict]] = first[~is_conflict]
        answers = Answers.asked(given)
        answers.labellers[rows] = labellers
        fit = adapter.fit(answers)
        trust = fit.posterior.trust[fit.sample.rows.argsort()][rows]
        qualities = {"ours": trust}
        for name, classifier in classifiers.items():
            consensus = class_probabilities(table, _cross_validated(given, rows, classifier))
            qualities[f"CROWDLAB on {name}"] = consensus[numbers, first]
        for name, quality in qualities.items():
            listed = quality.where(~is_conflict, -1).argsort()[:_LISTED]
            yield f"{whose}: {name}", float(torch.isin(wrong, listed).sum())


if __name__ == "__main__":
    print(table_of(measured(wrong_answers, tasks("shifts"), range(3))).round(1).to_string())
