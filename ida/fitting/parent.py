"""A saved model as the source: what it takes for a target, and which settings it fixes."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ida.data.domain import Domain
from ida.encoders.names import FROZEN
from ida.errors import DataError, ModelError, SettingsError
from ida.models.model import Model


def parent_source(parent: Model, target: Domain) -> Domain:
    """Its classes, with no sample: the fit draws vectors from the model's summary."""
    card = parent.card
    if card.cut != FROZEN:
        raise ModelError(
            "This model's backbone was trained, and its summary would not follow more training. "
            "Adapt from the source's images."
        )
    if target.vectors is None:
        fits = bool(card.backbones)
    else:
        fits = not card.backbones and target.vectors.shape[1] == card.width
    if not fits:
        takes = "images" if card.backbones else f"vectors of {card.width} values"
        raise DataError(f"This model takes {takes}, which '{target.name}' does not hold.")
    vectors = None if target.vectors is None else np.asarray(target.vectors[:0])
    return Domain(
        card.source or "model", (), vectors, declared=tuple(dict.fromkeys(parent.classes))
    )


def inherited(parent: Model | None, settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings, with the parent's backbone: its summary fits no other."""
    if parent is None or not parent.card.backbones or parent.card.cut != FROZEN:
        return dict(settings)
    backbone = "+".join(spec.name for spec in parent.card.backbones)
    its_settings = {"backbone": backbone, "weights": None, "cut": FROZEN}
    for key in (key for key in its_settings if settings.get(key) not in (None, its_settings[key])):
        raise SettingsError(
            f"A saved model brings its own frozen backbone, {backbone}. Leave '{key}' unset, or "
            "adapt from the source's images."
        )
    return {**settings, **its_settings}
