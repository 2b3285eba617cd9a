"""Zarr from a server on loopback that fails as real ones do."""

import functools
import os
import threading
import traceback
from collections import Counter
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
import yaml
import zarr
from made import assert_same, load, weather
from typer.testing import CliRunner

from isopleth import remote
from isopleth.cli.main import app
from isopleth.config.grids import GridSource
from isopleth.data.dataset import open_store
from isopleth.data.store import Store
from isopleth.errors import IsoplethError

pytestmark = pytest.mark.slow


class Unreliable(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        self.path, _, query = self.path.partition("?")
        self.server.logins.add((query, self.headers["Authorization"]))
        self.server.requests[self.path] += 1
        fault = self.server.fault(self.path, self.server.requests[self.path])
        if fault is None:
            super().do_GET()
        elif fault == "cut":
            self.send_response(200)
            self.send_header("Content-Length", "1000")
            self.end_headers()
            self.wfile.write(b"half")
        elif fault != "drop":
            self.send_error(fault)


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setattr(remote, "PAUSES", (0.0,) * len(remote.PAUSES))
    with ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Unreliable, directory=tmp_path)) as running:
        running.requests, running.fault = Counter(), lambda path, attempt: None
        running.logins = set()
        running.url = f"http://127.0.0.1:{running.server_port}/public.zarr"
        threading.Thread(target=running.serve_forever, args=(0.01,)).start()
        yield running
        running.shutdown()


def publish(folder, dataset, version=2):
    chunks = {name: {"chunks": (1, *field.shape[1:])} for name, field in dataset.items()}
    dataset.to_zarr(folder / "public.zarr", zarr_format=version, mode="w", consolidated=True, encoding=chunks)
    return dataset


@pytest.mark.filterwarnings("ignore:Consolidated")
@pytest.mark.parametrize("version", [2, 3])
def test_every_reply_fails_three_times(tmp_path, server, version):
    dataset = publish(tmp_path, weather(), version)
    server.fault = lambda path, attempt: {1: "drop", 2: "cut", 3: 503}.get(attempt)
    assert_same(load(tmp_path, server.url).t2m, dataset.t2m)


@pytest.mark.parametrize("fault", ["drop", "cut", 500, 404, 403])
@pytest.mark.parametrize("key", ["t2m/2.0.0", "time/0"])
def test_a_read_that_keeps_failing_never_becomes_fill_values(tmp_path, server, fault, key):
    publish(tmp_path, weather())
    server.fault = lambda path, attempt: fault if path.endswith(key) else None
    with pytest.raises(IsoplethError, match=rf"public\.zarr: cannot read {key}"):
        load(tmp_path, server.url)
    assert not (tmp_path / "store.zarr").exists()


def test_chunks_left_out_on_purpose(tmp_path, server):
    dataset = weather()
    dataset.t2m[1] = np.nan
    publish(tmp_path, dataset)
    with pytest.raises(IsoplethError, match="--sparse"):
        load(tmp_path, server.url)
    assert_same(load(tmp_path, server.url, sparse=True).t2m, dataset.t2m)


def test_a_longer_period_fetches_only_the_new_times(tmp_path, server):
    dataset = publish(tmp_path, weather(periods=12))
    load(tmp_path, server.url, period={"start": "2020-01-02", "end": "2020-01-02"})
    found = load(tmp_path, server.url, period={"start": "2020-01-01", "end": "2020-01-02"})
    assert_same(found.t2m, dataset.t2m[:8])
    assert [server.requests[f"/public.zarr/t2m/{k}.0.0"] for k in range(12)] == [1] * 8 + [0] * 4


def test_a_store_that_grew_or_was_replaced_is_noticed(tmp_path, server):
    states = set()
    for k, dataset in enumerate([weather(), weather(periods=6), weather(periods=6, mean=290)]):
        publish(tmp_path, dataset)
        os.utime(tmp_path / "public.zarr/.zmetadata", (k, k))
        states |= {remote.Remote(server.url, {}).state() for _ in range(2)}
        assert_same(load(tmp_path, server.url).t2m, dataset.t2m)
    assert len(states) == 3


