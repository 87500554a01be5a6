"""`ida certify`: prove an error rate from a project's check answers, and make it the policy."""

from pathlib import Path

from ida.actions.evaluate import read_check_set
from ida.actions.outputs import save, save_if_fitted
from ida.data.domain import Domain
from ida.data.reading import Labels, label_places
from ida.errors import DataError
from ida.evidence import certificate
from ida.evidence.certificate import Certificate, Proof
from ida.files import write_json
from ida.models.model import Model
from ida.models.saved import write_card
from ida.project.destination import locked
from ida.project.project import CERTIFICATE, Project
from ida.workspace import Workspace

_ATTEMPT = "attempt"
_MOST_IMAGES = 5000


def certify(
    folder: str | Path,
    max_error: float,
    *,
    check_set: Labels | None = None,
    root: str | Path | None = None,
) -> Proof:
    """Let the project's model answer as many images as it can with at most `max_error` percent
    wrong, at 95 % confidence. It defers the rest. "Not proven" changes nothing."""
    project, labelled = Project(folder, Workspace()), None
    project.take_in()
    if places := label_places(check_set):
        labelled = read_check_set(places, root, project.classes, project)
    return prove(project, max_error, labelled)


def prove(project: Project, max_error: float, labelled: Domain | None = None) -> Proof:
    labelled = project.check_set() if labelled is None else labelled
    if not labelled.classes:
        count = certificate.fewest_answers(max_error)
        raise DataError(
            f"'{project.folder}' has no check answers for the images that it meets now. Proving "
            f"{max_error:g} % takes at least {count}: ida label {project.where} "
            f"--count {min(count, 2000)} --check"
        )
    model, saved = project.model, project.saved_model
    proof, key = _judged(project, model, labelled, max_error)
    if proof.charged:
        project.answers.note_event(_ATTEMPT, key)
    if proof.certificate:
        if not saved or saved.digest != model.digest:
            save(project, report=False)
        set_certificate(project, model, proof.certificate)
    return proof


def outlook(project: Project, max_error: float) -> tuple[Proof, bool] | None:
    """What `prove` would find, and whether that try has been counted already.

    If it has not, show only what is `possible`: a look at the outcome would be a free try.
    """
    if not (labelled := project.check_set()).classes:
        return None
    proof, key = _judged(project, project.model, labelled, max_error)
    return proof, key in project.answers.events(_ATTEMPT) or not proof.charged


def _judged(
    project: Project, model: Model, labelled: Domain, max_error: float
) -> tuple[Proof, str]:
    """Each other model or error rate that was tried on any of these answers is charged for."""
    first = {answer.digest: answer.time for answer in reversed(project.answers.history())}
    since = min(first.get(sample.digest, 0.0) for sample in labelled.samples if sample.label)
    tried = [key for key, moment in project.answers.events(_ATTEMPT).items() if moment >= since]
    key, caches = f"{model.digest} {max_error:g} {since}", project.material.workspace
    target, measured = project.inputs.target, project.material.measured
    # A sample gives the same thresholds, and spares reading a large target for each try.
    rows = sorted((s.digest, row) for row, s in enumerate(target.samples) if s.digest in measured)
    target = target.take(row for _, row in rows[:_MOST_IMAGES])
    proof = certificate.certify(
        model,
        labelled,
        max_error,
        target_x=model.encode(target, caches),
        attempt=[*tried, key].index(key),
        workspace=caches,
    )
    return proof, key


def set_certificate(project: Project, model: Model, proof: Certificate | None) -> None:
    """Give the saved model this certificate, or end the one that it has."""
    stored = proof and proof.model_dump()
    with locked(project.folder):
        saved = project.saved_model
        if not saved or saved.digest != model.digest:
            raise DataError(f"The model of '{project.folder}' has changed meanwhile. Run it again.")
        changed = saved.with_policy(defer_below=proof and proof.threshold, certificate=stored)
        (project.folder / CERTIFICATE).unlink(missing_ok=True)
        write_card(changed.card, project.folder / "model")
        if stored:
            write_json(project.folder / CERTIFICATE, stored)
    save_if_fitted(project, model)
