"""The report in a real browser, and names that look like markup."""

import html
import itertools
import json
import math
import os
import re
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.colors import to_rgb

from algorithmic_efficiency.loading import registry
from algorithmic_efficiency.scoring import drawing
from tests.scoring.pools import our_metadata, read_csv, rows_hitting, score, write_trial

# The report forbids scripts, so a page beside it frames it and reads out what the browser built.
PROBE = """<!DOCTYPE html><pre id="facts"></pre>
<iframe src="report.html" style="width: WIDTHpx; height: 900px" onload="
  const page = this.contentDocument, all = query => [...page.querySelectorAll(query)];
  all('details').forEach(details => details.open = true);
  document.getElementById('facts').textContent = JSON.stringify({
    text: page.body.innerText,
    tags: [...new Set(all('*').map(node => node.localName))],
    images: all('img').map(image => image.naturalWidth),
    links: all('[src], [href]').map(node => node.getAttribute('src') ?? node.getAttribute('href'))
      .map(link => link.slice(0, 200)),
    ids: all('[id]').map(node => node.id),
    ranking: [...page.querySelector('#leaderboard tbody, .best-points tbody').rows]
      .map(row => [...row.cells].map(cell => cell.innerText.trim())),
    cancelled: all('.cancelled').length,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
  })"></iframe>"""

NAMES = [
    "<img src=x onerror=alert(1)>",
    "=1+1",
    "a;=2",
    r"$\frac{a_b}{$ 5% & #^~",
    "_x|[y](z)*",
    "esc\x1b[31m\u4e2d",
]


def browse(out, width=1200):
    browser = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
    if not browser:
        pytest.skip("needs chromium on PATH")
    (out / "probe.html").write_text(PROBE.replace("WIDTH", str(width)))
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    command = [
        browser,
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--host-resolver-rules=MAP * ~NOTFOUND",
        "--allow-file-access-from-files",
        *(["--no-sandbox"] if is_root else []),
        f"--user-data-dir={out / f'profile_{width}'}",
        "--dump-dom",
        (out / "probe.html").as_uri(),
    ]
    page = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    facts = json.loads(html.unescape(re.search(r'id="facts">(.*?)</pre>', page, re.DOTALL)[1]))
    assert all(width > 0 for width in facts["images"])
    assert facts["overflow"] <= 0
    assert not {"script", "link", "iframe"} & set(facts["tags"])
    for link in facts["links"]:
        is_inside = link.startswith("data:image/svg") or link.removeprefix("#") in facts["ids"]
        assert is_inside or (out / link).is_file()
    return facts


def test_the_competition_in_a_browser(competition, expected, out):
    score(competition, out, report=True)
    facts = browse(out)
    published = sorted(expected, key=lambda name: -expected[name]["score"])
    assert [row[1:3] for row in facts["ranking"]] == [
        [name, f"{expected[name]['published_score']:.4f}"] for name in published
    ]
    assert "0.64 to 0.91" in facts["ranking"][0]
    # The profile, and curves for 8 scored, 6 held-out and 4 other workloads.
    assert len(facts["images"]) == 19
    assert facts["cancelled"] == sum(
        ratio == "inf" and entry["time_to_target_s"][workload] not in ("inf", None)
        for entry in expected.values()
        for workload, ratio in entry["performance_ratio"].items()
    )
    for text in ("Who beats whom", "33,094", "precondition_frequency", "no study_3, study_4"):
        assert text in facts["text"]
    assert browse(out, width=400)["ranking"] == facts["ranking"]


@pytest.fixture(scope="module")
def odd_names(tmp_path_factory):
    pool, out = tmp_path_factory.mktemp("pool"), tmp_path_factory.mktemp("out")
    files = {
        "hparams": {"<script>": "</td><script>alert(1)</script>"},
        "meta_data_0": our_metadata("ogbg", official=False, unofficial_reason="<iframe>"),
    }
    for i, name in enumerate(NAMES):
        for study in range(2):
            rows = rows_hitting("ogbg", 10 + 2 * i + study)
            write_trial(pool, name, "ogbg", rows, study=study, **files)
    done = score(pool, out, "--workloads=ogbg", f"--base={NAMES[0]}", "--save_results", report=True)
    done.out = out
    return done


def test_names_stay_text_in_the_browser(odd_names):
    facts = browse(odd_names.out)
    assert [row[1] for row in facts["ranking"]] == [n.replace("\x1b", r"\x1b") for n in NAMES]
    assert len(facts["images"]) == 2
    assert "</td><script>alert(1)</script>" in facts["text"]
    assert "Unofficial runs: <iframe>" in facts["text"]


def test_names_stay_text_in_the_tables(odd_names):
    out = odd_names.out
    assert "\x1b" not in odd_names.output
    assert list(odd_names.scores) == NAMES
    for file in ("scores", "time_to_targets", "performance_profile_score", "speedups"):
        assert "'=1+1" in [row["submission"] for row in read_csv(out / f"{file}.csv")]
        assert '"a;=2"' in (out / f"{file}.csv").read_text()
    latex = (out / "leaderboard.tex").read_text()
    assert (
        r"\$\textbackslash{}frac\{a\_b\}\{\$ 5\% \& \#\textasciicircum{}\textasciitilde{}" in latex
    )
    markdown = (out / "leaderboard.md").read_text()
    assert r"| \<img src=x onerror=alert(1)\> |" in markdown
    assert r"| \_x\|\[y\](z)\* |" in markdown


@pytest.mark.parametrize(
    "stem", ["performance_profile_by_score", "figures/scores", "figures/curves_ogbg"]
)
def test_each_figure_is_a_pdf_and_an_svg_with_the_names_as_text(odd_names, stem):
    assert (odd_names.out / f"{stem}.pdf").read_bytes().startswith(b"%PDF")
    texts = list(ElementTree.parse(odd_names.out / f"{stem}.svg").getroot().itertext())
    assert set(NAMES[:-1]) <= set(texts)
    assert ("target 0.28098" in texts) == ("curves" in stem)


@pytest.mark.parametrize("submissions", ["a", "ab"])
def test_a_report_where_nothing_was_reached(pool, out, submissions):
    for name in submissions:
        write_trial(pool, name, "ogbg", [(0, 0, "nan")], meta_data_0=our_metadata("ogbg"))
    done = score(pool, out, report=True)
    said = "No winner" if submissions == "ab" else "needs a competitor"
    assert said in done.stdout
    assert said in (out / "report.html").read_text()
    assert "Warning" not in done.stderr


def test_every_bundled_algorithm_can_have_a_colour_of_its_own():
    # Oklab, in which equal distances look about equally different. 0.02 is just noticeable.
    to_cones = [[0.4122, 0.5363, 0.0514], [0.2119, 0.6807, 0.1074], [0.0883, 0.2817, 0.6300]]
    to_oklab = [[0.2105, 0.7936, -0.0041], [1.978, -2.4286, 0.4506], [0.0259, 0.7828, -0.8087]]
    count = len(registry.bundled_algorithms())
    rgb = np.array([to_rgb(drawing.line_style(place)[0]) for place in range(count)])
    points = np.cbrt(rgb**2.2 @ np.transpose(to_cones)) @ np.transpose(to_oklab)
    assert min(math.dist(*pair) for pair in itertools.combinations(points, 2)) > 0.14
