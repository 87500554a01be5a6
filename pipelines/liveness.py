"""A killed flow run stays "Running" in Prefect. A file lock tells whether its process lives."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import UUID

from filelock import FileLock, Timeout
from prefect import get_client, runtime
from prefect.client.schemas.filters import FlowFilter, FlowRunFilter, TaskRunFilter
from prefect.exceptions import ObjectNotFound
from prefect.states import Cancelled, Crashed

from ida.workspace import Workspace

_UNDER_WAY = {"state": {"type": {"any_": ["PENDING", "RUNNING", "CANCELLING"]}}}
_CUT_SHORT = {"state": {"type": {"any_": ["PENDING", "RUNNING", "CANCELLING", "CRASHED"]}}}
_CANCELLED = "It was cancelled. Start the flow again to go on from where it was."
_DIED = "Its process died. Start the flow again: it goes on from where it was."


@contextmanager
def alive(workspace: Workspace) -> Iterator[None]:
    """Leaves its marker behind unless the flow returns, so that its tasks get closed too."""
    marker = _markers(workspace) / f"{runtime.flow_run.id}.started"
    marker.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(marker.with_suffix(".lock")):
        marker.touch()
        yield
        marker.unlink(missing_ok=True)
    marker.with_suffix(".lock").unlink(missing_ok=True)


def crash_dead_flow_runs(workspace: Workspace, runner_is_up: bool = True) -> None:
    """With no runner up, that includes those that died before they could leave a marker."""
    suspects = {UUID(marker.stem) for marker in _markers(workspace).glob("*.started")}
    if not runner_is_up:
        with get_client(sync_client=True) as client:
            under_way = client.read_flow_runs(
                flow_filter=FlowFilter.model_validate({"name": {"any_": ["ida"]}}),
                flow_run_filter=FlowRunFilter.model_validate(_UNDER_WAY),
            )
        suspects |= {flow_run.id for flow_run in under_way}
    for suspect in suspects:
        marker = _markers(workspace) / f"{suspect}.started"
        with suppress(Timeout):
            with FileLock(marker.with_suffix(".lock"), blocking=False):
                if marker.exists() or not runner_is_up:
                    _close(suspect)
                marker.unlink(missing_ok=True)
            marker.with_suffix(".lock").unlink(missing_ok=True)


def crash_task_run(task_run_id: UUID, reason: str) -> None:
    with get_client(sync_client=True) as client, suppress(ObjectNotFound):
        client.read_task_run(task_run_id)
        client.set_task_run_state(task_run_id, Crashed(message=reason), force=True)


def _close(flow_run_id: UUID) -> None:
    """A run that someone cancelled has died too, but it has not crashed, nor have its tasks."""
    with get_client(sync_client=True) as client, suppress(ObjectNotFound):
        state = client.read_flow_run(flow_run_id).state
        cancelled = state is not None and (state.is_cancelling() or state.is_cancelled())
        ending, message = (Cancelled, _CANCELLED) if cancelled else (Crashed, _DIED)
        if not (state and state.is_final()):
            client.set_flow_run_state(flow_run_id, ending(message=message), force=True)
        for task_run in client.read_task_runs(
            flow_run_filter=FlowRunFilter.model_validate({"id": {"any_": [flow_run_id]}}),
            task_run_filter=TaskRunFilter.model_validate(_CUT_SHORT if cancelled else _UNDER_WAY),
        ):
            client.set_task_run_state(task_run.id, ending(message=message), force=True)


def _markers(workspace: Workspace) -> Path:
    return workspace.root / ".prefect" / "running"
