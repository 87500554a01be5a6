from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

import ida
from ida.data.checks import drop_or_refuse_unreadable
from ida.data.images import open_for_display, open_image
from ida.data.inputs import read_domain
from ida.data.pixel_scale import PixelScale, Span, scale_of
from ida.encoders.preprocessing import Preprocessing
from ida.files import write_json
from ida.workspace import Workspace

BRIGHT = np.random.default_rng(0).integers(0, 256, (24, 20, 3))
DARK = BRIGHT // 8


def png(path, values):
    path.write_bytes(imagecodecs.png_encode(values))


def planar(path, values):
    tifffile.imwrite(path, values.transpose(2, 0, 1), photometric="rgb", planarconfig="separate")


def lzw(path, values):
    tifffile.imwrite(path, values, compression="lzw")


def as_read(folder):
    domain = drop_or_refuse_unreadable(read_domain(folder), Workspace(folder.parent), skip=False)
    return [np.asarray(open_image(s.path, scale=s.scale), int) for s in domain.samples]


@pytest.mark.parametrize(
    ("name", "write", "channels", "store"),
    [
        ("png", png, 0, lambda x: (x * 4).astype("u2")),
        ("png", png, slice(3), lambda x: (x * 16).astype("u2")),
        ("tif", lzw, 0, lambda x: (x * 16).astype(">u2")),
        ("tif", lzw, slice(3), lambda x: (x * 64).astype("u2")),
        ("tif", planar, slice(3), lambda x: (x * 257).astype("u2")),
        ("tif", lzw, 0, lambda x: x.astype("u2")),
        ("tif", lzw, 0, lambda x: (x * 8 - 1000).astype("i2")),
        ("tif", lzw, 0, lambda x: (x * 4 + 29000).astype("u2")),
        ("tif", lzw, 0, lambda x: (x * 16).astype("f4")),
        ("tif", lzw, 0, lambda x: (x * 1e-5).astype("f8")),
        ("tif", lzw, 0, lambda x: (x / 10 + 280).astype("f4")),
        ("tif", lzw, slice(3), lambda x: (x / 127.5 - 1).astype("f4")),
    ],
)
def test_a_domain_comes_back_as_its_8_bit_twin(name, write, channels, store, tmp_path):
    (folder := tmp_path / "domain").mkdir()
    near_duplicates = [BRIGHT[..., channels], DARK[..., channels]]
    for number, twin in enumerate(near_duplicates):
        write(folder / f"{number}.{name}", store(twin))
    for found, twin in zip(as_read(folder), near_duplicates, strict=True):
        assert np.abs(found - np.atleast_3d(twin)).max() <= 2


def test_a_hot_pixel_and_missing_values_do_not_set_the_range(tmp_path):
    (folder := tmp_path / "domain").mkdir()
    hot, holed = (BRIGHT[..., 0] * 16).astype("u2"), (BRIGHT[..., 0] / 255).astype("f4")
    hot[0, 0], holed[0, :4] = 65535, [np.nan, np.inf, -3.4e38, -3.4e38]
    lzw(folder / "a.tif", hot), lzw(folder / "b.tif", holed)
    for found in as_read(folder):
        assert np.abs(found[1:, :, 0] - BRIGHT[1:, :, 0]).max() <= 1
    assert np.asarray(open_for_display(folder / "a.tif", 96)).mean() > 100


def test_a_few_stray_images_do_not_set_the_range():
    spans = [Span(False, 0, 4000)] * 200 + [Span(False, 0, 65535)]
    assert scale_of(spans) == PixelScale((0, 4095), None)


def test_a_deep_image_is_turned_upright_and_laid_on_white(tmp_path):
    values = np.zeros((2, 4, 4), "u2")
    values[:, 2:, 3] = 65535
    upright = [(274, "H", 1, 6, True)]
    tifffile.imwrite(tmp_path / "a.tif", values, photometric="rgb", extratags=upright)
    assert np.asarray(open_image(tmp_path / "a.tif"))[:, 0, 0].tolist() == [255, 255, 0, 0]


def test_the_model_keeps_the_targets_scale_and_warns_of_another(
    tiny_siglip, draw_domain, tmp_path, monkeypatch, caplog
):
    def deep(file, factor, name):
        Path(name).parent.mkdir(exist_ok=True)
        png(Path(name), np.asarray(Image.open(file), "u2") * factor)
        return name

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(ida.console.log, "propagate", True)
    draw_domain(Path("a"), 0)
    plain = sorted(draw_domain(Path("b"), 1).rglob("*.png"))
    files = [deep(file, 16, f"deep/{number:02}.png") for number, file in enumerate(plain)]
    done = ida.adapt("a", "deep", "out", backbone="siglip2", weights=tiny_siglip, steps=40)
    model = ida.load("out")
    assert model.card.pixel_scale == PixelScale((0, 4095), None)
    assert [row.label for row in done.predictions] == [file.parent.name for file in plain]
    assert model.predict(files) == model.predict(plain) and "black to white" not in caplog.text
    model.predict(deep(plain[0], 1, "faint/0.png"))
    assert "Pixel values from 0 to 4095 are read as black to white" in caplog.text


def test_a_crop_that_loses_over_half_of_the_frame_is_named(tiny_siglip, tmp_path, monkeypatch):
    cropping = Preprocessing(canvas=256, size=224, keep_aspect=True)
    assert cropping.share_seen(400, 300) == pytest.approx(0.75 * 0.875**2)
    monkeypatch.chdir(tmp_path)
    Path("weights").mkdir()
    for name in ("config.json", "model.safetensors", "tokenizer.json"):
        Path("weights", name).symlink_to(tiny_siglip / name)
    processor = {"size": 32, "image_mean": [0.5] * 3, "image_std": [0.5] * 3, "crop_size": 32}
    for number in range(12):
        file = Path("wide" if number > 7 else f"square/{number % 2}", f"{number}.png")
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (96 if number > 8 else 32, 32), 20 * number).save(file)
    for crops in (True, False):
        write_json(Path("weights/preprocessor_config.json"), processor | {"do_center_crop": crops})
        done = ida.adapt("square", "wide", backbone="siglip2", weights="weights", steps=2)
        named = [warning for warning in done.warnings if "half of the frame" in warning]
        assert ["3 of the 4 images of 'wide'" in warning for warning in named] == [True] * crops
