"""Putting a finished run into the model registry, as the candidate for its source and target."""

import json
import re
from collections import Counter
from pathlib import Path

from ida.console import log
from ida.data.classes import class_key
from ida.data.domain import Domain
from ida.data.wording import quoted
from ida.errors import SettingsError
from ida.evidence.scores import SELECTION_SCORE
from ida.methods.distillation import Distillation
from ida.models.saved import short_digests
from ida.project.fitting.evaluate import Result
from ida.project.fitting.execute import entry_of, execute, lineage
from ida.project.fitting.run import Run
from ida.project.fitting.student import Student
from ida.tracking.entries import Entry, commit_tags
from ida.tracking.registry import (
    CHAMPION,
    add_candidate,
    find_version,
    latest_version,
    model_name,
    seen_by,
    version_of_run,
)
from ida.workspace import Workspace


def register(
    result: Result, study: str, task: str, name: str | None = None, parent: str | None = None
) -> str:
    """Return the version's URI. Nothing that is stored with it depends on a target label.

    The model is named SOURCE-to-TARGET, unless `name` is given. `parent` is where the model
    that it was adapted from was found.
    """
    run, record = result.run, result.record
    entry = entry_of(run, result.target, study, task)
    execute(run, result.target, study, task)
    tags = {
        **lineage(run, study, task),
        **commit_tags(run.workspace.root),
        "parent": _parent(run, parent),
        "cut": run.settings.frozen_to,
        "source": run.source.name,
        "target": run.target.name,
        "backbone": run.resolved["backbone"] or "none",
        "classes": json.dumps(run.classes, ensure_ascii=False),
        "score": repr(record.scores[SELECTION_SCORE]),
        "score_name": SELECTION_SCORE,
        "scoring_version": str(record.scoring_version),
    }
    if record.verdict:
        tags["verdict"] = record.verdict.name
        tags["estimated_accuracy"] = str(record.verdict.estimated_accuracy)
    if record.holdout_accuracy is not None:
        sizes = Counter(sample.label for sample in run.split_source()[1].samples)
        tags["holdout_accuracy"] = repr(record.holdout_accuracy)
        tags["holdout_images"] = str(sizes.total())
        tags["holdout_baseline"] = repr(
            100 * max(sizes.values(), default=0) / max(1, sizes.total())
        )
    if result.method != run.method:
        tags["chosen"] = result.method
    seen = {sample.digest for domain in (run.source, run.target) for sample in domain.samples}
    name = name or model_name(run.source.name, run.target.name)
    with result.shipped_folder() as folder:
        return add_candidate(name, entry, folder, tags, seen)


def register_student(student: Student, entry: Entry, folder: Path, name: str) -> str:
    """It has no source holdout and no verdict, so the gate will ask for a check set."""
    tags = {
        **commit_tags(student.workspace.root),
        "run_key": student.key,
        "method": Distillation.name,
        "parent": _version_or_run(student.teacher.card.run_key, student.workspace),
        "cut": "fc7",
        "target": student.images.name,
        "backbone": student.settings.backbone,
        "classes": json.dumps(student.teacher.classes, ensure_ascii=False),
    }
    return add_candidate(name, entry, folder, tags, (s.digest for s in student.trained.samples))


def _parent(run: Run, address: str | None) -> str:
    if not run.parent:
        return "none"
    if address and address.startswith("models:/"):
        version = find_version(address, run.workspace)
        # The alias may have moved while this run trained.
        if version.tags["run_key"] == run.parent.card.run_key:
            return f"models:/{version.name}/{version.version}"
    return _version_or_run(run.parent.card.run_key, run.workspace)


def _version_or_run(key: str, workspace: Workspace) -> str:
    is_key = re.fullmatch("[0-9a-f]+", key)
    return (is_key and version_of_run(key, workspace)) or f"run {key}"


def checked_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,199}", name):
        raise SettingsError(
            f"--name cannot be {quoted([name])}. Use letters, digits, '-', '_' and '.'."
        )
    return name


def name_for(
    name: str | None, parent: str | None, source: Domain, target: Domain, workspace: Workspace
) -> str:
    """The registered model that a user's run joins. Asked before training, which may be long."""
    if name is not None:
        return checked_name(name)
    if parent and parent.startswith("models:/"):
        return str(find_version(parent, workspace).name)
    name = model_name(source.name, target.name)
    if (version := latest_version(name, workspace)) and "classes" in version.tags:
        theirs = set(map(class_key, json.loads(version.tags["classes"])))
        ours = set(map(class_key, source.classes))
        same_classes = 2 * len(ours & theirs) >= min(len(ours), len(theirs))
        images = short_digests(sample.digest for sample in source.samples)
        if not same_classes and seen_by(version, workspace).isdisjoint(images):
            raise SettingsError(
                f"The registered model '{name}' has other classes and other source images, so "
                "this looks like another job. Give it a name of its own: --name NAME."
            )
    return name


def champions_backbone(name: str, workspace: Workspace) -> dict[str, str]:
    """As a setting. A new default must not change what an earlier script registers."""
    champion = latest_version(name, workspace, CHAMPION)
    backbone = champion.tags.get("backbone", "none") if champion else "none"
    if backbone == "none":
        return {}
    log.info("The champion of %s has the backbone %s, so this version has it too.", name, backbone)
    return {"backbone": backbone}
