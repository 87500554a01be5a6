"""What the screens show, as JSON values."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from itertools import compress

import numpy as np

from ida.actions.assessment import Assessment, note_shown
from ida.data.domain import Sample
from ida.data.target_labels import UNKNOWN
from ida.evidence.accuracy import Evaluation
from ida.evidence.advice import USUAL_ERROR
from ida.evidence.certificate import fewest_answers
from ida.files import digest_of
from ida.project.project import Project
from ida.project.state import State
from ida.web.app.asking import Json, Person
from ida.web.app.session import Session
from ida.web.app.view import named
from ida.web.app.wording import in_app

_SOURCE_EXAMPLES = 4
_TARGET_EXAMPLES = 7
_MISTAKES = 300


def state(session: Session, person: Person) -> Json:
    """A guest's tells nothing of paths, of the model's folder, or of other people."""
    shared = _shared_state(session, person)
    return shared if person.is_guest else shared | _owners_state(session, shared["stage"])


def _shared_state(session: Session, person: Person) -> Json:
    shared: Json = {
        "name": "" if person.is_guest else session.folder.absolute().name,
        "guest": person.name if person.is_guest else None,
        "stage": session.stage,
        "progress": session.progress,
        "behind": session.stage != "set-up",
    }
    if shared["stage"] in ("set-up", "reading"):
        return shared
    # Read first, so that what is learned meanwhile cannot make older counts pass for current.
    is_behind = session.is_behind
    now = session.project.state()
    source = now.inputs.source
    taught_classes = not set(now.classes) <= set(source.classes) and not person.is_guest
    return shared | {
        "revision": len(now.history.events),
        "queue": session.queues,
        "pictures": now.inputs.target.vectors is None,
        "classes": digest_of(
            [
                now.class_places,
                now.inputs.source_digest,
                taught_classes and len(now.history.settled),
            ]
        ),
        "behind": shared["stage"] == "fitting" or (is_behind and not session.error),
    }


def _owners_state(session: Session, stage: str) -> Json:
    details: Json = {
        "error": session.error,
        "failures": session.failures,
        "asked": session.asked.model_dump(),
        "exists": Project.exists(session.folder),
    }
    if stage in ("set-up", "reading"):
        return details
    project = session.project
    now = project.state()
    goal = now.history.wanted_error or USUAL_ERROR
    details |= {
        "findings": data_findings(session, now.inputs.warnings),
        "goal": {"error": goal, "fewest": _fewest(goal), "is_set": now.history.goal is not None},
        "batches": [batch.name for batch in now.settings.live],
        "counts": {
            "images": len(now.inputs.target),
            "classes": len(now.classes),
            "taught": len(now.answers("train")),
            "checked": len(now.answers("check")),
            "due": sum(now.draw.due.values()),
            "conflicts": len(now.history.conflicts),
            "waiting": session.waiting_count,
        },
    }
    if stage == "fitting":
        return details
    view = session.view
    certificate = project.certificate
    return details | {
        "model": view.number,
        "partial": session.is_partial,
        "untrained": session.is_untrained,
        "saved": session.folder_model,
        "changed": None if view.changed is None else int(view.changed.sum()),
        "certified": certificate is not None,
        "proof": certificate["max_error"] if certificate and session.is_protected else None,
        "reads_words": view.fitted.run.encoder.reads_names,
    }


_fewest = lru_cache(8)(fewest_answers)


def data_findings(session: Session, warnings: Sequence[str]) -> list[str]:
    """With what was said while the images were read, such as the files that were skipped."""
    read = session.project.notices.under("reading", "checks")
    return list(dict.fromkeys(filter(None, map(in_app, [session.table_fault, *read, *warnings]))))


def classes(session: Session, person: Person) -> list[Json]:
    """A class without source images shows those that were taught as it, but not to a guest."""
    now = session.project.state()
    source = now.inputs.source
    examples = source_examples(now)
    if now.inputs.target.vectors is None and not person.is_guest:
        taught = [Sample("", i, now.text_of(a.label)) for i, a in now.answers("train").items()]
        examples = _examples(tuple(taught)) | examples
    return [
        {
            "name": name,
            "examples": examples.get(name, [])[:3],
            "added": name not in source.classes,
            "place": place,
        }
        for name, place in sorted(now.class_places.items(), key=lambda pair: pair[1])
    ]


def source_examples(now: State) -> dict[str | None, list[str]]:
    source = now.inputs.source
    return _examples(source.samples if source.vectors is None else ())


def _examples(samples: tuple[Sample, ...]) -> dict[str | None, list[str]]:
    examples: dict[str | None, list[str]] = {}
    for sample in sorted(samples, key=lambda sample: sample.digest):
        if len(of_class := examples.setdefault(sample.label, [])) < _SOURCE_EXAMPLES:
            of_class.append(sample.digest)
    return examples


def _blind(session: Session, digest: str) -> Json:
    """A path often names the class. A row of features has nothing else to be known by."""
    sample = session.project.state().inputs.target.vectors is not None and session.sample(digest)
    return {"id": digest, "name": named(sample)["name"] if sample else ""}


def measured(evaluation: Evaluation | None) -> Json | None:
    if not evaluation:
        return None
    return evaluation.model_dump() | {"lowest": evaluation.lowest, "remarks": evaluation.remarks()}


def certified(assessment: Assessment) -> Json | None:
    certificate = assessment.model.policy.certificate
    return certificate and certificate | {"unproven": assessment.unproven}


def overview(session: Session) -> Json:
    with session.current() as learned:
        assessment = Assessment(session.learner, learned)
        view = session.view
        now = assessment.state
        hidden = view.mask(session.hidden(view.rows))
        summary = {
            "measure": measured(assessment.measure),
            "own_labels": assessment.labelled is not now.check_sample,
            "verdict": assessment.fitted.verdict.model_dump(),
            "notes": data_findings(
                session, [*now.notices(session.project.where), *assessment.warnings]
            ),
            "certificate": certified(assessment),
            "step": assessment.step._asdict(),
        }
    counts = Counter(view.labels[view.distinct])
    examples = source_examples(now)
    # A random few, as the surest would flatter it.
    shown = np.random.default_rng(0).permutation(np.flatnonzero(view.distinct & ~hidden))
    given: dict[str, list[str]] = {}
    for row, label in zip(shown.tolist(), view.labels[shown], strict=True):
        if len(of_class := given.setdefault(label, [])) < _TARGET_EXAMPLES:
            of_class.append(view.target.samples[row].digest)
    rows = [
        {"name": n, "count": counts[n], "source": examples.get(n, []), "target": given.get(n, [])}
        for n in dict.fromkeys([*now.classes, *counts])
    ]
    is_class = [row["name"] != UNKNOWN or UNKNOWN in now.classes for row in rows]
    none = next((row for row, of_class in zip(rows, is_class, strict=True) if not of_class), None)
    return summary | {"classes": list(compress(rows, is_class)), "none": none}


def result(session: Session) -> Json:
    with session.current() as learned:
        evaluation = Assessment(session.learner, learned).checked
        note_shown(session.project, evaluation)
    mistakes = evaluation.mistakes if evaluation else []
    shown = [
        _blind(session, one.sample.digest) | {"answer": one.sample.label, "said": one.said}
        for one in mistakes[:_MISTAKES]
    ]
    return {"measure": measured(evaluation), "mistakes": shown, "mistaken": len(mistakes)}
