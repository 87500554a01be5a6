"""A correction that a program sends for an image which the service has answered."""

from collections.abc import Sequence
from typing import NamedTuple

from ida.data.classes import class_key, class_name
from ida.errors import DataError
from ida.project.events import Answered
from ida.project.people import checked_labeller
from ida.project.project import Project

LABELLER = "feedback"


class Taken(NamedTuple):
    label: str
    """In the project's spelling."""
    waits: bool
    """Whether it names a new class, and so counts only once a person has accepted that."""


def take_feedback(
    project: Project, digest: str, text: str, served: Sequence[str], labeller: str | None = None
) -> Taken:
    """The image and its label are on disk when this returns. `served` are the model's classes."""
    if not (name := class_name(text)) or not class_key(name).strip():
        raise DataError("The label is empty. Give a class, or 'unknown' for none of them.")
    classes = project.history().classes
    name = next((known for known in served if class_key(known) == class_key(name)), name)
    label = classes.label_of(name)
    waits = label.kind == "class" and name not in served and label.class_id not in classes.accepted
    answer = Answered(
        image=digest,
        label=label,
        name=name,
        via=LABELLER,
        is_proposal=waits,
        labeller=LABELLER if labeller is None else checked_labeller(labeller),
        path=project.home.stored(project.inbox.hold(digest)),
    )
    project.log.add([answer])
    return Taken(project.history().classes.text_of(label) or name, waits)
