"""`ida certify`: prove an error rate from a project's check answers, and make it the policy."""

from pathlib import Path

from ida.actions.assessment import Assessment, note_shown
from ida.actions.certify_distilled import certify_distilled
from ida.actions.evaluate import read_check_set
from ida.actions.learning import Learned, Learner
from ida.actions.outputs import bring_up_to_date, save
from ida.actions.steps import MOST_QUESTIONS
from ida.data.domain import Domain
from ida.data.reading import Labels, label_places
from ida.errors import DataError
from ida.evidence.certificate import Proof, fewest_answers
from ida.project.intake import take_in
from ida.project.output_folder import ASIDE, DISTILLATION, writable
from ida.project.project import Project
from ida.workspace import Workspace


def certify(
    folder: str | Path,
    max_error: float,
    *,
    check_set: Labels | None = None,
    root: str | Path | None = None,
) -> Proof:
    """Let the project's model answer as many images as it can with at most `max_error` percent
    wrong, at 95 % confidence. It defers the rest. "Not proven" leaves an earlier proof as it is."""
    if is_distilled(folder):
        return certify_distilled(Path(folder).expanduser(), max_error, check_set, root)
    return certify_project(Learner(Project(folder, Workspace())), max_error, check_set, root)


def is_distilled(folder: str | Path) -> bool:
    folder = Path(folder).expanduser()
    has_a_sign = any((folder / name).is_file() for name in (DISTILLATION, ASIDE))
    return has_a_sign and not Project.exists(folder)


def certify_project(
    learner: Learner, max_error: float, check_set: Labels | None, root: str | Path | None
) -> Proof:
    project = learner.project
    writable(project.folder)
    take_in(project)
    given = None
    if places := label_places(check_set):
        given = read_check_set(places, root, project.state().classes, project)
    _require_answers(project, given or project.state().check_sample, max_error)
    proof = prove(learner, learner.in_use(), max_error, given)
    bring_up_to_date(learner)
    project.tell_state()
    return proof


def _require_answers(project: Project, labelled: Domain, max_error: float) -> None:
    count = fewest_answers(max_error)
    if not labelled.classes:
        ask = project.command("label", "--count", min(count, MOST_QUESTIONS), "--check")
        raise DataError(
            f"'{project.folder}' has no check answers for the images that it meets now. Proving "
            f"{max_error:g} % takes at least {count}: {ask}"
        )


def prove(
    learner: Learner, learned: Learned, max_error: float, given: Domain | None = None
) -> Proof:
    """On the check sample, unless other images are given. A proven model is saved."""
    project = learner.project
    inputs = project.state().inputs
    run_keys = project.stamp.run_key, learned.applied.model.card.run_key
    _require_answers(project, given or project.state().check_sample, max_error)
    proof = learner.prover(learned).attempt(max_error, given)
    project.log.add()
    if not given:
        note_shown(project, Assessment(learner, learned).checked)

    def unchanged() -> Learned:
        if project.state().inputs is not inputs or project.stamp.run_key not in run_keys:
            raise DataError(f"The model of '{project.folder}' has changed meanwhile. Run it again.")
        return learned

    if proof.proven:
        save(learner, unchanged)
    return proof


def outlook(learner: Learner, learned: Learned, max_error: float) -> tuple[Proof, bool] | None:
    """What `prove` would find, and whether that try has been counted already.

    If it has not, show only what is `possible`: a look at the outcome would be a free try.
    """
    project = learner.project
    if not project.state().check_sample.classes:
        return None
    proof, attempt = learner.prover(learned).judge(max_error, is_a_look=True)
    is_counted = any(earlier.claim == attempt.claim for earlier in project.history().attempts)
    return proof, is_counted or not proof.charged
