import csv
from collections import Counter

import numpy as np
import pytest
from PIL import Image

from ida.data.domain import Domain, Sample
from ida.data.images import open_image, tinted
from ida.data.inputs import read_domain
from ida.errors import DataError
from ida.studies.datasets.colored import (
    check_colored,
    colour_pair,
    write_colored,
    write_image_folders,
)


def made_up(name, classes, each):
    labels = [f"c{number}" for number in range(classes) for _ in range(each)]
    return Domain(name, tuple(Sample(f"{name}{i}", f"{name}{i}", c) for i, c in enumerate(labels)))


SOURCE, TARGET = made_up("s", 31, 10), made_up("t", 31, 4)


def shares(domain):
    return Counter(f"{s.label} {s.tint}" for s in domain.samples)


def test_shares_are_exact_and_the_split_is_fifteen_to_sixteen():
    source, target = colour_pair(SOURCE, TARGET, 0.9, seed=0)
    assert shares(source) == {"0 red": 135, "0 green": 15, "1 green": 144, "1 red": 16}
    tints = ("red", "green", "blue", "yellow")
    assert shares(target) == {f"{label} {tint}": 15 + label for label in (0, 1) for tint in tints}
    pairs = zip(SOURCE.samples + TARGET.samples, source.samples + target.samples, strict=True)
    assert len({(plain.label, coloured.label) for plain, coloured in pairs}) == 31


def test_only_the_sources_tints_depend_on_the_rate():
    low, high = (colour_pair(SOURCE, TARGET, rate, seed=0) for rate in (0.5, 1))
    assert low[1].samples == high[1].samples
    assert [s.label for s in low[0].samples] == [s.label for s in high[0].samples]
    other_seed = colour_pair(SOURCE, TARGET, 1, seed=1)[0]
    assert [s.label for s in other_seed.samples] != [s.label for s in high[0].samples]


def test_the_check_passes_awkward_sizes_and_sees_a_wrong_rate_or_a_telling_target(workspace):
    source, target = colour_pair(made_up("s", 5, 7), made_up("t", 5, 3), 0.75, seed=0)
    check_colored(source, target, 0.75, workspace)
    with pytest.raises(DataError, match="'s': 10 of the 14 with label 0 are red, not 90%"):
        check_colored(source, target, 0.9, workspace)
    with pytest.raises(DataError, match="0 of the 14 with label 0 are blue, not 25%"):
        check_colored(source, source, 0.75, workspace)


def test_what_cannot_be_coloured_is_refused():
    with pytest.raises(DataError, match="from 0 to 1"):
        colour_pair(SOURCE, TARGET, 90, seed=0)
    with pytest.raises(DataError, match="a label for every image"):
        colour_pair(SOURCE, TARGET.unlabelled(), 0.9, seed=0)


def test_manifest_contact_sheet_and_image_folders(tree, tmp_path):
    photos = tree("photos", "mug/a.png", "mug/b.png", "pen/c.png", "pen/d.png")
    source, target = colour_pair(read_domain(photos), read_domain(photos), 1, seed=0)
    write_colored(source, target, tmp_path / "out")
    with (tmp_path / "out" / "manifest.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [(r["path"], r["label"], r["colour"]) for r in rows] == [
        (s.path, s.label, s.tint) for s in source.samples + target.samples
    ]
    with Image.open(tmp_path / "out" / "contact-sheet.png") as sheet:
        red, green, blue = sheet.getpixel((30, 50))
    assert red > green == blue == 0

    for _ in range(2):
        write_image_folders(source, tmp_path / "folders")
    written, first = read_domain(tmp_path / "folders"), source.samples[0]
    assert (len(written), written.classes) == (4, ("0", "1"))
    image = open_image(tmp_path / "folders" / first.label / f"000000-{first.tint}.png")
    assert np.array_equal(image, tinted(open_image(first.path), first.tint))
    with pytest.raises(DataError, match="holds other files"):
        write_image_folders(source, photos)
    assert len(read_domain(photos)) == 4
