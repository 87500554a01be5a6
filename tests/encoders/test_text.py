import json
import shutil

import pytest
import torch

from ida.encoders.encoder import Encoder
from ida.workspace import Workspace


def by_transformers(folder, ids):
    from transformers import SiglipModel

    with torch.no_grad():
        tower = SiglipModel.from_pretrained(folder).text_model
        return torch.nn.functional.normalize(tower(input_ids=torch.tensor(ids)).pooler_output)


@pytest.mark.parametrize(("told_by", "pad"), [("nothing", 0), ("end of text", 8), ("settings", 7)])
def test_the_tower_is_transformers_own_and_pads_as_its_tokenizer_does(
    told_by, pad, tiny_siglip, tmp_path
):
    folder = shutil.copytree(tiny_siglip, tmp_path / "model")
    if told_by == "end of text":
        file = folder / "tokenizer.json"
        file.write_text(file.read_text().replace('"lying"', '"</s>"'))
    elif told_by == "settings":
        (folder / "tokenizer_config.json").write_text(json.dumps({"pad_token": "bars"}))
    expected = by_transformers(folder, [[1, 4] + [pad] * 10, [5] * 12])
    encoder = Encoder.open("siglip2", str(folder))
    for _ in range(2):  # the second time, from the cache
        found = encoder.name_vectors(["A flat", "upright " * 20], Workspace(tmp_path))
        torch.testing.assert_close(found, expected, atol=1e-5, rtol=0)


def test_only_a_whole_frozen_siglip_reads_names(tiny_siglip, tmp_path):
    for encoder in (Encoder(), Encoder.open("siglip2", str(tiny_siglip), "pixels")):
        assert (
            not encoder.reads_names and encoder.name_vectors(["flat"], Workspace(tmp_path)) is None
        )
