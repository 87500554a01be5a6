"""Coloured domains: a colour that gives the label away in the source, and not in the target."""

import re
from collections import Counter
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from ida.console import progress_bar
from ida.data.domain import Domain, Sample
from ida.data.expectations import failed_rows
from ida.data.images import TINTS, open_image, tinted
from ida.data.spreadsheet import write_csv
from ida.data.wording import indented, quoted
from ida.errors import DataError
from ida.files import atomic
from ida.workspace import Workspace

_COLOURS = {"0": ("red", "green"), "1": ("green", "red")}
"""Each source label's own colour, and the other."""
_TILE = 64
_COLUMNS = 16
_CAPTION = 18

_Shares = dict[tuple[str | None, str | None], float]
"""Of each label, by its tint."""


def colour_pair(source: Domain, target: Domain, rate: float, seed: int) -> tuple[Domain, Domain]:
    """Split the classes into the labels 0 and 1, and tint every image.

    A share `rate` of each source label takes its own colour. Each target label takes the four
    tints in equal parts. Only the source's tints depend on `rate`.
    """
    if not 0 <= rate <= 1:
        raise DataError(f"The colour rate is {rate}. Give a share from 0 to 1.")
    if source.vectors is not None or target.vectors is not None:
        raise DataError("Feature vectors cannot be coloured. Give domains of images.")
    if len(source.classes) < 2 or any(s.label is None for s in source.samples + target.samples):
        raise DataError("Colouring needs two classes or more, and a label for every image.")
    if unknown := sorted(set(target.classes) - set(source.classes)):
        raise DataError(f"The source lacks the target's classes {quoted(unknown)}. Remove them.")
    for_split, for_source, for_target = np.random.default_rng(seed).spawn(3)
    order = for_split.permutation(len(source.classes))
    binary: dict[str | None, str] = {
        source.classes[number]: str(int(rank >= len(order) // 2))
        for rank, number in enumerate(order)
    }
    sources = list(source.samples)
    targets = list(target.samples)
    for label, (usual, other) in _COLOURS.items():
        rows = [row for row, s in enumerate(source.samples) if binary[s.label] == label]
        for rank, row in enumerate(for_source.permutation(rows)):
            tint = usual if rank < round(rate * len(rows)) else other
            sources[row] = sources[row]._replace(label=label, tint=tint)
        rows = [row for row, s in enumerate(target.samples) if binary[s.label] == label]
        for rank, row in enumerate(for_target.permutation(rows)):
            targets[row] = targets[row]._replace(label=label, tint=list(TINTS)[rank % len(TINTS)])
    return replace(source, samples=tuple(sources)), replace(target, samples=tuple(targets))


def check_colored(source: Domain, target: Domain, rate: float, workspace: Workspace) -> None:
    """Raise unless colour follows the label at `rate` in the source, and not in the target."""
    in_source: _Shares = {
        (label, tint): share
        for label, tints in _COLOURS.items()
        for tint, share in zip(tints, (rate, 1 - rate), strict=True)
    }
    in_target: _Shares = dict.fromkeys(product(_COLOURS, TINTS), 1 / len(TINTS))
    gaps = []
    wordings = []
    for domain, shares in (source, in_source), (target, in_target):
        sizes = Counter(sample.label for sample in domain.samples)
        counts = Counter((sample.label, sample.tint) for sample in domain.samples)
        for label, tint in dict.fromkeys([*shares, *counts]):
            count = counts[label, tint]
            size = sizes[label]
            share = shares.get((label, tint), 0)
            gaps.append(abs(count - share * size))
            wordings.append(
                f"'{domain.name}': {count} of the {size} with label {label} are {tint}, "
                f"not {share:.0%}"
            )
    # Shares are exact, so a count is off by rounding alone.
    suite = {"shares": ("ExpectColumnValuesToBeBetween", {"column": "gap", "max_value": 0.76})}
    if rows := failed_rows({"gap": np.array(gaps)}, suite, workspace).get("shares"):
        raise DataError(
            f"The colours do not follow the labels as P={rate} asks. Colour the domains again:"
            f"{indented([wordings[row] for row in rows])}"
        )


def write_colored(source: Domain, target: Domain, folder: Path) -> None:
    """Write `manifest.csv` and `contact-sheet.png`."""
    sides = {"source": source, "target": target}
    rows = ((side, s.path, s.label, s.tint) for side, d in sides.items() for s in d.samples)
    write_csv(folder / "manifest.csv", ("domain", "path", "label", "colour"), rows)
    with atomic(folder / "contact-sheet.png") as draft:
        contact_sheet(source, target).save(draft, "PNG")


def contact_sheet(source: Domain, target: Domain) -> Image.Image:
    """A row of images for each side and label."""
    sides = {"source": source, "target": target}
    strips = [(side, domain, label) for side, domain in sides.items() for label in domain.classes]
    sheet = Image.new("RGB", (_COLUMNS * _TILE, len(strips) * (_TILE + _CAPTION)), "white")
    generator = np.random.default_rng(0)
    for strip, (side, domain, label) in enumerate(strips):
        top = strip * (_TILE + _CAPTION)
        ImageDraw.Draw(sheet).text((2, top + 3), f"{side} ({domain.name}), label {label}", "black")
        members = [s for s in domain.samples if s.label == label]
        for column, member in enumerate(generator.permutation(len(members))[:_COLUMNS]):
            tile = ImageOps.fit(_picture(members[member], _TILE), (_TILE - 2, _TILE - 2))
            sheet.paste(tile, (column * _TILE + 1, top + _CAPTION))
    return sheet


def write_image_folders(domain: Domain, folder: Path) -> None:
    """Write the tinted images as `<folder>/<label>/<row>-<tint>.png`, replacing earlier ones."""
    for file in folder.rglob("*") if folder.is_dir() else [folder]:
        if file.is_file() and not re.fullmatch(r"\d{6,}-[a-z]+\.png|\.DS_Store", file.name):
            raise DataError(f"'{folder}' holds other files, such as '{file}'. Name a new folder.")
    with atomic(folder) as draft, progress_bar(f"Writing {folder}", len(domain), "image") as bar:
        draft.mkdir()
        for row, sample in enumerate(domain.samples):
            # A label from a table is any text, and must stay one folder's name.
            place = draft / re.sub(r"[/\\]|^\.", "_", sample.label or "")
            place.mkdir(exist_ok=True)
            name = f"{row:06}-{sample.tint or 'plain'}.png"
            _picture(sample).save(place / name, compress_level=1)
            bar.update()


def _picture(sample: Sample, at_least: int | None = None) -> Image.Image:
    image = open_image(sample.path, at_least, sample.scale)
    return tinted(image, sample.tint) if sample.tint else image
