"""A certificate is derived: from the attempts in the log, and from the answers as they stand."""

from datetime import UTC, datetime
from functools import cached_property
from heapq import nsmallest
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ida.data.domain import Domain, short_id
from ida.data.rows import Rows, taken
from ida.data.wording import counted, quoted
from ida.evidence import certificate, risk
from ida.evidence.certificate import Margins, Proof
from ida.evidence.likeness import require_like_target
from ida.evidence.scoring import NothingToScore, true_names
from ida.evidence.tally import Mistakes, Tally, mistakes_of
from ida.models.model import Model, Scores
from ida.project.events import Attempted
from ida.project.project import Project
from ida.project.stamp import Stamp

_MOST_IMAGES = 5000

Stored = dict[str, Any]
"""A certificate as the log and the model hold it."""


class Judged(NamedTuple):
    model: Model
    """With the certificate that holds for it."""
    refutation: str | None = None
    """What the checks of a batch have shown against its proof."""


class Prover:
    """Judges one model by the project's answers as they are now. Failed claims are charged for."""

    def __init__(
        self, project: Project, model: Model, stamp: Stamp, target_x: Rows, unseen: Margins
    ) -> None:
        """`target_x` has the embedding of each row of the project's target."""
        self._project = project
        self._stamp = stamp
        self._unseen = unseen
        self._target_x = target_x
        self._state = project.state()
        self._model = model
        self._plain = model.with_policy(defer_below=None, certificate=None)

    def judge(
        self,
        max_error: float,
        given: Domain | None = None,
        keep: float | None = None,
        is_a_look: bool = False,
    ) -> tuple[Proof, Attempted]:
        """On the check sample, unless another set is given. Nothing is stored.

        A mere look spares the refits that tell the share of new images.
        """
        state = self._state
        stamp = self._stamp
        labelled = state.check_sample if given is None else given
        covers = labelled.coverage.batches if labelled.coverage else tuple(state.inputs.images)
        claim, number = self._claim(max_error, labelled)
        in_target = self._scores_in(covers)
        if not labelled.coverage:
            check_scores = self._model.scores(self._model.encode(labelled, self._project.caches))
            require_like_target(labelled.name, self._model, check_scores, in_target)
        proof = certificate.certify(
            self._plain,
            labelled,
            max_error,
            in_target=in_target.margin,
            attempt=number,
            workspace=self._project.caches,
            keep=keep,
            is_refuted=lambda thresholds: self._is_refuted(thresholds, max_error),
            unseen=None if is_a_look else self._unseen,
            images_left=state.draw.left if labelled.coverage else np.inf,
            room=state.draw.room if labelled.coverage else np.inf,
        )
        attempt = Attempted(claim=claim)
        if proof.certificate:
            proof.certificate.covers = list(covers)
            proof.certificate.date = f"{datetime.now(UTC):%Y-%m-%d}"
            drawn = state.draw.sample if labelled.coverage else []
            attempt = Attempted(
                claim=claim,
                certificate=proof.certificate.model_dump(),
                batches=stamp.basis.batches if stamp.basis else (),
                inputs=stamp.inputs,
                sample={short_id(image): state.history.check_label(image) for image in drawn},
            )
        return proof, attempt

    def attempt(
        self, max_error: float, given: Domain | None = None, keep: float | None = None
    ) -> Proof:
        """As `judge`, and the try counts. It is stored with the log's next events."""
        proof, attempt = self.judge(max_error, given, keep)
        if proof.charged and not self._is_logged(attempt):
            self._project.log.hold([attempt])
        return proof

    def outlook(self, max_error: float) -> tuple[Tally, int]:
        """The check sample's tally, and the number that the next attempt would have."""
        sample = self._state.check_sample
        margin = self._scores_in(self._state.draw.covered).margin
        tally, _ = certificate.tally_of(self._plain, sample, margin, self._project.caches)
        claim, number = self._claim(max_error, sample)
        if any(attempt.claim == claim for attempt in self._state.history.attempts):
            number = certificate.next_attempt(tally, max_error, number, self._state.draw.room)
        return tally, number

    def _claim(self, max_error: float, labelled: Domain) -> tuple[str, int]:
        """It, and the count of the other claims that have failed on any of these answers."""
        history = self._state.history
        since = 0.0
        sample = labelled.digest
        if labelled.coverage:
            drawn = (image for image in self._state.draw.sample if image in history.standing)
            since = min((history.first_answered[image] for image in drawn), default=0.0)
            sample = " ".join(sorted(labelled.coverage.batches))
        claim = f"{self._model.digest} {max_error:g} {sample}"
        # One that has passed with more answers had only been tried too early.
        passed = {attempt.claim for attempt in history.attempts if attempt.certificate} - {claim}
        tried = (a.claim for a in history.attempts if a.time >= since and a.claim not in passed)
        return claim, list(dict.fromkeys([*tried, claim])).index(claim)

    def _scores_in(self, batches: tuple[str, ...]) -> Scores:
        """A sample gives the same thresholds, and spares scoring a large target for each try."""
        inputs = self._state.inputs
        images = nsmallest(_MOST_IMAGES, (i for batch in batches for i in inputs.images[batch]))
        return self._model.scores(taken(self._target_x, [inputs.rows[image] for image in images]))

    @cached_property
    def _by_batch(self) -> dict[str, Mistakes]:
        """On the answered part of each batch's own start."""
        state = self._state
        drawn = (image for batch in state.inputs.images for image in state.draw.start_of(batch))
        answered = state.labelled(drawn).where(lambda sample: sample.label)
        if not answered:
            return {}
        truth = true_names(answered, self._model.classes, others=True)
        x = self._target_x[[state.inputs.rows[sample.digest] for sample in answered.samples]]
        mistakes = mistakes_of(self._plain, x, truth)
        batches = np.array([state.batch_of(sample.digest) for sample in answered.samples])
        names = dict.fromkeys(batches.tolist())
        return {name: Mistakes(*(column[batches == name] for column in mistakes)) for name in names}

    def _is_refuted(self, thresholds: NDArray[np.float32], max_error: float) -> NDArray[np.bool_]:
        """Many good weeks would hide a bad one, so no batch on its own may speak against it."""
        is_refuted = np.zeros(len(thresholds), bool)
        for mistakes in self._by_batch.values():
            is_refuted |= risk.refutes(*mistakes.counted(thresholds), max_error / 100)
        return is_refuted

    def _refutation(self, proven: Stored) -> str | None:
        threshold = np.array([proven["threshold"]], np.float32)
        max_error = proven["max_error"]
        for name, mistakes in self._by_batch.items():
            answered, wrong = mistakes.counted(threshold)
            if risk.refutes(answered, wrong, max_error / 100)[0]:
                return (
                    f"The checks of {quoted([name])} refute the proof of {max_error:g} %: the "
                    f"model is wrong on {wrong[0]:,} of the {counted(answered[0], 'image')} that "
                    "it answers. Teach it, or retire that batch."
                )
        return None

    def in_force(self) -> Judged:
        """The model under the latest proof that was made for it, or for one of the same inputs.

        The proof is judged again where the model, an answer that it used, or the batches have
        changed. A model whose proof has ended still defers the images that it is unsure of.
        """
        if not (proofs := self._own_proofs()):
            return Judged(self._plain)
        max_error = proofs[-1][1]["max_error"]
        same = [
            (attempt, proven)
            for attempt, proven in proofs
            if (proven["model"], proven["max_error"]) == (self._model.digest, max_error)
        ]
        if not same:
            return Judged(self._under(self._again(max_error)))
        threshold = same[-1][1]["threshold"]
        attempt, proven = next((one for one in reversed(same) if self._holds(*one)), (None, None))
        ended = self._plain.with_policy(defer_below=threshold)
        if refutation := self._refutation(proven or same[-1][1]):
            return Judged(ended, refutation)
        if attempt and proven:
            self._note_inputs(attempt)
            if set(self._state.draw.covered) - set(proven["covers"]):
                proven = self._again(max_error, proven["threshold"]) or proven
        else:
            proven = self._again(max_error, threshold)
        return Judged(self._under(proven) if proven else ended)

    def _own_proofs(self) -> list[tuple[Attempted, Stored]]:
        proofs = ((a, a.certificate) for a in self._state.history.attempts if a.certificate)
        inputs = self._stamp.inputs or None
        return [(a, c) for a, c in proofs if a.inputs == inputs or c["model"] == self._model.digest]

    def _holds(self, attempt: Attempted, proven: Stored) -> bool:
        """A proof for several batches together says nothing of the rest when one goes."""
        is_whole = set(proven["covers"]) <= set(self._state.inputs.images)
        return is_whole and not attempt.is_inherited and self._state.history.still_stands(attempt)

    def _note_inputs(self, attempt: Attempted) -> None:
        """With them, the proof is found again in a clone, and after a new batch."""
        stamp = self._stamp
        if (
            stamp.inputs
            and stamp.basis
            and all(a.inputs != stamp.inputs for a, _ in self._own_proofs())
        ):
            fitted_to = {"inputs": stamp.inputs, "batches": stamp.basis.batches}
            self._project.log.hold([attempt.model_copy(update=fitted_to | {"id": "", "time": 0})])

    def _again(self, max_error: float, keep: float | None = None) -> Stored | None:
        if not self._state.check_sample.classes:
            return None
        try:
            proven = self.attempt(max_error, keep=keep).certificate
        except NothingToScore:
            return None
        return proven.model_dump() if proven else None

    def _is_logged(self, attempt: Attempted) -> bool:
        """A proof counts as logged only while no other has come after it."""
        attempts = self._project.history().attempts
        if attempt.certificate:
            attempts = [earlier for earlier in attempts if earlier.certificate][-1:]
        content = attempt.model_dump(exclude={"id", "time", "labeller"})
        return any(earlier.model_dump(include=set(content)) == content for earlier in attempts)

    def _under(self, proven: Stored | None) -> Model:
        if not proven:
            return self._plain
        return self._plain.with_policy(defer_below=proven["threshold"], certificate=proven)