@pytest.mark.filterwarnings("ignore:Consolidated")
@pytest.mark.parametrize(("version", "dated"), [(2, True), (3, True), (2, False)])
def test_a_rewritten_chunk_is_noticed(tmp_path, server, monkeypatch, version, dated):
    if not dated:
        send = Unreliable.send_header
        monkeypatch.setattr(Unreliable, "send_header", lambda *a: a[1] == "Last-Modified" or send(*a))
    dataset = publish(tmp_path, weather(), version)
    for file in (tmp_path / "public.zarr").rglob("*"):
        os.utime(file, (1e9, 1e9))
    load(tmp_path, server.url)
    before = remote.Remote(server.url, {}).state()
    assert remote.Remote(server.url, {}).state() == before
    dataset.t2m[2] += 1
    zarr.open_array(tmp_path / "public.zarr/t2m", mode="r+")[2] = dataset.t2m[2].values
    assert remote.Remote(server.url, {}).state() != before
    assert_same(load(tmp_path, server.url).t2m, dataset.t2m)


def test_overwrite_fetches_again_what_the_server_calls_unchanged(tmp_path, server, monkeypatch):
    monkeypatch.setattr(remote.Remote, "state", lambda self: "unchanged")
    publish(tmp_path, weather())
    load(tmp_path, server.url)
    dataset = publish(tmp_path, weather(mean=290))
    CliRunner().invoke(app, ["ingest", server.url, "--out", str(tmp_path / "store.zarr"), "--overwrite"])
    assert_same(open_store(tmp_path / "store.zarr").t2m, dataset.t2m)


@pytest.mark.parametrize(("times", "all_watched"), [(remote.WATCHED_CHUNKS - 1, True), (10**9, False)])
def test_a_vast_store_is_watched_through_a_sample(times, all_watched):
    arrays = {"t": {"shape": [times, 9], "chunks": [1, 9]}, "crs": {"shape": [], "chunks": []}}
    keys = set(remote.watched_chunks(arrays))
    assert len(keys) == remote.WATCHED_CHUNKS and {"crs/0", f"t/{times - 1}.0"} <= keys
    assert ("t/0.0" in keys) == all_watched


def test_secrets_reach_the_server_and_nothing_else(tmp_path, server, caplog):
    dataset, url = (
        publish(tmp_path, weather()),
        server.url.replace("://", "://me:hunter2@") + "?sig=hunter2%2B",
    )
    assert_same(load(tmp_path, url).t2m, dataset.t2m)
    assert server.logins == {("sig=hunter2%2B", "Basic bWU6aHVudGVyMg==")}
    said = [CliRunner().invoke(app, ["inspect", url, "--set", "storage_options.ssl=hunter2"]).output]
    said += [CliRunner().invoke(app, ["inspect", url]).output, caplog.text]
    assert "3×4 cells" in said[1]
    for fault in (403, 404, 500):
        server.fault = lambda path, attempt, fault=fault: fault if "/t2m/" in path else None
        with pytest.raises(IsoplethError) as refusal:
            load(tmp_path, url, impossible="drop")
        said += traceback.format_exception(refusal.value)
    stored = [file.read_bytes() for file in (tmp_path / "store.zarr").rglob("*") if file.is_file()]
    assert b"hunter2" not in b"".join(stored) + "".join(said).encode()


