"""A student that passes its doubtful images to its teacher. Together they are one model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ida.data.domain import Domain
from ida.data.images import Picture
from ida.data.rows import Rows, transformed, whole
from ida.errors import DataError
from ida.files import digest_of
from ida.models.card import Handover
from ida.models.model import Model, Scores
from ida.workspace import Workspace


@dataclass(frozen=True, eq=False, kw_only=True)
class Pair(Model):
    """Its own network is the student's. An image's vector is the student's, followed by 1 and the
    teacher's scores where it was passed on, and by zeros where it was not."""

    teacher: Model

    @classmethod
    def of(cls, student: Model, teacher: Model, handover: Handover) -> Self:
        card = student.card.model_copy(update={"handover": handover})
        plain = teacher.with_policy(defer_below=None, certificate=None)
        return cls(
            card,
            student.network,
            student.encoder,
            student.summary,
            student.training_index,
            teacher=plain,
        )

    @cached_property
    def student(self) -> Model:
        """On its own. What was proven of the pair says nothing of it."""
        card = self.card.model_copy(update={"handover": None})
        alone = Model(card, self.network, self.encoder, self.summary, self.training_index)
        return alone.with_policy(defer_below=None, certificate=None)

    @property
    def handover(self) -> Handover:
        assert self.card.handover
        return self.card.handover

    @property
    def parts(self) -> tuple[Model, ...]:
        return self, self.teacher

    @cached_property
    def digest(self) -> str:
        return digest_of([self.student.digest, self.teacher.digest, self.handover.model_dump()])

    def passes_on(self, scores: Scores) -> NDArray[np.bool_]:
        """By the student's scores."""
        is_doubtful = scores.margin < self.handover.margin_below
        return is_doubtful | (scores.unfamiliarity > self.handover.unfamiliarity_above)

    def encoded(self, domain: Domain, workspace: Workspace | None) -> Rows:
        students = self.student.encoded(domain, workspace)
        return self._with_teacher(
            students, lambda rows: self.teacher.scores_of_domain(domain.take(rows), workspace)
        )

    def _run(self, pictures: Sequence[Picture]) -> Tensor:
        def ask(rows: NDArray[np.intp]) -> Scores:
            return self.teacher.scores(self.teacher._run([pictures[row] for row in rows]))

        return whole(self._with_teacher(self.student._run(pictures), ask))

    def _with_teacher(self, students: Rows, ask: Callable[[NDArray[np.intp]], Scores]) -> Rows:
        rows = np.flatnonzero(self.passes_on(self.student.scores(students)))
        told = torch.zeros(len(students), self._told_width)
        if len(rows):
            p, unfamiliarity, margin = ask(rows)
            # One threshold then says `unknown` for both.
            unfamiliarity = unfamiliarity + self.handover.unfamiliarity_shift
            columns = np.column_stack([np.ones(len(rows)), unfamiliarity, margin, p])
            told[rows] = torch.from_numpy(columns).float()
        return transformed([students, told], lambda *parts: torch.cat(parts, 1))

    @property
    def _told_width(self) -> int:
        return 3 + len(self.classes)

    @property
    def vector_width(self) -> int:
        return self.card.width + self._told_width

    def _scores(self, x: Tensor) -> Scores:
        scores = self.student.scores(x[:, : self.card.width])
        told = x[:, self.card.width :].numpy()
        passed = told[:, 0] > 0
        scores.unfamiliarity[passed] = told[passed, 1]
        scores.margin[passed] = told[passed, 2]
        scores.probabilities[passed] = told[passed, 3:]
        return scores

    def _checked(self, vectors: NDArray[np.float32]) -> Tensor:
        raise DataError("This model passes some images to its teacher, so it needs image files.")

    def to_learn_from(self) -> Model:
        """The teacher has more to pass on. What either has seen still counts as seen."""
        return replace(self.teacher, training_index=self.training_index)

    def with_encoders_of(self, other: Model) -> Self:
        both = super().with_encoders_of(other)
        return replace(both, teacher=self.teacher.with_encoders_of(other.parts[-1]))
