"""Which of a study's runs go to the registry. No target label has a say."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from statistics import mean

from ida.evidence.scores import SELECTION_SCORE
from ida.fitting.registration import register
from ida.fitting.settings import HOLDOUT
from ida.studies.planned_run import PlannedRun
from ida.tracking.registry import model_name

_PROBES = ("ablation", "described", "wide-gaps", "rare-classes", "open-set")


def candidate_runs(finished: Iterable[PlannedRun]) -> list[PlannedRun]:
    """For each source and target, its best method at the first seed, with a holdout.

    The study's own runs keep their keys, and so stay shared with DVC. Coloured, partial and
    long-tailed targets are made from target labels, and the experiments that probe a method are
    not for use: none of those is registered.
    """
    pairs: dict[str, dict[str, list[PlannedRun]]] = defaultdict(lambda: defaultdict(list))
    for planned in finished:
        is_plain = planned.task.colour_rate is None and not planned.task.shift
        if is_plain and planned.experiment not in _PROBES:
            pairs[_name(planned)][planned.method].append(planned)
    return [_with_holdout(max(methods.values(), key=_merit)[0]) for methods in pairs.values()]


def register_candidate(planned: PlannedRun) -> str:
    return register(planned.fitted(), planned.entry, planned.run.workspace, name=_name(planned))


def _name(planned: PlannedRun) -> str:
    return model_name("+".join(planned.task.sources), "+".join(planned.task.targets))


def _merit(seeds: list[PlannedRun]) -> tuple[float, int]:
    # `auto` loses a tie with the method that it chose, which costs one training and not several.
    score = mean(planned.metrics()[SELECTION_SCORE] or 0 for planned in seeds)
    return score, -len(seeds[0].run.candidates)


def _with_holdout(planned: PlannedRun) -> PlannedRun:
    settings = planned.settings.model_copy(update={"holdout": planned.settings.holdout or HOLDOUT})
    task = replace(planned.task, unseen=())
    experiment = f"{planned.experiment} candidate"
    return replace(
        planned, experiment=experiment, task=task, settings=settings, analyses=frozenset()
    )
