import runpy
from pathlib import Path

import jsonschema
import pytest
import yaml

from isopleth import IsoplethError
from isopleth.config.inputs import expand
from isopleth.config.load import load_config, read_yaml
from isopleth.config.study import Config

ROOT = Path(__file__).parents[2]
TINY = ROOT / "tests/tiny.yaml"


def nested(key, value):
    for part in reversed(key.split(".")):
        value = {part: value}
    return value


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("sed", 1, "sed is not a known key. Did you mean 'seed'?"),
        (
            "models.analysis.train.stepz",
            1,
            "models.analysis.train.stepz is not a known key. Did you mean 'steps'?",
        ),
        (
            "models.analysis.network.widht",
            1,
            "models.analysis.network.widht is not a known key. Did you mean 'width'?",
        ),
        ("data.fine.shap", 1, "data.fine.shap is not a known key. Did you mean 'shape'?"),
        ("data.new", {"file": "a.nc"}, "data.new.file is not a known key. Did you mean 'files'?"),
        (
            "data.fine.kind",
            "atmosfere",
            "data.fine.kind: 'atmosfere' is not known. Did you mean 'atmosphere'?",
        ),
        ("models.new", {"tasks": "forecast"}, "models.new.task is missing. Is 'tasks' a slip for it?"),
        ("models.new", {"task": "forecast"}, "models.new.data is missing."),
        ("models.analysis.train.steps", "many", "models.analysis.train.steps: it should be a valid integer"),
        ("models.analysis.train.steps", 0, "models.analysis.train.steps: it should be greater than 0"),
        ("models.analysis.target", "stat", "models.analysis.target: 'stat' is no data source"),
        ("models.analysis.compute.ranks", 5, "models.analysis: 5 ranks cannot share train.batch_size 4"),
        ("models.analysis.variants.wide.network.widht", 8, "variants.wide.network.widht is not a known key"),
        ("data.state.of", "state", "made from one another in a circle: state"),
        ("data.state.of", "stations", "data.state.of: 'stations' is no gridded source"),
        ("splits.train.end", "2020-01", "splits: train (2020-01-01 to 2020-01) overlaps validation"),
        ("splits.test.end", "2019", "splits.test: it is empty"),
        ("splits.test.end", "25/01/2020", "splits.test.end: '25/01/2020' is not a date"),
        ("splits.train.exclude", ["2020-13-01"], "splits.train.exclude.0: '2020-13-01' is not a date"),
        ("results_dir", "out/<b>", "results_dir: Snakemake reads <b> in a path as a variable"),
        ("name", "../up", "name: '../up' is not a name"),
    ],
)
def test_a_fault_is_named_by_its_key(key, value, message):
    with pytest.raises(IsoplethError) as refusal:
        load_config(TINY, nested(key, value))
    assert message in str(refusal.value)
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("data", [{"notify": "hush"}]),
        ("data.new", "https://me:hush@" + "long." * 20 + "org/a.zarr"),
        ("data.new", {"files": {"https://a.org/a.zarr?sig=hush": None}}),
        ("data.new", {"https://a.org/a.zarr?sig=hush": None}),
        ("data.new", {"files": "a.nc", "storage_options": "key=hush"}),
        ("data.state.of", "https://me:hush@a.org/a.zarr"),
        ("models.analysis.train.notify", {"url": "hush"}),
        ("models.analysis.train.notify", "curl 'hush"),
        ("models.analysis.variants.loud.train.notify", ["curl", ["hush"]]),
    ],
)
def test_a_refusal_quotes_no_secret(key, value):
    with pytest.raises(IsoplethError) as refusal:
        load_config(TINY, nested(key, value))
    assert "hush" not in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"", "holds no `key: value` lines"),
        (b"name: a\nseed: 1\nname: b\n", "line 3: 'name' is set twice"),
        (b"splits:\n\ttrain: 1\n", "Indent with spaces"),
        (b"# a\nname:\xc2\xa0a\nseed: 1\n", "Line 2 has a non-breaking space"),
        (b"name: caf\xe9\n", "not UTF-8"),
        (b"a: " + b"[" * 5000, "nested more than 32 deep"),
        (b"a: &a [*a]", "more than 100,000 values"),
        (b"#" * 2**21, "larger than 1 MB"),
        (b"a: !!python/object/apply:os.getcwd []", "could not determine a constructor"),
        (
            b"a0: &a0 [1, 1]\n"
            + b"".join(b"a%d: &a%d [*a%d, *a%d]\n" % (n + 1, n + 1, n, n) for n in range(40)),
            "more than 100,000 values",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_no_config_is_refused(tmp_path, text, message):
    (path := tmp_path / "config.yaml").write_bytes(text)
    with pytest.raises(IsoplethError, match=message):
        load_config(path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_saved_on_windows_is_the_same(tmp_path, encoding):
    (path := tmp_path / "config.yaml").write_text(TINY.read_text(), encoding=encoding, newline="\r\n")
    assert load_config(path) == load_config(TINY)


def test_scalars_are_read_as_they_were_meant(tmp_path):
    (path := tmp_path / "config.yaml").write_text(
        "id: 07005\non: no\nrate: 1e-3\nday: 2000-02-30\nat: 12:30\n"
    )
    assert read_yaml(path) == {"id": "07005", "on": "no", "rate": 0.001, "day": "2000-02-30", "at": "12:30"}


def test_seeds_and_variants_become_runs():
    changes = {"seeds": [0, 5], "variants": {"wide": {"network": {"width": 8}, "train": {"epochs": 2}}}}
    runs = load_config(TINY, nested("models.analysis", changes)).runs()
    trained = ["analysis", "analysis.seed5", "analysis.wide", "analysis.wide.seed5"]
    assert set(runs) == {"forecast", "downscaler", *trained, *(f"{name}.control" for name in trained)}
    wide = runs["analysis.wide.seed5"]
    assert (wide.seed, wide.family, wide.baselines) == (5, "analysis.wide", "analysis")
    assert (wide.model.network.width, wide.model.train.batch_size, wide.model.train.steps) == (8, 4, None)
    assert runs["analysis.control"].control


@pytest.mark.parametrize("path", sorted(ROOT.glob("config/*.yaml")), ids=lambda path: path.name)
def test_each_shipped_config_fits_the_model_and_the_published_schema(path):
    assert load_config(path).runs()
    jsonschema.validate(read_yaml(path), Config.model_json_schema())
    assert yaml.safe_load(path.read_bytes())["name"] == load_config(path).name  # Snakemake reads it too


def test_the_reference_is_current():
    for path, text in runpy.run_path(str(ROOT / "docs/reference/generate.py"))["generated"]().items():
        assert path.read_text(encoding="utf-8") == text, "run `make reference`"


def test_globs_folders_and_stores_are_expanded(tmp_path):
    base = tmp_path / "it's [data]"
    for name in ["b.nc", "a.nc", "a.nc.idx", "README.md", "more/c.grib", "more/s.zarr/zarr.json"]:
        (base / name).parent.mkdir(parents=True, exist_ok=True)
        (base / name).touch()

    def found(*names):
        return [str(Path(file).relative_to(base)) for file in expand(names, base)]

    assert found("*.nc", "a.nc") == ["a.nc", "b.nc"]
    assert found(".") == ["a.nc", "b.nc", "more/c.grib", "more/s.zarr"]
    with pytest.raises(IsoplethError, match=r"data.x.files: .*\*\.grib2 matches no file"):
        expand(["*.grib2"], base, "data.x.files")
