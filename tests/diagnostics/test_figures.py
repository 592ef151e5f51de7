"""The figures show the numbers that were logged, and the scorer's report has them."""

import numpy as np
import pandas as pd
import pytest

from algorithmic_efficiency.scoring import diagnostic_figures, drawing
from tests.scoring.pools import our_metadata, read_csv, rows_hitting, score, write_trial
from tests.scoring.test_report import NAMES, browse

COLOURS = {"b": "#0000ff", "a": "#ff0000"}
NAN = np.nan


def test_seeds_are_averaged_until_one_of_them_diverges():
    seeds = [("a", [4, 2, 1]), ("a", [6, 4, NAN]), ("b", [9, 8, 7]), ("hidden", [1, 1, 1])]
    steps = pd.concat(
        pd.DataFrame({"label": label, "global_step": [0, 10, 20], "diagnostics/loss": losses})
        for label, losses in seeds
    )
    with drawing.styled():
        (chart,) = diagnostic_figures.draw(steps, pd.DataFrame(), COLOURS, by="label")
    assert list(chart.data) == ["label", "global_step", "loss"]
    assert list(chart.data["label"]) == [*"bbbaaa"]
    (panel,) = chart.figure.axes
    assert [line.get_color() for line in panel.lines] == list(COLOURS.values())
    drawn = [line.get_ydata() for line in panel.lines]
    np.testing.assert_array_equal(drawn, [[9, 8, 7], [5, 3, NAN]])
    np.testing.assert_array_equal(chart.data["loss"], np.ravel(drawn))


def test_a_first_update_of_next_to_nothing_does_not_set_the_scale():
    norms = {"diagnostics/update_norm": [1e-12, 0.01, 1, np.inf]}
    steps = pd.DataFrame({"submission": "a", "global_step": range(4), **norms})
    with drawing.styled():
        (panel,) = diagnostic_figures.curves(steps, COLOURS).figure.axes
    low, high = panel.get_ylim()
    assert panel.get_yscale() == "log" and 1e-4 < low < 0.01 and 1 < high < 10


def test_layers_have_their_medians_and_unknown_costs_are_named():
    steps = pd.DataFrame(
        {
            "submission": [*"aaab"],
            "diagnostics/grad_norm/block.10": [1, 2, 90, NAN],
            "diagnostics/weight_norm/block.10": [1, 1, 1, 3],
            "diagnostics/weight_norm/block.9": [4, 5, np.inf, 6],
        }
    )
    trials = pd.DataFrame(
        {
            "submission": [*"aab"],
            "optimizer_state_bytes": [1024, 3072, 0],
            "optimizer_share": [0.1, 0.2, NAN],
        }
    )
    with drawing.styled():
        layers, costs = diagnostic_figures.draw(steps, trials, COLOURS)
    assert layers.data.fillna(-1).to_numpy().tolist() == [
        ["b", "block.9", -1, 6],
        ["b", "block.10", -1, 3],
        ["a", "block.9", -1, 4.5],
        ["a", "block.10", 2, 1],
    ]
    texts = [[text.get_text() for text in panel.texts] for panel in costs.figure.axes]
    assert texts == [["0 B", "2 KiB"], ["unknown"] * 2, ["unknown", "15.0%"]]


@pytest.fixture
def pool(tmp_path):
    log = f"global_step,loss,diagnostics/loss,diagnostics/grad_norm/{NAMES[0]}\n"
    logs = log + "0,7,,\n0,,2.5,0.5\n10,,1.5,1.5\n", "global_step,loss\n0,7\n", "\x80\0PK"
    for place, (name, content) in enumerate(zip(NAMES, logs, strict=False)):
        summary = {"status": "reached", "peak_memory_bytes": 1000 + place, "optimizer_share": "x"}
        files = {"summary": summary, "meta_data_0": our_metadata("ogbg")}
        rows = rows_hitting("ogbg", 10 + place)
        trial = write_trial(tmp_path / "logs", name, "ogbg", rows, **files)
        (trial / "measurements.csv").write_bytes(content.encode("latin-1"))
    return tmp_path / "logs"


def test_the_report_has_the_figures_and_their_data(tmp_path, pool):
    assert "lacks the diagnostics of a;=2" in score(pool, tmp_path / "out", report=True).stderr
    curves, layers, costs = (
        read_csv(tmp_path / "out" / "figures" / f"{name}_ogbg.csv")
        for name in ("diagnostics", "layers", "costs")
    )
    assert [(row["global_step"], row["loss"]) for row in curves] == [("0", "2.5"), ("10", "1.5")]
    assert layers == [{"submission": NAMES[0], "layer": NAMES[0], "grad_norm": "1.0"}]
    assert [float(row["peak_memory_bytes"]) for row in costs] == [1000, 1001, 1002]
    assert costs[1]["submission"] == "'=1+1"
    assert (tmp_path / "out" / "figures" / "layers_ogbg.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.slow
def test_a_browser_shows_the_section(tmp_path, pool):
    score(pool, tmp_path / "out", report=True)
    facts = browse(tmp_path / "out")
    assert "diagnostics" in facts["ids"] and len(facts["images"]) == 5
