"""What a small model loses and gains: `python -m benchmarks.student [BACKBONE]`

Each third of a target is scored in turn. Neither the teacher nor the student has seen it.
"""

import sys
from statistics import mean

import numpy as np

import ida
from ida.actions.distil import LIGHT_BACKBONE, Distilled
from ida.studies.datasets.catalog import catalog_domain
from ida.workspace import Workspace

_TASKS = (("office31/amazon", "office31/webcam"), ("fruit/studio", "fruit/store"))
_FOLDS = 3
_FIGURES = ("accuracy", "images_per_second", "megabytes")


def _folds(source: str, target: str, backbone: str) -> list[Distilled]:
    import pandas as pd

    labelled, others = (
        pd.DataFrame(
            [(s.path, s.label) for s in catalog_domain(name, Workspace()).samples],
            columns=["path", "label"],
        )
        for name in (source, target)
    )
    folds, found = np.random.default_rng(0).permutation(len(others)) % _FOLDS, []
    for fold in range(_FOLDS):
        seen, unseen = others[folds != fold][["path"]], others[folds == fold]
        teacher = ida.adapt(labelled, seen).model
        found.append(ida.distil(teacher, seen, check_set=unseen, backbone=backbone))
    return found


def main(backbone: str = LIGHT_BACKBONE) -> None:
    for source, target in _TASKS:
        found = _folds(source, target, backbone)
        print(f"{source}->{target}")
        for name in (*_FIGURES, *(f"teacher_{figure}" for figure in _FIGURES), "agreement"):
            print(f"  {name}: {mean(getattr(one, name) for one in found):.1f}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
