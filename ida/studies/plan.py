"""A study expanded into its runs. Planning checks every name and setting, and reads no image."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

from ida.errors import SettingsError
from ida.fitting.settings import RunSettings, checked_together, run_settings
from ida.studies.definition import Experiment, Selection, read_params
from ida.studies.planned_run import PlannedRun
from ida.studies.tasks import DomainLoader, Task, parse_task
from ida.validation import merged, validated
from ida.workspace import Workspace


@dataclass(frozen=True)
class Plan:
    name: str
    description: str
    settings: RunSettings
    runs: tuple[PlannedRun, ...]
    workers: int | None
    workspace: Workspace

    @property
    def tasks(self) -> list[Task]:
        return list(dict.fromkeys(planned.task for planned in self.runs))


def plan_study(
    name: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    workspace: Workspace | None = None,
) -> Plan:
    """The study's settings, then the overrides of `params.yaml`, then those given here."""
    workspace = workspace or Workspace()
    params = read_params(workspace)
    name = name or params.study
    study = params.find(name)
    values = merged(study.settings, params.overrides, overrides or {})
    chosen = {key: values.pop(key) for key in Selection.model_fields if key in values}
    selection = validated(Selection, chosen)
    settings = run_settings(values, also_valid=Selection.model_fields)
    loader = DomainLoader(workspace, study.domains, study.root, settings.skip_unreadable)
    runs: dict[str, PlannedRun] = {}
    for experiment in selection.experiments_of(study):
        for planned in _expand(name, experiment, settings, loader):
            namesake = runs.get(planned.name, planned)
            if (namesake.task, namesake.settings) != (planned.task, planned.settings):
                raise SettingsError(
                    f"Two experiments have a run '{planned.name}', with other data or another "
                    "'about'. Give one of them another name, or a study of its own."
                )
            runs[planned.name] = planned
    if not runs:
        raise SettingsError(
            f"No run of '{name}' has those experiments, tasks and methods together. Name fewer."
        )
    for method in dict.fromkeys(planned.method for planned in runs.values()):
        settings.of_candidates(method)
    return Plan(
        name, study.description, settings, tuple(runs.values()), selection.workers, workspace
    )


def _expand(
    study: str, experiment: Experiment, settings: RunSettings, loader: DomainLoader
) -> Iterator[PlannedRun]:
    of_experiment = {"about": experiment.about, "unknown": experiment.name == "open-set"}
    settings = checked_together(
        settings.model_copy(update={k: v for k, v in of_experiment.items() if v})
    )
    for name, seed in product(experiment.tasks, experiment.seeds):
        task = parse_task(name, seed, experiment.name, experiment.data, loader)
        kinds = ("bound", "embed", "explain") if seed == experiment.seeds[0] else ("bound",)
        analyses = frozenset(kind for kind in kinds if name in getattr(experiment, kind))
        for method in experiment.methods:
            yield PlannedRun(study, experiment.name, task, method, settings, analyses)
