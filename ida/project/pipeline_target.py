"""`X_target` in a scikit-learn Pipeline, which hands it on without its earlier steps."""

import inspect
import warnings
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

_CLEARLY_NEARER = 0.5


def as_transformed(estimator: object, X: Any, X_target: Any) -> Any:
    """`X_target` after the steps that `X` went through, unless the caller has applied them."""
    steps = _skipped_steps(estimator)
    if not steps:
        return X_target
    try:
        transformed = X_target
        with warnings.catch_warnings(action="ignore"):
            for step in steps:
                transformed = step.transform(transformed)
    except (ValueError, KeyError, IndexError, TypeError):
        return X_target  # not what the steps read, so either their output or refused later
    if _distance(X, X_target) >= _CLEARLY_NEARER * _distance(X, transformed):
        return transformed
    warnings.warn(
        "X_target looks transformed already, and so skips the Pipeline's steps. If it is not, set "
        "the Pipeline's transform_input=['X_target'].",
        stacklevel=2,
    )
    return X_target


def _skipped_steps(estimator: object) -> list[Any]:
    """scikit-learn does not tell a step that it is in a Pipeline, so the callers are asked."""
    steps: list[Any] = []
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        caller = frame.f_locals.get("self")
        if isinstance(caller, Pipeline) and caller.steps[-1][1] is estimator:
            if "X_target" not in (caller.transform_input or ()):
                steps[:0] = [step for _, step in caller.steps[:-1] if hasattr(step, "transform")]
            estimator = caller
        elif hasattr(caller, "param_grid") or hasattr(caller, "param_distributions"):
            estimator = caller  # a search fits a copy, and may itself be a last step
    return steps


def _distance(X: Any, other: Any) -> float:
    """Between the columns' means and spreads."""
    try:
        first, second = np.asarray(X, float), np.asarray(other, float)
        gaps = first.mean(0) - second.mean(0), first.std(0) - second.std(0)
    except (ValueError, TypeError):
        return np.inf
    return float(np.nan_to_num(np.linalg.norm(gaps), nan=np.inf))
