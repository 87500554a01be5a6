"""What a project says of its model, and the one next step, as a command that can be pasted."""

import shlex
from functools import cached_property

from ida.data.decoding import decode
from ida.data.domain import Domain
from ida.encoders.framing import framing_warnings
from ida.evidence.accuracy import Evaluation
from ida.evidence.metrics import label_metrics
from ida.evidence.verdict import Verdict, by_measure, outranked
from ida.models.model import Scores
from ida.project.project import Project
from ida.workspace import Workspace

_ENOUGH_ANSWERS = 60


class Findings:
    """Of the project's latest fit."""

    def __init__(self, project: Project) -> None:
        self.project, self.fitted, self.model = project, project.fitted, project.model
        own, joined = len(project.inputs.target), set(project.options.joined)
        samples = self.fitted.run.target.samples
        self.rows = [row for row, s in enumerate(samples) if row < own or s.digest in joined]
        """Of the target that was fitted, without the images that only earlier answers brought."""
        self.paths = [samples[row].path for row in self.rows]

    @cached_property
    def scores(self) -> Scores:
        return self._scores(self.rows)

    def _scores(self, rows: list[int]) -> Scores:
        return Scores(*(column[rows] for column in self.fitted.scores))

    @cached_property
    def labelled(self) -> Domain:
        """The check answers, or the target's own labels where it has more of those."""
        target, checks = self.project.inputs.target, self.project.check_set()
        measured = self.project.material.measured
        own = target.where(lambda sample: sample.label and sample.digest in measured)
        return own if len(own) > len(checks) else checks

    @cached_property
    def untrained(self) -> Domain:
        """Those of `labelled` that have a label, and did not train."""
        trained = self.fitted.run.labels.classes
        return self.labelled.where(lambda sample: sample.label and sample.key not in trained)

    @cached_property
    def measure(self) -> Evaluation | None:
        return self.project.measure(self.labelled)

    @cached_property
    def verdict(self) -> Verdict:
        return outranked(self.fitted.verdict, self.measure)

    @cached_property
    def metrics(self) -> dict[str, float | None]:
        run = self.fitted.run
        rows = {sample.digest: row for row, sample in enumerate(run.target.samples)}
        scores = self._scores([rows[sample.digest] for sample in self.untrained.samples])
        found = label_metrics(self.measure, self.untrained, scores, run.classes)
        return found | self.fitted.metrics

    @cached_property
    def warnings(self) -> list[str]:
        run, found = self.fitted.run, list(self.project.inputs.warnings)
        specs = [backbone.spec for backbone in run.encoder.backbones]
        for domain in (run.source, run.target):
            if known := decode(domain, run.workspace).facts:
                facts = [known[sample.digest] for sample in domain.samples]
                these = f"the {len(domain):,} images of '{domain.name}'"
                found += framing_warnings(these, facts, specs, domain.scale)
        return [*found, *self.fitted.warnings]

    @cached_property
    def next_step(self) -> str:
        return _next_step(self.project, self.verdict.name, self.measure)


def _next_step(project: Project, verdict: str, measure: Evaluation | None) -> str:
    where, is_measured = project.where, measure and measure.interval
    is_taught = len(project.answers.labelled("train")) >= _ENOUGH_ANSWERS
    has_checks = is_measured and project.answers.labelled("check")
    if (verdict == "likely-good" and not has_checks) or (is_taught and not is_measured):
        return f"Measure it on a random sample: ida label {where} --count 50 --check"
    teach = f"ida label {where} --count 30"
    if verdict == "likely-bad" or (verdict == "unsure" and not is_taught):
        return f"Label the images that teach it most: {teach}"
    ship = f"ida adapt {where} --register --name {shlex.quote(project.name)}"
    return f"Teach it more with `{teach}`, or register it if this is good enough: {ship}"


def after_measuring(model: str, measure: Evaluation, workspace: Workspace) -> list[str]:
    """The next step, where the model is a project's."""
    if not Project.exists(model):
        return []
    project = Project(model, workspace)
    given = project.answers.history()[project.options.learned :]
    if any(answer.role == "train" and answer.label for answer in given):
        return [f"The model has yet to learn the latest answers: ida adapt {project.where}"]
    return [_next_step(project, by_measure(measure)[0], measure)]
