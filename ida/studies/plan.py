"""A study expanded into its runs. Planning checks every name and setting, and reads no image."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ida.data.domain import Domain
from ida.errors import SettingsError, unknown_name
from ida.project.fitting.record import RunFolder
from ida.project.fitting.run import Run
from ida.project.fitting.settings import RunSettings, checked_together, merged, run_settings
from ida.project.fitting.tracked import running
from ida.studies.definition import Experiment, Selection, Study, read_params
from ida.studies.few_labels import asked_labels
from ida.studies.result import Result, stored
from ida.studies.tasks import DomainLoader, Task, parse_task, task_name
from ida.tracking.entries import Entry
from ida.validation import validated
from ida.workspace import Workspace


@dataclass(frozen=True)
class PlannedRun:
    """Pickled, it takes its domains along, so a worker neither reads nor hashes them again."""

    study: str
    experiment: str
    task: Task
    method: str
    seed: int
    settings: RunSettings
    analyses: frozenset[str] = frozenset()
    """Any of `bound`, `embed` and `explain`."""

    @property
    def name(self) -> str:
        return f"{self.experiment} {self.task.name} {self.method} seed {self.seed}"

    @cached_property
    def domains(self) -> tuple[Domain, Domain]:
        return self.task.domains(self.seed)

    @cached_property
    def unseen(self) -> Domain | None:
        return self.task.unseen_domain() if self.task.unseen else None

    @property
    def target(self) -> Domain:
        """With its labels, which go to evaluation alone."""
        return self.domains[1]

    @cached_property
    def run(self) -> Run:
        source, target = self.domains[0], self.target.unlabelled()
        workspace = self.task.loader.workspace
        run = Run(source, target, self.method, self.seed, self.settings, workspace)
        count, at_random = self.task.labels
        return run.with_labels(asked_labels(run, self.target, count, at_random)) if count else run

    @property
    def folder(self) -> RunFolder:
        return RunFolder.of(self.run)

    def result(self) -> Result:
        """For those who only read: it never trains."""
        return Result(self.run, self.target)

    @property
    def entry(self) -> Entry:
        """The run's place in MLflow. Two studies that share a run each list it."""
        identity = [self.run.key, self.method, self.target.digest, self.task.name]
        return Entry(self.run.workspace, self.study, identity)

    def is_done(self) -> bool:
        return self.folder.record() is not None and self.entry.is_finished()

    def metrics(self, result: Result) -> dict[str, float | None]:
        unseen = {"unseen_accuracy": result.accuracy_on(self.unseen)} if self.unseen else {}
        return result.metrics | unseen

    def execute(self, tags: Mapping[str, str] | None = None) -> Result:
        """Fit the run unless its key is finished, score it, and track it."""
        run, entry, tags = self.run, self.entry, {"experiment": self.experiment, **(tags or {})}
        with entry.lock():
            if entry.is_finished():
                entry.log_metrics(self.metrics(result := stored(run, self.target)))
                entry.add_tags(tags)  # a run keeps its link to the flow that trained it
                return result
            tags["reused"] = str(self.folder.record() is not None).lower()
            with running(entry, run, self.task.name, tags) as losses:
                result = stored(run, self.target, lambda history: losses.log(history.losses))
                losses.log(result.record.history.losses, now=True)
                entry.log_metrics({**self.metrics(result), "seconds": result.record.seconds})
                entry.add_tags({"chosen": result.method} if result.record.chosen else {})
                entry.log_folder(self.folder.model, "model")
            return result

    def __getstate__(self) -> dict[str, Any]:
        # The run itself is made anew, as it resolves its settings for the device that it finds.
        state = {name: value for name, value in vars(self).items() if name != "run"}
        return {**state, "domains": self.domains, "unseen": self.unseen}


@dataclass(frozen=True)
class Plan:
    name: str
    description: str
    settings: RunSettings
    runs: tuple[PlannedRun, ...]
    workers: int | None
    workspace: Workspace

    @property
    def seeded_tasks(self) -> list[tuple[Task, int]]:
        return list(dict.fromkeys((planned.task, planned.seed) for planned in self.runs))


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
    _check_selection(selection, study)
    runs = {
        planned.name: planned
        for experiment in study.experiments
        if experiment.name in (selection.experiments or [experiment.name])
        for planned in _expand(name, study, experiment, selection, settings, loader)
    }
    if not runs:
        raise SettingsError(
            f"No run of '{name}' has those experiments, tasks and methods together. Name fewer."
        )
    for method in dict.fromkeys(planned.method for planned in runs.values()):
        settings.of_candidates(method)
    return Plan(
        name, study.description, settings, tuple(runs.values()), selection.workers, workspace
    )


def _check_selection(selection: Selection, study: Study) -> None:
    tasks = {task_name(task) for experiment in study.experiments for task in experiment.tasks}
    for task in map(task_name, selection.tasks):
        if task not in tasks:
            raise SettingsError(unknown_name("task", task, tasks))
    names = {experiment.name for experiment in study.experiments}
    for name in selection.experiments:
        if name not in names:
            raise SettingsError(unknown_name("experiment of this study", name, names))


def _expand(
    name: str,
    study: Study,
    experiment: Experiment,
    selection: Selection,
    settings: RunSettings,
    loader: DomainLoader,
) -> Iterator[PlannedRun]:
    methods = selection.methods or experiment.methods
    if experiment.name == "ablation":
        # An ablation is its list of variants, so `methods` narrows it and adds nothing.
        methods = tuple(method for method in experiment.methods if method in methods)
    own = {"about": experiment.about, "unknown": experiment.name == "open-set"}
    settings = checked_together(settings.model_copy(update={k: v for k, v in own.items() if v}))
    seeds, wanted = selection.seeds or experiment.seeds, set(map(task_name, selection.tasks))
    tasks = [parse_task(text, experiment, study, loader) for text in experiment.tasks]
    asked = {
        kind: set(map(task_name, getattr(experiment, kind)))
        for kind in ("bound", "embed", "explain")
    }
    for stray in set().union(*asked.values()) - {task.name for task in tasks}:
        raise SettingsError(unknown_name("task to analyse", stray, [task.name for task in tasks]))
    for task in (task for task in tasks if task.name in (wanted or [task.name])):
        for seed in seeds:
            kinds = asked if seed == seeds[0] else ["bound"]
            analyses = frozenset(kind for kind in kinds if task.name in asked[kind])
            for method in methods:
                yield PlannedRun(name, experiment.name, task, method, seed, settings, analyses)
