"""The example notebook. Its cells are plain Python, so they need no Jupyter to run."""

import json
from pathlib import Path

import pytest

NOTEBOOK = Path(__file__).parents[1] / "examples/tour.ipynb"


@pytest.mark.usefixtures("thp")
def test_the_notebook_runs_and_shows_what_its_text_says(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for cell in json.loads(NOTEBOOK.read_text())["cells"]:
        if cell["cell_type"] == "code":
            assert not cell["outputs"], "saved outputs would go stale"
            exec(compile("".join(cell["source"]), cell["id"], "exec"), names)

    assert (tmp_path / "gups-study/report.html").exists()
    designs = names["designs"]
    assert designs.walks["tps"] < designs.walks["colt"] < designs.walks["4k"]
    assert designs["prediction.runtime"]["4k"] > 0
    (bars,) = names["chart"].to_dict()["datasets"].values()
    walks = {bar["entries"]: bar["walks"] for bar in bars}
    assert walks[1536] == designs.walks["4k"]
    assert walks[12288] == pytest.approx(8192, rel=0.1)
