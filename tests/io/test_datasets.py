import hashlib
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Event, Thread
from types import SimpleNamespace

import pytest

from dmpcs import DmpcsError
from dmpcs.io import datasets


class UnreliableHandler(SimpleHTTPRequestHandler):
    """Fails one request for each entry of `server.failures`, and then serves files."""

    def do_GET(self):
        if not self.server.failures:
            super().do_GET()
        elif self.server.failures.pop() == "stall":
            Event().wait(1)
        else:
            self.send_error(503)


@pytest.fixture
def server(working_directory, monkeypatch):
    """A loopback server that replaces the host of set5, whose only file is img.png."""
    server = ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(UnreliableHandler, directory=working_directory)
    )
    server.failures = []
    monkeypatch.setattr("pooch.core.time", SimpleNamespace(sleep=lambda seconds: None))
    Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    digest = hashlib.sha256((working_directory / "img.png").read_bytes()).hexdigest()
    (working_directory / "set5.txt").write_text(f"img.png {digest}\n")
    monkeypatch.setattr(datasets, "REGISTRY_DIRECTORY", working_directory)
    monkeypatch.setitem(datasets.DATASET_URLS, "set5", f"http://127.0.0.1:{server.server_port}/")
    monkeypatch.setattr("pooch.os_cache", lambda name: working_directory / "cache")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("DMPCS_DATA", raising=False)
    yield server
    stop_server(server)


def stop_server(server):
    server.shutdown()
    server.server_close()


def test_dataset_is_downloaded_once(server, working_directory):
    (path,) = datasets.find_dataset("Set5")
    assert path.read_bytes() == (working_directory / "img.png").read_bytes()
    stop_server(server)
    assert datasets.find_dataset("set5") == [path]


def test_download_with_wrong_hash_is_discarded(server, working_directory):
    (working_directory / "img.png").write_text("something else")
    with pytest.raises(DmpcsError, match="SHA-256 mismatch"):
        datasets.find_dataset("set5")
    assert not list((working_directory / "cache" / "set5").iterdir())


def test_offline_error_names_cache_and_data_directories(
    server, working_directory, run_cli_expecting_error
):
    stop_server(server)
    line = run_cli_expecting_error("bench --dataset set5")
    assert str(working_directory / "cache" / "set5") in line
    assert "$DMPCS_DATA/set5" in line


def test_data_directory_takes_precedence_over_cache(server, working_directory, monkeypatch):
    datasets.find_dataset("set5")
    (working_directory / "set5").mkdir()
    (working_directory / "set5" / "custom.png").touch()
    monkeypatch.setenv("DMPCS_DATA", str(working_directory))
    assert datasets.find_dataset("set5") == [working_directory / "set5" / "custom.png"]


def test_every_registry_has_one_hash_per_image():
    image_counts = {"set11": 11, "set5": 5, "set14": 14, "bsd68": 68, "urban100": 100}
    for name in datasets.DATASET_URLS:
        tokens = (datasets.REGISTRY_DIRECTORY / f"{name}.txt").read_text().split()
        assert [len(digest) for digest in tokens[1::2]] == [64] * image_counts[name]


def test_download_is_retried_after_server_errors(server, working_directory):
    server.failures = ["error", "error"]
    (path,) = datasets.find_dataset("set5")
    assert path.read_bytes() == (working_directory / "img.png").read_bytes()


def test_stalled_download_times_out(server, monkeypatch):
    monkeypatch.setattr(datasets, "_TIMEOUT_SECONDS", 0.05)
    server.failures = ["stall"] * 3
    with pytest.raises(DmpcsError, match="Timeout"):
        datasets.find_dataset("set5")
