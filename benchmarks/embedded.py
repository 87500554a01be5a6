"""One task of each real set as feature rows, for simulations that need a whole project."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ida.adapting.constants import DIMENSIONS
from ida.fitting.settings import run_settings
from ida.studies.datasets.catalog import catalog_domain
from ida.workspace import Workspace

SETS = {
    "blood": ("cellavision", "bccd"),
    "fruit": ("studio", "store"),
    "hands": ("massey", "ankara"),
    "signs": ("germany", "belgium"),
    "solar": ("mono", "poly"),
    "steel": ("neu", "xsdd"),
    "fish": ("examples", "reef"),
}


class Embedded(NamedTuple):
    rows: NDArray[np.float32]
    labels: NDArray[np.str_]


def real_sets(names: Sequence[str]) -> Iterator[tuple[str, Embedded, Embedded]]:
    """The name, the source and the target. The rows are as many principal components of the
    default backbone's output as the default reads."""
    encoder = run_settings({}).encoder(depths=True)
    workspace = Workspace()
    for name in names or SETS:
        domains = [catalog_domain(f"{name}/{own}", workspace) for own in SETS[name]]
        outputs = [encoder.embed(d, workspace)[:, : encoder.groups[0]].numpy() for d in domains]
        both = np.concatenate(outputs)
        axes = np.linalg.svd(both - both.mean(0), full_matrices=False)[2][:DIMENSIONS]
        source, target = (
            Embedded(x @ axes.T, np.array([sample.label for sample in domain.samples]))
            for x, domain in zip(outputs, domains, strict=True)
        )
        yield name, source, target