def test_a_bucket_that_answers_probes_with_403(tmp_path, server):
    dataset = publish(tmp_path, weather())
    server.fault = lambda path, attempt: None if (tmp_path / path[1:]).is_file() else 403
    assert_same(load(tmp_path, server.url).t2m, dataset.t2m)
    server.fault = lambda path, attempt: 403
    with pytest.raises(IsoplethError, match=r"access is denied.*storage_options"):
        load(tmp_path, server.url)


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_the_proxy_of_the_environment_is_used(tmp_path, server, monkeypatch, scheme):
    asked = []
    for verb in ("do_GET", "do_CONNECT"):
        monkeypatch.setattr(
            Unreliable, verb, lambda self: asked.append(self.requestline) or self.send_error(502), False
        )
    for name in ("no_proxy", "NO_PROXY", f"{scheme}_proxy"):
        monkeypatch.delenv(name, raising=False)
    here = f"127.0.0.1:{server.server_port}"
    monkeypatch.setenv(f"{scheme.upper()}_PROXY", f"http://{here}")
    with pytest.raises(IsoplethError, match="502"):
        load(tmp_path, f"{scheme}://{here}/public.zarr")
    assert asked[0].startswith(f"GET http://{here}/" if scheme == "http" else f"CONNECT {here}")


@pytest.mark.filterwarnings("ignore:Consolidated")
def test_a_lost_shard_never_becomes_fill_values(tmp_path, server):
    dataset = weather()
    encoding = {"t2m": {"chunks": (1, 3, 2), "shards": (2, 3, 4)}}
    dataset.to_zarr(tmp_path / "public.zarr", zarr_format=3, consolidated=True, encoding=encoding)
    server.fault = lambda path, attempt: 503 if attempt % 2 else None
    for given in (server.url, tmp_path / "public.zarr"):
        assert_same(load(tmp_path, given, every="12h", region=(50, 52, 0, 1)).t2m, dataset.t2m[::2, :, 2:])
    server.fault = lambda path, attempt: 404 if path.endswith("t2m/c/1/0/0") else None
    with pytest.raises(IsoplethError, match="cannot read t2m/c/1/0/0"):
        load(tmp_path, server.url, every="12h", region=(50, 52, -2, -1))


def test_a_url_with_no_store(tmp_path, server):
    with pytest.raises(IsoplethError, match=r"public\.zarr is not a Zarr store"):
        load(tmp_path, server.url)


def test_the_weatherbench_config_on_a_store_with_its_layout(tmp_path, server):
    config = yaml.safe_load((Path(__file__).parents[3] / "config/weatherbench2.yaml").read_text())
    source = GridSource(**config["data"]["era5"])
    levels = [50, 100, 150, 200, 250, 300, 400, 500, 600, 700, 850, 925, 1000]
    upper = {
        "geopotential": ("m**2 s**-2", 5e4),
        "temperature": ("K", 250),
        "u_component_of_wind": ("m s**-1", 9),
        "v_component_of_wind": ("m s**-1", 2),
        "relative_humidity": (None, 0.6),
    }
    surface = {
        "2m_temperature": ("K", 280),
        "10m_u_component_of_wind": ("m s**-1", 3),
        "10m_v_component_of_wind": ("m s**-1", 1),
        "mean_sea_level_pressure": ("Pa", 1e5),
        "total_precipitation_6hr": (None, 0.002),
        "geopotential_at_surface": ("m**2 s**-2", 900),
        "land_sea_mask": ("(0 - 1)", 0.5),
    }
    fields = [
        weather(
            source.period.start,
            2,
            "6h",
            name,
            units,
            mean,
            mean / 10,
            **({"level": levels} if name in upper else {}),
        )
        for name, (units, mean) in (upper | surface).items()
    ]
    dataset = publish(
        tmp_path, xr.merge([*fields[:-2], *(field.isel(time=0, drop=True) for field in fields[-2:])])
    )
    found = load(tmp_path, server.url, **source.model_dump(exclude_unset=True))
    assert len(Store(tmp_path / "store.zarr").channels) == 70
    assert_same(found.r, dataset.relative_humidity * 100, 1e-4)
    assert_same(found.tp, dataset.total_precipitation_6hr * 1000, 1e-5)
    assert_same(found.orog, dataset.geopotential_at_surface / 9.80665, 1e-4)
