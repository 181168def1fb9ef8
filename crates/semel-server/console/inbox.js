import { get, may, post } from "./api.js";
import { every, fill, h } from "./dom.js";
import { action, activationLink, empty, keyLink, pill, when } from "./parts.js";

const SHOWN = 50;

/** What was typed as JSON if it is that, with its numbers as typed, and else as text. */
function typed(text) {
  try {
    return JSON.parse(text, (_, value, { source }) => (typeof value === "number" ? JSON.rawJSON(source) : value));
  } catch {
    return text;
  }
}

function choices({ id, stage, question }, settle) {
  const choose = (selector, label, route, body, said) => action(selector, label, async () => (await post(`${route}/${id}`, body()), settle(said)));
  const field = h("input", { "aria-label": question ? "Answer" : "Result", placeholder: question ? "Answer, as JSON or text" : "Result (optional)" });
  const answer = () => {
    if (!field.value.trim()) throw new Error("Type an answer first.");
    return { approve: true, value: typed(field.value) };
  };
  if (stage === "approval") {
    return [
      question ? [field, choose("button.main", "Answer", "approvals", answer, "Answered")] : choose("button.main", "Approve", "approvals", () => ({ approve: true }), "Approved"),
      choose("button.bad", "Deny", "approvals", () => ({ approve: false }), "Denied"),
    ];
  }
  return ["unknown", "resending"].includes(stage) && [
    field,
    choose("button", "It happened", "effects", () => ({ outcome: "done", result: field.value ? typed(field.value) : undefined }), "Marked as done"),
    choose("button", "It did not", "effects", () => ({ outcome: "failed" }), "Marked as not done"),
    choose("button", "Send it again", "effects", () => ({ outcome: "retry" }), "Sent again"),
  ];
}

/** Once it is settled, a card keeps its place and size, so that a second click cannot land on the next one. */
function waitCard(wait) {
  const stage = typeof wait.stage === "string" ? wait.stage : "being sent";
  const [tone, label] = { approval: ["warn", wait.question ? "question" : "needs approval"], unknown: ["bad", "may have happened"] }[stage] ?? ["info", stage];
  const [mark, buttons] = [h("span", {}, pill(tone, label)), h("div.row", {})];
  const settle = (said) => {
    fill(mark, pill("plain", said.toLowerCase()));
    // Before the buttons go dead, so that the keyboard goes on from here.
    if (card.contains(document.activeElement) || document.activeElement === document.body) card.focus({ preventScroll: true });
    buttons.inert = true;
    card.dataset.settled = said;
    card.style.opacity = 0.6;
    return `${said}.`;
  };
  const link = (make, value) => (may("read") ? make(value) : value);
  const time = wait.next_try ?? wait.deadline;
  const card = h("article.card.stack.wait", { tabindex: -1, "aria-label": `${wait.tool}: ${label}` },
    h("div.row.spread", {}, h("div.row", {}, h("h2", {}, wait.tool), mark), time && h("span.faint", {}, wait.next_try ? "Next " : "Deadline ", when(time))),
    h("p.faint", {}, wait.agent, " · key ", link(keyLink, wait.key), " · ", link(activationLink, wait.activation)),
    // Never cut short: this is what runs.
    wait.arguments !== null && h("pre", {}, JSON.stringify(wait.arguments, null, 2)),
    wait.note && h("p.notice.warn", {}, wait.note),
    buttons,
  );
  if (may("approve")) fill(buttons, choices(wait, settle));
  return Object.assign(card, { settle });
}

/** Cards that are only ever added to. `update` takes the waits that are open, and those of them to show. */
export function waitList() {
  const [list, cards] = [h("div.stack", {}), new Map()];
  // An effect that was approved can come back as one in doubt, and one that was sent again can too.
  const name = (wait) => `${wait.id} ${wait.stage} ${wait.stage === "unknown" ? wait.deadline : ""}`;
  const update = (open, shown = open) => {
    const names = new Set(open.map(name));
    for (const [known, card] of cards) if (!names.has(known) && !card.dataset.settled) card.settle("No longer open");
    for (const wait of shown.filter((wait) => !cards.has(name(wait)))) list.append(cards.set(name(wait), waitCard(wait)).get(name(wait)));
  };
  return Object.assign(list, { update });
}

export async function inbox(page, _, signal) {
  const [list, footer] = [waitList(), h("div", {})];
  page.append(h("h1", {}, "Inbox"), list, footer);
  await every(1500, signal, async () => {
    const pages = await Promise.all([get("effects"), get("approvals")]);
    const open = pages.flatMap(({ items }) => items);
    list.update(open, pages.flatMap(({ items }) => items.slice(0, SHOWN)));
    const more = pages.some(({ items }) => items.length > SHOWN);
    fill(footer, more ? empty("These are the oldest. More appear as they are decided.") : open.length === 0 && empty("Nothing waits for a person."));
  });
}
