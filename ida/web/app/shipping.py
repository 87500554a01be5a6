"""Ship: the evidence, the registry and the downloads."""

import shutil
import tempfile
import zipfile
from pathlib import Path
from typing import Any, Literal

from fastapi import Response
from fastapi.responses import FileResponse
from pydantic import BaseModel
from starlette.background import BackgroundTask

from ida.actions import certify as certifying
from ida.actions import ship as shipping
from ida.actions.answers import standing_answers, write_answers
from ida.actions.findings import Findings
from ida.actions.outputs import PREDICTIONS, REPORT
from ida.errors import DataError
from ida.evidence.certificate import Proof
from ida.project.destination import locked
from ida.web.app.screens import Json, certified, measured
from ida.web.app.session import Session

Step = Literal["register", "promote", "roll-back"]
Download = Literal["predictions", "answers", "report", "model"]


class Certify(BaseModel):
    max_error: float


class Change(BaseModel):
    name: str | None = None
    note: str = ""
    drop_certificate: bool = False


def evidence(session: Session, max_error: float) -> Json:
    with session.current() as learned:
        outlook = certifying.outlook(session.learner, learned, max_error)
        findings = Findings(session.learner, learned)
        return {
            "measure": measured(findings.checked),
            "verdict": findings.fitted.verdict.model_dump(),
            "certificate": certified(findings),
            "refutation": findings.refutation,
            "outlook": outlook and _shown(*outlook),
        }


def _shown(proof: Proof, is_counted: bool) -> Json:
    """To see the outcome of a try that has not been counted would be a try for free."""
    curve = [{"error": point.max_error, "seen": point.possible} for point in proof.curve]
    if not is_counted:
        return {"counted": False, "curve": curve}
    return {
        "counted": True,
        "curve": curve,
        "proven": proof.proven,
        "more_needed": proof.more_needed,
    }


def certify(session: Session, asked: Certify) -> Json:
    with session.current() as learned:
        proof = certifying.prove(session.learner, learned, asked.max_error)
    return {"proven": proof.proven}


def registry(session: Session) -> Json:
    from ida.tracking.history import CANDIDATE, CHAMPION, decisions_of
    from ida.tracking.registry import held_model, latest_version

    project = session.project
    with session.current() as learned:
        name, shown_model = project.name, session.learner.model(learned)
    run_key, certificate = shown_model.card.run_key, shown_model.policy.certificate
    found: Json = {"name": name, "history": [], CANDIDATE: None, CHAMPION: None}
    if not (model := held_model(name, project.workspace)):
        return found

    def version(alias: str) -> Json | None:
        if not (held := latest_version(name, project.workspace, alias)):
            return None
        shown = ("measured_accuracy", "measured_interval", "measured_on", "max_error")
        tags = {key: held.tags.get(key) for key in shown}
        limit = certificate and f"{certificate['max_error']:g}"
        is_current = (held.tags.get("run_key"), tags["max_error"]) == (run_key, limit)
        return tags | {"version": int(held.version), "current": is_current}

    history: list[Any] = [decision.model_dump() for decision in reversed(decisions_of(model))]
    return found | {
        "history": history,
        **{alias: version(alias) for alias in (CANDIDATE, CHAMPION)},
    }


def change(session: Session, step: Step, asked: Change) -> Json:
    from ida.tracking.promotion import roll_back

    project = session.project
    with session.current() as learned:
        if step == "register":
            if not learned.stamp.inputs:
                raise DataError("The images have changed since this model was trained. Train it.")
            findings = Findings(session.learner, learned)
            address = shipping.register_model(findings, asked.name or project.name)
            session.save()
            return {"outcome": "registered", "version": int(address.rpartition("/")[2]), "why": []}
        if step == "roll-back":
            return roll_back(project.name, project.workspace, asked.note).model_dump()
        if not project.state().check_sample.classes:
            raise DataError("A champion needs a measure. Label some random images in Check first.")
        how: dict[str, Any] = asked.model_dump(include={"note", "drop_certificate"})
        decision = shipping.promote(project.name, workspace=project.workspace, **how)
        return decision.model_dump()


def prepare(session: Session, what: Download) -> None:
    """Bring the project's files up to date. The answers need no model."""
    if what != "answers":
        with session.current():
            session.save(report=what == "report")


def download(session: Session, what: Download) -> Response:
    """From a copy, which no save can replace while it is sent."""
    folder, scratch = session.folder, tempfile.TemporaryDirectory()
    names = {"predictions": PREDICTIONS, "report": REPORT, "answers": "answers.csv"}
    file = Path(scratch.name) / names.get(what, "model.zip")
    with locked(folder):
        if what == "answers":
            project = session.project
            write_answers(file, standing_answers(project, project.state(), conflicts=False))
        elif what == "model":
            with zipfile.ZipFile(file, "w", strict_timestamps=False) as archive:
                for part in sorted((folder / "model").iterdir()):
                    archive.write(part, part.relative_to(folder))
        else:
            shutil.copyfile(folder / file.name, file)
    headers, after = {"Cache-Control": "no-store"}, BackgroundTask(scratch.cleanup)
    return FileResponse(file, headers=headers, background=after, filename=file.name)
