"""What a shipped model is measured by, on cached features: drift, adapting from a saved model,
and suspect labels. `python -m benchmarks.upkeep`

Each target is split by content. The model adapts to one part, and is shown the other.
"""

from dataclasses import replace
from statistics import mean

import numpy as np
import torch

from ida.data.domain import Domain
from ida.evidence.suspects import suspect_labels
from ida.project.fitting.evaluate import Result
from ida.project.fitting.run import Run
from ida.project.fitting.train import train
from ida.project.monitoring import drift_of
from ida.project.reading import remembered_source
from ida.studies.plan import plan_study

_SHOWN, _DRAWS, _FEWEST = 100, 20, 200


def _result(run: Run, target: Domain) -> Result:
    return Result(run, train(run), target)


def main() -> None:
    chosen = {"experiments": "real-shifts,one-to-one", "methods": "auto", "seeds": [0]}
    runs, generator = plan_study("real-shifts", chosen).runs, np.random.default_rng(0)
    alarms: dict[str, list[bool]] = {"same": [], "another mix": [], "another domain": []}
    losses, seen = [], set()
    for planned in runs:
        if len(planned.target) < _FEWEST or planned.task.targets in seen:
            continue
        seen.add(planned.task.targets)
        order = planned.run.target_order
        kept = max(_SHOWN, len(order) // 2)
        shown, adapted_to = planned.target.take(order[:kept]), planned.target.take(order[kept:])
        run = replace(planned.run, target=adapted_to.unlabelled())
        model, x, labels = (
            _result(run, adapted_to).full_model,
            run.inputs(shown),
            shown.class_numbers(run.classes),
        )
        others = [run.inputs(p.run.source) for p in runs if p.task.targets == planned.task.targets]
        for draw in range(_DRAWS):
            shares = (
                generator.dirichlet(np.full(len(run.classes), 0.5))[labels]
                / np.bincount(labels)[labels]
                + 1e-9
            )
            other = others[draw % len(others)]
            draws = {
                "same": x[generator.choice(len(x), _SHOWN, replace=False)],
                "another mix": x[generator.choice(len(x), _SHOWN, False, shares / shares.sum())],
                "another domain": other[generator.permutation(len(other))[:_SHOWN]],
            }
            for kind, rows in draws.items():
                alarms[kind].append(drift_of(model, rows)[0].drift)
        source = remembered_source(model, planned.target)
        child = _result(replace(planned.run, source=source, parent=model), planned.target)
        accuracies = [
            r.metrics["target_accuracy"] or 0 for r in (_result(planned.run, planned.target), child)
        ]
        losses.append(accuracies[0] - accuracies[1])
        print(
            planned.task.name,
            [sum(a[-_DRAWS:]) for a in alarms.values()],
            np.round(accuracies, 1),
            flush=True,
        )
    for kind, fired in alarms.items():
        print(f"Drift found, {kind}: {sum(fired)} of {len(fired)}")
    print(f"Points lost by adapting from a model: {mean(losses):.2f}, at most {max(losses):.1f}")

    for run in {p.task.sources: p.run for p in runs if p.experiment == "one-to-one"}.values():
        labels, count = run.source.class_numbers(run.classes), len(run.classes)
        flipped = generator.choice(len(labels), len(labels) // 10, replace=False)
        labels[flipped] = (labels[flipped] + generator.integers(1, count, len(flipped))) % count
        suspects = suspect_labels(run.inputs(run.source), torch.from_numpy(labels))[: len(flipped)]
        found = np.isin(flipped, [suspect.row for suspect in suspects]).mean()
        print(f"Flipped labels among as many suspects, {run.source.name}: {found:.1%}")


if __name__ == "__main__":
    main()
