"""Two small domains that need no download: handwritten and printed digits, 16 pixels a side.

Each yields its images, white on black, with their names as `<class>/<file>`.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont

COUNTS = {"digits/handwritten": 1797, "digits/printed": 1800}
SIDE = 16

_FONTS = (
    *("DejaVuSans", "DejaVuSans-Bold", "DejaVuSans-Oblique", "DejaVuSans-BoldOblique"),
    *("DejaVuSansMono", "DejaVuSansMono-Bold", "DejaVuSansMono-Oblique"),
    *("DejaVuSerif", "DejaVuSerif-Bold", "DejaVuSerif-Italic", "DejaVuSerif-BoldItalic"),
    *("STIXGeneral", "STIXGeneralBol", "STIXGeneralBolIta", "cmb10", "cmss10", "cmtt10"),
)
_DRAWN = 4 * SIDE
_BLUR = (0.0, 2.0)
"""Radii at the drawn size. The handwritten digits are soft, being enlarged from 8 pixels."""


def handwritten() -> Iterator[tuple[str, Image.Image]]:
    """The UCI optical digits (Alpaydin and Kaynak, 1998), which scikit-learn ships at 8 x 8."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    for number, (digit, counts) in enumerate(zip(digits.target, digits.images, strict=True)):
        image = Image.fromarray((counts * 255 / 16).round().astype(np.uint8))
        yield f"{digit}/{number:04}.png", image.resize((SIDE, SIDE), Image.Resampling.BILINEAR)


def printed() -> Iterator[tuple[str, Image.Image]]:
    import matplotlib

    fonts = Path(matplotlib.get_data_path()) / "fonts" / "ttf"
    glyphs = [[_glyph(digit, fonts / f"{font}.ttf") for font in _FONTS] for digit in range(10)]
    generator = np.random.default_rng(0)
    for number in range(COUNTS["digits/printed"]):
        digit = number % 10
        glyph = glyphs[digit][generator.integers(len(_FONTS))]
        glyph = glyph.rotate(generator.uniform(-10, 10), Image.Resampling.BILINEAR, expand=True)
        glyph = glyph.crop(glyph.getbbox())
        scale = generator.uniform(0.88, 1.02) * _DRAWN / glyph.height
        glyph = glyph.resize((round(scale * glyph.width), round(scale * glyph.height)))
        left, top = (_DRAWN - np.array(glyph.size)) / 2 + generator.uniform((-4, -2), (4, 2))
        frame = Image.new("L", (_DRAWN, _DRAWN))
        frame.paste(glyph, (round(left), round(top)))
        blur = ImageFilter.GaussianBlur(generator.uniform(*_BLUR))
        yield f"{digit}/{number:04}.png", frame.filter(blur).reduce(_DRAWN // SIDE)


def _glyph(digit: int, font: Path) -> Image.Image:
    image = Image.new("L", (2 * _DRAWN, 2 * _DRAWN))
    face = ImageFont.truetype(font, 1.4 * _DRAWN)
    ImageDraw.Draw(image).text((_DRAWN, _DRAWN), str(digit), 255, face, anchor="mm")
    return image.crop(image.getbbox())
