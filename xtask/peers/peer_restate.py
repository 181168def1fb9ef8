"""Restate: one virtual object per key. The service and the driver are in `restate-rs/`."""

from __future__ import annotations

import json
import os
import subprocess
import urllib.request
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from common import HOST, Json, Peer, Spec, Timings, free_ports, run_driver, spawn, until_ready

CONFIG = """
base-dir = {data}
node-name = "bench"
disable-telemetry = true
log-filter = "warn"
listen-mode = "tcp"
bind-ip = "{host}"
advertised-host = "{host}"
bind-address = "{host}:{node}"
advertised-address = "http://{host}:{node}/"

# Tuning. Log fsync stays on.
default-num-partitions = {partitions}
default-journal-retention = "0s"
disable-prometheus = true
rocksdb-perf-level = "disable"
worker.max-command-batch-size = 256
worker.storage.rocksdb-disable-statistics = true
log-server.rocksdb-disable-statistics = true

[admin]
bind-address = "{host}:{admin}"
advertised-address = "http://{host}:{admin}/"
disable-web-ui = true

[ingress]
bind-address = "{host}:{ingress}"
advertised-address = "http://{host}:{ingress}/"
"""


async def post(port: int, path: str, body: Json | None = None) -> Any:
    request = urllib.request.Request(f"http://{HOST}:{port}/{path}", method="POST")
    if body is not None:
        request.data = json.dumps(body).encode()
        request.add_header("content-type", "application/json")
    with urllib.request.urlopen(request, timeout=30) as response:
        return json.load(response)


@asynccontextmanager
async def start(spec: Spec) -> AsyncIterator[Peer]:
    server = next(spec.home.glob("restate/node_modules/@restatedev/*/bin/restate-server"))
    bench = spec.home / "target/release/restate-bench"
    node, admin, ingress, service = free_ports(4)
    config = spec.logs / "restate.toml"
    config.write_text(
        CONFIG.format(
            data=json.dumps(str(spec.data)),
            partitions=max(1, len(os.sched_getaffinity(0)) // 2),
            host=HOST,
            node=node,
            admin=admin,
            ingress=ingress,
        )
    )

    async def load(events: range) -> Timings:
        args = (ingress, spec.workload, spec.keys, spec.inflight, events.start, events.stop)
        return await run_driver(bench, *args)

    async def count(key: str) -> int:
        return int(await post(ingress, f"Agent/{key}/count"))

    with (
        spawn([server, "--no-logo", "-c", config], spec.logs / "server.log") as server_pid,
        spawn([bench, "serve", str(service)], spec.logs / "service.log") as service_pid,
    ):
        await until_ready(lambda: post(admin, "deployments", {"uri": f"http://{HOST}:{service}"}))
        await until_ready(lambda: count("k0"))
        yield Peer(
            version=subprocess.check_output([server, "-V"], text=True).strip()
            + ", Rust SDK 0.13.0",
            durability="invocation, each step, state and output: fsynced log, group commit",
            pids=[server_pid, service_pid],
            load=load,
            count=count,
        )
