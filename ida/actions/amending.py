"""A change of what the project knows, after which its model is not left behind."""

from collections.abc import Sequence

from ida.actions.learning import Learner
from ida.actions.outputs import bring_up_to_date, save
from ida.project.events import Event
from ida.project.history import History
from ida.project.project import Project


def require_usable(project: Project, events: Sequence[Event]) -> None:
    project.inputs_with(History([*project.log.events(), *events]))


def amend(project: Project, events: Sequence[Event]) -> None:
    """Store the events, unless the images could not be used after them."""
    before = project.state().teaching_digest
    require_usable(project, events)
    project.log.add(events)
    learner = Learner(project)
    if project.saved_model and project.state().teaching_digest != before:
        save(learner, learner.latest)
    elif project.saved_model:
        bring_up_to_date(learner)
    project.tell_state()
