"""Office-31's image files, as the cases need them."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from ida.data.domain import Sample
from ida.studies.datasets.catalog import catalog_domain
from ida.workspace import Workspace


def office(*domains: str, count: int | None = None) -> list[Sample]:
    """With `count`, that many at even distances, so that all domains and classes are there."""
    found = [s for name in domains for s in catalog_domain(f"office31/{name}", Workspace()).samples]
    found = list({sample.digest: sample for sample in found}.values())
    return [found[row * len(found) // count] for row in range(count)] if count else found


def copied(samples: Sequence[Sample], folder: Path) -> Path:
    """As class folders."""
    for number, sample in enumerate(samples):
        (folder / str(sample.label)).mkdir(parents=True, exist_ok=True)
        shutil.copyfile(sample.path, folder / str(sample.label) / f"{number}.jpg")
    return folder
