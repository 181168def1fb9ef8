"""A real `semel serve`, for the tests that meet it with other people's software."""

import json
import os
import subprocess
import threading
import time
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

TOKEN = "a-token-for-tests"
AGENT = """
name = "refunds"
instructions = "Handle the complaint."
history = 2
model = { provider = "mock", script = "script.toml" }

[[tools]]
name = "refund"
command = ["cat"]
approval = true

[[tools]]
name = "notify"
command = ["sh", "-c", "kill -9 $$"]

[publish]
registry = "local"
lineage = "key"
parents_field = "about"
"""
SCRIPT = """
[[rules]]
when = { do = "refund" }
replies = [
  { call = "refund", arguments = { cents = "{{cents}}", note = "{{note}}" } },
  { text = "Refunded.", on_error = "Not refunded." },
]
[[rules]]
when = { do = "notify" }
replies = [{ call = "notify" }, { text = "Notified." }]
[[rules]]
when = { do = "fail" }
replies = []
[[rules]]
replies = [{ text = "Noted: {{note}}" }]
"""
WRITER = 'name = "writer"\nmodel = { provider = "mock", script = "slow.toml" }'
SLOW = f'delay = "60s"\n[[rules]]\nreplies = [{{ text = "{"word " * 600}" }}]'


def until(look):
    for _ in range(1200):
        if found := look():
            return found
        time.sleep(0.05)
    pytest.fail("it never happened")


class Semel:
    def __init__(self, folder):
        self.folder, self.process = folder, None
        files = {"agent": AGENT, "script": SCRIPT, "writer": WRITER, "slow": SLOW}
        for name, text in files.items():
            (folder / f"{name}.toml").write_text(text)

    def serve(self, *flags, **env):
        self.process = subprocess.Popen(
            [
                os.environ["SEMEL"],
                "serve",
                "agent.toml",
                "writer.toml",
                "--listen=127.0.0.1:0",
                *flags,
            ],
            cwd=self.folder,
            env={"PATH": os.environ["PATH"], "SEMEL_TOKEN": TOKEN, **env},
            stderr=subprocess.PIPE,
            text=True,
        )
        self.url = self.process.stderr.readline().split(" at ")[1].strip()
        return self

    def run(self, *words):
        return subprocess.check_output(
            [os.environ["SEMEL"], *words], cwd=self.folder, text=True
        ).strip()

    def call(self, path, body=None):
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(
            self.url + path, data, {"Authorization": f"Bearer {TOKEN}"}
        )
        with urllib.request.urlopen(request) as response:
            return json.load(response)

    def send(self, agent="refunds", **event):
        return self.call(f"/v1/agents/{agent}/events", event)["items"][0]["activation"]

    def complete(self, **event):
        return self.call("/v1/agents/refunds/events?wait=true", event)

    def stop(self):
        self.process.terminate()
        assert self.process.wait() == 0


@pytest.fixture
def semel(tmp_path):
    served = Semel(tmp_path)
    yield served
    if served.process:
        served.process.kill()
        served.process.communicate()


@pytest.fixture
def receiver():
    """A server that keeps each POST's headers and body, and answers with its `status`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            status = server.status
            server.seen.append((dict(self.headers), body, status))
            self.send_response(status)
            self.send_header("content-length", "0")
            self.end_headers()

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.seen, server.status = [], 200
    server.url = f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield server
    server.shutdown()
