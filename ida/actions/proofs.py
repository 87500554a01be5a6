"""A certificate is derived: from the attempts in the log, and from the answers as they stand."""

from ida.data.domain import Domain, short_id
from ida.evidence import certificate
from ida.evidence.certificate import Proof
from ida.evidence.scoring import NothingToScore
from ida.models.model import Model
from ida.project.events import Attempted
from ida.project.project import Project
from ida.project.stamp import Stamp
from ida.project.state import State

_MOST_IMAGES = 5000


def judge(
    project: Project, model: Model, stamp: Stamp, max_error: float, labelled: Domain
) -> tuple[Proof, Attempted]:
    """Each other claim that has failed on these answers is charged for. Nothing is stored."""
    state = project.state()
    history, coverage = state.history, labelled.coverage
    drawn = state.draw.sample if coverage else []
    times = (history.given[image][0].time for image in drawn if image in history.standing)
    since = min(times, default=0.0)
    claim = f"{model.digest} {max_error:g} {since if coverage else labelled.digest}"
    failed = (a.claim for a in history.attempts if not a.certificate and a.time >= since)
    covers = coverage.batches if coverage else tuple(state.inputs.images)
    proof = certificate.certify(
        model,
        labelled,
        max_error,
        target_x=model.encode(_some_of(state, covers), project.caches),
        attempt=list(dict.fromkeys([*failed, claim])).index(claim),
        workspace=project.caches,
    )
    if proof.certificate:
        proof.certificate.covers = list(covers)
    attempt = Attempted(
        claim=claim,
        certificate=proof.certificate and proof.certificate.model_dump(),
        batches=stamp.basis.batches if stamp.basis else (),
        inputs=stamp.inputs,
        # Only a proof rests on its answers.
        sample={short_id(i): history.label_of(i) for i in drawn} if proof.certificate else {},
    )
    return proof, attempt


def _some_of(state: State, batches: tuple[str, ...]) -> Domain:
    """A sample gives the same thresholds, and spares reading a large target for each try."""
    samples = zip(state.inputs.target.samples, state.inputs.batches, strict=True)
    rows = sorted((s.digest, row) for row, (s, batch) in enumerate(samples) if batch in batches)
    return state.inputs.target.take(row for _, row in rows[:_MOST_IMAGES])


def is_logged(project: Project, attempt: Attempted) -> bool:
    """A proof counts as logged only while no other has come after it."""
    attempts = project.history().attempts
    if attempt.certificate:
        attempts = [earlier for earlier in attempts if earlier.certificate][-1:]
    own = attempt.model_dump(exclude={"id", "time", "labeller"})
    return any(a.model_dump(include=set(own)) == own for a in attempts)


def with_certificate(project: Project, model: Model, stamp: Stamp) -> Model:
    """The model under the latest proof that was made for it, or for one of the same inputs.

    That proof is judged again if the model, an answer that it used, or its batches have changed.
    """
    plain = model.with_policy(defer_below=None, certificate=None)
    proofs = [(a, a.certificate) for a in project.history().attempts if a.certificate]
    if not proofs:
        return plain
    digest, inputs = model.digest, stamp.inputs
    own = [(a, c) for a, c in proofs if c["model"] == digest or (inputs and a.inputs == inputs)]
    if not own:
        return plain
    max_error = own[-1][1]["max_error"]
    for attempt, proven in reversed(own):
        is_same = (proven["model"], proven["max_error"]) == (digest, max_error)
        if is_same and holds(project.state(), attempt):
            if inputs and stamp.basis and not any(a.inputs == inputs for a, _ in own):
                # With these, it is found again in a clone, and after a new batch.
                fitted_to = {"id": "", "time": 0, "inputs": inputs, "batches": stamp.basis.batches}
                project.log.hold([attempt.model_copy(update=fitted_to)])
            return model.with_policy(defer_below=proven["threshold"], certificate=proven)
    return _judged_again(project, plain, stamp, max_error)


def holds(state: State, attempt: Attempted) -> bool:
    """A proof for several batches together says nothing of those that are left when one goes."""
    covers = attempt.certificate["covers"] if attempt.certificate else ()
    return set(covers) <= set(state.inputs.images) and state.history.still_stands(attempt)


def _judged_again(project: Project, model: Model, stamp: Stamp, max_error: float) -> Model:
    if not (sample := project.state().check_sample).classes:
        return model
    try:
        proof, attempt = judge(project, model, stamp, max_error, sample)
    except NothingToScore:
        return model
    if proof.charged and not is_logged(project, attempt):
        project.log.hold([attempt])
    if not proof.certificate:
        return model
    threshold = proof.certificate.threshold
    return model.with_policy(defer_below=threshold, certificate=attempt.certificate)


def unproven(state: State, model: Model) -> list[str]:
    """The batches that the model's certificate does not speak for."""
    covers = (model.policy.certificate or {}).get("covers")
    return [name for name in state.inputs.images if name not in covers] if covers else []
