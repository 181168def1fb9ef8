import { get, session } from "./api.js";
import { fill, h } from "./dom.js";
import { action, activationTable, address, empty, TONES } from "./parts.js";

/** A form whose fields become the page's address, so that a search can be linked to. */
export function searchForm(page, ...fields) {
  const onsubmit = (event) => {
    event.preventDefault();
    const [before, next] = [location.hash, address(page, Object.fromEntries(new FormData(event.target)))];
    location.hash = next;
    if (location.hash === before) dispatchEvent(new HashChangeEvent("hashchange"));
  };
  return h("form.row", { onsubmit, role: "search" }, fields, h("button.main", {}, "Search"));
}

export const textField = (name, label, value) => h("input", { type: "search", name, value, placeholder: label, "aria-label": label });

export const choice = (name, any, options, chosen) =>
  h("select", { name, "aria-label": name }, any && h("option", { value: "" }, any), options.map((value) => h("option", { value, selected: value === chosen }, value)));

/** The activations that match, a page at a time. A rare match is looked for in steps, with progress. */
export async function results(element, filters, signal) {
  const [found, footer, items] = [h("div", {}), h("div.row", {}), []];
  element.append(found, footer);
  const load = async (before) => {
    const count = items.length;
    while (!signal.aborted) {
      const page = await get("activations", { ...filters, before });
      items.push(...page.items);
      before = page.next;
      if (items.length > count || !before) break;
      fill(footer, h("p.faint", { role: "status" }, `Searching: up to ${before.toLocaleString()} older activations to go…`));
    }
    fill(found, items.length ? activationTable(items) : empty("No activation matches."));
    fill(footer, before && action("button", "Older", () => load(before)));
    if (count > 0) found.querySelectorAll("tbody tr")[count]?.querySelector("a").focus();
  };
  await load();
}

export async function activations(page, { text, key, state, agent }, signal) {
  page.append(
    h("h1", {}, "Activations"),
    searchForm("activations",
      textField("text", "An id, or text in the event", text),
      textField("key", "An exact key", key),
      choice("state", "Any state", Object.keys(TONES), state),
      choice("agent", "Any agent", session.who.agents, agent),
    ),
  );
  await results(page, { text, key, state, agent }, signal);
}
