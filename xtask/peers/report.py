"""Turns the lines of `suite.sh` into Markdown tables, and a chart: `report.py CHART.svg`."""

from __future__ import annotations

import json
import statistics
import sys
from collections import defaultdict
from pathlib import Path

from wide import Rows, print_table

NAMES = {
    "semel-embedded": "Semel, embedded",
    "semel": "Semel, over HTTP",
    "restate": "Restate",
    "temporal": "Temporal, dev server",
    "langgraph": "LangGraph + SQLite",
    "dbos": "DBOS + SQLite",
    "dbos-direct": "DBOS, no queue",
    "langgraph-memory": "LangGraph, not durable",
}
# Each column's heading, workload, events in flight and field.
COLUMNS = [
    ("`decide`/s", "decide", 256, "events_per_s"),
    ("`act`/s", "act", 256, "events_per_s"),
    ("`wait`/s", "wait", 2000, "events_per_s"),
    ("Lone `decide`, ms", "decide", 1, "p50_ms"),
    ("Lone `act`, ms", "act", 1, "p50_ms"),
    ("Peak MB", "act", 256, "peak_rss_mb"),
]
Figures = dict[str, list[float]]


def medians(lines: list[str]) -> Figures:
    runs = defaultdict(list)
    for run in map(json.loads, lines):
        runs[run["peer"], run["workload"], run["inflight"]].append(run)
    return {
        peer: [
            statistics.median(run[field] for run in runs[peer, workload, inflight])
            for _, workload, inflight, field in COLUMNS
        ]
        for peer in NAMES
    }


def table(figures: Figures) -> Rows:
    yield ["", *(heading for heading, *_ in COLUMNS)]
    for peer, values in figures.items():
        yield [NAMES[peer], *(f"{value:,.{2 if value < 20 else 0}f}" for value in values)]
    for peer in ("semel-embedded", "semel"):
        ratios = (
            ours / theirs for ours, theirs in zip(figures[peer], figures["restate"], strict=True)
        )
        cells = (f"**{ratio:.{2 if ratio < 1 else 1}f}**" for ratio in ratios)
        yield [f"**{NAMES[peer]} ÷ Restate**", *cells]


def chart(figures: Figures) -> str:
    peers, parts = list(NAMES)[:6], []
    for column, workload in enumerate(("decide", "act")):
        left, most = 165 + 330 * column, max(values[column] for values in figures.values())
        parts.append(
            f'<text x="{left}" y="26" font-weight="bold">{workload}: events a second</text>'
        )
        for row, peer in enumerate(peers):
            value, top = figures[peer][column], 42 + 28 * row
            width, fill = 250 * value / most, "#4f46e5" if "semel" in peer else "#8b93a3"
            parts.append(
                f'<rect x="{left}" y="{top}" width="{width:.1f}" height="18" fill="{fill}"/>'
            )
            parts.append(f'<text x="{left + width + 6:.0f}" y="{top + 14}">{value:,.0f}</text>')
    for row, peer in enumerate(peers):
        parts.append(f'<text x="155" y="{56 + 28 * row}" text-anchor="end">{NAMES[peer]}</text>')
    head = '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 820 220" font-family="sans-serif"'
    ground = '<rect width="820" height="220" rx="8" fill="#fff"/>'
    return "\n".join([f'{head} font-size="13" fill="#1a1c23">', ground, *parts, "</svg>\n"])


if __name__ == "__main__":
    measured = medians(sys.stdin.readlines())
    print_table(table(measured))
    Path(sys.argv[1]).write_text(chart(measured))
