"""Unsupervised domain adaptation of image classifiers.

The public names load on first use, so that importing the package is instant.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ida.errors import IdaError as IdaError
    from ida.models.model import Model as Model
    from ida.project.adaptation import Adaptation as Adaptation
    from ida.project.adaptation import adapt as adapt
    from ida.project.certifying import certify as certify
    from ida.project.cleaning import clean as clean
    from ida.project.distilling import distil as distil
    from ida.project.estimator import AdaptiveClassifier as AdaptiveClassifier
    from ida.project.evaluation import evaluate as evaluate
    from ida.project.exporting import export as export
    from ida.project.labelling import answers as answers
    from ida.project.labelling import label as label
    from ida.project.loading import load as load
    from ida.project.monitoring import monitor as monitor
    from ida.project.refreshing import refresh as refresh
    from ida.project.shipping import promote as promote

# ONNX Runtime reads this once, as it is imported, and other libraries import it before we do.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

_HOMES = {
    "Adaptation": "ida.project.adaptation",
    "AdaptiveClassifier": "ida.project.estimator",
    "IdaError": "ida.errors",
    "Model": "ida.models.model",
    "adapt": "ida.project.adaptation",
    "answers": "ida.project.labelling",
    "certify": "ida.project.certifying",
    "clean": "ida.project.cleaning",
    "distil": "ida.project.distilling",
    "evaluate": "ida.project.evaluation",
    "export": "ida.project.exporting",
    "label": "ida.project.labelling",
    "load": "ida.project.loading",
    "monitor": "ida.project.monitoring",
    "promote": "ida.project.shipping",
    "refresh": "ida.project.refreshing",
}
__all__ = list(_HOMES)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'ida' has no attribute '{name}'")
        return getattr(import_module(_HOMES[name]), name)

    def __dir__() -> list[str]:
        return __all__
