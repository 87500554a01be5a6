"""The one next step, as a command that can be pasted."""

import shlex
from pathlib import Path

from ida.evidence.accuracy import Evaluation
from ida.evidence.scoring import outranked
from ida.evidence.verdict import Verdict
from ida.project.project import Project
from ida.workspace import Workspace

_ENOUGH_ANSWERS = 60


def next_step(project: Project, verdict: str, measure: Evaluation | None, where: str) -> str:
    given = project.answers.current().values()
    taught = sum(bool(answer.label) and answer.role == "train" for answer in given)
    teach = f"ida label {where} --count 30"
    if not (measure and measure.interval):
        if verdict == "likely-good" or taught >= _ENOUGH_ANSWERS:
            return f"Measure it on a random sample: ida label {where} --count 50 --check"
        return f"Label the images that teach it most: {teach}"
    if verdict == "likely-good" and not any(answer.role == "check" for answer in given):
        return f"Measure it on a random sample: ida label {where} --count 50 --check"
    name = project.options.name or Path(project.folder).absolute().name
    ship = f"ida adapt {where} --register --name {shlex.quote(plain_name(name))}"
    if verdict == "likely-bad" or (verdict == "unsure" and taught < _ENOUGH_ANSWERS):
        return f"Label the images that teach it most: {teach}"
    return f"Teach it more with `{teach}`, or register it if this is good enough: {ship}"


def after_measuring(model: str, measure: Evaluation, workspace: Workspace) -> list[str]:
    """The next step, where the model is a project's."""
    if not Project.exists(model):
        return []
    project, where = Project(model, workspace), shlex.quote(model)
    given = project.answers.history()[project.options.learned :]
    if any(answer.role == "train" and answer.label for answer in given):
        return [f"The model has yet to learn the latest answers: ida adapt {where}"]
    unjudged = Verdict(name="unsure", estimated_accuracy=0, reasons=[], signs={})
    return [next_step(project, outranked(unjudged, measure).name, measure, where)]


def plain_name(name: str) -> str:
    """One that the registry takes."""
    return "".join(c if c.isalnum() or c in "_.-" else "-" for c in name).lstrip(".-") or "model"
