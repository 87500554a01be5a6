"""A study's stand-in for a user who labels a few target images: the data set's own labels."""

from dataclasses import replace

import numpy as np

from ida.data.domain import Domain
from ida.data.target_labels import TargetLabels
from ida.errors import DataError, SettingsError
from ida.fitting.fitted import fit
from ida.fitting.record import RunFolder
from ida.fitting.run import Run
from ida.fitting.selection import AUTO

_ROUND = 10
"""The answers between two fits."""


def labels_of(shift: str | None) -> tuple[int, bool]:
    """How many target labels train in such a task, and whether they are drawn at random."""
    kind, _, count = (shift or "").partition("labels=")
    return int(count or 0), kind == "random-"


def asked_labels(run: Run, target: Domain, count: int, at_random: bool) -> TargetLabels:
    """Of the images that the default asks about, and never of over half of the target."""
    if not run.settings.frozen:
        raise SettingsError("A task with labels=N needs a frozen backbone. Leave 'cut' unset.")
    if any(sample.label is None for sample in target.samples):
        raise DataError(f"A task with labels=N needs a label for all of '{target.name}'. Add them.")
    count = min(count, len(target) // 2)
    truth = {s.key: s.label for s in target.samples}
    if at_random:
        keys = np.random.default_rng([run.seed, 3]).permutation(sorted(truth))[:count].tolist()
    else:
        quick = run.settings.model_copy(update={"thorough": False})
        asking = replace(run, method=AUTO, settings=quick)
        about = [target.digest, count, _ROUND]
        keys = RunFolder.of(asking).remember("asked", about, lambda: _ask(asking, truth, count))
    return TargetLabels({key: truth[key] for key in keys})


def _ask(run: Run, truth: dict[str, str | None], count: int) -> list[str]:
    fitted = fit(run)
    keys = [sample.key for sample in run.target.samples]
    answered: list[str] = []
    for done in range(0, count, _ROUND):
        fitted = fitted.with_labels(TargetLabels({key: truth[key] for key in answered}))
        asked = np.isin(keys, answered)
        rows = fitted.questions(min(_ROUND, count - done), ~asked, asked, run.seed)
        answered += [keys[row] for row in rows]
    return answered
