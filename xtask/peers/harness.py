"""Runs a bulk load on Semel through each interface. `wide.py` has the cases."""

from __future__ import annotations

import http.client
import json
import os
import select
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from common import HOST, free_ports

TOKEN = "a-token-for-benchmarks"
EVENTS = "/v1/agents/bench/events"


@dataclass
class Folder:
    """A data folder, and the agent that runs on it."""

    root: Path
    agent: str
    store: str = "fjall"
    env: dict[str, str] = field(default_factory=dict)

    def start(self, *words: str | Path) -> subprocess.Popen[bytes]:
        place = ["--data", self.root / "data", "--store", self.store]
        env = {**os.environ, "BENCH_AGENT": self.agent, "SEMEL_TOKEN": TOKEN, **self.env}
        with (self.root / "log").open("wb") as log:
            command = [os.environ["SEMEL_BENCH"], *map(str, [*words, *place])]
            return subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=log)

    def finish(self, process: subprocess.Popen[bytes]) -> float:
        """Its peak memory in MB. The system's own count would start from this process's."""
        peak = 0.0
        if process.poll() is None:
            with open(os.pidfd_open(process.pid)) as ended:
                while not select.select([ended], [], [], 0.02)[0]:
                    peak = max(peak, peak_mb(process.pid))
        process.wait()
        if process.returncode:
            raise RuntimeError((self.root / "log").read_text())
        return peak

    def time(self, *words: str | Path) -> float:
        began = time.perf_counter()
        self.finish(self.start(*words))
        return time.perf_counter() - began

    def write_events(self, ids: range, keys: int, size: int = 300) -> Path:
        path, body = self.root / "events.jsonl", ("lorem ipsum " * (size // 12))[: size - 36]
        with path.open("w") as file:
            file.writelines(f'{{"id":{n},"key":"k{n % keys}","body":"{body}"}}\n' for n in ids)
            file.flush()
            os.fsync(file.fileno())
        return path

    @contextmanager
    def serve(self, *flags: str) -> Iterator[Server]:
        [port] = free_ports(1)
        process = self.start("serve", "--listen", f"{HOST}:{port}", *flags)
        try:
            server = Server(process, port)
            while process.poll() is None and not server.answers():
                time.sleep(0.001)
            yield server
        finally:
            process.terminate()
            self.finish(process)

    def load(self, interface: str, events: Path) -> float:
        """Takes a file's events, and ends once none is left to run. Gives the peak memory."""
        if interface == "Library":
            return self.finish(self.start("feed", events))
        if interface == "CLI":
            return self.finish(self.start("run", "--events", events, "--linger", "10m"))
        with self.serve() as server:
            server.send(events)
            server.settle()
            return peak_mb(server.process.pid)

    def status(self) -> Any:
        command = [os.environ["SEMEL_BENCH"], "status", "--json", "--data", str(self.root / "data")]
        return json.loads(subprocess.check_output(command))


class Server:
    def __init__(self, process: subprocess.Popen[bytes], port: int) -> None:
        self.process, self.port = process, port
        self.connection = http.client.HTTPConnection(HOST, port)

    def answers(self) -> bool:
        try:
            self.connection.connect()
        except ConnectionRefusedError:
            return False
        return True

    def ask(self, path: str, body: bytes | None = None) -> Any:
        while True:
            headers = {"authorization": f"Bearer {TOKEN}"}
            self.connection.request("GET" if body is None else "POST", path, body, headers)
            response = self.connection.getresponse()
            answer = response.read()
            if response.status < 300:
                return answer
            if response.status != 429:
                raise RuntimeError(f"{path}: {answer!r}")
            time.sleep(0.02)

    def time(self, path: str, body: bytes | None = None) -> float:
        began = time.perf_counter()
        self.ask(path, body)
        return time.perf_counter() - began

    def send(self, events: Path) -> None:
        with events.open("rb") as file:
            while lines := file.readlines(300_000):
                self.ask(EVENTS, b"".join(lines))

    def settle(self) -> None:
        while not json.loads(self.ask("/v1/settled?horizon_ms=600000"))["settled"]:
            pass


def peak_mb(pid: int) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].partition("kB")[0] or 0) / 1024


@contextmanager
def folder(agent: str, store: str = "fjall") -> Iterator[Folder]:
    root = Path(tempfile.mkdtemp(prefix="wide-", dir=os.environ["PEERS_HOME"]))
    try:
        yield Folder(root, agent, store)
    finally:
        shutil.rmtree(root)
