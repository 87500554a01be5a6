"""Every setting of a run, as one flat set of keys; a method's own read `ida.margin`."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import BeforeValidator, Field

from ida.console import log
from ida.encoders.devices import find_device
from ida.encoders.encoder import Encoder
from ida.encoders.names import FROZEN, Cut, backbone_parts
from ida.errors import SettingsError, unknown_name
from ida.fitting.fitters import DefaultFitter, Fitter, TrainedFitter
from ida.fitting.selection import AUTO, CANDIDATES
from ida.models.network import Bottleneck
from ida.training.settings import TrainingSettings
from ida.validation import Strict, merged, validated

if TYPE_CHECKING:
    from ida.methods.base import MethodSettings

HOLDOUT = 0.1
"""The share of the source that a run to be registered keeps back, for the promotion check."""


def as_list(value: Any) -> Any:
    """Let `a,b` stand for the list [a, b], which a shell would need quoted."""
    return [part.strip() for part in value.split(",")] if isinstance(value, str) else value


Names = Annotated[tuple[str, ...], BeforeValidator(as_list)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]


class RunSettings(TrainingSettings):
    backbone: str = "siglip2"
    """A name, timm:NAME or hf:NAME; several are joined by '+'."""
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
    thorough: bool = False
    """Also teach the encoder where to look, if the answers show that this pays."""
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
        return self.cut or ("pixels" if self.backbone == "small-cnn" else FROZEN)

    @property
    def frozen(self) -> bool:
        return self.frozen_to == FROZEN

    def encoder(self, depths: bool = False) -> Encoder:
        encoder_settings = self.backbone, self.weights, self.frozen_to, self.device, self.precision
        return Encoder.open(*encoder_settings, depths)

    def fitter(self, method: str) -> Fitter:
        return DefaultFitter() if method == AUTO and self.frozen else TrainedFitter()

    def of_method(self, label: str) -> "MethodSettings":
        """A method's settings: its defaults, then the user's, then its variant's."""
        from ida.methods.registry import find_method

        method, variant = find_method(label, self.plugins)
        values = {**self.by_method.get(method.name, {}), **variant}
        settings = validated(method.settings_type, values, prefix=f"{method.name}.")
        settings.check(self.frozen_to)
        return settings

    def of_candidates(self, name: str) -> dict[str, "MethodSettings"]:
        """Of each method that the trainer runs for `name`: none where it is fitted directly."""
        if name != AUTO:
            return {name: self.of_method(name)}
        return {} if self.frozen else {label: self.of_method(label) for label in CANDIDATES}


def run_settings(*layers: Mapping[str, Any], also_valid: Iterable[str] = ()) -> RunSettings:
    values = merged(*layers)
    if "reference" in values:
        raise SettingsError(
            "The setting 'reference' is gone: a model now holds summaries, and nothing of any one "
            "image. Remove the setting."
        )
    shared = [key for key in RunSettings.model_fields if key != "by_method"]
    others = {key: values.pop(key) for key in list(values) if key not in shared}
    settings = validated(RunSettings, values)
    if others or settings.plugins:
        _check_methods(others, settings.plugins, [*shared, *also_valid])
    return checked_together(settings.model_copy(update={"by_method": others}))


def _check_methods(by_method: Mapping[str, Any], plugins: Names, valid: list[str]) -> None:
    from ida.methods.ida import IdaSettings
    from ida.methods.registry import find_method, method_names

    methods = method_names(plugins)
    for name, method_values in by_method.items():
        if name in methods:
            validated(find_method(name, plugins)[0].settings_type, method_values, prefix=f"{name}.")
        elif name in IdaSettings.model_fields:
            raise SettingsError(f"Unknown setting '{name}'. Did you mean 'ida.{name}'?")
        else:
            raise SettingsError(unknown_name("setting", name, [*valid, *methods]))


def checked_together(settings: RunSettings) -> RunSettings:
    find_device(settings.device)
    if len(backbone_parts(settings.backbone)) > 1 and not settings.frozen:
        raise SettingsError("Joined backbones cannot be fine-tuned. Leave 'cut' unset.")
    if settings.unknown and not settings.frozen:
        raise SettingsError(
            "Unknown images are found by a frozen backbone's vectors. Leave 'cut' unset on a "
            "pretrained backbone, or leave out --unknown."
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
    if settings.of_candidates(method):
        if settings.thorough:
            raise SettingsError("--thorough is a stage of the default. Leave out --method and cut.")
    elif idle := sorted(settings.model_fields_set & DefaultFitter.ignored_settings):
        log.info("The default is fitted directly: %s counts only with --method.", ", ".join(idle))
    return settings
