"""What a frozen backbone's vectors show of the data: suspect labels, near-duplicates, and the
distance."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ida.adapting import LABELLING_VERSION
from ida.data.domain import Domain, Sample
from ida.data.near_duplicates import near_duplicate_groups
from ida.data.spreadsheet import write_csv
from ida.data.wording import counted, indented
from ida.errors import DataError
from ida.evidence.bound import a_distance
from ida.evidence.suspects import MOST_IMAGES, suspect_labels
from ida.files import digest_of, remembered_json
from ida.fitting.fitted import Fitted
from ida.workspace import Workspace

_COLUMNS = ("path", "label", "likelier", "lead")
_NAMED = 10
_FEWEST_COMPARED = 4
_MOST_COMPARED = 200


class SourceFaults(NamedTuple):
    suspects: list[tuple[Sample, str, float]]
    """Each with its likelier class, and that class's lead."""
    near_duplicates: list[list[Sample]]
    """The groups, first those whose labels disagree."""


def judged_rows(source: Domain) -> NDArray[np.intp]:
    """The rows in which suspect labels are looked for, whatever the order of the files."""
    return np.argsort([sample.key for sample in source.samples], kind="stable")[:MOST_IMAGES]


def find_source_faults(
    source: Domain, vectors: Tensor, workspace: Workspace, groups: NDArray[np.intp] | None = None
) -> SourceFaults:
    """By a frozen backbone's vectors. A trained one has learned the wrong labels too."""
    if not len(source):
        return SourceFaults([], [])
    rows = judged_rows(source)
    x = vectors[rows].cpu()
    labels = torch.from_numpy(source.class_numbers(source.classes)[rows])
    key = digest_of(
        [hashlib.sha256(x.numpy().data).hexdigest(), labels.tolist(), LABELLING_VERSION]
    )
    faults = remembered_json(
        workspace.checks / "suspects" / f"{key[:32]}.json", lambda: suspect_labels(x, labels)
    )
    members: dict[int, list[Sample]] = {}
    groups = near_duplicate_groups(source, vectors, workspace) if groups is None else groups
    for group, sample in zip(groups.tolist(), source.samples, strict=True):
        members.setdefault(group, []).append(sample)
    near_duplicates = [group for group in members.values() if len(group) > 1]
    return SourceFaults(
        [(source.samples[rows[row]], source.classes[other], lead) for row, other, lead in faults],
        sorted(near_duplicates, key=lambda group: len({sample.label for sample in group}) == 1),
    )


def fitted_faults(fitted: Fitted) -> SourceFaults:
    run = fitted.run
    if not run.settings.frozen or run.earlier:
        return SourceFaults([], [])
    groups = fitted.embeddings.training_index.source_groups
    return find_source_faults(run.source, fitted.source_x, run.workspace, groups)


def write_suspects(path: Path, faults: SourceFaults) -> None:
    if path.is_file() and not path.read_bytes().startswith(",".join(_COLUMNS).encode()):
        raise DataError(f"'{path}' holds something else than suspect labels. Move it away.")
    rows = ((s.path, s.label, likelier, round(lead, 3)) for s, likelier, lead in faults.suspects)
    write_csv(path, _COLUMNS, rows)


def describe_faults(faults: SourceFaults) -> str:
    lines = [f"{s.path}: {s.label}, but looks like {other}" for s, other, _ in faults.suspects]
    text = f"Suspect source labels: {len(lines) or 'none'}{indented(lines, _NAMED)}"
    if pairs := [f"{group[0].path} ~ {group[1].path}" for group in faults.near_duplicates]:
        text += (
            f"\n{sum(map(len, faults.near_duplicates)):,} source images are near-duplicates, in "
            f"{counted(len(pairs), 'group')}. A holdout takes a group whole.{indented(pairs, 3)}"
        )
    return text


def describe_distance(source: Domain, target: Domain, embed: Callable[[Domain], Tensor]) -> str:
    if min(len(source), len(target)) < _FEWEST_COMPARED:
        return f"Distance: not measured, as it takes {_FEWEST_COMPARED} images of each domain."

    def features(domain: Domain) -> Tensor:
        rows = np.random.default_rng(0).permutation(len(domain))[:_MOST_COMPARED]
        return embed(domain.take(rows)).flatten(1).float()

    distance = a_distance(features(source), features(target), 0)
    verdict = "a classifier tells them apart with ease, so adapting is worth a try"
    if distance < 0.5:
        verdict = "a classifier can hardly tell them apart, so adapting may gain little"
    elif distance < 1.5:
        verdict = "they overlap in part"
    return f"Distance: {distance:.2f} (A-distance, from 0 for alike to 2 for disjoint): {verdict}."
