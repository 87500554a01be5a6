"""A study's stand-in for a user who labels a few target images: the data set's own labels."""

import numpy as np
import torch
from torch import Tensor

from ida.adapting.queries import choose_queries
from ida.data.domain import Domain
from ida.data.target_labels import TargetLabels
from ida.encoders.devices import threads
from ida.errors import DataError, SettingsError
from ida.project.fitting.queries import query_pool
from ida.project.fitting.record import remembered_tensors
from ida.project.fitting.run import Run


def asked_labels(run: Run, target: Domain, count: int, at_random: bool) -> TargetLabels:
    """Of the images that `ida label` would choose, and never of over half of the target."""
    if run.settings.frozen_to != "fc7":
        raise SettingsError("A task with labels=N needs a frozen backbone. Leave 'cut' unset.")
    if any(sample.label is None for sample in target.samples):
        raise DataError(f"A task with labels=N needs a label for all of '{target.name}'. Add them.")
    count = min(count, len(target) // 2)

    def choose() -> dict[str, Tensor]:
        with threads(1):
            rows, vectors, weights = query_pool(run)
            chosen = rows[choose_queries(vectors, weights, count, seed=run.seed)]
        # By content, as the order of the files is no part of the key.
        return {"ranks": torch.from_numpy(np.argsort(run.target_order)[chosen])}

    if at_random:
        ranks = np.random.default_rng([run.seed, 3]).permutation(len(target))[:count]
    else:
        ranks = remembered_tensors(run.shared_file("queries", count), choose)["ranks"].numpy()
    chosen = target.take(run.target_order[ranks]).samples
    return TargetLabels({sample.key: sample.label for sample in chosen})
