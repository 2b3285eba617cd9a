"""The report, as a browser shows it."""

import html
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from verify.toy_study import CHANNELS, GRID, Study

from isopleth.data.grid import Grid
from isopleth.data.store import Store
from isopleth.data.writer import write_store
from isopleth.files import write_json
from isopleth.report.cases import CaseReader, read_cases
from isopleth.report.page import write_report
from isopleth.verify.aligned import AlignedPredictions
from isopleth.verify.score_sums import ScoreSums

pytestmark = pytest.mark.slow

AWKWARD = """<img src=x id="planted"> & 'a' $\\frac$ {{ 7 * 7 }} é"""


# Opens the report in a frame, unfolds it, and writes down what the browser made of it.
PROBE = """<pre id="out"></pre><iframe src="report.html" width="%d" onload="
const page = this.contentDocument, all = selector => [...page.querySelectorAll(selector)];
all('details').forEach(part => part.open = true);
out.textContent = JSON.stringify({
  text: page.body.innerText,
  images: all('img').map(image => image.naturalWidth),
  planted: all('#planted').length,
  deadLinks: all('a').filter(link => !page.getElementById(link.hash.slice(1))).length,
  overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
  fills: ['better', 'worse'].map(kind => getComputedStyle(all('td.' + kind)[0]).backgroundColor),
})"></iframe>"""


@pytest.fixture(scope="module")
def layout(tmp_path_factory):
    study = Study(tmp_path_factory.mktemp("it's a report"))
    layout = study.layout
    for seed, name in enumerate(["main", "main.seed1"]):
        mean = study.noisy(0.2)
        model = {"mean": mean, "spread": np.abs(mean - study.truth)}
        study.add({"model": model, "ridge": study.noisy(0.4)}, name, family="main", seed=seed)
    study.write(
        study.baseline("ridge"), study.noisy(0.4), notes=lambda: {"stations": {AWKWARD: {"gross": 3}}}
    )
    write_store(
        layout.store("coarse"),
        grid=Grid(GRID.y[::2] + 1, GRID.x[::2] + 361),
        calendar=study.calendar,
        times=study.times,
        channels=CHANNELS[1:],
        blocks=[study.fields[:, 1:, ::2, ::2]],
        origin="coarsened",
    )
    sources = {"shown_input": layout.store("coarse"), "sources": {"coarse": "coarsened"}}
    study.entries[0] = study.entries[0].model_copy(update=sources)
    ahead = np.stack([np.roll(study.truth, -steps, 0)[:, 2:3] for steps in (1, 2)], 1)
    forecasts = {"model": ahead + 200, "persistence": ahead + 100}
    study.add(forecasts, "poor", task="forecast", lead_hours=[6, 12], channels=CHANNELS[2:3])
    layout.model_dir("main").mkdir(parents=True)
    steps = [
        {"event": event, "step": n, "loss": 1 / n, "rmse": 2 / n}
        for n in (1, 2)
        for event in ("step", "validation")
    ]
    (layout.model_dir("main") / "log.jsonl").write_text("\n".join(map(json.dumps, steps)))

    summary = {"best": {"loss": {"step": 0}}, "exported": {"model": {"checkpoint": "loss", "step": 0}}}
    write_json(layout.model_dir("main") / "summary.json", summary)

    increment = {
        "latitude": GRID.y.tolist(),
        "longitude": GRID.x.tolist(),
        "values": np.eye(*GRID.shape).tolist(),
    }
    result = {
        "title": "One observation",
        "summary": AWKWARD,
        "tables": [{"title": AWKWARD, "rows": [{"station": AWKWARD, "rmse": 1.5}, {"rmse": None}]}],
        "curves": [{"title": AWKWARD, "series": {AWKWARD: {"x": [0, 1], "y": [1, None]}}}],
        "maps": [increment | {"title": AWKWARD, "units": "K", "points": [[50, 0]]}],
    }
    write_json(path := layout.experiment("main", "single") / "result.json", result)
    write_json(cycling := layout.experiment("main", "cycling") / "result.json", {"summary": "It fed itself."})
    study.entries.append(
        study.entries[0].model_copy(
            update={"name": "main.cycling", "family": "main.cycling", "adds_detail": False}
        )
    )
    experiments = {"main.single": path, "main.cycling": cycling}
    study.evaluate(experiments=experiments, config={"data_dir": AWKWARD})
    write_report(layout, study.entries, experiments=experiments)
    return layout


def test_it_opens_with_the_verdict(layout):
    page = layout.report.read_text("utf-8")
    opening = html.unescape(re.sub("<[^>]+>", "", page[page.index("<main>") : page.index("<nav>")]))
    assert "main beats the best baseline" in opening and "Over 2 seeds" in opening
    assert "Validation got worse from the start" in opening and "untrained weights" in opening
    assert "poor loses to the best baseline" in opening
    assert "at 6 h is 100.0% higher (95% interval: 100.0% to 100.0% higher)" in opening
    assert page.count("It fed itself.") == 1 and "experiment-main.cycling" not in page
    assert "Coarsened data (coarse)" in opening and "Simulated" not in opening


