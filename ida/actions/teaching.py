"""Which answers a fit learns from, and which images to ask about next."""

from collections.abc import Collection, Iterable
from dataclasses import replace

import numpy as np

from ida.data.classes import class_key
from ida.data.domain import Domain
from ida.data.target_labels import UNKNOWN, TargetLabels
from ida.fitting.fitted import Fitted, Progress
from ida.project.answers import Answer
from ida.project.material import Inputs, Material
from ida.project.reserve import Reserve


def taught_outside(
    answers: Iterable[Answer], material: Material, inputs: Inputs, handed_over: Collection[str]
) -> Domain:
    """The images that join the target for their answers, unless those are left from another job."""
    taught = [answer for answer in answers if answer.label and answer.role == "train"]
    inside = [answer.label for answer in taught if material.holds(answer.digest)]
    known = {class_key(name or "") for name in (*inputs.source.classes, *inside, UNKNOWN)}
    outside = [
        answer
        for answer in taught
        if not material.holds(answer.digest)
        and (answer.digest in handed_over or class_key(answer.label or "") in known)
    ]
    more, scale = material.images_of(outside).unlabelled(), inputs.target.scale
    scaled = (s._replace(scale=s.scale and (scale or s.scale)) for s in more.samples)
    return replace(more, samples=tuple(scaled))


def training_labels(
    answers: Collection[Answer], target: Domain, classes: Iterable[str], reserve: Reserve
) -> TargetLabels:
    """In the spelling of `classes`. A check answer does not train, and neither does its twin."""
    measuring = {reserve.group(answer.digest) for answer in answers if answer.role == "check"}
    spelling: dict[str, str | None] = {UNKNOWN: None} | {class_key(n): n for n in classes}
    held = {sample.digest for sample in target.samples}
    return TargetLabels(
        {
            digest: spelling.get(class_key(label), label)
            for digest, _, label, *_ in answers
            if label and digest in held and reserve.group(digest) not in measuring
        }
    )


def most_useful(
    fitted: Fitted,
    reserve: Reserve,
    done: set[str],
    count: int,
    seed: int = 0,
    progress: Progress = None,
) -> list[str]:
    """A twin would get the same answer, and so comes only when nothing else is left."""
    digests = [sample.digest for sample in fitted.run.target.samples]
    hidden, taken = reserve.hidden(digests), set(map(reserve.group, done))
    asked = np.array([digest in done and digest not in hidden for digest in digests])
    fresh, twins = np.zeros((2, len(digests)), bool)
    row_of = {digest: row for row, digest in enumerate(digests)}
    for digest in sorted(row_of.keys() - hidden - done):
        kind = twins if reserve.group(digest) in taken else fresh
        kind[row_of[digest]] = True
        taken.add(reserve.group(digest))
    rows = fitted.questions(count, fresh, asked, seed, progress)
    if len(rows) < count and twins.any():
        asked[rows] = True
        rows += fitted.questions(count - len(rows), twins, asked, seed)
    return [digests[row] for row in rows]
