"""From a project's snapshot to its model. The same records always give the same one."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from ida.actions.proofs import Prover
from ida.data.domain import Domain, pool, short_id
from ida.data.target_labels import TargetLabels
from ida.encoders.encoder import Encoder
from ida.evidence.draw import Group
from ida.fitting.embeddings import Embeddings
from ida.fitting.fitted import Fitted, Progress, embed
from ida.fitting.run import Run
from ida.fitting.thorough import learn_encoder
from ida.models.model import Model
from ida.project.events import Basis, EncoderTaught, Label
from ida.project.loading import with_questions
from ida.project.people import labeller_key
from ida.project.project import Project
from ida.project.stamp import Stamp, answers_digest
from ida.project.state import State
from ida.training.attention_pooling import FEWEST_ANSWERS

_KEPT_EMBEDDINGS = 2
"""Of the whole target, and of the part that a proven model was fitted to."""


@dataclass(frozen=True, eq=False)
class Learned:
    fitted: Fitted
    applied: Fitted
    """The same model on the whole target, where it was fitted to a part."""
    stamp: Stamp
    """What it came from."""


class Learner:
    """For one thread at a time. After its first fit, a refit of the default is quick."""

    def __init__(self, project: Project, progress: Progress = None) -> None:
        self.project = project
        self.progress = progress
        self.teaches_encoder = False
        """Whether a thorough fit starts anew, and not from what an earlier one has learned."""
        self.group: Group = str
        """Tells near-duplicates, once the target is embedded."""
        self._grouped: Embeddings | None = None
        self._embeddings: list[tuple[tuple[object, ...], Embeddings]] = []
        self._latest_fit: tuple[object, Fitted, Fitted] | None = None
        self._taught: tuple[Encoder, str] | None = None

    @property
    def is_quick(self) -> bool:
        return self.project.run_settings.fitter(self.project.settings.method).is_quick

    def latest(self) -> Learned:
        """With every training answer. A proven model stays for as long as it has nothing to learn,
        so a new batch does not end its proof."""
        self._settle_encoder()
        state = self._grouped_state()
        labels = self._training_labels(state)
        whole = tuple(state.inputs.images)
        digests = {"teaching": state.teaching_digest, "answers": answers_digest(state.history)}
        if proven := self._saved_as_proven(state, labels, digests):
            return proven
        proofs = (attempt for attempt in reversed(state.history.attempts) if attempt.certificate)
        for batches, inputs in dict.fromkeys((proof.batches, proof.inputs) for proof in proofs):
            if set(batches) <= set(whole) and state.inputs_digest(batches, labels) == inputs:
                learned = self._fit(state, Basis(batches=batches, labels=labels), digests)
                judged = self.prover(learned).in_force()
                # A refuted model stays too, as that must be seen, until it is taught or retired.
                if judged.model.policy.certificate or judged.refutation:
                    return learned
        return self._fit(state, Basis(batches=whole, labels=labels), digests)

    def _saved_as_proven(
        self, state: State, labels: dict[str, Label], digests: Mapping[str, object]
    ) -> Learned | None:
        """The saved model, where it is certified and has nothing to learn, but a fit would give
        another: after an upgrade, or on another engine."""
        saved = self.project.saved_model
        stamp = self.project.stamp
        if not (saved and saved.policy.certificate and stamp.basis):
            return None
        batches = stamp.basis.batches
        if labels != stamp.basis.labels or not set(batches) <= set(state.inputs.images):
            return None
        inputs = state.inputs_digest(batches, labels)
        run = self._embed(state, batches, labels).run
        if run.with_labels(_named(state, run, labels)).key == saved.card.run_key:
            return None
        # The stamp of an earlier release does not say what the model was fitted from.
        is_same = stamp.inputs == inputs if stamp.inputs else self._seems_fitted_to(saved, run)
        if not is_same or not (learned := self._behind(saved)):
            return None
        origin = {"inputs": inputs, **digests}
        learned = replace(learned, stamp=learned.stamp.model_copy(update=origin))
        return learned if self.model(learned).policy.certificate else None

    def _seems_fitted_to(self, model: Model, run: Run) -> bool:
        index = model.training_index
        images = {short_id(sample.digest) for sample in (*run.source.samples, *run.target.samples)}
        has_the_images = index is not None and images == set(index.digests.astype(str).tolist())
        return has_the_images and not self.project.has_new_options

    def in_use(self) -> Learned:
        """The saved model's, though it may lack later answers. Else the latest."""
        return self.saved() or self.latest()

    def saved(self) -> Learned | None:
        """None where there is none, or where the classes or the checks have overtaken it."""
        saved = self.project.saved_model
        return self._behind(saved) if saved else None

    def model(self, learned: Learned) -> Model:
        """With the certificate that holds for it."""
        return self.prover(learned).in_force().model

    def prover(self, learned: Learned) -> Prover:
        model = learned.applied.model
        saved = self.project.saved_model
        # A refit may differ from the saved model by rounding, and would then have another digest.
        if saved and saved.card.run_key == model.card.run_key:
            model = replace(saved, training_index=model.training_index)
        model = with_questions(model, self.project.history())
        stamp = learned.stamp
        target_x = learned.applied.target_x
        return Prover(self.project, model, stamp, target_x, lambda: learned.fitted.unseen_margins)

    def _behind(self, saved: Model) -> Learned | None:
        stamp = self.project.stamp
        if stamp.run_key != saved.card.run_key:
            stamp = Stamp(run_key=saved.card.run_key)
        if stamp.naming != self.project.state().naming_digest:
            return None
        if saved.encoder.adapter:
            self._taught = saved.encoder, stamp.encoder
        state = self._grouped_state()
        basis = stamp.basis or _basis_of(saved, state)
        # A model cannot be measured on what it has learned, and to leave that out would flatter it.
        if not self._measuring(state).isdisjoint(map(self.group, basis.labels)):
            return None
        if set(basis.batches) <= set(state.inputs.images):
            run = self._embed(state, basis.batches, basis.labels).run
            if run.with_labels(_named(state, run, basis.labels)).key == saved.card.run_key:
                digests = stamp.model_dump(include={"teaching", "answers", "is_kept"})
                return self._fit(state, basis, digests)
        # Its images have changed since, so it cannot be fitted again.
        embeddings = self._embed(state, state.inputs.images, basis.labels)
        run = embeddings.run
        if saved.card.cut != run.settings.frozen_to:
            return None
        if saved.encoder.key != run.encoder.key:
            embeddings = embed(replace(run, learned=saved.encoder), self.progress)
        applied = Fitted.around(saved, embeddings, _named(state, run, basis.labels))
        if not applied:
            return None
        return Learned(applied, applied, stamp.model_copy(update={"inputs": ""}))

    def _fit(self, state: State, basis: Basis, digests: Mapping[str, object]) -> Learned:
        basis_embeddings = self._embed(state, basis.batches, basis.labels)
        whole = self._embed(state, state.inputs.images, basis.labels)
        labels = _named(state, basis_embeddings.run, basis.labels)
        key = basis_embeddings, whole, labels
        if not self._latest_fit or self._latest_fit[0] != key:
            run = basis_embeddings.run.with_labels(labels)
            fitted = run.fitter.fit(run, basis_embeddings)
            self._latest_fit = (
                key,
                fitted,
                fitted if whole is basis_embeddings else fitted.applied_to(whole),
            )
        _, fitted, applied = self._latest_fit
        stamp = Stamp(
            basis=basis,
            inputs=state.inputs_digest(basis.batches, basis.labels),
            encoder=self._taught[1] if self._taught else "",
            naming=state.naming_digest,
        )
        return Learned(fitted, applied, stamp.model_copy(update=digests))

    def _grouped_state(self) -> State:
        """The snapshot, once near-duplicates are known. The first fit sets the reserve by them."""
        state = self.project.state()
        whole = self._embed(state, state.inputs.images, state.training)
        if whole is not self._grouped:
            groups = whole.training_index.shared_groups()
            self.group = lambda image: groups.get(short_id(image), image)
            self._grouped = whole
        if state.settings.reserve is None and not self.project.is_partial:
            reserve = state.order.reserve_for(self.group)
            self.project.change(lambda s: s.changed(reserve=reserve) if s.reserve is None else s)
            return self._grouped_state()
        return state

    def _measuring(self, state: State) -> set[object]:
        """The groups of near-duplicates that hold a check answer."""
        return {self.group(image) for image in state.history.given if state.role(image) == "check"}

    def _training_labels(self, state: State) -> dict[str, Label]:
        measuring = self._measuring(state)
        return {i: label for i, label in state.training.items() if self.group(i) not in measuring}

    def _embed(self, state: State, batches: Collection[str], taught: Collection[str]) -> Embeddings:
        """Those batches, and the taught images that lie outside them."""
        settings = state.settings
        more = _outside(state, batches, taught)
        how = settings.method, settings.seed, settings.options, state.dropped, self._taught
        key = state.inputs, set(batches), more.samples, how
        for earlier, embeddings in self._embeddings:
            if earlier == key:
                return embeddings
        embeddings = embed(self._run(state, batches, more), self.progress)
        kept = (entry for entry in self._embeddings if entry[0][1] != key[1])
        self._embeddings = [(key, embeddings), *kept][:_KEPT_EMBEDDINGS]
        return embeddings

    def _run(self, state: State, batches: Collection[str], more: Domain) -> Run:
        """Without answers."""
        inputs = state.inputs
        target = state.inputs.target
        if set(batches) != set(inputs.images):
            target = target.take(row for row, name in enumerate(inputs.batches) if name in batches)
        return Run(
            source=inputs.source,
            target=(pool([target, more]).named(target.name) if more else target).unlabelled(),
            method=state.settings.method,
            seed=state.settings.seed,
            settings=self.project.run_settings,
            workspace=self.project.caches,
            parent=inputs.parent,
            learned=self._taught[0] if self._taught else None,
            dropped=state.dropped,
        )

    def _settle_encoder(self) -> None:
        """What a thorough fit has learned is kept, for as long as the answers behind it stand."""
        project = self.project
        if not project.run_settings.thorough:
            self._taught = None
            return
        history = project.history()
        saved = project.saved_model
        earlier = history.of_kind(EncoderTaught)[-1:]
        event = earlier[0].id if earlier else ""
        stands = not earlier or earlier[0].basis.labels.items() <= project.state().training.items()
        if self.teaches_encoder or not stands:
            self._teach_encoder(None)
        elif self._taught and self._taught[1] == event:
            return
        elif saved and saved.encoder.adapter and project.stamp.encoder == event:
            self._taught = saved.encoder, event
        else:
            self._teach_encoder(earlier[0] if earlier else None)

    def _teach_encoder(self, earlier: EncoderTaught | None) -> None:
        project = self.project
        self._taught = None
        self.teaches_encoder = False
        state = self._grouped_state()
        now = Basis(batches=tuple(state.inputs.images), labels=self._training_labels(state))
        basis = earlier.basis if earlier and set(earlier.basis.batches) <= set(now.batches) else now
        run = self._embed(state, basis.batches, basis.labels).run
        labels = _named(state, run, basis.labels)
        encoder = learn_encoder(run.with_labels(labels), self.progress)
        if encoder.adapter:
            if basis is now:
                project.log.hold([EncoderTaught(basis=basis)])
            self._taught = encoder, project.history().of_kind(EncoderTaught)[-1].id
        elif sum(map(bool, labels.classes.values())) >= FEWEST_ANSWERS:
            # A try that did not pay is neither repeated nor suggested.
            project.change(lambda settings: settings.with_options({"thorough": False}))
        else:
            project.change(lambda settings: settings.without_option("thorough"))


