"""The files in which a project keeps its model, and all that it says of it."""

from contextlib import suppress
from pathlib import Path

from ida.actions.check import write_suspects
from ida.actions.findings import Findings
from ida.actions.predict import write_scored
from ida.actions.reporting import Report
from ida.console import log
from ida.errors import IdaError
from ida.files import cached_digest, keep_if_edited, link_folder, note_written, write_json
from ida.models.model import Model
from ida.models.saved import write_model
from ida.project.destination import locked, replacing
from ida.project.loading import SEEN
from ida.project.project import CERTIFICATE, Project
from ida.training.looking import FEWEST_ANSWERS

METRICS_FORMAT = 1
PREDICTIONS, REPORT = "predictions.csv", "report.html"
_METRICS, _SUSPECTS = "metrics.json", "suspects.csv"
_READABLE = (PREDICTIONS, _METRICS, REPORT, _SUSPECTS)
OUTPUTS = ("model", *_READABLE, SEEN, CERTIFICATE)


def save(project: Project, report: bool = True) -> Findings:
    """Write the latest fit's model and all that is said of it. The old files stay until then."""
    folder, options, fitted = project.folder, project.options, project.fitted
    # Under the lock, no certificate is earned or ended between the findings and their files.
    with locked(folder):
        findings = Findings(project)
        model = findings.model
        if project.certificate and not model.policy.certificate:
            log.warning("The model has changed, so its certificate ends. Run `ida certify` again.")
        with replacing(folder) as draft:
            if (folder / "model").is_dir():
                link_folder(folder / "model", draft / "model")
            write_model(model, draft / "model", project.material.workspace.backbones, report)
            fitted.seen.save(draft / SEEN)
            write_scored(draft / PREDICTIONS, model, [(findings.paths, findings.scores)])
            _write_metrics(draft / _METRICS, findings)
            if model.policy.certificate:
                write_json(draft / CERTIFICATE, model.policy.certificate)
            if report:
                page = Report(findings)
                page.write(draft / REPORT)
                write_suspects(draft / _SUSPECTS, page.faults)
            written = _keep_edits(folder, draft, options.written)
            # Neither may speak for a model that it does not describe.
            for name in {CERTIFICATE, REPORT} - {file.name for file in draft.iterdir()}:
                (folder / name).unlink(missing_ok=True)
        options.written, options.learned = options.written | written, project.learned
        # A try that did not pay is neither repeated nor suggested. One too early does not count.
        if options.settings.get("thorough") and not model.encoder.adapter:
            del options.settings["thorough"]
            if sum(map(bool, fitted.run.labels.classes.values())) >= FEWEST_ANSWERS:
                options.settings["thorough"] = False
        project.store_options()
    return findings


def save_if_fitted(project: Project, model: Model) -> Findings | None:
    """Bring the outputs up to date, unless that would put another model in this one's place."""
    with suppress(IdaError):  # a measure or a certificate stands even where the source has gone
        if project.fitted.run.key == model.card.run_key:
            return save(project)
    return None


def _keep_edits(folder: Path, draft: Path, before: dict[str, str]) -> dict[str, str]:
    """Return the digests of the draft's readable outputs."""
    written = {name: cached_digest(draft / name) for name in _READABLE if (draft / name).exists()}
    for name in written:
        note_written(draft / name)
    for name in {*written, REPORT}:
        keep_if_edited(folder / name, before.get(name), written.get(name))
    return written


def _write_metrics(path: Path, findings: Findings) -> None:
    verdict, measure = findings.verdict, findings.measure
    about = {"format": METRICS_FORMAT, "method": findings.fitted.method, **findings.metrics}
    judged = {"verdict": verdict.name, "reasons": verdict.reasons, "warnings": findings.warnings}
    write_json(path, about | judged | {"measure": measure and measure.model_dump()})
