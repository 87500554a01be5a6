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
from ida.actions.assessment import Assessment
from ida.actions.outputs import PREDICTIONS, REPORT
from ida.data.spreadsheet import read_sheet, text_of, write_csv
from ida.data.wording import printable
from ida.errors import DataError, SettingsError
from ida.evidence.advice import USUAL_ERROR
from ida.evidence.certificate import Proof, fewest_answers
from ida.models.model import Model
from ida.project.events import GoalSet
from ida.project.output_folder import locked
from ida.project.state import State
from ida.tracking.decision import Decision
from ida.tracking.names import checked_name, plain_name
from ida.web.app.asking import Json
from ida.web.app.screens import certified, measured
from ida.web.app.session import Session
from ida.web.app.wording import in_app

Step = Literal["register", "promote", "roll-back"]
Download = Literal["predictions", "answers", "report", "model"]

_MARKS = {"FAIL": False, "pass": True, "note": None}
_ENDINGS = {"predictions": "csv", "answers": "csv", "report": "html", "model": "zip"}


class Certify(BaseModel):
    max_error: float


class Change(BaseModel):
    name: str | None = None
    note: str = ""
    drop_certificate: bool = False


def evidence(session: Session) -> Json:
    with session.current() as learned:
        max_error = session.project.history().wanted_error or USUAL_ERROR
        outlook = certifying.outlook(session.learner, learned, max_error)
        assessment = Assessment(session.learner, learned)
        return {
            "error": max_error,
            "measure": measured(assessment.checked),
            "verdict": assessment.fitted.verdict.model_dump(),
            "certificate": certified(assessment),
            "refutation": assessment.refutation,
            "outlook": outlook and _shown(*outlook),
            "model": _described(_for_download(session, assessment.model)),
        }


def _for_download(session: Session, shown: Model) -> Model:
    """A download must not end a proof, so it is of the folder's model where that is protected."""
    return (session.is_protected and session.project.saved_model) or shown


def _described(model: Model) -> Json:
    certificate = model.policy.certificate
    return {"digest": model.digest[:12], "max_error": certificate and certificate["max_error"]}


def set_goal(session: Session, max_error: float) -> None:
    try:
        fewest_answers(max_error)
    except SettingsError:
        raise SettingsError(
            f"{max_error:g} % cannot be proven. Give an error from 0.1 to 99."
        ) from None
    if session.project.history().goal != max_error:
        session.record([GoalSet(max_error=max_error)], replaces=False)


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
    set_goal(session, asked.max_error)
    with session.current() as learned:
        proof = certifying.prove(session.learner, learned, asked.max_error)
        if proof.proven:
            session.note_proof()
    return {"proven": proof.proven}


def registry(session: Session, name: str | None) -> Json:
    from ida.tracking.history import CANDIDATE, CHAMPION, decisions_of
    from ida.tracking.promotion import earlier_champion
    from ida.tracking.registry import held_model, latest_version
    from ida.tracking.store import client

    project = session.project
    with session.current() as learned:
        name = name or project.name
        shown_model = session.learner.model(learned)
    run_key = shown_model.card.run_key
    certificate = shown_model.policy.certificate
    versions_shown: Json = {
        "name": name,
        "history": [],
        CANDIDATE: None,
        CHAMPION: None,
        "earlier": None,
    }
    checked_name(name)
    if not (model := held_model(name, project.workspace)):
        return versions_shown

    def version(alias: str) -> Json | None:
        if not (held := latest_version(name, project.workspace, alias)):
            return None
        shown = ("measured_accuracy", "measured_interval", "measured_on", "max_error")
        tags = {key: held.tags.get(key) for key in shown}
        limit = certificate and f"{certificate['max_error']:g}"
        is_current = (held.tags.get("run_key"), tags["max_error"]) == (run_key, limit)
        return tags | {"version": int(held.version), "current": is_current}

    history = [_told(decision) for decision in reversed(decisions_of(model))]
    earlier = earlier_champion(client(project.workspace), model)
    return versions_shown | {
        "history": history,
        "earlier": earlier and int(earlier.version),
        **{alias: version(alias) for alias in (CANDIDATE, CHAMPION)},
    }


def _told(decision: Decision) -> Json:
    """Each finding of the promotion check as a sentence, with whether it passed."""
    assessment = []
    for why in decision.why:
        mark, _, text = why.partition(": ")
        text = in_app(text if mark in _MARKS else why)
        assessment.append({"passed": _MARKS.get(mark), "text": text[:1].upper() + text[1:]})
    drops_proof = any(
        why.startswith("FAIL") and "--drop-certificate" in why for why in decision.why
    )
    return decision.model_dump() | {"why": assessment, "drops_proof": drops_proof}


def change(session: Session, step: Step, asked: Change) -> Json:
    from ida.tracking.promotion import roll_back

    project = session.project
    checked_name(name := asked.name or project.name)
    with session.current() as learned:
        if step == "register":
            if not learned.stamp.inputs:
                raise DataError("The images have changed since this model was trained. Train it.")
            assessment = Assessment(session.learner, learned)
            address = shipping.register_model(assessment, name)
            session.save()
            return {"outcome": "registered", "version": int(address.rpartition("/")[2]), "why": []}
        if step == "roll-back":
            return _told(roll_back(name, project.workspace, asked.note))
        if not project.state().check_sample.classes:
            raise DataError("A champion needs a measure. Label some random images in Check first.")
        how: dict[str, Any] = asked.model_dump(include={"note", "drop_certificate"})
        return _told(shipping.promote(name, workspace=project.workspace, **how))


def prepare(session: Session, what: Download) -> None:
    """Bring the project's files up to date. The answers need no model."""
    if what != "answers":
        with session.current():
            session.store(report=what == "report")


def download(session: Session, what: Download) -> Response:
    """From a copy, which no save can replace while it is sent."""
    project = session.project
    scratch = tempfile.TemporaryDirectory()
    folder = session.folder
    file = Path(scratch.name) / what
    with locked(folder):
        model = project.saved_model if what != "answers" else None
        if what == "answers":
            write_answers(file, standing_answers(project, project.state(), conflicts=False))
        elif not model:
            raise DataError("The model is not saved yet. Try again in a moment.")
        elif what == "model":
            with zipfile.ZipFile(file, "w", strict_timestamps=False) as archive:
                for part in sorted((folder / "model").iterdir()):
                    archive.write(part, part.relative_to(folder))
        elif what == "report":
            shutil.copyfile(folder / REPORT, file)
        else:
            _write_with_answers(file, folder / PREDICTIONS, project.state(), model)
    name = "-".join(
        [plain_name(folder.absolute().name), what, *([model.digest[:12]] if model else [])]
    )
    headers = {"Cache-Control": "no-store"}
    after = BackgroundTask(scratch.cleanup)
    return FileResponse(
        file, headers=headers, background=after, filename=f"{name}.{_ENDINGS[what]}"
    )


def _write_with_answers(file: Path, predictions: Path, now: State, model: Model) -> None:
    """A person's answer takes the place of the model's label. The column `by` says whose it is."""
    table = read_sheet(predictions, text_of(predictions), lambda _: 0)
    images = {printable(sample.path): sample.digest for sample in now.inputs.target.samples}

    def row(cells: list[str]) -> list[object]:
        path, label, *rest = (*cells, *[""] * (len(table.header) - len(cells)))
        if answer := now.history.settled.get(images.get(path, "")):
            return [path, now.text_of(answer.label), *[""] * len(rest), answer.labeller]
        return [path, label, *rest, f"model {model.digest[:12]}"]

    write_csv(file, [*table.header, "by"], (row(cells) for _, cells in table.body))
