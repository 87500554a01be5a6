"""The default's fit: a linear head, with no trainer."""

import time

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray

from ida.adapting import Adapter
from ida.evidence.drift import has_drifted
from ida.fitting.fitted import Fitted
from ida.fitting.run import Run
from ida.fitting.vectors import Vectors
from ida.models.network import Network

_FOLDS, _MOST_ROWS, _FEWEST_ROWS = 5, 8192, 25


def fit_directly(run: Run, embeddings: Vectors) -> Fitted:
    started = time.process_time()
    found = embeddings.fit(run)
    network = _parents_head(run, embeddings)
    if network is None:
        network = Network.linear(found.weight, found.bias).to(run.device)
    seconds = time.process_time() - started
    return Fitted(run, embeddings, found, network, run.method, seconds, is_calibrated=True)


def cross_fitted_margins(fitted: Fitted) -> NDArray[np.float32] | None:
    """Each unanswered row's margin, by a head that was fitted without its fold of the target."""
    run, embeddings = fitted.run, fitted.vectors
    is_answered = (run.given >= 0) | run.refused
    # Rows are ordered by their digests, so the first ones are a random sample.
    unanswered = torch.where(~is_answered)[0][:_MOST_ROWS]
    keeps_parents_head = run.parent and fitted.network is run.parent.network
    if fitted.fixed or keeps_parents_head or len(unanswered) < _FEWEST_ROWS:
        return None
    named = [run.classes.index(name) for name in fitted.classes]
    steers, plain, margins = embeddings.steering(run), embeddings.run, []
    names, groups = plain.name_vectors, plain.encoder.groups
    for fold in range(_FOLDS):
        held = unanswered[fold::_FOLDS]
        rows = torch.cat([torch.where(is_answered)[0], unanswered[~torch.isin(unanswered, held)]])
        domains = (*embeddings.source, embeddings.target[rows])
        adapter = Adapter(*domains, len(plain.classes), names=names, groups=groups, seed=run.seed)
        own_steers = steers[rows] if steers is not None and steers[rows].any() else None
        head = adapter.fit(run.given[rows], len(run.classes), steers=own_steers)
        logits = F.linear(embeddings.target[held].cpu().float(), head.weight, head.bias)
        best = logits[:, named].softmax(1).topk(2).values
        margins.append(best[:, 0] - best[:, 1])
    return torch.cat(margins).numpy()


def _parents_head(run: Run, embeddings: Vectors) -> Network | None:
    """A taught parent's head, unless answers or drift call for another: a new one would forget."""
    parent = run.parent
    if not (parent and parent.summary) or run.labels or parent.card.bottleneck != "none":
        return None
    if parent.classes != run.classes or not parent.summary.taught.any():
        return None
    return None if has_drifted(parent, embeddings.target) else parent.network
