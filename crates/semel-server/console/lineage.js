import { choice, searchForm, textField } from "./activations.js";
import { get, session } from "./api.js";
import { fill, h } from "./dom.js";
import { action, address, block, card, empty, facts, pill, table, when } from "./parts.js";

/** A node's size in the style sheet, and the distance from one to the next. */
const [WIDTH, HEIGHT, ACROSS, DOWN] = [230, 84, 290, 104];

export async function contexts(page, { agent = session.who.publishers[0], q }) {
  const [found, footer, matches] = [h("div", {}), h("div.row", {}), []];
  page.append(h("h1", {}, "Contexts"), searchForm("contexts", textField("q", "Words", q), choice("agent", null, session.who.publishers, agent)), found, footer);
  const row = (match) => [h("a", { href: address("lineage", { agent, id: match.ctx_id }) }, match.title), match.summary, match.type, when(match.created_at)];
  const load = async (cursor) => {
    const { matches: more, next_cursor } = await get(`agents/${encodeURIComponent(agent)}/contexts`, { q, cursor });
    matches.push(...more);
    fill(found, matches.length ? table(["Title", "Summary", "Type", "Published"], matches.map(row)) : empty(next_cursor ? "None among the newest." : "No context matches."));
    fill(footer, next_cursor && action("button", "Older", () => load(next_cursor)));
  };
  await load();
}

/** Puts each node one column after the last of those that it follows from. */
function place({ nodes, edges }) {
  const columns = new Map(nodes.map((node) => [node.ctx_id, 0]));
  // As many passes as there are nodes is enough, and ends even if a registry serves a cycle.
  for (const _ of nodes) for (const { src, dst } of edges) columns.set(dst, Math.min(nodes.length, Math.max(columns.get(dst), columns.get(src) + 1)));
  const rows = [];
  return new Map([...columns].map(([id, column]) => [id, { x: column * ACROSS, y: (rows[column] = (rows[column] ?? -1) + 1) * DOWN }]));
}

const tone = ({ error, status }) => (error || status === "retracted" ? "bad" : "good");

function details(node, served) {
  const { ctx_id, agent_id, evidence, error } = node;
  if (error) return card("Not verified", h("code", {}, ctx_id), h("p.notice.bad", {}, error));
  return h("div.columns", {},
    card(node.title, block(served.body.data_refs[0]?.embedded?.content ?? served.body.summary ?? "")),
    card("Verification", facts({
      Context: h("code", {}, ctx_id),
      Author: h("code", {}, agent_id),
      Signature: pill("good", evidence.before_compromise ? "holds; key since revoked" : evidence.key_retired ? "holds; key since retired" : "holds"),
      Receipt: pill(evidence.receipt === "verified" ? "good" : "warn", evidence.receipt),
      Log: evidence.log_index === null ? pill("warn", "no proof") : pill("good", `proven at entry ${evidence.log_index}`),
      Witnesses: evidence.witnesses.join(", "),
    })),
  );
}

export async function lineage(page, { agent, id }) {
  const route = `agents/${encodeURIComponent(agent)}`;
  page.append(h("h1", {}, "Lineage"));
  const graph = await get(`${route}/lineage`, { id });
  const [places, chosen] = [place(graph), h("div", {})];
  const [width, height] = [["x", WIDTH], ["y", HEIGHT]].map(([axis, size]) => Math.max(...[...places.values()].map((at) => at[axis])) + size);
  const edge = ({ src, dst, supersedes }) => {
    const [from, to] = [places.get(src), places.get(dst)];
    const [x1, y1, x2, y2] = [from.x + WIDTH, from.y + HEIGHT / 2, to.x, to.y + HEIGHT / 2];
    return h(supersedes ? "path" : "path.derived", { d: `M${x1},${y1}C${x1 + 40},${y1} ${x2 - 40},${y2} ${x2},${y2}m-7,-4l7,4l-7,4` });
  };
  const choose = async (node) => {
    buttons.forEach((button, index) => button.setAttribute("aria-pressed", graph.nodes[index] === node));
    const served = node.error ? null : await get(`${route}/context`, { id: node.ctx_id }).catch((error) => void (node = { ...node, error: error.message }));
    fill(chosen, details(node, served));
  };
  const buttons = graph.nodes.map((node) =>
    h(`button.node.${tone(node)}`, { onclick: () => choose(node), style: { left: `${places.get(node.ctx_id).x}px`, top: `${places.get(node.ctx_id).y}px` } },
      h("b", {}, node.title ?? "Unknown"),
      h("small.faint", {}, node.error ? node.ctx_id : `Version ${node.version}, ${node.status}`),
      pill(tone(node), node.error ? "not verified" : node.status === "retracted" ? "retracted" : "verified"),
    ),
  );
  page.append(
    h("p.faint", {}, "A solid line leads to the next version, and a dashed one to a derived context.", graph.truncated && ` These are the nearest ${graph.nodes.length}.`),
    h("div.card.graph", {}, h("div", { style: { width: `${width}px`, height: `${height}px` } }, h("svg", { width, height, "aria-hidden": true }, graph.edges.map(edge)), buttons)),
    chosen,
  );
  buttons[0].scrollIntoView({ block: "nearest", inline: "center" });
  await choose(graph.nodes[0]);
}
