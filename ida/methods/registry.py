"""Methods by name: ours, those of installed packages, and those of a user's files."""

import importlib
import importlib.util
import inspect
import sys
from collections.abc import Sequence
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Any

from ida.errors import SettingsError, unknown_name
from ida.files import file_digest
from ida.methods.base import Method

MethodType = type[Method[Any]]

BUILT_IN = (
    *("source", "ida", "ida-plus", "dann", "adda", "rtn", "jan", "cdan", "mstn", "gcan"),
    *("bumda", "cada", "dm-ada", "alda", "dada", "mcc", "mdd", "self-training"),
)
_OURS = (*BUILT_IN, "distillation")


def method_names(plugins: Sequence[str] = ()) -> list[str]:
    return [*BUILT_IN, *_added(plugins)]


def find_method(label: str, plugins: Sequence[str] = ()) -> tuple[MethodType, dict[str, Any]]:
    """The class that `name` or `name/variant` stands for, and the variant's settings."""
    name, _, variant = label.partition("/")
    if name in _OURS:
        (method,) = _defined_in(importlib.import_module(f"ida.methods.{name.replace('-', '_')}"))
    elif name in (added := _added(plugins)):
        method = added[name]
    else:
        unknown = unknown_name("method", label, ["auto", *BUILT_IN, *added])
        raise SettingsError(f"{unknown} For a method of your own, set plugins=[FILE.py].")
    if variant and variant not in method.variants:
        valid = [name, *(f"{name}/{known}" for known in method.variants)]
        raise SettingsError(unknown_name("variant", label, valid))
    return method, dict(method.variants[variant]) if variant else {}


@cache
def method_version(method: MethodType) -> list[int | str]:
    """What marks a change of results. Someone else's method also counts by its file's content
    as it was at first use: a module is not imported again when its file is edited."""
    lineage = [parent for parent in method.__mro__ if issubclass(parent, Method)]
    versions: list[int | str] = [parent.version for parent in lineage]
    if method.name not in _OURS:
        versions.append(file_digest(inspect.getfile(method)))
    return versions


@cache
def _installed() -> list[str]:
    return [point.module for point in entry_points(group="ida.methods")]


def _added(plugins: Sequence[str]) -> dict[str, MethodType]:
    added: dict[str, MethodType] = {}
    for plugin in dict.fromkeys([*_installed(), *plugins]):
        methods = _defined_in(_import(plugin))
        if not methods:
            raise SettingsError(
                f"The plugin '{plugin}' defines no method. "
                "Subclass ida.methods.Method there, and give the class a `name`."
            )
        for method in methods:
            if method.name in ("auto", *_OURS, *added):
                raise SettingsError(
                    f"The plugin '{plugin}' names a method '{method.name}', which is taken. "
                    "Give it another `name`."
                )
            added[method.name] = method
    return added


def _import(plugin: str) -> ModuleType:
    try:
        if plugin.endswith(".py"):
            return _import_file(Path(plugin).absolute(), file_digest(plugin))
        return importlib.import_module(plugin)
    except (ImportError, OSError, SyntaxError) as error:
        raise SettingsError(
            f"The plugin '{plugin}' cannot be loaded: {error}. "
            "Name a Python file or an installed module that imports cleanly."
        ) from error


@cache
def _import_file(path: Path, digest: str) -> ModuleType:
    """Once for each content, so that an edit counts in a process that goes on."""
    spec = importlib.util.spec_from_file_location(f"ida_plugin_{digest[:16]}", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _defined_in(module: ModuleType) -> list[MethodType]:
    return [
        value
        for value in vars(module).values()
        if inspect.isclass(value)
        and issubclass(value, Method)
        and "name" in vars(value)
        and f"{value.__module__}.".startswith(f"{module.__name__}.")
    ]
