"""What the screens show, as JSON values."""

from collections import Counter
from typing import Any

import numpy as np

from ida.actions.findings import Findings, note_shown
from ida.actions.teaching import ask_checks
from ida.data.domain import Sample
from ida.evidence.accuracy import Evaluation
from ida.evidence.certificate import fewest_answers
from ida.files import digest_of
from ida.project.project import Project
from ida.project.state import Role, State
from ida.web.app.session import AHEAD, Session
from ida.web.app.view import named

Json = dict[str, Any]

_ENOUGH = {
    "taught": 30,
    "proofs": [{"error": error, "images": fewest_answers(error)} for error in (10, 5, 3, 1)],
}
_SOURCE_EXAMPLES, _TARGET_EXAMPLES = 4, 7
_EARLIER_ANSWERS, _MISTAKES = 300, 300
_CHECKS_AHEAD = 4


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
    project = session.project
    # Read first, so that what is learned meanwhile cannot make older counts pass for current.
    is_behind, now = session.is_behind, project.state()
    source, target = now.inputs.source, now.inputs.target
    taught = len(now.answers("train"))
    has_added = not set(now.classes) <= set(source.classes)
    found |= {
        "revision": len(now.history.events),
        "findings": now.inputs.warnings,
        "pictures": target.vectors is None,
        "classes": digest_of([now.classes, len(source), taught * has_added]),
        "counts": {
            "images": len(target),
            "classes": len(now.classes),
            "taught": taught,
            "checked": len(now.answers("check")),
            "waiting": session.waiting_count,
        },
    }
    if found["stage"] == "fitting":
        return found
    view = session.view
    changed = None if view.changed is None else int(view.changed.sum())
    return found | {
        "model": view.number,
        "behind": is_behind and not session.error,
        "untrained": session.is_untrained,
        "saved": session.folder_model,
        "changed": changed,
        "certified": project.certificate is not None,
        "reads_words": view.fitted.run.encoder.reads_names,
    }


def classes(session: Session) -> list[Json]:
    """A class without source images shows those that were taught as it."""
    now = session.project.state()
    source, target = now.inputs.source, now.inputs.target
    examples = _examples(source.samples if source.vectors is None else ())
    taught = [Sample("", i, now.text_of(a.label)) for i, a in now.answers("train").items()]
    examples = _examples(tuple(taught) if target.vectors is None else ()) | examples
    return [
        {"name": name, "examples": examples.get(name, [])[:3], "added": name not in source.classes}
        for name in now.classes
    ]


def _examples(samples: tuple[Sample, ...]) -> dict[str | None, list[str]]:
    found: dict[str | None, list[str]] = {}
    for sample in sorted(samples, key=lambda sample: sample.digest):
        if len(own := found.setdefault(sample.label, [])) < _SOURCE_EXAMPLES:
            own.append(sample.digest)
    return found


def questions(session: Session, role: Role) -> Json:
    project = session.project
    if role == "check":
        asked = ask_checks(project, session.learner.group, _CHECKS_AHEAD, for_a_table=False)
        upcoming = [_blind(session, digest) for digest in asked]
    else:
        view, note = session.view, {"note": "The served model passed this one on"}
        upcoming = [item | note for item in session.waiting]
        upcoming += [view.item(view.rows[d]) for d in session.queue if d in view.rows]
        done = project.history().given.keys() | session.hidden(item["id"] for item in upcoming)
        upcoming = [item for item in upcoming if item["id"] not in done][:AHEAD]
    now = project.state()
    earlier = [image for image in now.history.given if now.role(image) == role]
    answered = [_answered(session, now, image) for image in earlier[-_EARLIER_ANSWERS:]]
    return {"revision": len(now.history.events), "answered": answered, "upcoming": upcoming}


def _blind(session: Session, digest: str) -> Json:
    """A path often names the class. A row of features has nothing else to be known by."""
    sample = session.project.state().inputs.target.vectors is not None and session.sample(digest)
    return {"id": digest, "name": named(sample)["name"] if sample else ""}


def _answered(session: Session, now: State, image: str) -> Json:
    settled = now.history.settled.get(image)
    answer = {"answer": now.text_of(settled.label) if settled else None}
    if now.role(image) == "check":
        return _blind(session, image) | answer
    return named(session.sample(image) or Sample("", image)) | answer


def measured(found: Evaluation | None) -> Json | None:
    if not found:
        return None
    return found.model_dump() | {"lowest": found.lowest, "remarks": found.remarks()}


def certified(findings: Findings) -> Json | None:
    certificate = findings.model.policy.certificate
    return certificate and certificate | {"unproven": findings.unproven}


def overview(session: Session) -> Json:
    with session.current() as learned:
        findings, view = Findings(session.learner, learned), session.view
        now, hidden = findings.state, view.mask(session.hidden(view.rows))
        found = {
            "measure": measured(findings.measure),
            "own_labels": findings.labelled is not now.check_sample,
            "verdict": findings.fitted.verdict.model_dump(),
            "notes": [*now.notices(session.project.where), *findings.warnings],
            "certificate": certified(findings),
            "step": findings.step._asdict(),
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
        for n in dict.fromkeys([*now.classes, *counts])
    ]
    return found | {"classes": rows}


def result(session: Session) -> Json:
    with session.current() as learned:
        found = Findings(session.learner, learned).checked
        note_shown(session.project, found)
    mistakes = found.mistakes if found else []
    shown = [
        _blind(session, one.sample.digest) | {"answer": one.sample.label, "said": one.said}
        for one in mistakes[:_MISTAKES]
    ]
    return {"measure": measured(found), "mistakes": shown, "mistaken": len(mistakes)}
