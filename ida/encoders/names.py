"""The names of backbones, cuts and engines. Light to import, so a typo is refused at once."""

from typing import Final, Literal

from ida.errors import SettingsError, unknown_name

Cut = Literal["pixels", "conv5", "fc6", "fc7"]
FROZEN: Final = "fc7"
"""The cut that leaves the whole backbone frozen. The cuts bear the names of AlexNet's layers."""
"""Where a backbone is cut. Off AlexNet, fc7 is the output, and each earlier one a block before."""

Precision = Literal["float32", "bfloat16", "int8"]

BACKBONES = ("siglip2", "alexnet", "resnet18", "resnet50", "dinov2-small", "vit-base", "small-cnn")


def backbone_parts(name: str) -> list[str]:
    parts = [part.strip() for part in name.split("+")]
    for part in parts:
        family, _, model = part.partition(":")
        if part not in BACKBONES and not (family in ("timm", "hf") and model):
            valid = [*BACKBONES, "timm:NAME", "hf:NAME"]
            raise SettingsError(unknown_name("backbone", part, valid))
    return parts
