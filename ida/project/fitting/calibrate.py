"""From a fitted network to a finished run: its verdict, temperature, scores and warnings."""

from dataclasses import replace

from torch import Tensor

from ida.data.domain import Domain
from ida.evidence.calibration import temperature_for
from ida.evidence.diagnosis import diagnose
from ida.evidence.evidence import gather_evidence
from ida.evidence.neighbourhood import neighbourhood
from ida.evidence.scores import SCORING_VERSION, label_free_scores
from ida.evidence.verdict import judge, misfit
from ida.methods.base import TrainingSet
from ida.models.inference import outputs
from ida.models.model import Model
from ida.models.saved import save_model
from ida.project.fitting.record import Record
from ida.project.fitting.run import Run
from ida.training.history import History


def calibrate(
    run: Run, model: Model, data: TrainingSet, history: History, seconds: float
) -> Record:
    def accuracy(logits: Tensor, domain: Domain) -> float:
        predicted = model.card.decide(model.card.probabilities(logits)).classes
        return 100 * float((predicted == domain.class_numbers(run.classes)).mean())

    def logits_of(domain: Domain) -> Tensor:
        return outputs(model.network, run.inputs(domain), data.pixels).logits

    evidence, (source, holdout) = gather_evidence(model.network, data), run.split_source()
    near, source_accuracy = neighbourhood(evidence), accuracy(evidence.source.logits, source)
    verdict = judge(evidence, near, source_accuracy)
    misfits = filter(None, [misfit(source_accuracy, len(run.source.classes))])
    record = Record(
        key=run.key,
        method=run.method,
        seed=run.seed,
        settings=run.resolved,
        seconds=seconds,
        history=history,
        source_accuracy=source_accuracy,
        holdout_accuracy=accuracy(logits_of(holdout), holdout) if len(holdout) else None,
        scoring_version=SCORING_VERSION,
        scores=label_free_scores(evidence, near),
        warnings=[*misfits, *diagnose(evidence, run.classes)],
        verdict=verdict,
        name_weight=float(evidence.pseudo_labels.name_weight),
    )
    temperature = temperature_for(near.logits, verdict.estimated_accuracy / 100)
    card, logits = (
        model.card.model_copy(update={"temperature": temperature}),
        evidence.target.logits,
    )
    if len(logits) < len(run.target):
        logits = logits_of(run.target.take(run.target_order))
    save_model(replace(model, card=card), run.folder.model, run.workspace.backbones)
    run.folder.finish(record, card.probabilities(logits))
    return record
