"""Downloading a backbone, from a stand-in for the Hub on this machine."""

import http.server
import threading

import pytest

from tests.processes import finish, start

CONTENT = b"{}"


class Hub(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.seen.append((self.path, self.headers["User-Agent"]))
        self.send_response(200)
        self.send_header("ETag", '"abc"')
        self.send_header("X-Repo-Commit", "0" * 40)
        self.send_header("Content-Length", str(len(CONTENT)))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(CONTENT)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.seen = []
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


def test_only_the_file_is_asked_for_even_if_the_client_was_imported_first(hub, tmp_path):
    program = """
import huggingface_hub.constants
from fbjax.photos.backbones.hub import find_file
print(find_file("maker/model", "config.json").read_text())
"""
    switches = ("HF_HUB_DISABLE_TELEMETRY", "DISABLE_TELEMETRY", "DO_NOT_TRACK", "HF_HUB_OFFLINE")
    environment = dict.fromkeys(switches, "0") | {"AI_AGENT": "some", "NO_PROXY": "127.0.0.1"}
    environment |= {"HF_HOME": str(tmp_path), "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}"}
    assert finish(start("-c", program, **environment))[0] == "{}\n"
    paths, agents = zip(*hub.seen, strict=True)
    assert set(paths) == {"/maker/model/resolve/main/config.json"}
    assert not any("torch" in x or "agent" in x for x in agents)
