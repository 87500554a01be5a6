"""Putting a finished run into the model registry, as the candidate for its source and target."""

import json

from ida.analysis.scores import SELECTION_SCORE
from ida.runs.evaluate import Result
from ida.runs.execute import entry_of, execute, lineage
from ida.tracking.entries import commit_tags
from ida.tracking.registry import add_candidate, model_name

HOLDOUT = 0.1
"""The share of the source that a run to be registered keeps back, for the promotion gate."""


def register(result: Result, study: str, task: str, name: str | None = None) -> str:
    """Return the version's URI. Nothing that is stored with it depends on a target label.

    The model is named SOURCE-to-TARGET, unless `name` is given.
    """
    run, record = result.run, result.record
    entry = entry_of(run, result.target, study, task)
    execute(run, result.target, study, task)
    tags = {
        **lineage(run, study, task),
        **commit_tags(run.workspace.root),
        "source": run.source.name,
        "target": run.target.name,
        "backbone": run.resolved["backbone"] or "none",
        "classes": json.dumps(run.classes, ensure_ascii=False),
        "score": repr(record.scores[SELECTION_SCORE]),
        "score_name": SELECTION_SCORE,
        "scoring_version": str(record.scoring_version),
    }
    if record.holdout_accuracy is not None:
        tags["holdout_accuracy"] = repr(record.holdout_accuracy)
    if record.chosen:
        tags["chosen"] = record.chosen
    seen = {sample.digest for domain in (run.source, run.target) for sample in domain.samples}
    name = name or model_name(run.source.name, run.target.name)
    return add_candidate(name, entry, run.folder.model, tags, seen)
