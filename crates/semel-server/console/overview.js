import { get } from "./api.js";
import { every, fill, h } from "./dom.js";
import { activationTable, address, duration, empty } from "./parts.js";

const [WIDTH, HEIGHT] = [600, 100];
const compact = new Intl.NumberFormat(undefined, { notation: "compact", maximumFractionDigits: 1 }).format;

/** Each chart's title, tone, how to write a value, and its fields. */
const CHARTS = [
  ["Throughput", "accent", (value) => `${compact(value)}/s`, "completed"],
  ["Latency, median and 95th", "info", duration, "median_ms", "p95_ms"],
  ["Queue depth", "warn", compact, "queued"],
  ["Tokens", "good", (value) => `${compact(value)}/s`, "tokens"],
  ["Failures", "bad", (value) => `${compact(value)}/s`, "failed"],
];

/** The next of 1, 2, 5, 10, 20 and so on. */
function ceiling(value) {
  const power = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return [1, 2, 5, 10].map((step) => step * power).find((top) => top >= value);
}

function chart(samples, [title, tone, write, ...fields]) {
  const end = new Date(samples.at(-1)?.at ?? Date.now());
  const span = Math.max(end - new Date(samples[0]?.at ?? end), 30_000);
  const top = ceiling(Math.max(0, ...samples.flatMap((sample) => fields.map((field) => sample[field] ?? 0))));
  const series = fields.map((field) =>
    samples.filter((sample) => sample[field] !== null).map((sample) => [WIDTH * (1 - (end - new Date(sample.at)) / span), HEIGHT * (1 - sample[field] / top)]),
  );
  const line = (points) => points.map((point, index) => `${index ? "L" : "M"}${point}`).join("") + (points.length ? "h0" : "");
  const [first] = series;
  const latest = samples.at(-1)?.[fields[0]] ?? null;
  const now = latest === null ? "–" : write(latest);
  return h(`section.card.chart.${tone}`, {},
    h("div.row.spread", {}, h("h2", {}, title), h("b", {}, now)),
    h("small", {}, write(top)),
    h("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", role: "img", "aria-label": `${title}: now ${now}, and at most ${write(top)}` },
      [0, HEIGHT / 2, HEIGHT].map((y) => h("line", { x1: 0, x2: WIDTH, y1: y, y2: y })),
      first.length > 0 && h("path.area", { d: `${line(first)}V${HEIGHT}H${first[0][0]}Z` }),
      series.map((points, index) => h(index ? "path.trace.second" : "path.trace", { d: line(points) })),
    ),
    h("div.row.spread", {}, h("small", {}, `${duration(Math.round(span / 1000) * 1000)} ago`), h("small", {}, "now")),
  );
}

function counts(status) {
  const count = (name, number, tone, href = address("activations", { state: name.toLowerCase() })) =>
    h(`a.card.count${number > 0 && tone ? `.${tone}` : ""}`, { href, id: `count-${name}` }, h("span.faint", {}, name), h("b", {}, number < 100_000 ? number.toLocaleString() : compact(number)));
  return [
    count("Completed", status.completed),
    count("Running", status.running, "info"),
    count("Queued", status.queued),
    count("Waiting", status.waiting),
    count("Inbox", status.approvals + status.unknown_effects, "warn", address("inbox")),
    count("Failed", status.failed, "bad"),
    count("Stalled", status.stalled, "bad"),
  ];
}

export async function overview(page, _, signal) {
  const [numbers, charts, recent] = [h("div.counts", {}), h("div.charts", {}), h("div", {})];
  page.append(h("h1", {}, "Overview"), numbers, charts, recent);
  await every(1000, signal, async () => {
    const [status, samples, latest] = await Promise.all([get("status"), get("overview"), get("activations")]);
    fill(numbers, counts(status));
    fill(charts, CHARTS.map((kind) => chart(samples.items, kind)));
    // Rows must not change under someone who is about to choose one.
    if (!recent.matches(":hover, :focus-within") || !recent.querySelector("table")) {
      fill(recent, latest.items.length ? activationTable(latest.items.slice(0, 6)) : empty("No events yet. POST one to /v1/agents/NAME/events."));
    }
  });
}
