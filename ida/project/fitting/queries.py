"""The target images that a run could ask a user about."""

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from ida.adapting.queries import query_vectors, query_weights
from ida.models.network import Network
from ida.project.fitting.run import Run
from ida.project.fitting.training_set import adapted_rows, training_set


def query_pool(run: Run, network: Network | None = None) -> tuple[NDArray[np.intp], Tensor, Tensor]:
    """Rows of the target, their vectors and their weights. Frozen features need no network."""
    data = training_set(run)
    source, target = data.encode(network) if network else (data.source, data.target)
    pseudo = data.pseudo_labels_from(source, target)
    vectors = query_vectors(target.cpu()[pseudo.rows])
    return adapted_rows(run)[pseudo.rows.numpy()], vectors, query_weights(pseudo)
