from pathlib import Path

import pandas as pd
import pytest

import ida


def test_tables_series_and_generators_of_paths(tiny_siglip, draw_domain, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    a, b = (sorted(draw_domain(Path(n), seed).rglob("*.png")) for seed, n in enumerate("ab"))
    settings = {"backbone": "siglip2", "weights": tiny_siglip, "steps": 40}
    expected = ida.adapt("a", "b", labels={b[0]: "flat"}, **settings)
    table = pd.DataFrame({"path": a, "label": [file.parent.name for file in a]})
    labels = pd.Series({b[0]: "flat", b[1]: None})
    done = ida.adapt(table, iter(b), labels=labels, **settings)
    assert done.predictions == expected.predictions
    series = pd.Series(list(map(str, b)), index=range(50, 62))
    for images in (series, series.to_frame("file"), series.to_numpy(), (file for file in b)):
        assert done.model.predict(images) == [file.parent.name for file in b]
    with pytest.raises(ValueError, match="type float is no image"):
        done.model.predict([b[0], float("nan")])


def test_a_label_for_a_missing_image_is_refused_or_skipped(
    tiny_siglip, draw_domain, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    draw_domain(Path("a"), 0), draw_domain(Path("b"), 1)
    how = {"weights": tiny_siglip, "labels": {"b/flat/0.png": "flat", "b/flat/typo.png": "flat"}}
    with pytest.raises(ida.IdaError, match=r"typo\.png"):
        ida.adapt("a", "b", "out", **how)
    assert not Path("out").exists()
    ida.adapt("a", "b", "out", skip_unreadable=True, **how)
    assert [answer.path for answer in ida.answers("out")] == ["b/flat/0.png"]
