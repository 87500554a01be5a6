"""From a fitted network to a finished run: its temperature, scores and warnings. No target label
is read."""

from dataclasses import replace

from torch import Tensor

from ida.analysis.calibration import fit_temperature
from ida.analysis.diagnosis import diagnose
from ida.analysis.evidence import gather_evidence
from ida.analysis.neighbourhood import neighbourhood
from ida.analysis.scores import SCORING_VERSION, label_free_scores
from ida.data.domain import Domain
from ida.methods.base import TrainingSet
from ida.models.inference import outputs
from ida.models.saved import Model, save_model
from ida.runs.record import Record
from ida.runs.run import Run
from ida.training.history import History


def calibrate(
    run: Run, model: Model, data: TrainingSet, history: History, seconds: float
) -> Record:
    evidence = gather_evidence(model.network, data)
    near = neighbourhood(evidence)
    card = model.card.model_copy(update={"temperature": fit_temperature(near)})

    def accuracy(logits: Tensor, domain: Domain) -> float:
        predicted = card.decide(card.probabilities(logits)).classes
        return 100 * float((predicted == domain.class_numbers(run.classes)).mean())

    (source, holdout), holdout_accuracy = run.split_source(), None
    if len(holdout):
        logits = outputs(model.network, run.inputs(holdout), data.pixels).logits
        holdout_accuracy = accuracy(logits, holdout)
    record = Record(
        key=run.key,
        method=run.method,
        seed=run.seed,
        settings=run.resolved,
        seconds=seconds,
        history=history,
        source_accuracy=accuracy(evidence.source.logits, source),
        holdout_accuracy=holdout_accuracy,
        scoring_version=SCORING_VERSION,
        scores=label_free_scores(evidence, near),
        warnings=diagnose(evidence, run.classes),
    )
    save_model(replace(model, card=card), run.folder.model, run.workspace.backbones)
    run.folder.finish(record, card.probabilities(evidence.target.logits))
    return record
