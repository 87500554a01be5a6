"""The two terms of the bound on the target's error (Eq. 6) that training does not drive to zero."""

import math
import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ida.errors import DataError

MOST_SAMPLES = 1000
"""Of each domain; a larger one is sampled."""
FEWEST_SAMPLES = 2

_FOLDS = 4
_BATCH = 128
_MLP_STEPS = 150


def a_distance(source_features: ArrayLike, target_features: ArrayLike, seed: int = 0) -> float:
    """2 (1 - 2 e), with e the held-out error of a linear domain classifier on balanced domains.

    0 means that it cannot tell the domains apart, and 2 that it always can.
    """
    from sklearn.linear_model import LogisticRegression

    domains = _checked(source_features, target_features)
    generator = np.random.default_rng(seed)
    count = min(MOST_SAMPLES, *map(len, domains))
    features = np.concatenate([x[generator.choice(len(x), count, replace=False)] for x in domains])
    # Every fold holds as many of one domain as of the other, or guessing would beat chance.
    folds = np.tile(np.arange(count) % _FOLDS, 2)
    classifier = LogisticRegression(C=0.1, max_iter=40)
    wrong = _held_out_mistakes(classifier, features, np.repeat([0, 1], count), folds)
    return max(0.0, 2 * (1 - 2 * float(wrong.mean())))


def joint_error(
    source_features: ArrayLike,
    source_labels: ArrayLike,
    target_features: ArrayLike,
    target_labels: ArrayLike,
    seed: int = 0,
) -> float:
    """The held-out error of one two-layer MLP that learns both domains from their true labels.

    In percent, as the mean of its two errors, so that the larger domain counts for no more.
    """
    from sklearn.neural_network import MLPClassifier

    domains = _checked(source_features, target_features)
    generator = np.random.default_rng(seed)
    rows = [generator.choice(len(x), min(len(x), MOST_SAMPLES), replace=False) for x in domains]
    features = np.concatenate([domains[0][rows[0]], domains[1][rows[1]]])
    labels = [np.asarray(source_labels)[rows[0]], np.asarray(target_labels)[rows[1]]]
    # Dealt out class by class, so that each fold holds its share of every class.
    folds = np.concatenate([y.argsort(kind="stable").argsort() % _FOLDS for y in labels])
    epochs = _MLP_STEPS // math.ceil(len(features) * (1 - 1 / _FOLDS) / _BATCH)
    classifier = MLPClassifier(
        [64],
        alpha=0.5,
        batch_size=_BATCH,
        learning_rate_init=0.003,
        max_iter=epochs,
        n_iter_no_change=epochs,
        random_state=seed,
    )
    wrong = _held_out_mistakes(classifier, features, np.concatenate(labels), folds)
    return 100 * float(np.mean([part.mean() for part in np.split(wrong, [len(rows[0])])]))


def _checked(*features: ArrayLike) -> list[NDArray[Any]]:
    domains = [np.asarray(x) for x in features]
    if min(map(len, domains)) < FEWEST_SAMPLES:
        raise DataError(
            f"A held-out error needs {FEWEST_SAMPLES} samples or more in each domain. Add some."
        )
    return domains


def _held_out_mistakes(
    classifier: Any, features: NDArray[Any], labels: NDArray[Any], folds: NDArray[Any]
) -> NDArray[np.bool_]:
    """Whether each sample is misread by the classifier that was fitted on the other folds."""
    from sklearn.model_selection import PredefinedSplit, cross_val_predict
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    pipeline = make_pipeline(StandardScaler(), classifier)
    # The number of steps is capped on purpose, and scikit-learn warns of that.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        predicted = cross_val_predict(
            pipeline, features.astype(np.float32), labels, cv=PredefinedSplit(folds)
        )
    return predicted != labels
