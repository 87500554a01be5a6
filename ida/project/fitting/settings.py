"""Every setting of a run, as one flat set of keys; a method's own read `ida.margin`."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from ida.encoders.devices import find_device
from ida.encoders.names import Cut, backbone_parts
from ida.errors import SettingsError, unknown_name
from ida.methods.base import MethodSettings
from ida.methods.ida import IdaSettings
from ida.methods.registry import find_method, method_names
from ida.models.network import Bottleneck
from ida.project.fitting.selection import candidate_methods
from ida.training.settings import TrainingSettings
from ida.validation import Strict, validated

HOLDOUT = 0.1
"""The share of the source that a run to be registered keeps back, for the promotion gate."""


def as_list(value: Any) -> Any:
    """Let `a,b` stand for the list [a, b], which a shell would need quoted."""
    return [part.strip() for part in value.split(",")] if isinstance(value, str) else value


Names = Annotated[tuple[str, ...], BeforeValidator(as_list)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]


class RunSettings(TrainingSettings):
    backbone: str = "siglip2"
    """A name, timm:NAME or hf:NAME; several are joined by '+'. Unset beside `weights` or `cut`:
    dinov2-small."""
    weights: str | None = None
    """A local weights file or model folder, in place of the download."""
    cut: Cut | None = None
    """The backbone is frozen and cached up to here. Unset: fc7, or pixels for small-cnn."""
    bottleneck: Bottleneck = "batch-norm"
    """M is Linear, BatchNorm and ReLU, or a plain linear layer."""
    holdout: Annotated[float, Field(ge=0, le=0.5)] = 0.0
    """The share of each source class that is kept out of training, and scored."""
    about: Annotated[str, Field(max_length=300)] | None = None
    """What the images show, such as 'white blood cells under a microscope'."""
    names: str | None = None
    """A table with a class and its description on each row."""
    unknown: bool = False
    """Label unfamiliar images `unknown`, and keep them from steering the adaptation."""
    unknown_threshold: float | None = None
    """The unfamiliarity above which an image is unknown. Unset: chosen from the data."""
    reference: bool = True
    """Ship a sample of vectors with the model, for --unknown, `ida monitor` and adapting it."""
    device: str = "auto"
    """auto, cpu, mps, cuda or cuda:N."""
    skip_unreadable: bool = False
    """Go on without the images that cannot be read."""
    plugins: Names = ()
    """Python files or modules that define methods."""
    by_method: dict[str, dict[str, Any]] = Field(default={}, exclude=True)

    @property
    def from_scratch(self) -> bool:
        return "small-cnn" in backbone_parts(self.backbone) and not self.weights

    @property
    def frozen_to(self) -> Cut:
        return self.cut or ("pixels" if self.backbone == "small-cnn" else "fc7")

    def of_method(self, label: str) -> MethodSettings:
        """A method's settings: its defaults, then the user's, then its variant's."""
        method, variant = find_method(label, self.plugins)
        values = {**self.by_method.get(method.name, {}), **variant}
        settings = validated(method.settings_type, values, prefix=f"{method.name}.")
        settings.check(self.frozen_to)
        return settings

    def of_candidates(self, name: str) -> dict[str, MethodSettings]:
        return {label: self.of_method(label) for label in candidate_methods(name, self.frozen_to)}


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


def run_settings(*layers: Mapping[str, Any], also_valid: Iterable[str] = ()) -> RunSettings:
    values = merged(*layers)
    if values.get("weights") or values.get("cut"):
        # Scripts that set these were written for the backbone that was the default then.
        values.setdefault("backbone", "dinov2-small")
    plugins = validated(RunSettings, {"plugins": values.get("plugins", ())}).plugins
    methods = method_names(plugins)
    by_method = {name: values.pop(name) for name in methods if name in values}
    for name, own in by_method.items():
        validated(find_method(name, plugins)[0].settings_type, own, prefix=f"{name}.")
    shared = [key for key in RunSettings.model_fields if key != "by_method"]
    for key in values.keys() - set(shared):
        if key in IdaSettings.model_fields:
            raise SettingsError(f"Unknown setting '{key}'. Did you mean 'ida.{key}'?")
        raise SettingsError(unknown_name("setting", key, [*shared, *also_valid, *methods]))
    settings = validated(RunSettings, {**values, "by_method": by_method})
    return checked_together(settings)


def checked_together(settings: RunSettings) -> RunSettings:
    find_device(settings.device)
    if len(backbone_parts(settings.backbone)) > 1 and settings.frozen_to != "fc7":
        raise SettingsError("Joined backbones cannot be fine-tuned. Leave 'cut' unset.")
    if settings.unknown and (settings.frozen_to != "fc7" or not settings.reference):
        raise SettingsError(
            "Unknown images are found by a frozen backbone's vectors and the model's reference. "
            "Leave 'cut' and 'reference' unset on a pretrained backbone, or leave out --unknown."
        )
    if settings.from_scratch and settings.frozen_to != "pixels":
        raise SettingsError(
            "small-cnn starts from scratch, so it cannot be frozen or joined. "
            "Use it alone, and leave 'cut' unset."
        )
    return settings


class _Choice(Strict):
    method: str
    seed: Seed


def checked_settings(values: Mapping[str, Any], method: str, seed: int) -> RunSettings:
    """The settings of a single run, refused at once if they cannot serve its method."""
    validated(_Choice, {"method": method, "seed": seed})
    settings = run_settings(
        {k: os.fspath(v) if isinstance(v, Path) else v for k, v in values.items()}
    )
    settings.of_candidates(method)
    return settings
