import { get, listen, session } from "./api.js";
import { every, fill, h } from "./dom.js";
import { waitList } from "./inbox.js";
import { address, block, card, controls, duration, facts, keyLink, pill, state, when } from "./parts.js";

/** The name and the fields of one of Rust's enums. */
const variant = (value) => (typeof value === "string" ? [value, {}] : Object.entries(value)[0]);

function verdict(value) {
  const [name, detail] = variant(value);
  const [decision, answer] = name === "decided" ? variant(detail) : [name];
  const said = { approve: ["good", "Approved"], deny: ["bad", "Denied"], timed_out: ["bad", "Approval timed out"], withdrawn: ["plain", "Approval withdrawn"] };
  return said[decision] ?? ["good", "Answered", block(answer)];
}

/** A step's tone, its title, and anything to show under that. */
function describe(step, intents) {
  const [name, fields] = variant(step.kind);
  const [intent, answer] = intents.find(([{ id }]) => id === fields.intent) ?? [{}];
  const { tool = intent.tool, cause, usage, failure } = fields;
  const kinds = {
    accepted: () => ["plain", "Accepted"],
    started: () => ["plain", "Attempt started"],
    model_replied: () => ["accent", ["Model replied ", pill("accent", `paid · ${usage.estimated ? "about " : ""}${usage.input} in, ${usage.output} out`)]],
    model_replayed: () => ["good", ["Model reply ", pill("good", "replayed · free")]],
    model_delayed: () => ["warn", "Model delayed", cause],
    model_interrupted: () => ["warn", ["Model interrupted ", pill("warn", "not a reply")], block(fields.text)],
    tool_read: () => ["info", [`Read ${tool} `, fields.replayed && pill("good", "replayed")]],
    suspended: () => ["plain", `Committed, with ${fields.waits} open`],
    approval_requested: () => ["warn", `Approval requested for ${tool}`],
    approval_escalated: () => ["warn", "Approval escalated"],
    approval_closed: () => verdict(fields.verdict),
    attributed: () => ["plain", `Decided by ${fields.by}`],
    effect_started: () => ["info", `Effect ${tool} started`, block(intent.arguments ?? null)],
    effect_delayed: () => ["warn", `Effect ${tool} will be sent again`, cause],
    effect_unknown: () => ["bad", `Effect ${tool} may have happened`, cause],
    effect_done: () => ["good", `Effect ${tool} done`, block(answer?.done ?? null)],
    effect_failed: () => ["bad", `Effect ${tool} ended`, cause],
    delayed: () => ["warn", ["Daily budget spent; goes on ", when(fields.until)]],
    completed: () => ["good", "Completed", block(fields.output)],
    failed: () => ["bad", `Failed: ${failure.reason}`, block(failure.message)],
    stalled: () => ["bad", `Stalled: ${failure.reason}`, block(failure.message)],
    note: () => ["plain", fields.name, h("details", {}, h("summary.faint", {}, "Details"), block(fields.data))],
  };
  return kinds[name]?.() ?? ["plain", name[0].toUpperCase() + name.slice(1)];
}

const entry = (selector, title, time, detail) => h(selector, {}, h("div.row", {}, h("span", {}, title), time && h("time", {}, time)), detail);

export async function timeline(page, { id }, signal) {
  const [head, waits, steps, side] = [h("div.row.spread", {}), waitList(), h("ol.steps", {}), h("div.stack", {})];
  page.append(head, waits, h("div.columns", {}, card("Timeline", steps), side));
  /** The text so far of each model call of the attempt under way. */
  const written = new Map();
  let [shown, stored, latestAttempt] = [null, [], 0];
  const draw = () => {
    const provisional = (text) => entry("li.warn.provisional", ["Model is writing ", pill("warn", "provisional")], null, block(text));
    fill(steps, stored, [...written.values()].map(provisional));
  };

  const refresh = async () => {
    const view = await get(`activations/${encodeURIComponent(id)}`);
    const { summary, intents } = view;
    const mark = JSON.stringify([summary.state, view.steps.at(-1)?.position, view.waits]);
    if (mark === shown) return;
    shown = mark;
    if (summary.state !== "running") written.clear();
    stored = view.steps.map((step) => {
      const [tone, title, detail] = describe(step, intents);
      return entry(`li.${tone}`, title, `+${duration(Math.max(0, new Date(step.at) - new Date(summary.accepted)))}`, detail);
    });
    draw();
    const context = view.steps.find((step) => step.kind.completed)?.kind.completed.context;
    fill(head, h("div.row", {}, h("h1", {}, "Activation"), state(summary.state)), h("div.row", {}, controls(id, summary.state, refresh)));
    waits.update(view.waits);
    fill(side,
      card("About", facts({
        Id: h("code", {}, summary.id),
        Agent: summary.agent,
        Key: keyLink(summary.key),
        Event: summary.event,
        Accepted: new Date(summary.accepted).toLocaleString(),
        Context: context && (session.who.publishers.includes(summary.agent) ? h("a", { href: address("lineage", { agent: summary.agent, id: context.ctx_id }) }, context.title) : context.ctx_id),
      })),
      card("Event", block(view.data)),
    );
  };

  const { position } = await get("position");
  await every(1000, signal, refresh);
  const hear = (name, data) => {
    if (name === "delta" && data.attempt >= latestAttempt) {
      if (data.attempt > latestAttempt) written.clear();
      latestAttempt = data.attempt;
      written.set(data.call, (data.offset === 0 ? "" : (written.get(data.call) ?? "…")) + data.text);
    } else if (data.type === "model_replied") {
      written.delete(Math.min(...written.keys()));
    } else if (["suspended", "completed", "failed", "stalled", "cancelled"].includes(data.type)) {
      written.clear();
    }
    draw();
  };
  // If the stream drops, the page still follows the stored steps.
  listen({ activation: id, after: position }, signal, hear).catch(() => {});
}
