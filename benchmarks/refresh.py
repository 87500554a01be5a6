"""What a refresh with twenty corrections gains on unseen images: `python -m benchmarks.refresh`.

Each real task's target is cut in three at random: the project's target, a new batch, and the
images that are scored. There are no check answers, so the new model is always the one kept.
"""

from itertools import permutations
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from ida.actions.learning import Learner
from ida.actions.outputs import save
from ida.actions.refresh import News, refresh_project
from ida.data.domain import Domain
from ida.evidence.accuracy import Evaluation, measure
from ida.models.model import Model
from ida.project.loading import load
from ida.project.project import Project
from ida.studies.datasets.catalog import catalog_domain
from ida.studies.datasets.real_shifts import REAL_SHIFTS
from ida.workspace import Workspace

_CORRECTIONS = 20


def _scored(model: Model, images: Domain, workspace: Workspace) -> Evaluation:
    said = model.decide(model.scores(model.encode(images, workspace))).labels
    return measure([str(s.label) for s in images.samples], list(map(str, said)), model.classes)


def refreshed(source: Domain, target: Domain, folder: Path) -> tuple[Evaluation, Evaluation]:
    workspace = Workspace()
    order = np.random.default_rng(0).permutation(len(target))
    first, batch, unseen = (target.take(rows) for rows in np.array_split(order, 3))
    table = pd.DataFrame([(s.path, s.label) for s in source.samples], columns=["path", "label"])
    project = Project.create(folder, table, [s.path for s in first.samples], workspace)
    learner = Learner(project)
    model = save(learner, learner.latest, report=False).model
    least_sure = model.scores(model.encode(batch, workspace)).margin.argsort()[:_CORRECTIONS]
    corrections = {s.path: str(s.label) for s in batch.take(least_sure).samples}
    refresh_project(learner, News([s.path for s in batch.samples], corrections))
    return _scored(model, unseen, workspace), _scored(load(folder), unseen, workspace)


def main() -> None:
    gains = []
    known = [name for name in REAL_SHIFTS if not name.endswith("-unknown")]
    for pair in permutations(known, 2):
        if pair[0].split("/")[0] != pair[1].split("/")[0]:
            continue
        source, target = (catalog_domain(name, Workspace()) for name in pair)
        with TemporaryDirectory() as folder:
            before, after = refreshed(source, target, Path(folder))
        halved = [name for name, rate in before.recall.items() if after.recall[name] < rate / 2]
        gains.append(after.accuracy - before.accuracy)
        print(*pair, f"{before.accuracy:.1f} {after.accuracy:.1f}", *halved, flush=True)
    print(f"mean gain {mean(gains):.1f}, least {min(gains):.1f}")


if __name__ == "__main__":
    main()