def test_it_is_one_file_and_its_figures_are_also_files(layout):
    page = layout.report.read_text("utf-8")
    assert {target[:5] for target in re.findall(r'(?:src|href)="([^#][^"]*)"', page)} == {"data:"}
    assert "<script" not in page and "url(" not in page
    kinds = {
        "main": ["training", "single.curves", "single.fields", "quantiles", "series", "ranks"],
        "poor": ["leads"],
    }
    kinds |= {"main.cycling": ["ranks"]}
    names = [f"{model}.{kind}" for model in kinds for kind in ("maps", "errors", "spectra", *kinds[model])]
    expected = {f"{name}.{suffix}" for name in names for suffix in ("png", "pdf")}
    assert {path.name for path in layout.figures.iterdir()} == expected


def test_one_time_of_constant_and_missing_fields_still_gets_a_report(tmp_path):
    def spoil(fields):
        fields[:, 0], fields[:, 1], fields[:, 3] = 250, np.nan, 0

    study = Study(tmp_path, edit=spoil, test_end="2020-03-22T00:00")
    study.add({"model": study.noisy(0.1), "flat": np.ones_like(study.truth)}).evaluate()
    write_report(study.layout, study.entries, experiments={})
    page = study.layout.report.read_text("utf-8")
    assert "cannot be judged" in page and "too short for an interval" in page


def test_an_ensemble_at_stations_with_feedback(tmp_path):
    study = Study(tmp_path, stations=True, edit=lambda fields: fields[100:140, 1].fill(np.nan))
    ours, theirs = ([study.noisy(size) for _ in range(3)] for size in (0.1, 0.3))
    feedback = [
        {"station": name, "latitude": 50 + k, "longitude": 179.5 - 359 * k, "variable": "t2m", "units": "K"}
        | {"reports": 9, "used": 8, "background_bias": size, "background_rmse": size, "analysis_rmse": size}
        for k, (name, size) in enumerate({"silent": None, AWKWARD: 7.5}.items())
    ]
    study.add({"model": ours, "analogues": theirs}, notes=lambda: {"feedback": feedback}).evaluate()
    write_report(study.layout, study.entries, experiments={})
    page = html.unescape(study.layout.report.read_text("utf-8"))
    assert "its CRPS over 3 fields is" in page and "CRPS, and its change" in page
    worst = page[page.index("The stations that depart most") :]
    assert worst.index(AWKWARD) < worst.index("silent")
    drawn = {path.stem.removeprefix("main.") for path in study.layout.figures.glob("*.png")}
    assert drawn == {"maps", "errors", "quantiles", "series", "ranks", "feedback"}


def test_an_ensemble_whose_best_rival_is_one_answer(tmp_path):
    study = Study(tmp_path, test_end="2020-03-31")
    ours, theirs = ([study.noisy(size) for _ in range(3)] for size in (0.2, 0.5))
    study.add({"model": ours, "analogues": theirs, "ridge": study.noisy(0.01)}).evaluate()
    write_report(study.layout, study.entries, experiments={})
    page = html.unescape(study.layout.report.read_text("utf-8"))
    assert "Against ridge its CRPS over 4 fields" in page
    assert (study.layout.figures / "main.errors.png").exists()


def test_the_worst_case_is_shown_beside_a_typical_one(tmp_path):
    study = Study(tmp_path, test_end="2020-03-23T00:00")
    study.add({"model": study.truth + np.float32([2, 9, 1, 3, 4]).reshape(5, 1, 1, 1)}).evaluate()
    aligned = AlignedPredictions(
        {"model": study.layout.prediction("main")}, Store(study.layout.store("truth")), None
    )
    cases = read_cases([CaseReader(aligned)], ScoreSums.read(study.layout.sums / "main.0h.npz"), ["msl"])
    assert {case.title: round((case.predicted - case.true).mean()) for case in cases} == {
        "msl, typical: 2020-03-22 18:00": 3,
        "msl, worst: 2020-03-22 06:00": 9,
    }


@pytest.mark.parametrize("width", [1200, 400])
def test_in_chromium(layout, tmp_path, width):
    browser = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not browser:
        pytest.skip("needs Chromium on PATH")
    shutil.copy(layout.report, tmp_path)
    (tmp_path / "probe.html").write_text(PROBE % width)
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += [
        "--disable-background-networking",
        "--disable-component-update",
        "--allow-file-access-from-files",
    ]
    flags += [f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")
    command = [browser, *flags, (tmp_path / "probe.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=180, check=True).stdout
    seen = json.loads(html.unescape(re.search('<pre id="out">(.*?)</pre>', dom, re.DOTALL)[1]))
    assert len(seen["images"]) == 17 and min(seen["images"]) > 300
    assert seen["text"].count(AWKWARD) >= 4
    assert (seen["planted"], seen["deadLinks"], seen["overflow"]) == (0, 0, 0)
    assert seen["fills"][0] != seen["fills"][1] and "▼" in seen["text"]
