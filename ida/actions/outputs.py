"""The files in which a project keeps its model, and all that it says of it."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ida.actions.check import write_suspects
from ida.actions.findings import Findings, note_shown
from ida.actions.learning import Learned, Learner
from ida.actions.predict import write_predictions
from ida.actions.reporting import Report
from ida.console import log
from ida.files import (
    cached_digest,
    is_writable,
    keep_if_edited,
    link_folder,
    note_written,
    write_json,
)
from ida.models.model import Model
from ida.models.saved import write_model
from ida.project.destination import locked, replacing
from ida.project.loading import SEEN, with_questions
from ida.project.project import Project

METRICS_FORMAT = 1
PREDICTIONS, REPORT, METRICS = "predictions.csv", "report.html", "metrics.json"
CERTIFICATE = "certificate.json"
_SUSPECTS = "suspects.csv"
_READABLE = (PREDICTIONS, METRICS, REPORT, _SUSPECTS)
OUTPUTS = ("model", *_READABLE, SEEN, CERTIFICATE)


def save(learner: Learner, fit: Callable[[], Learned], report: bool = True) -> Findings:
    """Write the model that `fit` gives, and all that is said of it. The old files stay until then.

    The settings are stored with them, so a change that cannot be fitted is never stored.
    """
    project = learner.project
    before = project.stamp
    learned = fit()
    with locked(project.folder):
        # Another command may have ended meanwhile, and none of its work may be undone.
        if project.reload() or learner.is_quick or project.stamp != before:
            learned = fit()
        findings = Findings(learner, learned)
        if project.certificate and not findings.model.policy.certificate:
            log.warning("%s", _why_it_ends(findings))
        with replacing(project.folder) as draft:
            _write(findings, draft, report)
            project.store()
            # Neither may speak for a model that it does not describe.
            for name in {CERTIFICATE, REPORT} - {file.name for file in draft.iterdir()}:
                (project.folder / name).unlink(missing_ok=True)
    return findings


def _why_it_ends(findings: Findings) -> str:
    if findings.refutation:
        return "The model's certificate ends."
    is_same = findings.project.stamp.run_key == findings.model.card.run_key
    cause = "The proof no longer follows" if is_same else "The model has changed"
    return f"{cause}, so its certificate ends. Run `ida certify` again."


def is_fresh(project: Project) -> bool:
    """Whether the outputs say of the saved model what the project would say of it now."""
    stamp, state = project.stamp, project.state()
    return (stamp.evidence, stamp.naming) == (state.evidence_digest, state.naming_digest)


def bring_up_to_date(learner: Learner) -> tuple[Model, Findings | None]:
    """The model in use. Where its outputs were out of date, also the findings that replace them."""
    project = learner.project
    if is_fresh(project) and (saved := project.saved_model):
        return with_questions(saved, project.history()), None
    before = project.stamp.run_key
    if is_writable(project.folder):
        findings = save(learner, learner.in_use)
    else:
        findings = Findings(learner, learner.in_use())
    if before and before != findings.model.card.run_key:
        log.info("The model was fitted again: its classes, or which answers train, have changed.")
    return findings.model, findings


def _write(findings: Findings, draft: Path, report: bool) -> None:
    project, model = findings.project, findings.model
    if (project.folder / "model").is_dir():
        link_folder(project.folder / "model", draft / "model")
    with ThreadPoolExecutor(1) as beside:
        # Verifying a large backbone takes about as long as the report.
        backbones = project.caches.backbones
        saving = beside.submit(write_model, model, draft / "model", backbones, report)
        _write_figures(findings, draft, report)
        saving.result()
    before = project.stamp.files
    written = {
        "run_key": model.card.run_key,
        "evidence": findings.state.evidence_digest,
        "files": before | _keep_edits(project.folder, draft, before),
    }
    findings.learned.stamp.model_copy(update=written).write(draft)


def _write_figures(findings: Findings, draft: Path, report: bool) -> None:
    model = findings.model
    findings.fitted.seen.save(draft / SEEN)
    write_predictions(draft / PREDICTIONS, model, findings.paths, findings.scores)
    _write_metrics(draft / METRICS, findings)
    if model.policy.certificate:
        write_json(draft / CERTIFICATE, model.policy.certificate)
    if report:
        page = Report(findings)
        page.write(draft / REPORT)
        if findings.labelled.coverage:
            note_shown(findings.project, findings.measure)
        write_suspects(draft / _SUSPECTS, page.faults)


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
    stamp = {"state": findings.state.digest}
    write_json(path, about | judged | {"measure": measure and measure.model_dump()} | stamp)
