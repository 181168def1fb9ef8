"""Semel with its default settings. The agent and the driver are in `semel-rs/`."""

from __future__ import annotations

import asyncio
import json
import os
import secrets
import subprocess
import urllib.request
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from common import HOST, Peer, Spec, Timings, free_ports, run_driver, spawn, until_ready

DURABILITY = (
    "event, each model reply, effect start, state, output, history: fdatasync, group commit"
)


def counter(views: Any) -> int:
    return sum(int(view["memory"]["user/memory"]["count"]) for view in views)


@asynccontextmanager
async def start(spec: Spec) -> AsyncIterator[Peer]:
    os.environ.update(BENCH_AGENT=spec.workload, SEMEL_TOKEN=secrets.token_hex())
    bench = os.environ["SEMEL_BENCH"]
    version = subprocess.check_output([bench, "--data", spec.data, "-V"], text=True).strip()
    async with (served if spec.peer == "semel" else embedded)(spec, bench, version) as peer:
        yield peer


@asynccontextmanager
async def served(spec: Spec, bench: str, version: str) -> AsyncIterator[Peer]:
    [port] = free_ports(1)

    async def load(events: range) -> Timings:
        return await run_driver(bench, port, spec.keys, spec.inflight, events.start, events.stop)

    async def count(key: str) -> int:
        headers = {"authorization": f"Bearer {os.environ['SEMEL_TOKEN']}"}
        request = urllib.request.Request(f"http://{HOST}:{port}/v1/keys?key={key}", None, headers)
        with urllib.request.urlopen(request, timeout=30) as response:
            return counter(json.load(response)["items"])

    command = [bench, "serve", "--data", str(spec.data), "--listen", f"{HOST}:{port}"]
    with spawn(command, spec.logs / "server.log") as pid:
        await until_ready(lambda: count("k0"))
        yield Peer(version, DURABILITY, [pid], load, count)


@asynccontextmanager
async def embedded(spec: Spec, bench: str, version: str) -> AsyncIterator[Peer]:
    process = await asyncio.create_subprocess_exec(
        bench, "embedded", spec.data, stdin=subprocess.PIPE, stdout=subprocess.PIPE, limit=1 << 30
    )

    async def ask(line: str) -> Any:
        assert process.stdin and process.stdout
        process.stdin.write(f"{line}\n".encode())
        return json.loads(await process.stdout.readline())

    async def load(events: range) -> Timings:
        return Timings(
            **await ask(f"load {spec.keys} {spec.inflight} {events.start} {events.stop}")
        )

    async def count(key: str) -> int:
        return counter(await ask(f"show {key}"))

    try:
        yield Peer(version, DURABILITY, [process.pid], load, count)
    finally:
        process.kill()
        await process.wait()
