"""Teach and Check: each person's questions, their answers, and taking one back."""

import secrets
from collections import ChainMap
from collections.abc import Collection, Mapping, Sequence
from pathlib import PurePath
from typing import Any, Literal, NamedTuple

from ida.actions.teaching import answer_of, ask_checks, retraction
from ida.data.domain import Sample
from ida.errors import DataError
from ida.evidence.advice import teaching_yield
from ida.project.events import SKIP, Answered, Event, Origin, Retracted
from ida.project.history import History
from ida.project.people import labeller_key
from ida.project.project import Project
from ida.project.state import Role, State
from ida.web.app.session import AHEAD, Session
from ida.web.app.view import named

Json = dict[str, Any]
Screen = Literal["teach", "check", "browse", "review"]

_HANDS = {"train": 4, "check": 2}
"""How many questions each of several people holds."""
_CHECKS_AHEAD = 4
_EARLIER_ANSWERS = 300
_OVERLAP = 20
"""Of so many questions in Teach, one is an image that a colleague has answered."""


class Refused(DataError):
    """Its message names no path, so a guest may read it."""


class Person(NamedTuple):
    name: str
    is_guest: bool = False


def own_answers(history: History, person: Person) -> dict[str, Answered]:
    """The person's latest for each image, the earliest first."""
    key = labeller_key(person.name)
    mine = (
        (i, a)
        for i, given in history.given.items()
        for a in given
        if labeller_key(a.labeller) == key
    )
    return dict(sorted(mine, key=lambda pair: pair[1].time))


def questions(session: Session, person: Person, role: Role) -> Json:
    deal = _checks if role == "check" else _teaching
    hand = session.desk.deal(person.name, role, lambda *held: deal(session, person, *held))
    now = session.project.state()
    mine = own_answers(now.history, person)
    earlier = sorted((i for i in mine if now.role(i) == role), key=lambda image: mine[image].time)
    # An image that is no longer asked about may still be on the person's screen.
    answered = [
        _item(session, person, image, role) | {"answer": now.text_of(mine[image].label)}
        for image in earlier[-_EARLIER_ANSWERS:]
    ]
    upcoming = [
        _item(session, person, image, role) | _guesses(session, image, role) for image in hand
    ]
    screen = "check" if role == "check" else "teach"
    return {
        "revision": len(now.history.events),
        "answered": answered,
        "upcoming": upcoming,
        "count": sum(mine[image].label != SKIP for image in earlier),
        "undoable": any(answer.via == _via(screen) for answer in mine.values()),
        "yield": teaching_yield(now.history.guessed_rightly)._asdict(),
    }


def _is_alone(session: Session, person: Person, role: Role) -> bool:
    return session.desk.hands(role).keys() <= {person.name}


def _checks(
    session: Session, person: Person, held: Sequence[str], taken: Collection[str]
) -> list[str]:
    """In the order of the draw, so that the sample has as few gaps as can be."""
    size = _CHECKS_AHEAD if _is_alone(session, person, "check") else _HANDS["check"]
    project = session.project
    given = session.project.history().given
    open_elsewhere = sum(image not in given for image in taken)
    drawn = ask_checks(project, session.learner.group, size + open_elsewhere, for_a_table=False)
    # What the person holds gives way to the checks of a new batch, which come first.
    kept = [image for image in held if image in drawn]
    others = [image for image in drawn if image not in taken and image not in kept]
    return [*kept, *others][:size]


def _teaching(
    session: Session, person: Person, held: Sequence[str], taken: Collection[str]
) -> list[str]:
    history = session.project.history()
    is_alone = _is_alone(session, person, "train")
    mine = own_answers(history, person)
    known = ChainMap[str, Any](session.view.rows, session.waiting)
    fresh = [
        i for i in (*session.waiting, *session.queue) if i not in history.given and i not in taken
    ]
    hand = [image for image in held if image not in mine and image in known]
    if is_alone:
        # Nobody else could get the others, so they make way for what the latest fit would ask.
        return _shown(session, [*(i for i in hand[:1] if i not in history.given), *fresh], known)[
            :AHEAD
        ]
    if len(hand) < _HANDS["train"] and not any(image in history.given for image in hand):
        hand += _overlap(session.project.state(), mine, taken)
    hand = _shown(session, [*hand, *fresh], known)[: max(_HANDS["train"], len(hand))]
    if len(hand) < _HANDS["train"]:
        session.want_questions()
    return hand


def _shown(session: Session, images: Sequence[str], known: Collection[str]) -> list[str]:
    hidden = session.hidden(images)
    return [image for image in dict.fromkeys(images) if image in known and image not in hidden]


