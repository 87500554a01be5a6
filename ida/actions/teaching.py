"""Putting images before a person, and storing what the person says."""

import os
from collections.abc import Iterable, Mapping
from itertools import groupby

import numpy as np

from ida.data.domain import short_id
from ida.evidence.draw import Group
from ida.fitting.fitted import Fitted, Progress
from ida.project.events import SKIP, Answered, Asked, Event, Origin, Retracted, StandsFor
from ida.project.people import labeller_key
from ida.project.project import Project
from ida.project.state import State


def hidden(state: State, group: Group, images: Iterable[str]) -> set[str]:
    """Those of `images` that are kept for checking, or are near-duplicates of such."""
    history = state.history
    asked = (image for image, question in history.questions.items() if question.purpose == "check")
    aside = {*state.draw.set_aside, *asked}
    groups = set(map(group, aside))
    taught = history.chosen - aside
    return {image for image in images if group(image) in groups and image not in taught}


def most_useful(
    fitted: Fitted,
    state: State,
    group: Group,
    done: set[str],
    count: int,
    seed: int = 0,
    progress: Progress = None,
) -> list[str]:
    """A near-duplicate would get the same answer, and so comes only when nothing else is left."""
    digests = [sample.digest for sample in fitted.run.target.samples]
    aside = hidden(state, group, digests)
    taken = set(map(group, done))
    asked = np.array([digest in done and digest not in aside for digest in digests])
    fresh, repeats = np.zeros((2, len(digests)), bool)
    for digest, copies in groupby(fitted.run.target_order, key=digests.__getitem__):
        if digest not in aside and digest not in done:
            its_group = group(digest)
            kind = repeats if its_group in taken else fresh
            kind[max(copies)] = True
            if its_group != digest:  # else it has no near-duplicate
                taken.add(its_group)
    rows = fitted.questions(count, fresh, asked, seed, progress)
    if len(rows) < count and repeats.any():
        asked[rows] = True
        rows += fitted.questions(count - len(rows), repeats, asked, seed)
    return [digests[row] for row in rows]


def ask_checks(project: Project, group: Group, count: int, for_a_table: bool) -> list[str]:
    """The next images of the draw. A table offers its gaps again, and notes every row's path."""
    state = project.state()
    upcoming = state.draw.next(count, group, again=for_a_table)
    new = [image for image in upcoming.images if for_a_table or image not in state.draw.questions]
    events: list[Event] = [question(project, state, image, "check") for image in new]
    for image, others in upcoming.stand_ins.items():
        events.append(StandsFor(image=image, others=list(map(short_id, others))))
    if events:
        project.log.add(events)
    return upcoming.images


def question(project: Project, state: State, image: str, purpose: str) -> Asked:
    sample = state.inputs.target.samples[state.inputs.rows[image]]
    return Asked(
        image=image,
        purpose="check" if purpose == "check" else "teach",
        path=project.home.stored(sample.path),
        written="" if os.path.isabs(sample.path) else sample.path,
        batch=state.batch_of(image),
        pixels=project.pixels_of(sample.file_digest),
    )


def review(
    project: Project,
    labels: Mapping[str, str | None],
    origin: Origin = "volunteered",
    via: str = "",
) -> None:
    """Store the user's word on these images, in the place of all earlier answers.

    None is a skip, and `unknown` is "none of these". They are on disk when this returns.
    """
    answers = (answer_of(project, image, text, origin, via) for image, text in labels.items())
    events: list[Event] = [answer.model_copy(update={"is_review": True}) for answer in answers]
    project.log.add(events)


def answer_of(project: Project, image: str, text: str | None, origin: Origin, via: str) -> Answered:
    state = project.state()
    path = state.path_of(image) or (
        outside.samples[0].path if (outside := state.find(image)) else None
    )
    return Answered(
        image=image,
        label=state.history.classes.label_of(text) if text else SKIP,
        name=text or "",
        origin=origin,
        via=via,
        path=project.home.stored(path or project.inbox.hold(image)),
        pixels=project.pixels_of(image),
    )


def retraction(project: Project, image: str) -> Retracted:
    """Of the user's own answers, which brings back what they had overruled. Else of everyone's."""
    given = project.history().given.get(image, ())
    user = labeller_key(project.log.user)
    return Retracted(image=image, of_everyone=all(labeller_key(a.labeller) != user for a in given))
