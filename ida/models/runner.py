"""Classify images with the model in this folder: `python predict.py PHOTOS... > predictions.csv`.

It needs onnxruntime, numpy and Pillow. `ida export --bundle` copies it beside the model.
"""

import argparse
import csv
import json
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from ida.data.images import UnreadableImage, open_image, slice_count
from ida.data.pixel_scale import PixelScale

_BITS, _PHOTOMETRIC, _SAMPLES, _EXTRA_SAMPLES, _NO_DATA = 258, 262, 277, 338, 42113
"""TIFF's tags."""


def open_session(file: Path, is_int8: bool) -> Any:
    # Without this, the import stores a device id and sends usage data to its publisher.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    if is_int8:  # a release's own rewrites would move the results
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])


class OnnxModel:
    def __init__(self, file: Path, about: dict[str, Any]) -> None:
        self._session = open_session(file, about["engine"] == "int8")
        self._about = about

    def __call__(self, file: str | Path) -> dict[str, Any]:
        """Each output for one image, by its name."""
        ways = self._about["preprocessing"]
        outputs = self._session.run(None, {name: self._canvas(file, ways[name]) for name in ways})
        names = (output.name for output in self._session.get_outputs())
        return {name: output[0] for name, output in zip(names, outputs, strict=True)}

    def _canvas(self, file: str | Path, how: dict[str, Any]) -> Any:
        image = _read(file, how["canvas"], PixelScale(*self._about["pixel_scale"] or ()))
        resize: Any = ImageOps.fit if how["keep_aspect"] else Image.Image.resize
        method = Image.Resampling[how["interpolation"].upper()]
        return np.asarray(resize(image, (how["canvas"],) * 2, method))[None]


class Classifier:
    def __init__(self, folder: Path = Path(__file__).parent) -> None:
        self.about = json.loads((folder / "policy.json").read_text(encoding="utf-8"))
        self._graph = OnnxModel(folder / "model.onnx", self.about)
        self._teacher = None
        if "teacher" in self.about:
            self._teacher = OnnxModel(folder / "teacher.onnx", self.about["teacher"])

    def __call__(self, file: str | Path, unknown: bool = True) -> dict[str, Any]:
        """The label, which is None where the model defers, the confidence and the best guesses."""
        outputs = self._graph(file)
        if self._teacher:
            outputs = self._with_teacher(outputs, self._teacher, file)
        classes = self.about["classes"]
        probabilities = outputs["probabilities"]
        best = np.argsort(-probabilities, kind="stable")[:3]
        decision = outputs.get("decision", best[0])
        if decision == len(classes) and not unknown:
            decision = best[0]
        return {
            "label": [*classes, "unknown", None][decision],
            "confidence": round(float(probabilities.max()), 4),
            "guesses": [classes[number] for number in best],
        }

    def _with_teacher(self, outputs: dict[str, Any], teacher: OnnxModel, file: str | Path) -> Any:
        """A student's graph cannot decide for the pair, so that is done here."""
        about = self.about
        rule = self.about["teacher"]
        is_strange = outputs["unfamiliarity"] > rule["unfamiliarity_above"]
        if is_strange or outputs["sureness"] < rule["margin_below"]:
            outputs = teacher(file)
            outputs["unfamiliarity"] += rule["unfamiliarity_shift"]
        outputs["decision"] = outputs["probabilities"].argmax()
        if about["unknown"] and outputs["unfamiliarity"] > about["unknown_threshold"]:
            outputs["decision"] = len(about["classes"])
        if about["defer_below"] is not None and outputs["sureness"] < about["defer_below"]:
            outputs["decision"] = -1
        return outputs


def _read(file: str | Path, side: int, scale: PixelScale) -> Image.Image:
    """Where a decoder is not installed, Pillow reads only what it is known to read alike."""
    try:
        return open_image(file, side, scale)
    except UnreadableImage as error:
        if not isinstance(missing := error.__cause__, ModuleNotFoundError):
            raise
    try:
        with Image.open(file, formats=["PNG", "TIFF"]) as image:
            if _is_plain(image):
                return open_image(image, side, scale)
    except (OSError, SyntaxError, UnreadableImage):  # such as a compression that Pillow lacks
        pass
    # The other decoders leave compressed pixels to imagecodecs.
    needs = " ".join(dict.fromkeys([str(missing.name), "imagecodecs"]))
    raise UnreadableImage(f"'{file}'", f"its format needs `pip install {needs}`")


def _is_plain(image: Any) -> bool:
    if image.format == "PNG":
        return image.mode == "I;16"
    tags = image.tag_v2
    bands = len(image.getbands())
    is_whole = tags.get(_SAMPLES, 1) == bands and tags.get(_EXTRA_SAMPLES, (2,)) == (2,)
    is_grey = bands == 1 and tags.get(_PHOTOMETRIC) == 1 and _NO_DATA not in tags
    return is_whole and image.n_frames == 1 and (max(tags.get(_BITS, [1])) <= 8 or is_grey)


def _is_stack(file: Path) -> bool:
    try:
        return slice_count(file) > 1
    except UnreadableImage:
        return False


def _files(places: list[Path], about: dict[str, Any]) -> Iterator[Path]:
    for place in places:
        if not place.is_dir():
            yield place
        for file in sorted(place.rglob("*")):
            parts = file.relative_to(place).parts
            is_hidden = any(part[0] == "." or part.lower() in about["clutter"] for part in parts)
            if file.suffix.lower() in about["suffixes"] and file.is_file() and not is_hidden:
                yield file


def main() -> int:
    parser = argparse.ArgumentParser(description="Write each image's label as CSV.")
    parser.add_argument("paths", nargs="+", type=Path, help="image files and folders")
    parser.add_argument("--no-unknown", action="store_true", help="never answer `unknown`")
    options = parser.parse_args()
    classify = Classifier()
    status = 0
    if not (files := list(_files(options.paths, classify.about))):
        parser.error("these folders hold no image")
    sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="")  # type: ignore[union-attr]
    table = csv.writer(sys.stdout)
    columns = 3 + (classify.about["defer_below"] is not None)
    table.writerow(["path", "label", "confidence", "guesses"][:columns])
    if stacks := sum(map(_is_stack, files)):
        print(f"Stacks of slices: {stacks}. Of each, only the sharpest is read.", file=sys.stderr)
    for file in files:
        try:
            answer = classify(file, not options.no_unknown)
        except UnreadableImage as error:
            print(error, file=sys.stderr)
            status = 2
            continue
        row = [file, answer["label"] or "", answer["confidence"], "|".join(answer["guesses"])]
        # An apostrophe keeps a spreadsheet from running a name as a formula.
        cells = (re.sub(r"^(?![+-][\d.]+$)(?='*([\t\r]|\s*[=+\-@]))", "'", str(c)) for c in row)
        table.writerow(list(cells)[:columns])
        sys.stdout.flush()
    return status


if __name__ == "__main__":
    sys.exit(main())
