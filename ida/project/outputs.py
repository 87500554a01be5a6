"""What a project says of its model, and the files in which it says so."""

import shlex
from functools import cached_property
from pathlib import Path

import numpy as np

from ida.console import log
from ida.data.decoding import decode
from ida.data.domain import Domain
from ida.encoders.framing import framing_warnings
from ida.evidence.accuracy import Evaluation
from ida.evidence.metrics import label_metrics
from ida.evidence.scoring import outranked
from ida.evidence.verdict import Verdict
from ida.files import cached_digest, keep_if_edited, link_folder, note_written, write_json
from ida.models.model import Scores
from ida.models.saved import write_model
from ida.project.destination import locked, replacing
from ida.project.guidance import next_step
from ida.project.loading import SEEN
from ida.project.predictions import write_scored
from ida.project.project import CERTIFICATE, Project

METRICS_FORMAT = 1
PREDICTIONS, METRICS, REPORT, SUSPECTS = READABLE = (
    "predictions.csv",
    "metrics.json",
    "report.html",
    "suspects.csv",
)
OUTPUTS = ("model", *READABLE, SEEN, CERTIFICATE)


class Findings:
    """Of the project's latest fit."""

    def __init__(self, project: Project, where: str | None = None) -> None:
        self.project, self.fitted = project, project.fitted
        self.model, self.where = project.model, where or shlex.quote(str(project.folder))

    @cached_property
    def rows(self) -> list[int]:
        """Of the target that was fitted, without the images that only earlier answers brought."""
        own, joined = len(self.project.inputs.target), set(self.project.options.joined)
        samples = enumerate(self.fitted.run.target.samples)
        return [row for row, sample in samples if row < own or sample.digest in joined]

    @cached_property
    def predicted(self) -> tuple[list[str], Scores]:
        samples = self.fitted.run.target.samples
        return [samples[row].path for row in self.rows], self._scores(self.rows)

    def _scores(self, rows: list[int]) -> Scores:
        return Scores(*(np.asarray(column)[rows] for column in self.fitted.scores))

    @cached_property
    def labelled(self) -> Domain:
        """The check answers, or the target's own labels where it has more of those."""
        target, checks = self.project.inputs.target, self.project.check_set()
        measured = self.project.material.measured
        own = [row for row, s in enumerate(target.samples) if s.label and s.digest in measured]
        return target.take(own) if len(own) > len(checks) else checks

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
        fresh = self.labelled.take(
            row
            for row, sample in enumerate(self.labelled.samples)
            if sample.label and sample.key not in run.labels.classes
        )
        scores = self._scores([rows[sample.digest] for sample in fresh.samples])
        return label_metrics(self.measure, fresh, scores, run.classes) | self.fitted.metrics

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
        return next_step(self.project, self.verdict.name, self.measure, self.where)


def save(project: Project, findings: Findings | None = None, report: bool = True) -> None:
    """Write the latest fit's model and all that is said of it. The old files stay until then."""
    findings, folder, options = findings or Findings(project), project.folder, project.options
    model, fitted = findings.model, findings.fitted
    with locked(folder):
        # A certificate may have been earned or ended since the findings were made.
        model, had_proof = project.model, project.certificate
        if had_proof and not model.policy.certificate:
            log.warning("The model has changed, so its certificate ends. Run `ida certify` again.")
        with replacing(folder) as draft:
            if (folder / "model").is_dir():
                link_folder(folder / "model", draft / "model")
            write_model(model, draft / "model", project.material.workspace.backbones, report)
            if fitted.model.seen:
                fitted.model.seen.save(draft / SEEN)
            write_scored(draft / PREDICTIONS, model, [findings.predicted])
            _write_metrics(draft / METRICS, findings)
            if model.policy.certificate:
                write_json(draft / CERTIFICATE, model.policy.certificate)
            if report:
                _write_report(draft, findings)
            written = _keep_edits(folder, draft, options.written)
            # Neither may speak for a model that it does not describe.
            for name in {CERTIFICATE, REPORT} - {file.name for file in draft.iterdir()}:
                (folder / name).unlink(missing_ok=True)
        options.written, options.learned = options.written | written, project.learned
        if "thorough" in options.settings:
            options.settings["thorough"] = bool(model.encoder.adapter)
        project.store_options()


def _keep_edits(folder: Path, draft: Path, before: dict[str, str]) -> dict[str, str]:
    written = {}
    for name in READABLE:
        if is_new := (draft / name).exists():
            written[name] = cached_digest(draft / name)
            note_written(draft / name)
        is_same = (
            is_new and (folder / name).is_file() and cached_digest(folder / name) == written[name]
        )
        if (is_new or name == REPORT) and not is_same:
            keep_if_edited(folder / name, before.get(name))
    return written


def _write_metrics(path: Path, findings: Findings) -> None:
    verdict, measure = findings.verdict, findings.measure
    about = {"format": METRICS_FORMAT, "method": findings.fitted.method, **findings.metrics}
    judged = {"verdict": verdict.name, "reasons": verdict.reasons, "warnings": findings.warnings}
    write_json(path, about | judged | {"measure": measure and measure.model_dump()})


def _write_report(draft: Path, findings: Findings) -> None:
    from ida.project.reporting import write_report

    project, fitted = findings.project, findings.fitted
    hidden = project.reserve.hidden(sample.digest for sample in fitted.run.target.samples)
    write_report(
        draft / REPORT,
        fitted,
        verdict=findings.verdict,
        measure=findings.measure,
        labelled=findings.labelled if findings.measure else None,
        notes=[*filter(None, [fitted.reason]), *findings.warnings],
        next_step=findings.next_step,
        suspects_to=draft / SUSPECTS,
        model=findings.model,
        rows=findings.rows,
        hidden=hidden - project.answers.current().keys(),
    )
