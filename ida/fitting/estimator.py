"""Domain adaptation on arrays, as a scikit-learn classifier."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from ida.data.inputs import from_arrays, match_domains
from ida.errors import DataError
from ida.fitting.fitted import fit
from ida.fitting.run import Run
from ida.fitting.settings import checked_settings
from ida.workspace import Workspace

_OTHER_UNITS = 2.0
"""A gap in the columns' means and spreads, in spreads, that a shift of domain seldom reaches."""


class AdaptiveClassifier(ClassifierMixin, BaseEstimator):
    """Learns from labelled rows `X` for use on rows like the unlabelled `X_target`.

    `settings` takes what `--set` takes. Fitting leaves no file behind and tracks nothing. In a
    `Pipeline`, enable metadata routing and set `transform_input=["X_target"]`.
    """

    __metadata_request__fit: ClassVar = {"X_target": True}

    def __init__(
        self, method: str = "auto", seed: int = 0, settings: Mapping[str, Any] | None = None
    ) -> None:
        self.method = method
        self.seed = seed
        self.settings = settings

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        nested = {f"settings__{k}": v for k, v in (self.settings or {}).items()} if deep else {}
        return super().get_params(deep=False) | nested

    def set_params(self, **params: Any) -> Self:
        """Also takes `settings__steps`, and `settings__ida__margin` for `ida.margin`."""
        nested = {key: params.pop(key) for key in list(params) if key.startswith("settings__")}
        super().set_params(**params)
        if nested:
            nested_settings = {
                k.removeprefix("settings__").replace("__", "."): v for k, v in nested.items()
            }
            self.settings = {**(self.settings or {}), **nested_settings}
        return self

    def fit(self, X: ArrayLike, y: ArrayLike, X_target: ArrayLike | None = None) -> Self:
        settings = checked_settings(
            {key: _plain(value) for key, value in (self.settings or {}).items()},
            self.method,
            _plain(self.seed),
        )
        if X_target is None and self.method != "source":
            raise DataError("There is nothing to adapt to. Pass X_target, or use method='source'.")
        rows, labels = validate_data(self, X, y, dtype=np.float32)
        check_classification_targets(labels)
        self.classes_, numbers = np.unique(labels, return_inverse=True)
        target_rows = rows if X_target is None else self._target_rows(rows, X_target)
        source, target = match_domains(
            [from_arrays("X", rows, numbers)], [from_arrays("X_target", target_rows)]
        )
        with TemporaryDirectory() as scratch:
            run = Run(
                source, target, self.method, int(self.seed), settings, Workspace(Path(scratch))
            )
            fitted = fit(run)
            self.model_ = fitted.shipped
            self.method_ = fitted.method
            self.scores_ = fitted.label_free
        self.model_.network.cpu()
        return self

    def predict_proba(self, X: ArrayLike) -> NDArray[np.float32]:
        check_is_fitted(self, "model_")
        return self.model_.predict_proba(self._rows(X))

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        probabilities = self.predict_proba(X)
        return self.classes_[probabilities.argmax(1)]

    def _rows(self, X: ArrayLike) -> NDArray[np.float32]:
        return validate_data(self, X, dtype=np.float32, reset=False)

    def _target_rows(self, rows: NDArray[np.float32], X_target: ArrayLike) -> NDArray[np.float32]:
        """A plain Pipeline hands `X_target` on without its earlier steps, and does not say so."""
        fix = (
            "In a Pipeline, call sklearn.set_config(enable_metadata_routing=True), and give it "
            "transform_input=['X_target']."
        )
        if (shape := np.shape(X_target))[1:] != rows.shape[1:]:
            raise DataError(f"X has {rows.shape[1]} columns, and X_target the shape {shape}. {fix}")
        target = self._rows(X_target)
        gap = np.linalg.norm([rows.mean(0) - target.mean(0), rows.std(0) - target.std(0)])
        spreads = [float(np.linalg.norm(x.std(0))) for x in (rows, target)]
        if gap > _OTHER_UNITS * min(spreads) > 0 or _is_scaled(rows) > _is_scaled(target, 1.0):
            warnings.warn(f"X_target seems not to be transformed as X is. {fix}", stacklevel=3)
        return target


def _is_scaled(x: NDArray[np.float32], within: float = 1e-4) -> bool:
    """Whether it has the centred columns or the unit rows that a transformer leaves."""
    is_centred = np.linalg.norm(x.mean(0)) <= within * np.linalg.norm(x.std(0))
    return bool(is_centred or np.allclose(np.linalg.norm(x, axis=1), 1, atol=1e-4))


def _plain(value: Any) -> Any:
    """A grid that NumPy made holds NumPy's own numbers."""
    return value.item() if isinstance(value, np.generic) else value
