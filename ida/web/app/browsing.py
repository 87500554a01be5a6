"""Browse: which images to list, and in what order."""

from collections.abc import Mapping
from functools import lru_cache
from os.path import basename
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from ida.actions.check import fitted_faults
from ida.actions.slices import slices_of
from ida.web.app.session import Session
from ida.web.app.view import Indices, Mask, View, named

_PINNED = 16


class Listing(BaseModel):
    model_config = ConfigDict(frozen=True)

    show: Literal["all", "open", "unfamiliar", "changed", "answered", "wrong", "suspect"] = "all"
    order: Literal["doubt", "sure", "class", "name"] = "doubt"
    label: str | None = None
    like: str | None = None
    """An image's id."""
    words: Annotated[str, Field(max_length=200)] | None = None
    tag: str | None = None
    value: str = ""
    """That the tag must have."""
    pin: str = ""
    """Requests with the same pin get the same order, while the model goes on learning."""


class Browser:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._digests = lru_cache(_PINNED)(self._list)
        self._suspects = lru_cache(1)(self._find_suspects)

    def page(self, listing: Listing, offset: int, limit: int) -> dict[str, Any]:
        view = self._session.view
        if listing.show == "suspect":
            suspects = self._suspects(view.fitted.run.source)
            shown = [item for item in suspects if listing.label in (None, item["label"])]
            return {"total": len(shown), "items": shown[offset : offset + limit]}
        (digests, aside) = self._digests(listing)
        answers = self._answers()
        items = [
            view.item(view.rows[d]) for d in digests[offset : offset + limit] if d in view.rows
        ]
        for item in items:
            if item["id"] in answers:
                item["answer"] = answers[item["id"]]
        return {"total": len(digests), "items": items, "aside": aside}

    def _list(self, listing: Listing) -> tuple[list[str], int]:
        session = self._session
        view = self._session.view
        hidden = view.mask(session.hidden(view.rows))
        left_out = hidden
        if listing.tag:
            tagged = slices_of(session.project.state(), listing.tag).get(listing.value, ())
            left_out = hidden | ~view.mask(tagged)
            hidden &= view.mask(tagged)
        samples = view.target.samples
        rows = listed(view, listing, self._answers(), left_out)
        return [samples[row].digest for row in rows.tolist()], int(hidden.sum())

    def _answers(self) -> dict[str, str]:
        state = self._session.project.state()
        return {i: str(state.text_of(answer.label)) for i, answer in state.history.settled.items()}

    def _find_suspects(self, _source: object) -> list[dict[str, Any]]:
        suspects = fitted_faults(self._session.view.fitted).suspects
        return [named(one) | {"label": one.label, "likelier": other} for one, other, _ in suspects]


def listed(view: View, listing: Listing, answers: Mapping[str, str], hidden: Mask) -> Indices:
    """An image with an answer is listed under that class."""
    answered = view.mask(answers)
    labels = view.labels.copy()
    for digest in answers.keys() & view.rows.keys():
        labels[view.rows[digest]] = answers[digest]
    wanted = view.distinct & ~hidden
    match listing.show:
        case "open":
            wanted &= ~answered
        case "answered":
            wanted &= answered
        case "unfamiliar":
            wanted &= view.unfamiliar
        case "changed":
            wanted &= view.changed is not None and view.changed
        case "wrong":
            wanted &= answered & (labels != view.untaught)
    if listing.label is not None:
        wanted &= labels == listing.label

    paths = [sample.path for sample in view.target.samples]
    likeness = view.likeness(listing.like) if listing.like in view.rows and listing.like else None
    if listing.words:
        words = listing.words.casefold().split()
        if (likeness := view.likeness_to_words(listing.words)) is None:
            wanted &= [all(word in path.casefold() for word in words) for path in paths]
        else:
            # A file that bears the words in its name comes before any that looks like them.
            likeness += 2 * np.array(
                [all(w in basename(p).casefold() for w in words) for p in paths]
            )
    rows = np.flatnonzero(wanted)
    if likeness is not None:
        return rows[np.argsort(-likeness[rows], kind="stable")]
    if listing.order == "name":
        return np.array(sorted(rows.tolist(), key=paths.__getitem__), np.intp)
    confidence = view.confidence[rows]
    if listing.order == "class":
        places = {name: place for place, name in enumerate(view.fitted.classes)}
        numbers = np.array([places.get(name, len(places)) for name in labels[rows]], np.intp)
        return rows[np.lexsort((-confidence, numbers))]
    return rows[np.argsort(confidence if listing.order == "doubt" else -confidence, kind="stable")]
