"""What a project says of its model, and the one next step, as a command that can be pasted."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from ida.actions.learning import Learned, Learner
from ida.actions.proofs import unproven
from ida.data.decoding import decode
from ida.data.domain import Domain
from ida.data.wording import quoted
from ida.encoders.framing import framing_warnings
from ida.evidence.accuracy import Evaluation, checks_due
from ida.evidence.metrics import label_metrics
from ida.evidence.scoring import NothingToScore, score
from ida.evidence.verdict import Verdict, by_measure, outranked
from ida.models.model import Model, Scores
from ida.project.project import Project
from ida.workspace import Workspace

Certified = Mapping[str, Any] | None

MOST_QUESTIONS = 2000

_ENOUGH_ANSWERS = 60


class Findings:
    def __init__(self, learner: Learner, learned: Learned) -> None:
        self.project, self.learned, self.group = learner.project, learned, learner.group
        self.fitted, self.model = learned.applied, learner.model(learned)
        self.state = self.project.state()
        own, joined = len(self.state.inputs.target), self.state.joined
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
        """The check sample, or the target's own labels where it has more of those."""
        own = self.state.inputs.target.where(lambda sample: sample.label)
        return own if len(own) > len(self.state.check_sample) else self.state.check_sample

    @cached_property
    def untrained(self) -> Domain:
        """Those of `labelled` that have a label, and did not train."""
        trained = self.fitted.run.labels.classes
        return self.labelled.where(lambda sample: sample.label and sample.key not in trained)

    @cached_property
    def measure(self) -> Evaluation | None:
        return measure(self.model, self.labelled, self.project.caches)

    @cached_property
    def verdict(self) -> Verdict:
        return outranked(self.fitted.verdict, self.measure)

    @cached_property
    def unproven(self) -> list[str]:
        return unproven(self.state, self.model)

    @cached_property
    def metrics(self) -> dict[str, float | None]:
        rows = self.state.inputs.rows
        scores = self._scores([rows[sample.digest] for sample in self.untrained.samples])
        found = label_metrics(self.measure, self.untrained, scores, self.fitted.classes)
        return found | self.fitted.metrics

    @cached_property
    def warnings(self) -> list[str]:
        run, found = self.fitted.run, list(self.state.inputs.warnings)
        specs = [backbone.spec for backbone in run.encoder.backbones]
        for domain in (run.source, run.target):
            if known := decode(domain, run.workspace).facts:
                facts = [known[sample.digest] for sample in domain.samples]
                these = f"the {len(domain):,} images of '{domain.name}'"
                found += framing_warnings(these, facts, specs, domain.scale)
        return [*found, *self.fitted.warnings]

    @cached_property
    def next_step(self) -> str:
        certificate = self.model.policy.certificate
        return next_step(self.project, self.verdict.name, self.measure, certificate)


def measure(model: Model, labelled: Domain, caches: Workspace) -> Evaluation | None:
    """None where there is nothing to score."""
    if not labelled.classes:
        return None
    try:
        return score(model, labelled, workspace=caches, others=True)
    except NothingToScore:
        return None


def audit_step(project: Project, certificate: Certified) -> str | None:
    """What a batch needs that the measure or the proof does not cover yet."""
    state = project.state()
    if due := state.draw.due:
        count = min(sum(due.values()), MOST_QUESTIONS)
        return f"{checks_due(due)}: {project.command('label', '--count', count, '--check')}"
    covers = certificate and certificate.get("covers")
    if certificate and covers and (new := [n for n in state.draw.covered if n not in covers]):
        certify = project.command("certify", "--max-error", f"{certificate['max_error']:g}")
        return f"Extend the proof to {quoted(new)}: {certify}"
    return None


def next_step(
    project: Project, verdict: str, measure: Evaluation | None, certificate: Certified
) -> str:
    if step := audit_step(project, certificate):
        return step
    state, is_measured = project.state(), measure and measure.interval
    is_taught = len(state.training) >= _ENOUGH_ANSWERS
    has_checks = is_measured and state.check_sample.classes
    if (verdict == "likely-good" and not has_checks) or (is_taught and not is_measured):
        check = project.command("label", "--count", 50, "--check")
        return f"Measure it on a random sample: {check}"
    teach = project.command("label", "--count", 30)
    if verdict == "likely-bad" or (verdict == "unsure" and not is_taught):
        return f"Label the images that teach it most: {teach}"
    ship = project.command("adapt", "--register", "--name", project.name)
    return f"Teach it more with `{teach}`, or register it if this is good enough: {ship}"


def after_measuring(project: Project, measure: Evaluation) -> str:
    if project.stamp.teaching != project.state().teaching_digest:
        return f"The model has yet to learn the latest answers: {project.command('adapt')}"
    return next_step(project, by_measure(measure)[0], measure, project.certificate)
