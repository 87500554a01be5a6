"""`model.json`: what a model is, and its policy for answering."""

from typing import Any

from pydantic import BaseModel, ConfigDict

from ida.data.pixel_scale import PixelScale
from ida.encoders.backbones import BackboneSpec
from ida.encoders.encoder import EncoderSpec
from ida.encoders.names import Cut, Precision
from ida.models.network import HeadKind

MODEL_FORMAT = 4


class Policy(BaseModel):
    """When a model says `unknown`, and when it defers to a person. Every caller follows it."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    unknown: bool = False
    """Whether an unfamiliar image is labelled `unknown`."""
    unknown_threshold: float | None = None
    """The unfamiliarity above which an image is of no known class."""
    defer_below: float | None = None
    """The margin below which an image goes to a person."""
    certificate: dict[str, Any] | None = None
    """What was proven of the answers that it does not defer."""


class Handover(BaseModel):
    """Which images a student passes to its teacher, who lies in the folder `teacher`."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    margin_below: float
    unfamiliarity_above: float
    unfamiliarity_shift: float = 0.0
    """It moves the teacher's threshold for `unknown` onto the student's."""


class Card(BaseModel):
    format: int = MODEL_FORMAT
    classes: tuple[str, ...]
    backbones: tuple[BackboneSpec, ...]
    """Empty for a model that was trained on feature files, and so reads vectors."""
    cut: Cut
    width: int
    bottleneck: HeadKind
    temperature: float = 1.0
    method: str
    run_key: str
    source: str | None = None
    """The source's name."""
    precisions: tuple[Precision, ...] = ()
    """That each backbone ran in during training; none stands for float32."""
    pixel_scale: PixelScale | None = None
    """For images of more than 8 bits."""
    encoder: EncoderSpec = EncoderSpec()
    policy: Policy = Policy()
    handover: Handover | None = None

    @property
    def frozen_files(self) -> list[str]:
        frozen = self.backbones if self.cut != "pixels" else ()
        return [f"{spec.digest}.safetensors" for spec in frozen]
