"""Scoring a model on labelled images, without those whose labels it learned."""

from collections.abc import Container

from ida.data.classes import class_key
from ida.data.domain import Domain
from ida.data.target_labels import UNKNOWN, is_unknown
from ida.data.wording import counted, quoted
from ida.errors import DataError
from ida.evidence.accuracy import Evaluation, measure
from ida.models.model import Model
from ida.models.saved import short_digests


def evaluate_on(
    model: Model, labelled: Domain, trained_on: Container[str], unknown: bool = False
) -> Evaluation:
    """Images labelled `unknown` count only with `unknown`, where the model may answer so."""
    spelling = {class_key(name): name for name in model.classes}
    names: dict[str | None, str] = {
        n: spelling.get(class_key(n), UNKNOWN) for n in labelled.classes
    }
    none = {name for name in labelled.classes if is_unknown(name, model.classes)}
    lacked = [n for n in labelled.classes if class_key(n) not in spelling and n not in none]
    if lacked and (not unknown or len(lacked) == len(labelled.classes)):
        raise DataError(
            f"'{labelled.name}' has classes that the model lacks: {quoted(lacked)}. Use its "
            f"names, {quoted(model.classes)}, or 'unknown' for an image of none of them."
        )
    digests = short_digests(sample.digest for sample in labelled.samples)
    rows = [row for row, sample in enumerate(labelled.samples) if sample.label is not None]
    fresh = [row for row in rows if digests[row] not in trained_on]
    scored = labelled.take(r for r in fresh if unknown or labelled.samples[r].label not in none)
    if not len(scored):
        raise DataError(
            f"Nothing is left to score: {len(rows) - len(fresh):,} of the "
            f"{counted(len(rows), 'labelled sample')} of '{labelled.name}' were trained on. "
            "Label a fresh sample: ida label DIR --count 50 --check."
        )
    truth = [names[sample.label] for sample in scored.samples]
    found = measure(truth, model.predict(scored, unknown), model.classes)
    counts = {"left_out": len(rows) - len(fresh), "unknown": len(fresh) - len(scored)}
    return found.model_copy(update=counts)
