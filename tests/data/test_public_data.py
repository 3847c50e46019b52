import hashlib
import re
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import public_data as registry
import pytest


@pytest.fixture
def served(tmp_path, monkeypatch):
    """The one file of a registry that points at a server on this machine."""
    file = tmp_path / "served.txt"
    file.write_bytes(b"data")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        url = f"http://127.0.0.1:{server.server_port}/{file.name}"
        row = f"toy\tsub/a.txt\t{hashlib.sha256(b'data').hexdigest()}\t{url}"
        (tmp_path / "registry.tsv").write_text(f"set\tfile\tsha256\turl\n{row}\n")
        monkeypatch.setattr(registry, "REGISTRY", tmp_path / "registry.tsv")
        monkeypatch.setenv("BFGRN_DATA", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield file
        server.shutdown()
        thread.join()


def test_a_file_is_downloaded_once_and_never_overwritten(served, tmp_path):
    path = registry.fetch("toy", "sub/a.txt")
    assert (path, path.read_bytes()) == (tmp_path / "cache/toy/sub/a.txt", b"data")
    served.unlink()
    assert registry.fetch("toy", "sub/a.txt") == path
    path.write_bytes(b"edited")
    with pytest.raises(ValueError, match="checksum"):
        registry.fetch("toy", "sub/a.txt")
    assert path.read_bytes() == b"edited"


def test_a_wrong_download_is_not_kept(served, tmp_path):
    served.write_bytes(b"other")
    with pytest.raises(ValueError, match="does not match"):
        registry.fetch("toy", "sub/a.txt")
    assert not any(path.is_file() for path in (tmp_path / "cache").rglob("*"))


def test_every_entry_is_pinned_to_a_commit_and_credited():
    for files in registry.registry().values():
        for entry in files.values():
            assert re.match(
                r"https://raw\.githubusercontent\.com/[^/]+/[^/]+/[0-9a-f]{40}/\S+$", entry["url"]
            )
            assert len(entry["sha256"]) == 64
            assert entry["study"]
            assert entry["licence"]
