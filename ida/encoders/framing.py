"""Warnings about images of which a backbone sees only a part, or a spoilt copy."""

from collections.abc import Iterator, Mapping, Sequence

from ida.data.images import ImageFacts
from ida.data.pixel_scale import PixelScale
from ida.encoders.backbones import BackboneSpec

_LEAST_SEEN = 0.5


def framing_warnings(
    images: str,
    facts: Mapping[ImageFacts, int],
    specs: Sequence[BackboneSpec],
    scale: PixelScale | None,
) -> Iterator[str]:
    """`facts` counts the images that `images` names, as in "the 80 images of 'street'"."""
    if stacks := [f for f in facts if f.slices > 1]:
        count = sum(facts[f] for f in stacks)
        deepest = max(f.slices for f in stacks)
        yield (
            f"{count:,} of {images} are stacks of up to {deepest:,} slices or frames. Of "
            "each, only the sharpest is read. To use another, save it as a file of its own."
        )
    for spec in specs:
        share_seen = spec.preprocessing.share_seen
        if cropped := sum(n for f, n in facts.items() if share_seen(*f[:2]) < _LEAST_SEEN):
            yield (
                f"The centre crop of {spec.name} discards over half of the frame in {cropped:,} of "
                f"{images}, and with it any object near an end. Crop them to the object, or adapt "
                "with --backbone siglip2, which sees the whole frame."
            )
    scale = scale or PixelScale()
    spans = [f.span for f, count in facts.items() if f.span for _ in range(count)]
    spoilt = [span for span in spans if scale.spoils(span)]
    if 2 * len(spoilt) > len(spans):
        example = spoilt[0]
        black, white = scale.range_for(example)
        yield (
            f"Pixel values from {black:g} to {white:g} are read as black to white, but "
            f"{len(spoilt):,} of {images} fill little of that range or leave it (one runs from "
            f"{example.low:g} to {example.high:g}). Run `ida adapt` with a target of only such "
            "images, or save them with 8 bits."
        )
