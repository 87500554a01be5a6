"""The default's fit: a linear head, with no trainer."""

import time

from ida.evidence.drift import has_drifted
from ida.fitting.fitted import Fitted
from ida.fitting.run import Run
from ida.fitting.vectors import Vectors
from ida.models.network import Network


def fit_directly(run: Run, embeddings: Vectors) -> Fitted:
    started = time.process_time()
    found = embeddings.fit(run)
    network = _parents_head(run, embeddings)
    if network is None:
        network = Network.linear(found.weight, found.bias).to(run.device)
    seconds = time.process_time() - started
    return Fitted(run, embeddings, found, network, run.method, seconds, is_calibrated=True)


def _parents_head(run: Run, embeddings: Vectors) -> Network | None:
    """A taught parent's head, unless answers or drift call for another: a new one would forget."""
    parent = run.parent
    if not (parent and parent.summary) or run.labels or parent.card.bottleneck != "none":
        return None
    if parent.classes != run.classes or not parent.summary.taught.any():
        return None
    return None if has_drifted(parent, embeddings.target) else parent.network
