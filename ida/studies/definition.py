"""What a study is, and `params.yaml`, which names one and may define more."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PositiveInt, field_validator, model_validator

from ida.errors import SettingsError, unknown_name
from ida.fitting.settings import Names, Seed, as_list
from ida.studies.tasks import task_name
from ida.validation import Strict, validated
from ida.workspace import Workspace
from ida.yaml_text import read_yaml

PARAMS_FORMAT = 1
_BUILT_IN = Path(__file__).parent / "built_in"

ExperimentName = Literal[
    "one-to-one",
    "agnostic",
    "generalization",
    "colored",
    "ablation",
    "label-shift",
    "real-shifts",
    "described",
    "few-labels",
    "wide-gaps",
    "rare-classes",
    "open-set",
]


def _seed_list(value: Any) -> Any:
    if isinstance(value, int):
        raise ValueError(
            f"that could be a count or a seed. Write a list, such as [{value}] or [0, 1]"
        )
    return as_list(value)


Seeds = Annotated[tuple[Seed, ...], BeforeValidator(_seed_list), Field(min_length=1)]
DataSet = Literal["digits", "office31", "office-caltech10", "office-home", "real-shifts", "fish"]


class Section(Strict):
    @model_validator(mode="before")
    @classmethod
    def _empty_means_unset(cls, values: Any) -> Any:
        """A key whose lines are all commented out reads as null."""
        if not isinstance(values, dict):
            return values
        return {k: v for k, v in values.items() if v is not None or k not in cls.model_fields}

    @field_validator("tasks", "bound", "embed", "explain", check_fields=False)
    @classmethod
    def _in_one_spelling(cls, tasks: Names) -> Names:
        return tuple(map(task_name, tasks))


class Experiment(Section):
    name: ExperimentName = "one-to-one"
    data: DataSet | None = None
    """The built-in data set that the tasks' domains are from; unset for the study's own."""
    tasks: Annotated[Names, Field(min_length=1)]
    methods: Annotated[Names, Field(min_length=1)] = ("source", "dann", "ida")
    seeds: Seeds = (0, 1, 2)
    about: str | None = None
    """What these tasks' images show, in place of the study's setting."""
    bound: Names = ()
    """The tasks that get the A-distance and the joint error."""
    embed: Names = ()
    """The tasks that get a t-SNE plot, at the first seed."""
    explain: Names = ()
    """The tasks that get Grad-CAM pictures, at the first seed."""

    @model_validator(mode="after")
    def _analyses_are_of_tasks(self) -> Self:
        for task in (*self.bound, *self.embed, *self.explain):
            if task not in self.tasks:
                raise SettingsError(unknown_name("task to analyse", task, self.tasks))
        return self


class Study(Section):
    description: str = ""
    domains: dict[str, str] = {}
    """The user's domains: a name for each folder, list, table or feature file."""
    root: str | None = None
    """Replaces the foreign prefix of the paths in lists and tables."""
    settings: dict[str, Any] = {}
    experiments: Annotated[tuple[Experiment, ...], Field(min_length=1)]


class Selection(Section):
    """The overrides that concern a study and not its runs."""

    experiments: Annotated[tuple[ExperimentName, ...], BeforeValidator(as_list)] = ()
    tasks: Names = ()
    methods: Names = ()
    seeds: Seeds | None = None
    workers: PositiveInt | None = None

    def experiments_of(self, study: Study) -> Iterator[Experiment]:
        """Those that are chosen, each with the chosen tasks, methods and seeds."""
        all_tasks = {task for experiment in study.experiments for task in experiment.tasks}
        for task in set(self.tasks) - all_tasks:
            raise SettingsError(unknown_name("task", task, all_tasks))
        names = {experiment.name for experiment in study.experiments}
        for name in set(self.experiments) - names:
            raise SettingsError(unknown_name("experiment of this study", name, names))
        for experiment in study.experiments:
            tasks = [task for task in experiment.tasks if task in (self.tasks or all_tasks)]
            methods = self.methods or experiment.methods
            if experiment.name == "ablation":
                # An ablation is its list of variants, so `methods` narrows it and adds nothing.
                methods = tuple(method for method in experiment.methods if method in methods)
            chosen = {"tasks": tasks, "methods": methods, "seeds": self.seeds or experiment.seeds}
            if experiment.name in (self.experiments or names):
                yield experiment.model_copy(update=chosen)


class Params(Section):
    format: int = PARAMS_FORMAT
    study: str = "quickstart"
    overrides: dict[str, Any] = {}
    studies: dict[str, Study] = {}

    @field_validator("format")
    @classmethod
    def _readable(cls, number: int) -> int:
        if number > PARAMS_FORMAT:
            raise ValueError(f"this release reads up to format {PARAMS_FORMAT}. Upgrade ida")
        return number

    @field_validator("overrides")
    @classmethod
    def _given(cls, values: dict[str, Any]) -> dict[str, Any]:
        """`dvc exp run -S` sets only keys that the file has, so it lists some with no value."""
        # For these two, null is a value.
        unset = {"cut": "inherit", "weights": "inherit"}
        if isinstance(ida_values := values.get("ida"), dict):
            values = {
                **values,
                "ida": {k: v for k, v in ida_values.items() if v is not None} or None,
            }
        return {k: v for k, v in values.items() if "." in k or v != unset.get(k)}

    @field_validator("studies")
    @classmethod
    def _well_named(cls, studies: dict[str, Study]) -> dict[str, Study]:
        for name in studies:
            if name in built_in_studies():
                raise SettingsError(f"'{name}' is a built-in study. Give yours another name.")
            if not re.fullmatch(r"\w[\w.-]*", name):
                raise SettingsError(
                    f"The study name '{name}' also names a folder. "
                    "Use letters, digits, '-' and '_'."
                )
        return studies

    def find(self, name: str) -> Study:
        if name in self.studies:
            return self.studies[name]
        if name not in built_in_studies():
            raise SettingsError(unknown_name("study", name, [*built_in_studies(), *self.studies]))
        return validated(Study, read_yaml(_BUILT_IN / f"{name}.yaml"))


def built_in_studies() -> list[str]:
    return sorted(path.stem for path in _BUILT_IN.glob("*.yaml"))


def read_params(workspace: Workspace) -> Params:
    if not workspace.params.exists():
        return Params()
    values = read_yaml(workspace.params)
    try:
        return validated(Params, values or {})
    except SettingsError as error:
        raise SettingsError(f"{workspace.params.name}: {error}") from None
