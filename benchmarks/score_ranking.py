"""How well each label-free score ranks methods: `python -m benchmarks.score_ranking`."""

import sys
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from ida.evidence.scores import SCORES

STUDIES = ("office", "label-shift")
ACCURACY = "target_accuracy"


def read_runs(path: Path) -> pd.DataFrame:
    """A row for each run, and a column for each metric. `auto` only repeats another run."""
    rows = pd.read_csv(path, encoding="utf-8-sig")
    rows = rows[(rows.method != "auto") & (rows.experiment != "ablation")]
    index = ["experiment", "task", "seed", "method"]
    return rows.pivot_table(index=index, columns="metric", values="value").dropna(subset=ACCURACY)


def ranking(runs: pd.DataFrame, score: str) -> tuple[float, float, float]:
    """Among the methods of each task and seed: the mean rank correlation of the score with
    accuracy, and the mean and the largest loss of accuracy from choosing by it."""
    contests = [group for _, group in runs.groupby(["experiment", "task", "seed"])]
    correlations = pd.Series([c[[score, ACCURACY]].corr("spearman").iloc[0, 1] for c in contests])
    regrets = pd.Series([c[ACCURACY].max() - c[ACCURACY].iloc[c[score].argmax()] for c in contests])
    return correlations.mean(), regrets.mean(), regrets.max()


def tables(paths: Sequence[Path]) -> str:
    ranks = [
        "| study | score | rank correlation | mean regret | worst regret |",
        "| --- | --- | --- | --- | --- |",
    ]
    errors = ["| experiment | method | calibration error |", "| --- | --- | --- |"]
    for path in paths:
        runs = read_runs(path)
        for score in SCORES:
            correlation, mean, worst = ranking(runs, score)
            ranks.append(
                f"| {path.parent.name} | `{score}` | {correlation:.2f} | {mean:.1f} | {worst:.1f} |"
            )
        means = runs.groupby(["experiment", "method"]).calibration_error.mean()
        errors += [f"| {name} | `{method}` | {e:.1f} |" for (name, method), e in means.items()]
    return "\n".join([*ranks, "", *errors])


def main() -> None:
    paths = [Path("reports", study, "results.csv") for study in STUDIES]
    if not paths[0].exists():
        sys.exit(f"'{paths[0]}' is missing. Run `ida study office` first.")
    print(tables([path for path in paths if path.exists()]))


if __name__ == "__main__":
    main()
