"""Review: which answers are wrong, who gave them, and the classes."""

from collections import Counter
from itertools import permutations

from pydantic import BaseModel

from ida.actions.answers import withdrawal
from ida.actions.classes import class_changes, class_rows
from ida.actions.suspects import PROBABLY, Suspect, suspects_of
from ida.data.domain import Sample
from ida.errors import SettingsError
from ida.project.events import SKIP
from ida.project.invitations import Invitations
from ida.project.people import labeller_key
from ida.project.state import State
from ida.web.access import TOKEN
from ida.web.app.asking import Json
from ida.web.app.session import Session
from ida.web.app.view import named

_MOST_SHOWN = 120
_WORTH_A_LOOK = 0.1
"""The least chance of being wrong. The model contradicts many of its own hard questions."""


class ClassChange(BaseModel):
    add: list[str] = []
    rename: dict[str, str] = {}
    drop: list[str] = []


def review(session: Session) -> Json:
    with session.current() as learned:
        now = session.project.state()
        contradicted = suspects_of(learned.fitted, now)
    suspects = [one for one in contradicted if one.chance_wrong >= _WORTH_A_LOOK]

    def item(image: str) -> Json:
        # A path often names the class, and a check is blind.
        sample = session.sample(image) or Sample("", image)
        is_blind = now.role(image) == "check" and now.inputs.target.vectors is None
        return {"id": image, "name": ""} if is_blind else named(sample)

    conflicts = [
        item(image) | {"said": [(one.labeller, now.text_of(one.label)) for one in answers]}
        for image, answers in list(now.history.conflicts.items())[:_MOST_SHOWN]
    ]
    doubted = [
        item(one.id)
        | {
            "said": [(one.labeller, one.label)],
            "likelier": one.likelier,
            "chance": one.chance_wrong,
        }
        for one in suspects[:_MOST_SHOWN]
    ]
    return {
        "conflicts": {"items": conflicts, "total": len(now.history.conflicts)},
        "suspects": {"items": doubted, "total": len(suspects)},
        "labellers": _labellers(now, suspects, session.invitations),
        "invites": session.invitations is not None,
        "classes": [
            row._asdict() | {"kept": row.name not in now.only_in_answers} for row in class_rows(now)
        ],
        "proposals": list(now.history.proposals.items()),
        "dropped": sorted(now.dropped),
    }


def _labellers(now: State, suspects: list[Suspect], invitations: Invitations | None) -> list[Json]:
    """Agreement is counted between first answers that were given without sight of each other."""
    compared = Counter[str]()
    agreed = Counter[str]()
    for given in now.history.given.values():
        blind = [answer for answer in given if not answer.is_review and answer.label != SKIP]
        firsts = {labeller_key(a.labeller): now.text_of(a.label) for a in reversed(blind)}
        for one, other in permutations(firsts, 2):
            compared[one] += 1
            agreed[one] += firsts[one] == firsts[other]
    wrong = Counter(labeller_key(one.labeller) for one in suspects if one.chance_wrong > PROBABLY)
    guests = invitations.guests() if invitations else {}
    links = {labeller_key(name): f"/?{TOKEN}={secret}" for name, secret in guests.items()}
    counts = {labeller_key(name): count for name, count in now.history.labellers.items()}
    names = {labeller_key(name): name for name in (*now.history.labellers, *guests)}
    return [
        {
            "name": name,
            "answers": counts.get(key, 0),
            "compared": compared[key],
            "agreed": agreed[key],
            "wrong": wrong[key],
            "link": links.get(key),
        }
        for key, name in sorted(names.items())
    ]


def change_classes(session: Session, asked: ClassChange) -> list[str]:
    """Return what was done."""
    events, done = class_changes(session.project.state(), asked.add, asked.rename, asked.drop)
    session.amend(events)
    return done


def withdraw(session: Session, name: str) -> None:
    session.amend([withdrawal(session.project.history(), name)])


def invitations_of(session: Session) -> Invitations:
    if not session.invitations:
        raise SettingsError("This app was started for one person, so it has no links.")
    return session.invitations
