"""The trainer's settings. One set of defaults serves every method and every task."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from ida.validation import Strict


class TrainingSettings(Strict):
    steps: PositiveInt = 600
    """Updates in a run."""
    batch_size: Annotated[int, Field(ge=2, le=4096)] = 64
    """Images from each domain in a step."""
    learning_rate: PositiveFloat = 0.01
    """The rate of new layers at the start; it decays as (1 + 10 m)^-0.75."""
    pretrained_rate: PositiveFloat = 0.1
    """Pretrained layers train at this share of the rate."""
    bias_rate: PositiveFloat = 1.0
    """Biases train at this multiple of the rate."""
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.9
    """SGD's momentum."""
    nesterov: bool = True
    """Nesterov's form of momentum."""
    weight_decay: NonNegativeFloat = 5e-4
    """SGD's weight decay."""
    augment: bool = True
    """Random crops and flips, where the network reads pixels."""
    precision: Literal["auto", "float32", "bfloat16", "int8"] = "auto"
    """Of a pretrained backbone's arithmetic; auto takes int8 for a frozen siglip2 on a CPU, and
    otherwise bfloat16 where the hardware has it."""
    compile: bool = False
    """Run the step through torch.compile, with CUDA graphs on a GPU."""
    checkpoint_seconds: NonNegativeFloat = 30
    """The time between checkpoints."""
