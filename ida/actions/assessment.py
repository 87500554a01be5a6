"""What a project says of its model, and the one next step, as a command that can be pasted."""

from collections import Counter
from contextlib import suppress
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ida.actions.learning import Learned, Learner
from ida.actions.slices import sliced
from ida.actions.steps import Step, next_step
from ida.actions.suspects import Suspect, suspect_notices, suspects_of
from ida.data.decoding import decode
from ida.data.domain import Domain, short_id
from ida.data.rows import taken
from ida.encoders.framing import framing_warnings
from ida.errors import SettingsError
from ida.evidence.accuracy import Evaluation
from ida.evidence.metrics import label_metrics
from ida.evidence.scoring import score_checks
from ida.evidence.verdict import Verdict, outranked
from ida.models.model import Decisions, Scores
from ida.project.events import Shown
from ida.project.project import Project

_MOST_SLICES_SHOWN = 60


class Assessment:
    def __init__(self, learner: Learner, learned: Learned) -> None:
        self.project = learner.project
        self.learned = learned
        self.group = learner.group
        self._learner = learner
        self.fitted = learned.applied
        self.model, self.refutation = learner.prover(learned).in_force()
        self.state = self.project.state()
        target_size = len(self.state.inputs.target)
        joined = self.state.joined
        samples = self.fitted.run.target.samples
        others = [row for row in range(target_size, len(samples)) if samples[row].digest in joined]
        self.rows = np.concatenate(
            [np.arange(min(target_size, len(samples))), np.array(others, int)]
        )
        """Of the target that was fitted, without the images that only earlier answers brought."""

    @cached_property
    def paths(self) -> list[str]:
        samples = self.fitted.run.target.samples
        return [samples[row].path for row in self.rows]

    @cached_property
    def scores(self) -> Scores:
        is_whole = len(self.rows) == len(self.fitted.run.target)
        return self.fitted.scores if is_whole else self._scores(self.rows)

    @cached_property
    def decisions(self) -> Decisions:
        return self.model.decide(self.scores)

    def _scores(self, rows: list[int] | NDArray[np.int64]) -> Scores:
        return Scores(*(column[rows] for column in self.fitted.scores))

    @cached_property
    def labelled(self) -> Domain:
        """The check sample, or the target's own labels where it has more of those."""
        with_labels = self.state.inputs.target.where(lambda sample: sample.label)
        return (
            with_labels
            if len(with_labels) > len(self.state.check_sample)
            else self.state.check_sample
        )

    @cached_property
    def untrained(self) -> Domain:
        """Those of `labelled` that have a label, and did not train."""
        trained = self.fitted.run.labels.classes
        return self.labelled.where(lambda sample: sample.label and sample.key not in trained)

    @cached_property
    def measure(self) -> Evaluation | None:
        """A batch that is measurably worse than the others is named, as their sum would hide it."""
        rows = [self.state.inputs.rows[sample.digest] for sample in self.labelled.samples]
        embeddings = taken(self.fitted.target_x, rows)
        evaluation = score_checks(self.model, self.labelled, self.project.caches, embeddings)
        if evaluation and self.labelled.coverage and len(self.state.inputs.images) > 1:
            return sliced(evaluation, self.model, self.state, "batch", self.project.caches)
        return evaluation

    @cached_property
    def checked(self) -> Evaluation | None:
        """On the check sample, also where the target has labels of its own."""
        if self.labelled.coverage:
            return self.measure
        return score_checks(self.model, self.state.check_sample, self.project.caches)

    @cached_property
    def verdict(self) -> Verdict:
        return outranked(self.fitted.verdict, self.measure)

    @cached_property
    def unproven(self) -> list[str]:
        """The batches that the model's certificate does not speak for."""
        covers = (self.model.policy.certificate or {}).get("covers")
        return [name for name in self.state.inputs.images if name not in covers] if covers else []

    @cached_property
    def metrics(self) -> dict[str, float | None]:
        rows = self.state.inputs.rows
        scores = self._scores([rows[sample.digest] for sample in self.untrained.samples])
        from_labels = label_metrics(self.measure, self.untrained, scores, self.fitted.classes)
        return from_labels | self.fitted.metrics

    @cached_property
    def warnings(self) -> list[str]:
        run = self.fitted.run
        warnings = list(self.state.inputs.warnings)
        specs = [backbone.spec for backbone in run.encoder.backbones]
        for domain in (run.source, run.target):
            if facts := Counter(decode(domain, run.workspace).facts()):
                these = f"the {len(domain):,} images of '{domain.name}'"
                warnings += framing_warnings(these, facts, specs, domain.scale)
        warnings += suspect_notices(self.project, self.suspects)
        return [*filter(None, [self.refutation]), *warnings, *self.fitted.warnings]

    @cached_property
    def suspects(self) -> list[Suspect]:
        return suspects_of(self.learned.fitted, self.state)

    @cached_property
    def step(self) -> Step:
        return next_step(self._learner, self.learned, self.model, self.refutation is not None)

    @cached_property
    def next_step(self) -> str:
        return str(self.step)

    @cached_property
    def slices(self) -> list[Evaluation]:
        """The check sample by each tag that parts the target, and not too finely to be read."""
        state = self.state
        evaluations = []
        if not (self.measure and self.labelled.coverage):
            return []
        drawn = [state.tags_of(sample.digest) for sample in self.labelled.samples]
        for tag in state.catalogue.tag_names(state.settings.live):
            values = state.inputs.images if tag == "batch" else {tags.get(tag) for tags in drawn}
            # Where each batch is one folder, the two tags say the same.
            pairs = {(tags["batch"], tags.get(tag)) for tags in drawn}
            repeats_batches = tag == "folder" and len(pairs) == len(state.draw.covered)
            is_too_fine = tag != "batch" and len(values) > _MOST_SLICES_SHOWN
            if len(values) > 1 and not repeats_batches and not is_too_fine:
                with suppress(SettingsError):  # a tag with a value for nearly each image
                    evaluations.append(
                        sliced(self.measure, self.model, state, tag, self.project.caches)
                    )
        return evaluations


def note_shown(project: Project, evaluation: Evaluation | None) -> None:
    """A check answer that is changed to one of these labels from now on is not blind."""
    history = project.history()
    shown = {item for event in history.of_kind(Shown) for item in event.labels.items()}
    labels = {}
    for mistake in evaluation.mistakes if evaluation else ():
        image = history.stand_ins.get(short_id(mistake.sample.digest), mistake.sample.digest)
        pair = history.classes.label_of(mistake.said), history.check_label(image)
        if image in history.settled and (short_id(image), pair) not in shown:
            labels[short_id(image)] = pair
    if labels:
        project.log.note([Shown(labels=labels)])
