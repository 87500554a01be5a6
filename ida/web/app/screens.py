"""What the screens show, as JSON values."""

from collections import Counter
from typing import Any

import numpy as np

from ida.actions.findings import Findings
from ida.data.domain import Sample
from ida.evidence.accuracy import Evaluation
from ida.evidence.certificate import fewest_answers
from ida.files import digest_of
from ida.project.answers import Answer, Role
from ida.project.project import Project
from ida.web.app.session import AHEAD, Session
from ida.web.app.view import named

Json = dict[str, Any]

_ENOUGH = {
    "taught": 30,
    "checked": 50,
    "proofs": [{"error": error, "images": fewest_answers(error)} for error in (10, 5, 3, 1)],
}
_SOURCE_EXAMPLES, _TARGET_EXAMPLES = 4, 7
_EARLIER_ANSWERS, _MISTAKES = 300, 300


def state(session: Session) -> Json:
    done, total = session.progress or (0, 0)
    found = {
        "name": session.folder.absolute().name,
        "stage": session.stage,
        "error": session.error,
        "asked": session.asked.model_dump(),
        "exists": Project.exists(session.folder),
        "progress": {"done": done, "total": total},
        "behind": session.stage != "set-up",
        "enough": _ENOUGH,
    }
    if found["stage"] in ("set-up", "reading"):
        return found
    project, learned, given = session.project, session.learned, session.given
    source, target, warnings = session.inputs
    roles = Counter(answer.role for answer in given.answers.values() if answer.label)
    found |= {
        "revision": given.revision,
        "findings": warnings,
        "pictures": target.vectors is None,
        "classes": digest_of([given.classes, len(source), roles["train"] * bool(given.added)]),
        "counts": {
            "images": len(target),
            "classes": len(given.classes),
            "taught": roles["train"],
            "checked": roles["check"],
            "waiting": session.waiting_count,
        },
    }
    if found["stage"] == "fitting":
        return found
    view = session.view
    changed = None if view.changed is None else int(view.changed.sum())
    return found | {
        "model": view.number,
        "behind": learned != given.revision and not session.error,
        "untrained": not session.is_quick and project.learned != given.revision,
        "changed": changed,
        "certified": project.certificate is not None,
        "reads_words": view.fitted.run.encoder.reads_names,
    }


def classes(session: Session) -> list[Json]:
    """A class without source images shows those that were taught as it."""
    given, (source, target, _) = session.given, session.inputs
    examples = _examples(source.samples if source.vectors is None else ())
    taught = [
        Sample(a.path, a.digest, a.label) for a in given.answers.values() if a.role == "train"
    ]
    examples = _examples(tuple(taught) if target.vectors is None else ()) | examples
    return [
        {"name": name, "examples": examples.get(name, [])[:3], "added": name in given.added}
        for name in given.classes
    ]


def _examples(samples: tuple[Sample, ...]) -> dict[str | None, list[str]]:
    found: dict[str | None, list[str]] = {}
    for sample in sorted(samples, key=lambda sample: sample.digest):
        if len(own := found.setdefault(sample.label, [])) < _SOURCE_EXAMPLES:
            own.append(sample.digest)
    return found


def questions(session: Session, role: Role) -> Json:
    project, given = session.project, session.given
    earlier = [answer for answer in given.answers.values() if answer.role == role]
    if role == "check":
        upcoming = [_blind(session, digest) for digest in project.reserve.next(4, pending=True)]
    else:
        view, note = session.view, {"note": "The served model passed this one on"}
        upcoming = [item | note for item in session.waiting]
        upcoming += [view.item(view.rows[d]) for d in session.queue if d in view.rows]
        done = given.answers.keys() | project.reserve.hidden(item["id"] for item in upcoming)
        upcoming = [item for item in upcoming if item["id"] not in done][:AHEAD]
    answered = [_answered(session, answer) for answer in earlier[-_EARLIER_ANSWERS:]]
    return {"revision": given.revision, "answered": answered, "upcoming": upcoming}


def _blind(session: Session, digest: str) -> Json:
    """A path often names the class. A row of features has nothing else to be known by."""
    sample = session.inputs.target.vectors is not None and session.sample(digest)
    return {"id": digest, "name": named(sample)["name"] if sample else ""}


def _answered(session: Session, answer: Answer) -> Json:
    if answer.role == "check":
        return _blind(session, answer.digest) | {"answer": answer.label}
    sample = session.sample(answer.digest) or Sample(answer.path, answer.digest)
    return named(sample) | {"answer": answer.label}


def measured(measure: Evaluation | None) -> Json | None:
    if not measure:
        return None
    return measure.model_dump() | {"lowest": measure.lowest, "remarks": measure.remarks()}


def overview(session: Session) -> Json:
    with session.current() as project:
        findings, view = Findings(project), session.view
        hidden = view.mask(project.reserve.hidden(view.rows))
        found = {
            "measure": measured(findings.measure),
            "own_labels": len(findings.labelled) > len(project.check_set()),
            "verdict": findings.fitted.verdict.model_dump(),
            "notes": findings.warnings,
            "certificate": findings.model.policy.certificate,
            "unchecked": bool(project.reserve.next(1, pending=True)),
        }
    source, counts = view.fitted.run.source, Counter(view.labels[view.distinct])
    examples = _examples(source.samples if source.vectors is None else ())
    # A random few, as the surest would flatter it.
    shown = np.random.default_rng(0).permutation(np.flatnonzero(view.distinct & ~hidden))
    given: dict[str, list[str]] = {}
    for row, label in zip(shown.tolist(), view.labels[shown], strict=True):
        if len(own := given.setdefault(label, [])) < _TARGET_EXAMPLES:
            own.append(view.target.samples[row].digest)
    rows = [
        {"name": n, "count": counts[n], "source": examples.get(n, []), "target": given.get(n, [])}
        for n in dict.fromkeys([*session.given.classes, *counts])
    ]
    return found | {"classes": rows}


def result(session: Session) -> Json:
    with session.current() as project:
        measure = project.measure()
    mistakes = measure.mistakes if measure else []
    shown = [
        _blind(session, one.sample.digest) | {"answer": one.sample.label, "said": one.said}
        for one in mistakes[:_MISTAKES]
    ]
    return {"measure": measured(measure), "mistakes": shown, "mistaken": len(mistakes)}
