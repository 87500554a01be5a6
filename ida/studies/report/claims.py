"""The paper's seven claims, judged from a study's runs.

The tasks are fixed and the seed is what varies. So each seed gives one pair: the two methods'
means over the tasks that both ran.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import mean, stdev
from typing import Literal, NamedTuple

from pandas import DataFrame

from ida.studies.report.grid import grids_of
from ida.studies.results import ACCURACY, UNSEEN, of_metric

Verdict = Literal["failed", "not run", "too few pairs", "not shown", "held"]

SAME_JOINT_ERROR = 1.0
"""IDA's joint error counts as the same while it is less than this many points above DANN's."""

_WORST_FIRST: tuple[Verdict, ...] = ("failed", "not run", "too few pairs", "not shown", "held")


@dataclass(frozen=True)
class Comparison:
    what: str
    pairs: Sequence[tuple[float, float]]
    floor: float = 0.0
    """The whole interval of the first minus the second must lie above this."""
    digits: int = 1

    @property
    def means(self) -> tuple[float, float]:
        return mean(a for a, _ in self.pairs), mean(b for _, b in self.pairs)

    @property
    def difference(self) -> float:
        return mean(a - b for a, b in self.pairs)

    @property
    def interval(self) -> tuple[float, float] | None:
        """Student's paired 95 % interval, which needs two pairs."""
        if (count := len(self.pairs)) < 2:
            return None
        from scipy.special import stdtrit

        half = float(stdtrit(count - 1, 0.975)) * stdev(a - b for a, b in self.pairs) / count**0.5
        return self.difference - half, self.difference + half

    @property
    def verdict(self) -> Verdict:
        if not self.interval:
            return "too few pairs" if self.pairs else "not run"
        low, high = self.interval
        return "held" if low > self.floor else "failed" if high < self.floor else "not shown"


class Claim(NamedTuple):
    statement: str
    needs: str
    """What a study must hold to test it."""
    comparisons: Sequence[Comparison]

    @property
    def tested(self) -> bool:
        return any(comparison.pairs for comparison in self.comparisons)

    @property
    def verdict(self) -> Verdict:
        """It holds only if each of its comparisons does."""
        verdicts = [comparison.verdict for comparison in self.comparisons] or ["not run"]
        return next(verdict for verdict in _WORST_FIRST if verdict in verdicts)


def judge_claims(results: DataFrame) -> list[Claim]:
    def over_dann(experiment: str, metric: str = ACCURACY) -> list[Comparison]:
        differences = [
            Comparison(f"ida against dann, {g.subject}", _pairs(g.rows, "ida", "dann", metric))
            for g in grids_of(results[results["experiment"] == experiment])
        ]
        return [comparison for comparison in differences if comparison.pairs]

    def ahead(first: str, second: str) -> Comparison:
        plain = results.query("experiment not in ['colored', 'label-shift'] and shift == ''")
        return Comparison(f"{first} against {second}", _pairs(plain, first, second))

    distance = _pairs(results, "dann", "ida", "a_distance")
    error = _pairs(results, "dann", "ida", "joint_error")
    # The paper gives figures for L1P and L2P, and none for KL.
    kl = [comparison for comparison in [ahead("ida", "ida/kl")] if comparison.pairs]
    return [
        Claim(
            "IDA beats DANN one-to-one",
            "ida and dann in the experiment one-to-one, on labelled targets",
            over_dann("one-to-one"),
        ),
        Claim(
            "IDA beats DANN in the agnostic setting",
            "ida and dann in the experiment agnostic, on labelled targets",
            over_dann("agnostic"),
        ),
        Claim(
            "IDA beats DANN on unseen domains",
            "ida and dann in the experiment generalization",
            over_dann("generalization", UNSEEN),
        ),
        Claim(
            "IDA resists the colour",
            "ida and dann in the experiment colored, at two values of P",
            list(_colour(results)),
        ),
        Claim(
            "IDA has a lower A-distance at the same joint error",
            "ida and dann on a labelled task that is listed under bound",
            [
                Comparison("A-distance, dann against ida", distance, digits=2),
                Comparison("joint error, dann against ida", error, -SAME_JOINT_ERROR, digits=2),
            ],
        ),
        Claim(
            "A later layer is better",
            "ida/conv5, ida/fc6 and ida/fc7, as in the study layers",
            [ahead("ida/fc6", "ida/conv5"), ahead("ida/fc7", "ida/fc6")],
        ),
        Claim(
            "Consistency on features beats consistency on probabilities",
            "ida, ida/l1p and ida/l2p, as in the experiment ablation",
            [ahead("ida", "ida/l1p"), ahead("ida", "ida/l2p"), *kl],
        ),
    ]


def _colour(results: DataFrame) -> Iterator[Comparison]:
    coloured = results.query("experiment == 'colored' and P.notna()")
    for (_, pair), sweep in coloured.groupby(["data", "pair"], sort=False):
        low = sweep["P"].min()
        high = sweep["P"].max()
        weak, strong = (_by_seed(sweep[sweep["P"] == rate], "ida", "dann") for rate in (low, high))
        falls = (weak - strong).dropna()[["dann", "ida"]].to_numpy().tolist()
        if low < high and falls:
            where = pair.replace("->", " → ")
            yield Comparison(f"fall from P={low} to P={high}, dann against ida, {where}", falls)
            # A method that starts out low has little to lose, so it must also end up ahead.
            ends = strong.to_numpy().tolist()
            yield Comparison(f"accuracy at P={high}, ida against dann, {where}", ends)


def _pairs(
    rows: DataFrame, first: str, second: str, metric: str = ACCURACY
) -> list[tuple[float, float]]:
    return _by_seed(rows, first, second, metric).to_numpy().tolist()


def _by_seed(rows: DataFrame, first: str, second: str, metric: str = ACCURACY) -> DataFrame:
    """The two methods' means over the tasks that both ran, for each seed that has all of those."""
    # A task that two experiments share is one set of runs, and counts once.
    runs = of_metric(rows, metric).groupby(["data", "task", "seed", "method"])["value"].last()
    table = runs.unstack().reindex(columns=list({first, second, "ida", "ida/fc7"}))
    for method, stand_in in ("ida", "ida/fc7"), ("ida/fc7", "ida"):
        table[method] = table[method].fillna(table[stand_in])
    both = table[[first, second]].dropna()
    seeds = both.groupby("seed")
    return seeds.mean()[seeds.size() == both.groupby(["data", "task"]).ngroups]
