"""Putting a fitted model into the registry, as the candidate for its source and target."""

import json
import re
from pathlib import Path

from ida.data.classes import class_key
from ida.data.domain import Domain
from ida.errors import SettingsError
from ida.evidence.accuracy import Evaluation
from ida.evidence.scores import SCORING_VERSION, SELECTION_SCORE
from ida.fitting.fitted import Fitted
from ida.fitting.tracked import lineage
from ida.models.model import Model
from ida.tracking.candidates import add_candidate
from ida.tracking.descriptions import measure_tags
from ida.tracking.entries import Entry, commit_tags
from ida.tracking.names import checked_name
from ida.tracking.registry import (
    address_of_version,
    find_version,
    latest_version,
    model_name,
    training_index_of,
    version_of_run,
)
from ida.workspace import Workspace


def register(
    fitted: Fitted,
    entry: Entry,
    workspace: Workspace,
    *,
    name: str,
    parent: str | None = None,
    model: Model | None = None,
    measure: Evaluation | None = None,
    project: Path | None = None,
) -> str:
    """Return the version's URI.

    `parent` is where the model that it was adapted from was found. `model` is the fitted one
    with another policy, such as a certificate. `measure` and `project` go into no shipped file.
    """
    run = fitted.run
    model = model or fitted.model
    logged = entry.find()
    shipped = {
        **lineage(run, entry.experiment, logged.tags.get("task", "") if logged else ""),
        **commit_tags(workspace.root),
        "parent": _parent(run.earlier, parent, workspace),
        "cut": run.settings.frozen_to,
        "source": run.source.name,
        "target": run.target.name,
        "backbone": run.resolved["backbone"] or "none",
        "classes": json.dumps(model.classes, ensure_ascii=False),
    }
    if fitted.method != run.method:
        shipped["chosen"] = fitted.method
    if certificate := model.card.policy.certificate:
        shipped["max_error"] = f"{certificate['max_error']:g}"
    # A student's holdout and verdict say how well it copies its teacher, and not its accuracy.
    if not run.teacher:
        shipped |= _label_free_tags(fitted)
    private = measure_tags(measure) if measure else {}
    if private:
        shipped = {k: v for k, v in shipped.items() if k not in ("verdict", "estimated_accuracy")}
    if project:
        private["project"] = str(project.absolute())
    return add_candidate(name, entry, model, shipped, private)


def _label_free_tags(fitted: Fitted) -> dict[str, str]:
    tags = {
        "score": repr(fitted.label_free[SELECTION_SCORE]),
        "score_name": SELECTION_SCORE,
        "scoring_version": str(SCORING_VERSION),
        "verdict": fitted.verdict.name,
        "estimated_accuracy": str(fitted.verdict.estimated_accuracy),
    }
    if holdout := fitted.holdout:
        tags["holdout_accuracy"] = repr(holdout.accuracy)
        tags["holdout_images"] = str(holdout.images)
        tags["holdout_baseline"] = repr(holdout.baseline)
    return tags


def _parent(earlier: Model | None, address: str | None, workspace: Workspace) -> str:
    if not earlier:
        return "none"
    key = earlier.card.run_key
    if address and address.startswith("models:/"):
        version = find_version(address, workspace)
        # The alias may have moved while this run trained.
        if version.tags["run_key"] == key:
            return address_of_version(version)
    return (re.fullmatch("[0-9a-f]+", key) and version_of_run(key, workspace)) or f"run {key}"


def name_for(
    name: str | None, parent: str | None, source: Domain, target: Domain, workspace: Workspace
) -> str:
    """The registered model that a run joins, or SOURCE-to-TARGET. Asked before a long training."""
    if name is not None:
        return checked_name(name)
    if parent and parent.startswith("models:/"):
        return str(find_version(parent, workspace).name)
    name = model_name(source.name, target.name)
    if (version := latest_version(name, workspace)) and "classes" in version.tags:
        theirs = set(map(class_key, json.loads(version.tags["classes"])))
        ours = set(map(class_key, source.classes))
        same_classes = 2 * len(ours & theirs) >= min(len(ours), len(theirs))
        images = [sample.digest for sample in source.samples]
        if not same_classes and not training_index_of(version, workspace).holds(images).any():
            raise SettingsError(
                f"The registered model '{name}' has other classes and other source images, so "
                "this looks like another job. Give it a name of its own: --name NAME."
            )
    return name
