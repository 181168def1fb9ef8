// What several pages show alike.

import { may, post, query } from "./api.js";
import { h, toast, words } from "./dom.js";

export const TONES = {
  queued: "plain", running: "info", waiting: "warn", stalled: "bad", failed: "bad", completed: "good", cancelled: "plain",
};
const LONG = 20_000;

export const pill = (tone, text) => h(`span.pill.${tone}`, {}, text);
export const state = (name) => pill(TONES[name], name);
export const empty = (text) => h("p.card.empty", {}, text);
export const card = (title, ...children) => h("section.card", {}, h("h2", {}, title), h("div.stack", {}, children));
export const address = (page, fields = {}) => `#/${page}?${query(fields)}`;
export const keyLink = (key) => h("a", { href: address("key", { key: words(key) }) }, key);
export const activationLink = (id) => h("a", { href: address("activation", { id }), id: `to-${id}` }, h("code", {}, id.slice(0, id.indexOf("-") + 7)));
export const facts = (pairs) => h("dl", {}, Object.entries(pairs).filter(([, value]) => value || value === 0).map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]));

/** A value. A long one is cut, until it is asked for whole. */
export function block(value) {
  const text = words(value);
  if (text.length <= LONG) return h("pre", {}, text);
  const whole = () => shown.replaceWith(h("pre", {}, text));
  const shown = h("pre", {}, text.slice(0, LONG), "… ", h("button.small", { onclick: whole }, `Show all ${text.length.toLocaleString()} characters`));
  return shown;
}

export function duration(milliseconds) {
  const units = [["d", 86_400_000], ["h", 3_600_000], ["min", 60_000], ["s", 1000]];
  const [name, size] = units.find(([, size]) => milliseconds >= size) ?? ["ms", 1];
  return `${Number((milliseconds / size).toPrecision(3))} ${name}`;
}

export function when(time) {
  const ahead = new Date(time) - Date.now();
  const distance = duration(Math.round(Math.abs(ahead) / 1000) * 1000).replace(/\.\d+/, "");
  const text = Math.abs(ahead) < 2000 ? "now" : ahead > 0 ? `in ${distance}` : `${distance} ago`;
  return h("time", { datetime: time, title: new Date(time).toLocaleString() }, text);
}

export const table = (header, rows) =>
  h("div.card.table", {}, h("table", {},
    h("thead", {}, h("tr", {}, header.map((name) => h("th", { scope: "col" }, name)))),
    h("tbody", {}, rows.map((cells) => h("tr", {}, cells.map((cell) => h("td", {}, cell))))),
  ));

export const activationTable = (items) =>
  table(
    ["Activation", "State", "Agent", "Key", "Event", "Accepted", "Took"],
    items.map(({ id, state: name, agent, key, event, accepted, ended }) => [
      activationLink(id), state(name), agent, keyLink(key), event, when(accepted), ended && duration(new Date(ended) - new Date(accepted)),
    ]),
  );

/** A button that does one thing at a time, and says how it went. */
export function action(selector, label, work) {
  const onclick = async () => {
    button.disabled = true;
    try {
      const said = await work();
      if (said) toast("good", said);
    } catch (error) {
      toast("bad", error.message);
    }
    button.disabled = false;
  };
  const button = h(selector, { type: "button", onclick }, label);
  return button;
}

function confirmed(question, label) {
  const dialog = h("dialog.card", {}, h("div.stack", {}, h("p", {}, question), h("div.row", {},
    h("button", { onclick: () => dialog.close() }, "Keep it"),
    h("button.bad", { onclick: () => dialog.close("yes") }, label),
  )));
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve((dialog.remove(), dialog.returnValue === "yes"))));
}

/** Retry and cancel, as far as the activation's state and the token allow. */
export function controls(id, name, refresh) {
  if (!may("admin") || ["completed", "cancelled"].includes(name)) return [];
  const send = async (route, said) => (await post(`activations/${id}/${route}`), await refresh(), said);
  const question = "Cancel this activation? It ends with no output, and cannot be started again.";
  return [
    ["failed", "stalled"].includes(name) && [
      action("button.main", "Retry", () => send("retry", "Queued again.")),
      action("button", "Retry with new replies", () => send("retry?fresh=true", "Queued again.")),
    ],
    action("button.bad", "Cancel", async () => (await confirmed(question, "Cancel it")) && send("cancel", "Cancelled.")),
  ];
}