def _overlap(now: State, mine: Mapping[str, Answered], taken: Collection[str]) -> list[str]:
    """One image that a single colleague has taught, if the person's share of such is due."""
    history = now.history
    rows = now.inputs.rows
    taught = [image for image, answer in mine.items() if answer.origin == "teach"]
    seconds = sum(history.given[image][0].labeller != mine[image].labeller for image in taught)
    if (len(taught) + _OVERLAP // 2) // _OVERLAP <= seconds:
        return []
    singles = (
        i for i, given in history.given.items() if len(given) == 1 and given[0].origin == "teach"
    )
    others = (
        i
        for i in singles
        if i in history.settled and i in rows and i not in mine and i not in taken
    )
    return sorted(others)[:1]


def _item(session: Session, person: Person, image: str, role: Role) -> Json:
    """A path often names the class. A row of features has nothing else to be known by."""
    sample = session.sample(image) or Sample("", image)
    if session.project.state().inputs.target.vectors is not None:
        row = f"row {sample.path.rpartition('#')[2]}"
        return {"id": image, "name": row if person.is_guest else PurePath(sample.path).name}
    is_blind = role == "check" or person.is_guest or image in session.waiting
    return {"id": image, "name": ""} if is_blind else named(sample)


def _guesses(session: Session, image: str, role: Role) -> Json:
    if role == "check":
        return {}
    if guesses := session.waiting.get(image):
        return {"guesses": guesses, "note": "The served model passed this one on"}
    view = session.view
    # The model has learned a colleague's answer, and its guess would give that away.
    if image not in view.rows or image in session.project.history().given:
        return {}
    return {"guesses": view.item(view.rows[image])["guesses"]}


def may_see(session: Session, person: Person, image: str) -> bool:
    """A guest sees and answers only the images that were put before them."""
    if not person.is_guest or session.desk.was_offered(person.name, image):
        return True
    given = session.project.history().given.get(image, ())
    return any(labeller_key(answer.labeller) == labeller_key(person.name) for answer in given)


def answer(
    session: Session,
    person: Person,
    screen: Screen,
    labels: Mapping[str, str | None],
    retracted: Sequence[str] = (),
) -> int:
    """They are on disk when this returns the revision.

    In Teach and Check, an answer is one person's word. Elsewhere it settles its image.
    """
    project = session.project
    images = [*labels, *retracted]
    _require_folder(session)
    if not all(session.sample(image) and may_see(session, person, image) for image in images):
        raise Refused("That image is no longer part of this project. Reload the page.")
    # An answer that was given in sight of the model's guess must not measure it.
    aside = session.hidden(images)
    misplaced = {i for i in images if screen != "review" and (i in aside) != (screen == "check")}
    if any(labels.get(image, "retracted") is not None for image in misplaced):
        use = "taught the model" if screen == "check" else "been set aside for Check"
        raise Refused(f"That image, or a copy of it, has {use} meanwhile. Skip it.")
    # Answers that were given together share the start of their ids, and are undone together.
    together = secrets.token_hex(8)
    events = list[Event]()
    for number, image in enumerate(image for image in labels if image not in misplaced):
        given = _answered(session, person, screen, image, labels[image], image in aside)
        events.append(given.model_copy(update={"id": f"{together}-{number}"}))
    events += [retraction(project, image) for image in retracted]
    return session.record(events, replaces=not person.is_guest and not aside.issuperset(images))


def _answered(
    session: Session, person: Person, screen: Screen, image: str, text: str | None, is_check: bool
) -> Answered:
    origin: Origin = "check" if is_check else "teach" if screen == "teach" else "volunteered"
    classes = session.project.history().classes
    given = answer_of(session.project, image, text, origin, _via(screen))
    is_new = given.label.kind == "class" and given.label.class_id not in classes.accepted
    guesses = _guesses(session, image, "train").get("guesses") if screen == "teach" else None
    return given.model_copy(
        update={
            "labeller": person.name,
            "is_review": screen in ("browse", "review"),
            "is_proposal": person.is_guest and is_new,
            "guess": classes.label_of(guesses[0][0]) if guesses else None,
        }
    )


def undo(session: Session, person: Person, screen: Screen) -> Json:
    """Take back the person's latest answer on that screen. What it had replaced counts again."""
    _require_folder(session)
    now = session.project.state()
    key = labeller_key(person.name)
    given = (answer for of_image in now.history.given.values() for answer in of_image)
    of_image = [a for a in given if a.via == _via(screen) and labeller_key(a.labeller) == key]
    if not of_image:
        raise Refused("There is no answer of yours left to undo here.")
    latest = max(of_image, key=lambda answer: answer.time).id.partition("-")[0]
    undone = [answer for answer in of_image if answer.id.partition("-")[0] == latest]
    events = [Retracted(image=one.image, answer=one.id, labeller=person.name) for one in undone]
    teaches = any(now.role(one.image) == "train" for one in undone)
    image = now.history.id_of(undone[0].image)
    role = now.role(undone[0].image)
    if screen in ("teach", "check"):
        # It is open again, and must not go to a colleague first.
        session.desk.put_first(person.name, role, image)
    revision = session.record(events, replaces=teaches and not person.is_guest)
    item = _item(session, person, image, role) | _guesses(session, image, role)
    if before := own_answers(session.project.history(), person).get(image):
        item["answer"] = now.text_of(before.label)
    return {"revision": revision, "count": len(undone), "item": item}


def _via(screen: str) -> str:
    return f"app: {screen}"


def _require_folder(session: Session) -> None:
    if not Project.exists(session.folder):
        raise Refused("The project's folder has gone. Start the app again on its new place.")
