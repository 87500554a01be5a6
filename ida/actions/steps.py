"""A project's one next step, with its reason, as a command that can be pasted."""

from typing import Literal, NamedTuple

from ida.actions.learning import Learned, Learner
from ida.actions.teaching import hidden
from ida.data.wording import quoted
from ida.evidence.accuracy import checks_due
from ida.evidence.advice import (
    ROUND,
    USUAL_ERROR,
    Advice,
    Kind,
    Position,
    advise,
    answers_to_go,
    teaching_yield,
)
from ida.evidence.scoring import NothingToScore
from ida.models.model import Model
from ida.project.project import Project

MOST_QUESTIONS = 2000


class Step(NamedTuple):
    kind: Kind | Literal["learn", "ship"]
    reason: str
    command: str
    answers: int = 0
    max_error: float = 0.0
    to_go: int = 0
    """About how many answers the goal still takes."""

    def __str__(self) -> str:
        return f"{self.reason}: {self.command}"


def next_step(learner: Learner, learned: Learned, model: Model, is_refuted: bool) -> Step:
    project = learner.project
    state = learner.project.state()
    certificate = model.policy.certificate
    if due := state.draw.due:
        step = _step(project, Advice("check", checks_due(due), sum(due.values())))
        return step._replace(to_go=step.answers if certificate else 0)
    if learned.stamp.teaching != state.teaching_digest and not learned.stamp.is_kept:
        reason = "The model has yet to learn the latest answers"
        return Step("learn", reason, project.command("adapt"))
    if certificate and certificate["max_error"] > (state.history.goal or 100):
        certificate = None
    if certificate and set(state.draw.covered) <= set(certificate["covers"]):
        register = project.command("adapt", "--register", "--name", project.name)
        proven = f"At most {certificate['max_error']:g} % error is proven"
        reason = f"{proven} for {quoted(certificate['covers'])}, so it can be shipped"
        return Step("ship", reason, register)
    position = _position(learner, learned)
    if is_refuted and position.teachable:
        reason = "Its proof is refuted, so it has to learn the new images"
        return _step(project, Advice("teach", reason, min(ROUND, position.teachable)))
    advice = advise(position)
    if certificate:
        new = quoted([name for name in state.draw.covered if name not in certificate["covers"]])
        advice = advice._replace(reason=f"The proof does not cover {new} yet. {advice.reason}")
    return _step(project, advice)._replace(to_go=answers_to_go(position, advice))


def _position(learner: Learner, learned: Learned) -> Position:
    state = learner.project.state()
    history = state.history
    images = state.inputs.rows
    unfit = {*history.questions, *history.given, *hidden(state, learner.group, images)}
    teachable = len(images) - sum(image in images for image in unfit)
    max_error = history.wanted_error or USUAL_ERROR
    teaching = teaching_yield(history.guessed_rightly)
    position = Position(
        len(state.training), teachable, state.draw.left, None, max_error, 0, teaching
    )
    try:
        if state.check_sample.classes:
            tally, attempt = learner.prover(learned).outlook(max_error)
            return position._replace(tally=tally, attempt=attempt)
    except NothingToScore:
        pass
    return position


def _step(project: Project, advice: Advice) -> Step:
    count = min(advice.answers, MOST_QUESTIONS)
    max_error = advice.max_error
    words = {
        "teach": ["label", "--count", str(count)],
        "check": ["label", "--count", str(count), "--check"],
        "prove": ["certify", "--max-error", f"{max_error:g}"],
        "allow": ["certify", "--max-error", f"{max_error:g}"],
        "add": ["refresh", "MORE_IMAGES"],
    }[advice.kind]
    return Step(advice.kind, advice.reason, project.command(*words), count, max_error)
