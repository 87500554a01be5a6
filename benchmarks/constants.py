"""What each of the labeller's constants is worth, and the accuracy when they are chosen with one
data set left out. It scores the pseudo-labels themselves, at one seed, and trains no network."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from ida.adapting import label_target
from ida.adapting.constants import DEFAULTS
from ida.project.fitting.training_set import whole_set
from ida.studies.datasets.real_shifts import SET_OF_DOMAIN
from ida.studies.plan import PlannedRun, plan_study

_ALWAYS, _NEVER = (-2.0, -1.0), (8.0, 9.0)
VARIANTS: dict[str, dict[str, Any]] = {
    "defaults": {},
    "probe_c=3": {"probe_c": 3.0},
    "vote=2": {"vote": 2.0},
    "always clustered": {"clustered": _ALWAYS},
    "always recognised": {"recognised": _ALWAYS},
    "never recognised": {"recognised": _NEVER},
    "prior=0": {"prior": 0.0},
    "neighbours=0": {"neighbours": 0},
    "nearest=0": {"nearest": 0.0},
    "rounds=2": {"rounds": 2},
}


def _tasks() -> Iterator[tuple[str, PlannedRun]]:
    def runs(study: str, **overrides: Any) -> tuple[PlannedRun, ...]:
        return plan_study(study, {"methods": "auto", "seeds": [0], **overrides}).runs

    for backbone in ("siglip2", "dinov2-small"):
        for planned in runs("real-shifts", experiments="real-shifts", backbone=backbone):
            yield SET_OF_DOMAIN[planned.task.name.partition("->")[0]], planned
    office = ["amazon->webcam", "dslr->amazon"]
    yield from (("office", p) for p in runs("office", experiments="one-to-one", tasks=office))
    yield from (("office", p) for p in runs("label-shift", tasks=[f"{t} cut" for t in office]))
    for planned in runs("real-shifts", experiments="wide-gaps", backbone="resnet18"):
        if not planned.task.shift:
            yield "wide gaps", planned


def left_out(table: pd.DataFrame) -> pd.DataFrame:
    """For each row, the column that is best on the other rows, and its value on this one."""
    chosen = [table.drop(name).mean().idxmax() for name in table.index]
    values = [table.loc[name, best] for name, best in zip(table.index, chosen, strict=True)]
    return pd.DataFrame({"chosen": chosen, "accuracy": values}, table.index)


def main() -> None:
    rows = []
    for name, planned in _tasks():
        run, data = planned.run, whole_set(planned.run)
        truth = planned.target.class_numbers(run.classes)[run.target_order]
        for variant, changes in VARIANTS.items():
            domains, constants = (
                (data.source, data.source_labels, data.target),
                DEFAULTS._replace(**changes),
            )
            found = label_target(*domains, hints=data.hints, constants=constants).probabilities
            accuracy = 100 * (found.argmax(1).numpy() == truth).mean()
            rows.append((name, run.settings.backbone, variant, accuracy))
    frame = pd.DataFrame(rows, columns=["set", "backbone", "variant", "accuracy"])
    table = frame.pivot_table("accuracy", ["set", "backbone"], "variant", sort=False)
    chosen = left_out(table.groupby("set", sort=False).mean())
    table["left out"] = [table.loc[row, chosen.chosen[row[0]]] for row in table.index]
    print(
        table.T.round(1).to_string(),
        chosen.round(1),
        table.groupby("backbone").mean().T.round(1),
        sep="\n\n",
    )


if __name__ == "__main__":
    main()
