"""What the screens show, as JSON values."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from itertools import compress

import numpy as np

from ida.actions.findings import Findings, note_shown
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

_SOURCE_EXAMPLES, _TARGET_EXAMPLES = 4, 7
_MISTAKES = 300


def state(session: Session, person: Person) -> Json:
    """A guest's tells nothing of paths, of the model's folder, or of other people."""
    found = _shared_state(session, person)
    return found if person.is_guest else found | _owners_state(session, found["stage"])


def _shared_state(session: Session, person: Person) -> Json:
    found: Json = {
        "name": "" if person.is_guest else session.folder.absolute().name,
        "guest": person.name if person.is_guest else None,
        "stage": session.stage,
        "progress": session.progress,
        "behind": session.stage != "set-up",
    }
    if found["stage"] in ("set-up", "reading"):
        return found
    # Read first, so that what is learned meanwhile cannot make older counts pass for current.
    is_behind, now = session.is_behind, session.project.state()
    source = now.inputs.source
    taught_classes = not set(now.classes) <= set(source.classes) and not person.is_guest
    return found | {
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
        "behind": found["stage"] == "fitting" or (is_behind and not session.error),
    }


def _owners_state(session: Session, stage: str) -> Json:
    found: Json = {
        "error": session.error,
        "failures": session.failures,
        "asked": session.asked.model_dump(),
        "exists": Project.exists(session.folder),
    }
    if stage in ("set-up", "reading"):
        return found
    project = session.project
    now = project.state()
    goal = now.history.wanted_error or USUAL_ERROR
    found |= {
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
        return found
    view, certificate = session.view, project.certificate
    return found | {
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
    source, examples = now.inputs.source, source_examples(now)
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
    found: dict[str | None, list[str]] = {}
    for sample in sorted(samples, key=lambda sample: sample.digest):
        if len(own := found.setdefault(sample.label, [])) < _SOURCE_EXAMPLES:
            own.append(sample.digest)
    return found


def _blind(session: Session, digest: str) -> Json:
    """A path often names the class. A row of features has nothing else to be known by."""
    sample = session.project.state().inputs.target.vectors is not None and session.sample(digest)
    return {"id": digest, "name": named(sample)["name"] if sample else ""}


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
            "notes": data_findings(
                session, [*now.notices(session.project.where), *findings.warnings]
            ),
            "certificate": certified(findings),
            "step": findings.step._asdict(),
        }
    counts, examples = Counter(view.labels[view.distinct]), source_examples(now)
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
    is_class = [row["name"] != UNKNOWN or UNKNOWN in now.classes for row in rows]
    none = next((row for row, own in zip(rows, is_class, strict=True) if not own), None)
    return found | {"classes": list(compress(rows, is_class)), "none": none}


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
