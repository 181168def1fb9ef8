import { results, searchForm, textField } from "./activations.js";
import { get } from "./api.js";
import { every, fill, h } from "./dom.js";
import { waitList } from "./inbox.js";
import { activationLink, block, card, controls, empty, facts, when } from "./parts.js";

/** Why the key's next event cannot start. */
function blocker({ current, queued }, refresh) {
  if (!current) return h("p.notice.good", {}, "Idle. Its next event starts at once.");
  const { id, phase, waits } = current;
  const stages = new Set(waits.map((wait) => wait.stage));
  const waitsFor = stages.has("approval") ? "a person's decision" : stages.has("unknown") ? "a person to settle an effect in doubt" : stages.has("sleep") ? "its sleep to end" : "an effect";
  const [tone, reason] = phase.stalled ? ["bad", `is stalled (${phase.stalled.reason}): ${phase.stalled.message}`]
    : phase.delayed ? ["warn", ["has spent a daily budget, and goes on ", when(phase.delayed), "."]]
    : { ready: ["info", "is running."], cancelling: ["warn", "is cancelled, and waits for its started effects."], waiting: ["warn", `waits for ${waitsFor}.`] }[phase];
  return h(`div.notice.stack.${tone}`, {},
    h("p", {}, "Held by ", activationLink(id), ", which ", reason, queued > 0 && ` Queued behind it: ${queued.toLocaleString()}.`),
    h("div.row", {}, controls(id, phase.stalled ? "stalled" : "waiting", refresh)),
  );
}

const folded = (title, value) => h("details", {}, h("summary", {}, title), block(value));

function describe(view, refresh) {
  const values = Object.entries(view.memory).map(([name, value]) => [h("code", {}, name), block(value)]);
  const lists = Object.entries(view.lists).map(([name, { length, last }]) => folded([h("code", {}, name), `: the last ${last.length} of ${length}`], last));
  const queue = view.queue.map(({ id, event }) => h("p", {}, activationLink(id), " ", event));
  const timers = Object.entries(view.timers).map(([name, at]) => [name, when(at)]);
  return [
    h("h2", {}, `Agent ${view.agent}`),
    blocker(view, refresh),
    h("div.columns", {},
      card(`Memory, ${view.memory_size.toLocaleString()} bytes`, values, lists, values.length + lists.length === 0 && h("p.faint", {}, "Empty.")),
      h("div.stack", {},
        card(`Queue, ${view.queued.toLocaleString()}`, queue.length ? queue : h("p.faint", {}, "Empty.")),
        timers.length > 0 && card("Timers", facts(Object.fromEntries(timers))),
      ),
    ),
  ];
}

export async function key(page, { key }, signal) {
  page.append(h("h1", {}, key ? ["Key ", key] : "Keys"), searchForm("key", textField("key", "An exact key", key)));
  if (!key) return page.append(empty("Look a key up to see its memory, its queue and what holds it."));
  const [waits, views] = [page.appendChild(waitList()), page.appendChild(h("div.stack", {}))];
  let shown = null;
  const refresh = async () => {
    const { items } = await get("keys", { key });
    const mark = JSON.stringify(items.map((view) => view.steps.at(-1)?.position));
    if (mark !== shown) fill(views, items.length ? items.map((view) => describe(view, refresh)) : empty("No agent has this key."));
    waits.update(items.flatMap((view) => view.current?.waits ?? []));
    shown = mark;
  };
  await every(2000, signal, refresh);
  await results(page, { key }, signal);
}
