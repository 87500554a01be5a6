"""The files in which a project keeps its model, and all that it says of it."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ida.actions.assessment import Assessment, note_shown
from ida.actions.check import write_suspects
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
from ida.project.loading import TRAINING_INDEX, with_questions
from ida.project.output_folder import locked, replacing
from ida.project.project import Project

METRICS_FORMAT = 1
PREDICTIONS = "predictions.csv"
REPORT = "report.html"
METRICS = "metrics.json"
CERTIFICATE = "certificate.json"
_SUSPECTS = "suspects.csv"
_READABLE = (PREDICTIONS, METRICS, REPORT, _SUSPECTS)
OUTPUTS = ("model", *_READABLE, TRAINING_INDEX, CERTIFICATE)


def save(learner: Learner, fit: Callable[[], Learned], report: bool = True) -> Assessment:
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
        assessment = Assessment(learner, learned)
        if project.certificate and not assessment.model.policy.certificate:
            log.warning("%s", _why_it_ends(assessment))
        with replacing(project.folder) as draft:
            _write(assessment, draft, report)
            project.store()
            # Neither may speak for a model that it does not describe.
            for name in {CERTIFICATE, REPORT} - {file.name for file in draft.iterdir()}:
                (project.folder / name).unlink(missing_ok=True)
    return assessment


def _why_it_ends(assessment: Assessment) -> str:
    if assessment.refutation:
        return "The model's certificate ends."
    is_same = assessment.project.stamp.run_key == assessment.model.card.run_key
    cause = "The proof no longer follows" if is_same else "The model has changed"
    return f"{cause}, so its certificate ends. Run `ida certify` again."


def is_fresh(project: Project) -> bool:
    """Whether the outputs say of the saved model what the project would say of it now."""
    stamp = project.stamp
    state = project.state()
    return (stamp.evidence, stamp.naming) == (state.evidence_digest, state.naming_digest)


def bring_up_to_date(learner: Learner) -> tuple[Model, Assessment | None]:
    """The model in use. Where its outputs were out of date, also the findings that replace them."""
    project = learner.project
    if is_fresh(project) and (saved := project.saved_model):
        return with_questions(saved, project.history()), None
    before = project.stamp
    if is_writable(project.folder):
        assessment = save(learner, learner.in_use)
    else:
        assessment = Assessment(learner, learner.in_use())
    if before.run_key and before.run_key != assessment.model.card.run_key:
        is_renamed = before.naming != project.state().naming_digest
        cause = "its classes have changed" if is_renamed else "other answers train it now"
        log.info("The model was fitted again, as %s.", cause)
    return assessment.model, assessment


def _write(assessment: Assessment, draft: Path, report: bool) -> None:
    project = assessment.project
    model = assessment.model
    if (project.folder / "model").is_dir():
        link_folder(project.folder / "model", draft / "model")
    with ThreadPoolExecutor(1) as beside:
        # Verifying a large backbone takes about as long as the report.
        backbones = project.caches.backbones
        saving = beside.submit(write_model, model, draft / "model", backbones, report)
        _write_figures(assessment, draft, report)
        saving.result()
    before = project.stamp.files
    written = {
        "run_key": model.card.run_key,
        "evidence": assessment.state.evidence_digest,
        "files": before | _keep_edits(project.folder, draft, before),
    }
    assessment.learned.stamp.model_copy(update=written).write(draft)


def _write_figures(assessment: Assessment, draft: Path, report: bool) -> None:
    model = assessment.model
    assessment.fitted.training_index.save(draft / TRAINING_INDEX)
    write_predictions(draft / PREDICTIONS, model, assessment.paths, assessment.scores)
    _write_metrics(draft / METRICS, assessment)
    if model.policy.certificate:
        write_json(draft / CERTIFICATE, model.policy.certificate)
    if report:
        page = Report(assessment)
        page.write(draft / REPORT)
        if assessment.labelled.coverage:
            note_shown(assessment.project, assessment.measure)
        write_suspects(draft / _SUSPECTS, page.faults)


def _keep_edits(folder: Path, draft: Path, before: dict[str, str]) -> dict[str, str]:
    """Return the digests of the draft's readable outputs."""
    written = {name: cached_digest(draft / name) for name in _READABLE if (draft / name).exists()}
    for name in written:
        note_written(draft / name)
    for name in {*written, REPORT}:
        keep_if_edited(folder / name, before.get(name), written.get(name))
    return written


def _write_metrics(path: Path, assessment: Assessment) -> None:
    verdict = assessment.verdict
    measure = assessment.measure
    about = {"format": METRICS_FORMAT, "method": assessment.fitted.method, **assessment.metrics}
    judged = {"verdict": verdict.name, "reasons": verdict.reasons, "warnings": assessment.warnings}
    stamp = {"state": assessment.state.digest}
    write_json(path, about | judged | {"measure": measure and measure.model_dump()} | stamp)
