"""May I ship this? An estimate of the accuracy that needs no target label, and a verdict on it.

docs/trust.md gives its measured errors.
"""

from typing import Literal

import torch
from pydantic import BaseModel
from torch import Tensor

from ida.adapting import Fit
from ida.adapting.geometry import centred
from ida.adapting.neighbours import nearest
from ida.evidence.evidence import Evidence, evidence_of
from ida.evidence.neighbourhood import Neighbourhood, neighbourhood

LINE = {"intercept": -51.0, "agreement": 77.0, "support": 81.0}
"""From the signs to an accuracy in percent. `python -m benchmarks.verdict` fits it."""
GOOD, BAD = 80.0, 58.0
"""The estimates from which a model is likely good, and below which it is likely bad."""
FITS_SOURCE = 0.5
"""The share of the way from chance to 100 % that a model must get on its own source."""

_FAINT = 0.6
HIGHEST = 99.0
_ENOUGH_IMAGES = 20

Name = Literal["likely-good", "unsure", "likely-bad"]


class Verdict(BaseModel):
    name: Name
    estimated_accuracy: float
    reasons: list[str]
    signs: dict[str, float]


def name_for(estimate: float) -> Name:
    return "likely-good" if estimate >= GOOD else "unsure" if estimate >= BAD else "likely-bad"


def misfit(source_accuracy: float, class_count: int) -> str | None:
    chance = 100 / class_count
    if source_accuracy >= chance + FITS_SOURCE * (100 - chance):
        return None
    return (
        f"The model does not fit its own source: it is right on {source_accuracy:.0f} % of the "
        "images that it trained on. Check the source's labels, or raise steps."
    )


def judge(evidence: Evidence, near: Neighbourhood, source_accuracy: float) -> Verdict:
    pseudo, predicted = evidence.pseudo_labels, evidence.target.logits.argmax(1)
    count = evidence.target.logits.shape[1]
    agreement = float(pseudo.probabilities.gather(1, predicted[:, None]).mean())
    by_source = float((near.source_classes == near.predicted).float().mean())
    # Where the source's classes form no clusters, a target may reach far by mere noise.
    reach, clustered = min(1.0, float(pseudo.reach)), float(pseudo.clustered)
    support = min(by_source, clustered * reach + (1 - clustered) * by_source)
    reasons = [
        f"The probe, the names and the target's clusters give the model's labels a mean "
        f"probability of {agreement:.0%}.",
        f"{by_source:.0%} of the source images nearest to a target image have its predicted class.",
    ]
    if clustered and reach < _FAINT:
        reasons.append(
            f"The classes show only {reach:.0%} as clearly in the target as in the source, "
            "so its groups may be under the wrong names."
        )
    if not clustered:
        reasons.append("The source's classes form no clear clusters, which makes adapting harder.")
    if evidence.given is not None and (given := evidence.given >= 0).any():
        placed = centred(evidence.target_x[torch.cat([given.nonzero()[:, 0], pseudo.rows])])
        labelled, others = placed.split([int(given.sum()), len(pseudo.rows)])
        nearest_label = evidence.given[given][nearest(others, labelled, 1)[:, 0]]
        unlabelled = ~given[pseudo.rows]
        by_given = float((nearest_label == predicted[pseudo.rows])[unlabelled].float().mean())
        if by_given > support and given.sum() >= 2 * count:
            support = by_given
            reasons[1:] = [
                f"For {support:.0%} of the images, the nearest that you labelled agrees."
            ]

    signs = {"agreement": agreement, "support": support}
    estimate = LINE["intercept"] + sum(LINE[sign] * value for sign, value in signs.items())
    estimate = min(HIGHEST, max(100 / count, estimate))
    if fault := misfit(source_accuracy, count):
        estimate, reasons = min(estimate, source_accuracy), [fault, *reasons]
    # With two classes, even guessing comes near the usual bar.
    name = "likely-bad" if fault or estimate < 100 / count + 10 else name_for(estimate)
    if name == "likely-good" and len(predicted) < _ENOUGH_IMAGES:
        name = "unsure"
        reasons.insert(0, f"Fewer than {_ENOUGH_IMAGES} target images are too few to judge by.")
    return Verdict(name=name, estimated_accuracy=round(estimate, 1), reasons=reasons, signs=signs)


def judge_fit(
    fit: Fit, logits: Tensor | None = None, source_accuracy: float | None = None
) -> Verdict:
    evidence = evidence_of(fit, logits)
    return judge(
        evidence, neighbourhood(evidence), 100 if source_accuracy is None else source_accuracy
    )
