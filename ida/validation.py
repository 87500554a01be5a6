"""Strict settings, and pydantic's complaints reworded as one message with a fix."""

from collections.abc import Mapping
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, ValidationError, field_validator

from ida.errors import SettingsError, shortened, unknown_name

Model = TypeVar("Model", bound=BaseModel)


class Strict(BaseModel):
    """Frozen, finite, and closed to unknown keys."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
    )

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_truth_as_number(cls, value: Any, info: Any) -> Any:
        if isinstance(value, bool) and cls.model_fields[info.field_name].annotation in (int, float):
            raise ValueError("it should be a number")
        return value


def validated(model: type[Model], values: object, prefix: str = "") -> Model:
    """Build `model`, or raise a SettingsError about the first fault in `values`."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        faults = error.errors()
        # A misspelt key also shows as a missing one; the misspelling is the cause.
        fault = next((f for f in faults if f["type"] == "extra_forbidden"), faults[0])
        raise SettingsError(_reword(model, fault, prefix)) from None


def _reword(model: type[BaseModel], fault: Mapping[str, Any], prefix: str) -> str:
    *parents, last = fault["loc"] or ("",)
    owner = model
    for part in parents:
        if part in owner.model_fields:
            owner = _model_in(owner.model_fields[part].annotation) or owner
    where = prefix + "".join(f"{part}." for part in parents)
    name = f"{where}{last}".rstrip(".")
    if fault["type"] == "extra_forbidden":
        return unknown_name("setting", name, [where + key for key in owner.model_fields])
    if fault["type"] == "literal_error":
        choices = fault["ctx"]["expected"].replace(" or ", ", ").replace("'", "").split(", ")
        return unknown_name(f"value of {name}", str(fault["input"]), choices)
    if fault["type"] == "missing":
        return f"The setting '{name}' is missing. Add it."
    reason = fault["msg"].removeprefix("Value error, ").replace("Input", "it").rstrip(".")
    if fault["type"] == "model_type":
        reason = "it should be lines of 'key: value'"
    return f"The setting '{name}' cannot be {shortened(repr(fault['input']))}: {reason}."


def _model_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)


def merged(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Later layers win, and `a.b` means the key b under a."""
    result: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            head, dot, rest = str(key).partition(".")
            value = {rest: value} if dot else value
            if isinstance(value, Mapping):
                earlier = result.get(head)
                value = merged(earlier if isinstance(earlier, Mapping) else {}, value)
            result[head] = value
    return result
