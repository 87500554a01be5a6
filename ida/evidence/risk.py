"""The test behind a certificate: at which thresholds is the error among the answered proven?

For each threshold, a likelihood ratio bets that the error lies below the limit. Where it does
not, that is a supermartingale, so by Ville's inequality it may be read after every answer. Each
of several starting points has a share of the stake, and vouches for a threshold with the least
ratio on the way there. If any false threshold passes, so does the stake-weighted sum of the
ratios at the first false threshold after each start, which is a supermartingale too.

Counts have the thresholds as their last axis, from the strictest on. Errors are shares of 1.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

CONFIDENCE = 95.0
SHARES = np.arange(10, 41) / 40
"""Of the target, that each threshold answers."""

_STARTS = {0.25: 0.05, 0.5: 0.45, 0.7: 0.3, 1.0: 0.2}
"""The share at which each starts, and its stake."""
_BETS, _STAKES = np.array([0.12, 0.45, 0.75]), np.array([0.88, 0.1, 0.02])
"""The errors that are bet on, as parts of the limit."""
_FIRST_ATTEMPT = 0.8
_MOST_ANSWERS = 100_000
_REFUTING, _ONE_LOOK = 0.025, 25
"""The chance that a true claim is refuted by a few checks. More are read more often as they come
in, so beyond `_ONE_LOOK` the level falls with their number."""
_FLOOR_BETS = np.arange(0.05, 1, 0.1)


def level(attempt: int) -> float:
    """The chance of a false certificate that an attempt may take. All add up to 5 %."""
    share = (1 - _FIRST_ATTEMPT) / (attempt * (attempt + 1)) if attempt else _FIRST_ATTEMPT
    return share * (1 - CONFIDENCE / 100)


def e_values(answered: NDArray[Any], wrong: NDArray[Any], limit: float) -> NDArray[np.float64]:
    """For each threshold on its own, the evidence that its error is below the limit."""
    gain = np.log((1 - _BETS * limit) / (1 - limit))
    loss = np.log(_BETS)
    logs = (answered - wrong)[..., None] * gain + wrong[..., None] * loss
    return np.exp(np.minimum(logs, 100)) @ _STAKES


def evidence(answered: NDArray[Any], wrong: NDArray[Any], limit: float) -> NDArray[np.float64]:
    """The same, for all thresholds at once. One is proven where this reaches 1 / `level`."""
    return combined(e_values(answered, wrong, limit))


def combined(ratios: NDArray[np.float64]) -> NDArray[np.float64]:
    """`evidence`, from each threshold's own. The least of several readings' may stand for that."""
    total = np.zeros_like(ratios)
    for share, stake in _STARTS.items():
        start = SHARES.searchsorted(share)
        total[..., start:] += stake * np.minimum.accumulate(ratios[..., start:], -1)
    return total


def widest(passes: NDArray[np.bool_]) -> NDArray[np.intp]:
    """The last threshold that passes, or -1."""
    return np.where(passes, np.arange(len(SHARES)), -1).max(-1)


def proven(
    answered: NDArray[Any], wrong: NDArray[Any], limit: float, attempt: int
) -> NDArray[np.intp]:
    return widest(evidence(answered, wrong, limit) * level(attempt) >= 1)


def more_needed(
    answered: NDArray[Any],
    wrong: NDArray[Any],
    shares: NDArray[Any],
    limit: float,
    attempt: int,
    rates: NDArray[Any] | float,
) -> int | None:
    """The further answers that prove a threshold, if each goes on at its share and its rate."""
    counts = np.unique(np.geomspace(1, _MOST_ANSWERS, 1000).astype(int))
    new = counts[:, None] * shares
    enough = counts[proven(answered + new, wrong + np.round(new * rates), limit, attempt) >= 0]
    return int(enough[0]) if len(enough) else None


def refutes(answered: NDArray[Any], wrong: NDArray[Any], limit: float) -> NDArray[np.bool_]:
    """Whether so many mistakes would hardly come about at an error within the limit."""
    from scipy.special import bdtrc

    chance = bdtrc(wrong - 1, answered, limit)
    return chance <= _REFUTING * np.minimum(1, _ONE_LOOK / np.maximum(answered, 1))


def clears_floor(trials: int, wrong: int, floor: float, attempt: int = 0) -> bool:
    """Whether the accuracy is above the floor, by a test that may be read after every answer.

    All attempts together pass a model that is not in at most 2.5 % of cases.
    """
    limit = 1 - floor
    bets = _FLOOR_BETS
    logs = (trials - wrong) * np.log((1 - bets * limit) / floor) + wrong * np.log(bets)
    return bool(np.exp(np.minimum(logs, 100)).mean() * level(attempt) / 2 >= 1)
