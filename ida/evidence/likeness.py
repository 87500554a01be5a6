"""Whether a labelled set from elsewhere could be a random sample of the target."""

import numpy as np

from ida.data.wording import quoted
from ida.errors import DataError
from ida.models.model import Model, Scores

_LEVEL = 0.001
_MIX, _EASIER = 0.1, 0.1
"""The least differences that count, as shares of the images: a large set shows any other too."""


def require_like_target(name: str, model: Model, labelled: Scores, target: Scores) -> None:
    """By what the model makes of both, as the target has no labels."""
    from scipy.special import bdtr

    count = len(labelled.margin)
    classes = len(model.classes)
    counts = np.bincount(labelled.probabilities.argmax(1), minlength=classes)
    usual = np.bincount(target.probabilities.argmax(1), minlength=classes) / len(target.margin)
    is_lacking = bdtr(counts, count, usual) < _LEVEL / classes
    # A class that is absent altogether counts however small it is.
    gaps = np.where(counts > 0, usual - counts / count, 1) * is_lacking
    fix = "Draw a random sample of the target instead: ida label DIR --count 100 --check."
    if gaps.sum() >= _MIX:
        worst = int(gaps.argmax())
        raise DataError(
            f"'{name}' is no random sample of the target: the model takes "
            f"{100 * counts[worst] / count:.0f} % of it for {quoted([model.classes[worst]])}, and "
            f"{100 * usual[worst]:.0f} % of the target. {fix}"
        )
    doubtful = np.quantile(target.margin, 0.25)
    share = (target.margin < doubtful).mean()
    hard = (labelled.margin < doubtful).sum()
    if share - hard / count >= _EASIER and bdtr(hard, count, share) < _LEVEL:
        raise DataError(
            f"'{name}' is easier than the target: the model is in doubt about "
            f"{100 * hard / count:.0f} % of it, and {100 * share:.0f} % of the target. {fix}"
        )
