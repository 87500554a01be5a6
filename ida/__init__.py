"""Unsupervised domain adaptation of image classifiers.

The public names load on first use, so that importing the package is instant.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ida.errors import IdaError
    from ida.models.model import Model
    from ida.project.adaptation import Adaptation, adapt
    from ida.project.cleaning import clean
    from ida.project.distilling import distil
    from ida.project.estimator import AdaptiveClassifier
    from ida.project.evaluation import evaluate
    from ida.project.labelling import label
    from ida.project.loading import load
    from ida.project.monitoring import monitor

__all__ = [
    "Adaptation",
    "AdaptiveClassifier",
    "IdaError",
    "Model",
    "adapt",
    "clean",
    "distil",
    "evaluate",
    "label",
    "load",
    "monitor",
]

_HOMES = {
    "Adaptation": "ida.project.adaptation",
    "AdaptiveClassifier": "ida.project.estimator",
    "IdaError": "ida.errors",
    "Model": "ida.models.model",
    "adapt": "ida.project.adaptation",
    "clean": "ida.project.cleaning",
    "distil": "ida.project.distilling",
    "evaluate": "ida.project.evaluation",
    "label": "ida.project.labelling",
    "load": "ida.project.loading",
    "monitor": "ida.project.monitoring",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'ida' has no attribute '{name}'")
        return getattr(import_module(_HOMES[name]), name)

    def __dir__() -> list[str]:
        return __all__
