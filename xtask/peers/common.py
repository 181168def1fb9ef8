"""What every peer shares: payloads, the fake model and tool, the load loop, processes."""

from __future__ import annotations

import asyncio
import json
import os
import socket
import subprocess
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

HOST = "127.0.0.1"
MODEL_DELAY_S = {"decide": 0.0, "act": 0.0, "wait": 0.2}

Json = dict[str, Any]
T = TypeVar("T")


@dataclass(frozen=True)
class Spec:
    peer: str
    workload: str
    keys: int
    inflight: int
    home: Path  # installs
    data: Path  # empty folder for the peer's durable state
    logs: Path


@dataclass(frozen=True)
class Timings:
    elapsed_s: float
    latencies_s: list[float]


@dataclass(frozen=True)
class Peer:
    """A started peer. Each `peer_*.py` yields one from `start(spec)`."""

    version: str
    durability: str
    pids: Sequence[int]  # the processes charged for CPU and memory
    load: Callable[[range], Awaitable[Timings]]  # sends these event ids
    count: Callable[[str], Awaitable[int]]  # reads a key's stored counter


def make_event(event_id: int, keys: int) -> Json:
    return {"id": event_id, "key": f"k{event_id % keys}", "body": "lorem ipsum " * 22}


def prompt(event: Json, context: object) -> str:
    return json.dumps(["You triage events. " * 36, event, context], separators=(",", ":"))


def complete(request: str) -> str:
    return request[-300:].replace('"', "'")


async def model(request: str, delay_s: float) -> str:
    if delay_s:
        await asyncio.sleep(delay_s)
    return complete(request)


def tool(event_id: int) -> Json:
    return {"ok": True, "event": event_id}


def empty_memory() -> Json:
    return {"count": 0, "recent": []}


def remember(memory: Json, event: Json) -> Json:
    return {"count": memory["count"] + 1, "recent": [*memory["recent"], event["id"]][-5:]}


async def drive(spec: Spec, send: Callable[[Json], Awaitable[Json]], events: range) -> Timings:
    """Closed loop: `inflight` lanes, at most one open event per key, every output checked."""
    ready = deque(events[: spec.keys])
    latencies: list[float] = []

    async def lane() -> None:
        while ready:
            event_id = ready.popleft()
            event = make_event(event_id, spec.keys)
            sent = time.perf_counter()
            output = await send(event)
            latencies.append(time.perf_counter() - sent)

            history = range(event_id % spec.keys, event_id + 1, spec.keys)
            if (output["count"], output["recent"]) != (len(history), list(history[-5:])):
                raise RuntimeError(f"wrong output for event {event_id}: {output}")
            if event_id + spec.keys in events:
                ready.append(event_id + spec.keys)

    started = time.perf_counter()
    async with asyncio.TaskGroup() as lanes:
        for _ in range(spec.inflight):
            lanes.create_task(lane())
    return Timings(time.perf_counter() - started, latencies)


async def run_driver(program: str | Path, *args: object) -> Timings:
    """The same loop over HTTP/2, from `workload/`, on one thread of another process."""
    driver = await asyncio.create_subprocess_exec(
        program, "drive", *map(str, args), stdout=subprocess.PIPE
    )
    stdout, _ = await driver.communicate()
    if driver.returncode:
        raise RuntimeError("the driver failed")
    return Timings(**json.loads(stdout))


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [s.getsockname()[1] for s in sockets]


@contextmanager
def spawn(command: Sequence[str | os.PathLike[str]], log: Path) -> Iterator[int]:
    """Runs a server for the length of the block and yields its process id."""
    with log.open("wb") as sink:
        process = subprocess.Popen(command, stdout=sink, stderr=sink, cwd=log.parent)
    try:
        yield process.pid
    finally:
        process.kill()  # its data is thrown away, so there is nothing to drain
        process.wait()


async def until_ready(attempt: Callable[[], Awaitable[T]]) -> T:
    for _ in range(150):
        try:
            return await attempt()
        except (OSError, RuntimeError):
            await asyncio.sleep(0.2)
    return await attempt()
