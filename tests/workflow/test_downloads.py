import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

from isopleth import IsoplethError
from isopleth.config.downloads import Download
from isopleth.workflow import downloads
from isopleth.workflow.downloads import fetch

CONTENT = bytes(range(256)) * 2000


@pytest.fixture
def server(monkeypatch):
    """Serves CONTENT, and breaks off half-way for the first `drops` requests."""
    monkeypatch.setattr("pooch.core.time", SimpleNamespace(sleep=lambda seconds: None))

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests += 1
            if self.path != "/a.nc":
                return self.send_error(404)
            self.send_response(200)
            self.send_header("Content-Length", len(CONTENT))
            self.end_headers()
            self.wfile.write(CONTENT if server.requests > server.drops else CONTENT[: len(CONTENT) // 2])

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests = server.drops = 0
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def wanted(server, content=CONTENT, path="a.nc"):
    url = f"http://127.0.0.1:{server.server_port}/{path}"
    return {"era5/a.nc": Download(url=url, sha256=hashlib.sha256(content).hexdigest())}


def left(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def test_a_file_is_fetched_once_with_a_progress_bar(server, tmp_path, capsys):
    for _ in range(2):
        fetch(wanted(server), tmp_path)
    assert [path.read_bytes() for path in left(tmp_path)] == [CONTENT] and server.requests == 1
    assert "100%" in capsys.readouterr().err
    (plain := tmp_path / "plain").touch()
    assert (tmp_path / "era5/a.nc").stat().st_mode == plain.stat().st_mode


def test_a_file_of_the_users_own_is_left_alone(server, tmp_path):
    (tmp_path / "era5").mkdir()
    (tmp_path / "era5/a.nc").write_bytes(b"mine")
    fetch(wanted(server), tmp_path)
    assert (tmp_path / "era5/a.nc").read_bytes() == b"mine" and not server.requests


def test_a_dropped_connection_is_tried_again_and_leaves_nothing(server, tmp_path):
    server.drops = downloads.ATTEMPTS + 1
    with pytest.raises(IsoplethError, match=r"downloads\.era5/a\.nc: the connection .* failed 3 times"):
        fetch(wanted(server), tmp_path)
    assert not left(tmp_path)
    fetch(wanted(server), tmp_path)
    assert (tmp_path / "era5/a.nc").read_bytes() == CONTENT


@pytest.mark.parametrize(
    ("changes", "cause"),
    [({"content": b"other"}, "SHA-256 is .* not kept"), ({"path": "b.nc"}, "answered 404")],
)
def test_a_wrong_file_is_refused(server, tmp_path, changes, cause):
    with pytest.raises(IsoplethError, match=cause):
        fetch(wanted(server, **changes), tmp_path)
    assert not left(tmp_path)
