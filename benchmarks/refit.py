"""What the app does between two key presses: fit again with one more answer, and choose."""

from statistics import median

import numpy as np

from benchmarks.office import office
from benchmarks.timing import Case, seconds, time_case
from ida.data.domain import Domain
from ida.data.target_labels import TargetLabels
from ida.encoders.devices import threads
from ida.fitting.fitted import fit
from ida.fitting.run import Run
from ida.fitting.settings import run_settings
from ida.workspace import Workspace

_IMAGES = 2000
_ANSWERS = 30
_AIM_SECONDS = 0.1


def refit() -> list[Case]:
    """On one core, with the default backbone. Its features are cached in the current folder."""
    images = office("amazon", "dslr", "webcam")
    images = [images[row] for row in np.random.default_rng(0).permutation(len(images))]
    source = Domain("source", tuple(images[:_IMAGES]))
    target = tuple(images[-_IMAGES:])
    unlabelled = Domain("target", target).unlabelled()
    settings = run_settings({"device": "cpu"})
    fitted = fit(Run(source, unlabelled, "auto", 0, settings, Workspace()))
    asked = np.zeros(_IMAGES, bool)

    def answer_one() -> None:
        labels = TargetLabels({target[row].key: target[row].label for row in np.flatnonzero(asked)})
        asked[fitted.with_labels(labels).questions(1, ~asked, asked, 0)] = True

    with threads(1):
        times = [seconds(answer_one) for _ in range(_ANSWERS)]
    return [time_case("refit", median(times), _AIM_SECONDS, "s")]
