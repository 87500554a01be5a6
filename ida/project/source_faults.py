"""A source's suspect labels and near-duplicates, as `ida check` and `ida adapt` give them."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from ida.data.spreadsheet import write_csv
from ida.data.wording import counted, indented
from ida.errors import DataError
from ida.evidence.suspects import MOST_IMAGES, SourceFaults, near_duplicates, suspect_labels
from ida.project.fitting.record import remembered_tensors
from ida.project.fitting.run import Run
from ida.project.fitting.settings import HOLDOUT

SUSPECTS = "suspects.csv"

_COLUMNS = ("path", "label", "likelier", "lead")
_NAMED = 10


def find_source_faults(run: Run) -> SourceFaults:
    """By the frozen backbone's vectors. A trained one has learned the wrong labels too."""
    if run.settings.frozen_to != "fc7" or run.parent:
        return SourceFaults([], [], 0)
    source = run.source.take(np.random.default_rng(0).permutation(len(run.source))[:MOST_IMAGES])
    # With no holdout of its own, the one that registering would draw.
    settings = run.settings.model_copy(update={"holdout": run.settings.holdout or HOLDOUT})
    trained, held = replace(run, source=source, settings=settings).split_source()

    def judge() -> dict[str, torch.Tensor]:
        labels = torch.from_numpy(source.class_numbers(run.classes))
        suspects = suspect_labels(run.inputs(source), labels)
        return {"found": torch.tensor(suspects, dtype=torch.float64)}

    in_order = [sample.key for sample in source.samples]
    found = remembered_tensors(run.shared_file("suspects", in_order), judge)["found"].tolist()
    pairs = near_duplicates(run.inputs(trained), run.inputs(held)) if len(held) else []
    return SourceFaults(
        [(source.samples[int(row)], run.classes[int(other)], lead) for row, other, lead in found],
        [(held.samples[one], trained.samples[other]) for one, other in pairs],
        len(held),
    )


def require_only_suspects(path: Path) -> None:
    if path.is_file() and not path.read_bytes().startswith(",".join(_COLUMNS).encode()):
        raise DataError(f"'{path}' holds something else than suspect labels. Move it away.")


def write_suspects(path: Path, faults: SourceFaults) -> None:
    require_only_suspects(path)
    rows = ((s.path, s.label, likelier, round(lead, 3)) for s, likelier, lead in faults.suspects)
    write_csv(path, _COLUMNS, rows)


def describe_faults(faults: SourceFaults) -> str:
    lines = [f"{s.path}: {s.label}, but looks like {other}" for s, other, _ in faults.suspects]
    text = f"Suspect source labels: {len(lines) or 'none'}{indented(lines, _NAMED)}"
    if pairs := [f"{held.path} ~ {twin.path}" for held, twin in faults.near_duplicates]:
        text += (
            f"\nNear-duplicates: {len(pairs)} of a holdout's {counted(faults.held_out, 'image')} "
            f"have a near twin in training, so its accuracy flatters.{indented(pairs, 3)}"
        )
    return text
