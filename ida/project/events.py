"""What the log holds: each thing that a person did, or that was noticed once and must last.

An image is named by its id and a class by its own. A path is relative to the project.
"""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

LOG_FORMAT = 1

Origin = Literal["teach", "check", "volunteered"]


class Label(BaseModel):
    """What a person says of an image. A deferral is a prediction, and no label."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    kind: Literal["class", "none", "skip"] = "class"
    class_id: str = ""


NONE_OF_THESE = Label(kind="none")
SKIP = Label(kind="skip")


class _Event(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    id: str = ""
    time: float = 0.0
    labeller: str = ""
    """The log fills in these three where they are unset."""


class Asked(_Event):
    kind: Literal["asked"] = "asked"
    image: str
    purpose: Literal["teach", "check"]
    path: str = ""
    written: str = ""
    """The path as the table that asks has it, unless that is absolute."""
    batch: str = ""
    pixels: str = ""
    """The picture's digest, by which it is found in a file that was saved anew."""


class Answered(_Event):
    kind: Literal["answered"] = "answered"
    image: str
    label: Label
    name: str = ""
    """The class as it was written."""
    origin: Origin = "volunteered"
    via: str = ""
    """The table that it came from, or the program."""
    in_copy: str = ""
    """The copy of the project that read that table, as each has its own `to-label.csv`."""
    path: str = ""
    pixels: str = ""
    is_review: bool = False
    """It was given in place of all the earlier answers for its image."""
    joins: bool = False
    """Its image lay outside the target, and was handed over to join it."""
    is_prompted: bool = False
    """Its table held the model's label, so it is no blind check."""
    is_proposal: bool = False
    """It counts once a person has accepted its class."""
    guess: Label | None = None
    """The model's best, where the app asked in order to teach it."""


class Retracted(_Event):
    """The labeller takes back their answers for an image."""

    kind: Literal["retracted"] = "retracted"
    image: str
    answer: str = ""
    """The id of the only one that is undone."""
    of_everyone: bool = False


class Withdrawn(_Event):
    """No earlier answer of a labeller counts."""

    kind: Literal["withdrawn"] = "withdrawn"
    whose: str


class Shown(_Event):
    """The model's labels for check images that it gets wrong were put before a person."""

    kind: Literal["shown"] = "shown"
    labels: dict[str, tuple[Label, Label]]
    """By short id: the model's, and the answer as it stood."""


class TableRead(_Event):
    kind: Literal["table-read"] = "table-read"
    name: str
    digest: str


class SamePicture(_Event):
    """A file holds the pixels of an image that has gone, and takes over its id."""

    kind: Literal["same-picture"] = "same-picture"
    image: str
    same_as: str


class StandsFor(_Event):
    """The answer for one check image holds for these near-duplicates, named by their short ids."""

    kind: Literal["stands-for"] = "stands-for"
    image: str
    others: list[str]


class Placed(_Event):
    """Places in the draw, by short id, that keep the roles which an earlier release gave."""

    kind: Literal["placed"] = "placed"
    places: dict[str, float]


class SourceClass(_Event):
    """A name in the source stands for a class."""

    kind: Literal["source-class"] = "source-class"
    class_id: str
    name: str
    landmarks: list[str] = []
    """The short ids of some of its images, by which it is known under another name."""
    was: str = ""


class ClassAdded(_Event):
    kind: Literal["class-added"] = "class-added"
    class_id: str
    name: str


class ClassRenamed(_Event):
    kind: Literal["class-renamed"] = "class-renamed"
    class_id: str
    name: str


class ClassDropped(_Event):
    kind: Literal["class-dropped"] = "class-dropped"
    class_id: str


class Basis(BaseModel):
    """Which of a project's images and answers a model is fitted to."""

    model_config = ConfigDict(frozen=True)

    batches: tuple[str, ...]
    labels: dict[str, Label]


class Attempted(_Event):
    """A try at a proof."""

    kind: Literal["attempted"] = "attempted"
    claim: str
    """The model, the error and the sample. The same claim with more answers is no new attempt."""
    certificate: dict[str, Any] | None = None
    """None where it failed."""
    batches: tuple[str, ...] = ()
    """That the model was fitted to."""
    inputs: str = ""
    """The digest of all that it was fitted from."""
    sample: dict[str, Label] = {}
    """The check answers that it was judged on, by short id."""
    is_inherited: bool = False
    """An earlier release made it, on a sample that may have flattered. It is judged again."""


class GoalSet(_Event):
    kind: Literal["goal-set"] = "goal-set"
    max_error: float = Field(gt=0, lt=100)
    """The error that the person can accept, in percent."""


class EncoderTaught(_Event):
    """A thorough fit has paid. Its encoder can be made again from this."""

    kind: Literal["encoder-taught"] = "encoder-taught"
    basis: Basis


Event = Annotated[
    Asked
    | Answered
    | Retracted
    | Withdrawn
    | Shown
    | TableRead
    | SamePicture
    | StandsFor
    | Placed
    | SourceClass
    | ClassAdded
    | ClassRenamed
    | ClassDropped
    | Attempted
    | GoalSet
    | EncoderTaught,
    Field(discriminator="kind"),
]
