"""Times Semel alone on many kinds of work. Prints one Markdown table: `wide.py TABLE [WORD]`."""

from __future__ import annotations

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from common import HOST, free_ports, spawn
from harness import EVENTS, Folder, folder
from run import disk_bytes

INTERFACES = ("Library", "CLI", "HTTP")
Rows = Iterator[Iterable[object]]


@dataclass(frozen=True)
class Case:
    name: str
    agent: str
    events: int  # the usual size; the other is ten times that
    keys: int | None = 1000  # None gives each event a key of its own
    size: int = 300
    store: str = "fjall"


CASES = [
    Case("`decide`", "decide", 20_000),
    Case("`decide` on sled", "decide", 5_000, store="sled"),
    Case("One hot key", "decide", 10_000, keys=1),
    Case("A key for each event", "decide", 100_000, keys=None),
    Case("Left waiting for approval", "approval", 100_000, keys=None),
    Case("Timers due at once", "timer", 10_000, keys=None),
    Case("Events of 100 B", "chat", 10_000, keys=None, size=100),
    Case("Events of 1 MB", "chat", 100, keys=None, size=1_000_000),
    Case("Pydantic AI style", "pydantic+chat", 5_000),
    Case("LangGraph style", "langgraph+chat", 5_000),
    Case("ADK style", "adk+chat", 5_000),
    Case("OpenAI codec", "openai", 2_000),
    Case("Anthropic codec", "anthropic", 2_000),
    Case("Gemini codec", "gemini", 2_000),
    Case("Rust tool, read", "read", 2_000),
    Case("Rust tool, effect", "effect", 2_000),
    Case("HTTP tool", "http", 2_000),
    Case("MCP tool", "mcp", 2_000),
    Case("Command tool", "command", 500),
    Case("Publishing", "publish", 1_000),
]


def rate(case: Case, events: int, interface: str) -> str:
    with folder(case.agent, case.store) as data:
        file = data.write_events(range(events), case.keys or events, case.size)
        began = time.time()
        if case.agent == "timer":
            began += 1 + events / 10_000
            data.env["BENCH_DUE"] = str(began)
        peak = data.load(interface, file)
        elapsed, status = time.time() - began, data.status()
        expected = events * (2 if case.agent == "timer" else 1)
        if status["completed"] + status["approvals"] != expected:
            raise RuntimeError(f"{case.name}, {interface}: {status}")
    return f"{events / elapsed:,.0f} ({peak:.0f})"


def loads(word: str = "") -> Rows:
    yield ["Case", "Events", *INTERFACES]
    [port] = free_ports(1)
    os.environ["BENCH_URL"] = f"http://{HOST}:{port}"
    log = Path(os.environ["PEERS_HOME"]) / "stand-ins.log"
    with spawn([os.environ["SEMEL_BENCH"], "stand-ins", str(port)], log):
        for case in (case for case in CASES if word in case.name):
            for name, events in [(case.name, case.events), ("", 10 * case.events)]:
                yield [name, f"{events:,}", *(rate(case, events, way) for way in INTERFACES)]


def ms(measure: Callable[[], float], times: int = 3) -> str:
    median = statistics.median(measure() for _ in range(times)) * 1000
    return f"{median:,.{1 if median < 10 else 0}f}"


def look(done: Folder, waiting: Folder) -> dict[str, tuple[str, str]]:
    """Each command's time when nothing holds the folder, and beside a server."""
    commands = {
        "`status`": (done, ["status"]),
        "`show KEY`": (done, ["show", "k7"]),
        "`effects`": (done, ["effects"]),
        "`failures`": (done, ["failures"]),
        "`replay --key KEY --limit 100`": (done, ["replay", "--key", "k7", "--limit", "100"]),
        "`outputs`, all of them": (done, ["outputs"]),
        "`approvals`, a table": (waiting, ["approvals"]),
        "`approvals --json`, all of them": (waiting, ["approvals", "--json"]),
    }

    def time_of(name: str) -> str:
        data, words = commands[name]
        return ms(lambda: data.time(*words), 1 if "all" in name else 3)

    alone = {name: time_of(name) for name in commands}
    found = {}
    for name, data in [("Restart", done), ("Restart, all waiting", waiting)]:
        found[name] = (ms(partial(data.time, "run")), "")
    with done.serve() as server, waiting.serve() as inbox:
        found |= {name: (alone[name], time_of(name)) for name in commands}
        [first] = json.loads(server.ask("/v1/activations?before=2"))["items"]
        for name, (host, path) in {
            "newest activations": (server, "activations"),
            "a key's activations": (server, "activations?key=k7"),
            "a search that finds nothing, per page": (server, "activations?text=absent"),
            "the oldest timeline": (server, f"activations/{first['id']}"),
            "the inbox": (inbox, "approvals"),
        }.items():
            found[f"Console: {name}"] = ("", ms(partial(host.time, f"/v1/{path}")))
    return found


