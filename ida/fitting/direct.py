"""The default's fit: a linear head, with no trainer."""

import time

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray

from ida.fitting.embeddings import Embeddings
from ida.fitting.fitted import Fitted
from ida.fitting.run import Run
from ida.models.network import Network

_FOLDS = 5
_MOST_ROWS = 8192
_FEWEST_ROWS = 25


def fit_directly(run: Run, embeddings: Embeddings) -> Fitted:
    started = time.process_time()
    direct = embeddings.fit(run)
    network = _parents_head(run, embeddings)
    if network is None:
        network = Network.linear(direct.weight, direct.bias).to(run.device)
    seconds = time.process_time() - started
    return Fitted(run, embeddings, direct, network, run.method, seconds, is_calibrated=True)


def cross_fitted_margins(fitted: Fitted) -> NDArray[np.float32] | None:
    """Each unanswered row's margin, by a head that was fitted without its fold of the target."""
    run = fitted.run
    embeddings = fitted.embeddings
    is_answered = run.answers.is_given
    # Rows are ordered by their digests, so the first ones are a random sample.
    unanswered = torch.where(~is_answered)[0][:_MOST_ROWS]
    keeps_parents_head = run.parent and fitted.network is run.parent.network
    if fitted.fixed or keeps_parents_head or len(unanswered) < _FEWEST_ROWS:
        return None
    named = [run.classes.index(name) for name in fitted.classes]
    steers = embeddings.steering(run)
    margins = []
    for fold in range(_FOLDS):
        held = unanswered[fold::_FOLDS]
        rows = torch.cat([torch.where(is_answered)[0], unanswered[~torch.isin(unanswered, held)]])
        adapter = embeddings.adapter_for(embeddings.target[rows])
        own_steers = None if steers is None else steers[rows]
        head = adapter.fit(run.answers.take(rows), len(run.classes), steers=own_steers)
        logits = F.linear(embeddings.target[held].cpu().float(), head.weight, head.bias)
        best = logits[:, named].softmax(1).topk(2).values
        margins.append(best[:, 0] - best[:, 1])
    return torch.cat(margins).numpy()


def _parents_head(run: Run, embeddings: Embeddings) -> Network | None:
    """A taught parent's own network, where there is nothing new to learn."""
    model = run.parent
    parent = embeddings.parent
    if not (model and model.summary and parent) or run.labels or parent.has_drifted:
        return None
    return model.network if model.classes == run.classes and model.summary.taught.any() else None