def _outside(state: State, batches: Collection[str], taught: Collection[str]) -> Domain:
    rows = state.inputs.rows
    return state.images(i for i in taught if i not in rows or state.batch_of(i) not in batches)


def _named(state: State, run: Run, labels: dict[str, Label]) -> TargetLabels:
    """Those of the run's images, under their classes' names."""
    beyond = {sample.digest for sample in run.target.samples[-len(labels) :]}
    held = {i: label for i, label in labels.items() if i in state.inputs.rows or i in beyond}
    history = state.history
    names = {i: labeller_key(history.settled[i].labeller) for i in held if i in history.settled}
    numbers = {name: number for number, name in enumerate(sorted(set(names.values())))}
    return TargetLabels(
        {i: state.text_of(label) if label.kind == "class" else None for i, label in held.items()},
        volunteered=frozenset(history.volunteered & held.keys()),
        confirmed=frozenset(history.confirmed & held.keys()),
        labellers={image: numbers[name] for image, name in names.items()},
    )


def _basis_of(model: Model, state: State) -> Basis:
    """For a model without a stamp, as far as its record of the images that it has seen tells."""
    settled = state.history.settled
    trained = (
        model.training_index.holds(settled).tolist()
        if model.training_index
        else [False] * len(settled)
    )
    labels = {i: settled[i].label for i, did in zip(settled, trained, strict=True) if did}
    return Basis(batches=tuple(state.inputs.images), labels=labels)