def listings() -> Rows:
    yield ["Milliseconds", "100,000 alone", "beside a server", "1,000,000 alone", "beside a server"]
    columns = []
    for events in (100_000, 1_000_000):
        with folder("decide") as done, folder("approval") as waiting:
            done.load("Library", done.write_events(range(events), 1000))
            waiting.load("Library", waiting.write_events(range(events), events))
            columns.append(look(done, waiting))
    for name in columns[0]:
        yield [name, *columns[0][name], *columns[1][name]]


def turns() -> Rows:
    yield ["Microseconds a turn", *INTERFACES]
    keys, span = 500, 20
    with ExitStack() as stack:
        folders = {way: stack.enter_context(folder("chat")) for way in INTERFACES}
        taken = 0
        for first in (1, 21, 991):
            times = []
            for way, data in folders.items():
                data.load("Library", data.write_events(range(taken, (first - 1) * keys), keys))
                ids = range((first - 1) * keys, (first - 1 + span) * keys)
                file, start_up = data.write_events(ids, keys), data.time("run")
                began = time.perf_counter()
                data.load(way, file)
                times.append(f"{(time.perf_counter() - began - start_up) / len(ids) * 1e6:.0f}")
            taken = ids.stop
            yield [f"Turns {first:,} to {first + span - 1:,}", *times]


@contextmanager
def counting_syncs(pid: int, log: Path) -> Iterator[Callable[[], int]]:
    command = ["strace", "-f", "-e", "trace=fsync,fdatasync", "-o", str(log), "-p", str(pid)]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as tracer:
        assert tracer.stderr and b"attached" in tracer.stderr.readline()
        yield lambda: log.read_text().count("sync(")
        tracer.terminate()
        tracer.communicate()


def others() -> Rows:
    yield ["What", "Measured"]
    with folder("decide") as data:
        one = data.write_events(range(1), 1)
        yield [
            "`run` of one event in a new folder",
            ms(lambda: data.time("run", "--events", one), 1) + " ms",
        ]
        yield ["`status` on that folder", ms(lambda: data.time("status")) + " ms"]

    with folder("decide") as data, data.serve() as server:
        cold = (
            json.dumps({"id": n, "key": f"cold{n}", "body": "x" * 300}).encode()
            for n in range(10**9)
        )
        idle = [server.time(f"{EVENTS}?wait=true", next(cold)) for _ in range(500)]
        with counting_syncs(server.process.pid, data.root / "syncs") as syncs:
            for _ in range(1000):
                server.ask(f"{EVENTS}?wait=true", next(cold))
        yield ["Syncs for 1,000 lone `decide` events over HTTP, by `strace`", f"{syncs():,}"]
        with counting_syncs(server.process.pid, data.root / "syncs") as syncs:
            server.send(data.write_events(range(-10_000, 0), 1))
            server.settle()
        yield ["Syncs for 10,000 on one key", f"{syncs():,}"]
        hot = data.start("run", "--events", data.write_events(range(100_000), 1))
        busy = []
        while hot.poll() is None:
            if json.loads(server.ask("/v1/status"))["queued"] > 100:
                busy.append(server.time(f"{EVENTS}?wait=true", next(cold)))
        for name, times in [("an idle server", idle), ("a key with 100,000 to run", busy)]:
            p50, p99 = (statistics.quantiles(times, n=100)[at] * 1000 for at in (49, 98))
            yield [f"A cold key's event beside {name}", f"median {p50:.1f} ms, 99th {p99:.1f} ms"]

    with folder("decide") as data, data.serve("--retention", "10s") as server:
        began, peaks = time.monotonic(), [0] * 6
        for second in range(180):
            server.send(data.write_events(range(second * 5000, (second + 1) * 5000), 1000))
            peaks[second // 30] = max(peaks[second // 30], disk_bytes(data.root / "data"))
            time.sleep(max(0, began + second + 1 - time.monotonic()))
        name = "Disk at 5,000 events a second and `--retention 10s`: the peak of each 30 seconds"
        yield [name, ", ".join(f"{peak / 1e6:.0f}" for peak in peaks) + " MB"]


def print_table(rows: Rows) -> None:
    for number, row in enumerate(rows):
        cells = [str(cell) for cell in row]
        print("|", " | ".join(cells), "|", flush=True)
        if number == 0:
            print("|---|" + "--:|" * (len(cells) - 1))


if __name__ == "__main__":
    tables: dict[str, Callable[..., Rows]] = {
        "loads": loads,
        "listings": listings,
        "turns": turns,
        "others": others,
    }
    print_table(tables[sys.argv[1]](*sys.argv[2:]))
