import json
from pathlib import Path
from unittest import mock

import ida
from ida.evidence import scoring
from ida.project import loading


def test_a_project_opens_its_model_once_and_scores_it_once(write_features, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lab, field = (write_features(Path(f"{seed}.npz"), seed, [20] * 3) for seed in (1, 2))
    ida.adapt(lab, field, "out")
    asked = ida.label("out", 60, check=True)
    rows = [f"{path},{'abc'[int(path.partition('#')[2]) // 20]}" for path in asked.paths]
    Path(asked.table).write_text("\n".join(["path,label", *rows]))
    with (
        mock.patch.object(loading, "load_model", wraps=loading.load_model) as opening,
        mock.patch.object(scoring, "find_trials", wraps=scoring.find_trials) as judging,
    ):
        found = ida.evaluate("out")
    assert (opening.call_count, judging.call_count) == (1, 1)
    assert json.loads(Path("out/metrics.json").read_text())["measure"]["images"] == found.images
    assert ida.evaluate("out").model_dump() == found.model_dump()
