"""Proving the error of what `ida distil` wrote, which has no project to keep the record."""

import json
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from ida.actions.evaluate import read_check_set
from ida.actions.outputs import CERTIFICATE
from ida.data.reading import Labels, label_places
from ida.data.wording import command_line
from ida.errors import DataError, ModelError
from ida.evidence import certificate
from ida.evidence.certificate import Proof
from ida.evidence.likeness import require_like_target
from ida.files import atomic, write_json
from ida.models.model import Scores
from ida.models.saved import write_card
from ida.project.loading import load
from ida.project.output_folder import ASIDE, locked

ASIDE_FORMAT = ATTEMPTS_FORMAT = 1
ATTEMPTS = "attempts.json"


def write_aside(folder: Path, scores: Scores) -> None:
    """Of the images that did not train. A proof takes its thresholds from them."""
    with atomic(folder / ASIDE) as draft, draft.open("wb") as file:
        np.savez(file, format=ASIDE_FORMAT, **scores._asdict())


def _read_aside(folder: Path) -> Scores:
    try:
        with np.load(folder / ASIDE) as stored:
            return Scores(*(stored[name] for name in Scores._fields))
    except (OSError, KeyError, ValueError, EOFError) as error:
        raise ModelError(
            f"'{folder}' has no readable {ASIDE}, which a proof needs. Run its `ida distil` again."
        ) from error


def certify_distilled(
    folder: Path, max_error: float, check_set: Labels | None, root: str | Path | None
) -> Proof:
    if not (places := label_places(check_set)):
        command = command_line("certify", folder, "--max-error", f"{max_error:g}")
        raise DataError(
            f"'{folder}' has no check answers of its own. Name its teacher's project, or other "
            f"labelled images that did not train: {command} --check-set DIR"
        )
    aside = _read_aside(folder)
    model = load(folder)
    plain = model.with_policy(defer_below=None, certificate=None)
    labelled = read_check_set(places, root, model.classes)
    require_like_target(labelled.name, plain, plain.scores_of_domain(labelled, None), aside)
    with locked(folder):
        # The same claim with more answers is no new attempt.
        claim = f"{model.digest} {max_error:g}"
        failed = _failed_claims(folder)
        claim += "" if labelled.coverage else f" {labelled.digest}"
        number = [*failed, claim].index(claim)
        proof = certificate.certify(
            plain, labelled, max_error, in_target=aside.margin, attempt=number
        )
        if proof.certificate:
            proof.certificate.date = f"{datetime.now(UTC):%Y-%m-%d}"
            stored = proof.certificate.model_dump()
            proven = plain.with_policy(defer_below=stored["threshold"], certificate=stored)
            write_card(proven.card, folder / "model")
            write_json(folder / CERTIFICATE, stored)
        elif proof.charged and claim not in failed:
            write_json(folder / ATTEMPTS, {"format": ATTEMPTS_FORMAT, "failed": [*failed, claim]})
    return proof


def _failed_claims(folder: Path) -> list[str]:
    if not (file := folder / ATTEMPTS).exists():
        return []
    try:
        return list(json.loads(file.read_bytes())["failed"])
    except (ValueError, KeyError, TypeError) as error:
        raise DataError(
            f"'{file}' is damaged, and a proof must count the attempts in it. Restore it, or "
            "remove it and prove on new check images."
        ) from error
