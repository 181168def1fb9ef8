// The frame: signing in, the pages and the keyboard.

import { activations } from "./activations.js";
import { get, may, session, signIn } from "./api.js";
import { every, fill, h } from "./dom.js";
import { inbox } from "./inbox.js";
import { key } from "./key.js";
import { contexts, lineage } from "./lineage.js";
import { overview } from "./overview.js";
import { address } from "./parts.js";
import { timeline } from "./timeline.js";

const PAGES = { overview, inbox, activations, activation: timeline, key, contexts, lineage };
/** The tab that a page with none of its own is under. */
const UNDER = { activation: "activations", lineage: "contexts" };
const shell = document.getElementById("shell");
let leaving = new AbortController();

const brand = () => h("div.brand", {}, h("img", { src: "console/icon.svg", alt: "" }), "Semel");

function tabs() {
  const all = [
    ["overview", "Overview", may("read")],
    ["inbox", "Inbox", may("read") || may("approve")],
    ["activations", "Activations", may("read")],
    ["key", "Keys", may("read")],
    ["contexts", "Contexts", may("read") && session.who.publishers.length > 0],
  ];
  return all.filter(([, , shown]) => shown);
}

function login(trouble) {
  const input = h("input", { type: "password", "aria-label": "Token", placeholder: "Token", autocomplete: "current-password", required: "" });
  const onsubmit = (event) => (event.preventDefault(), signIn(input.value.trim()), start());
  fill(shell, h("form.card.login.stack", { onsubmit },
    brand(),
    h("p.faint", {}, "Paste a token. The main one is SEMEL_TOKEN, or the file ", h("code", {}, "token"), " in the data folder."),
    trouble && h("p.notice.bad", { role: "alert" }, trouble),
    input,
    h("button.main", {}, "Sign in"),
  ));
  input.focus();
}

function signOut(trouble) {
  leaving.abort();
  session.who = null;
  signIn(null);
  login(trouble);
}

function switchTheme() {
  const root = document.documentElement;
  const isDark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.setItem("theme", (root.dataset.theme = isDark ? "light" : "dark"));
}

async function show() {
  leaving.abort();
  const { signal } = (leaving = new AbortController());
  const [asked, fields] = location.hash.slice(2).split(/\?(.*)/s);
  const name = Object.hasOwn(PAGES, asked) ? asked : (tabs()[0]?.[0] ?? "inbox");
  const [main, alerts, badge] = [h("main", { tabindex: -1 }), h("div.stack", {}), h("span.pill.warn", {})];
  const tab = ([page, title], index) =>
    h("a", { href: address(page), "aria-current": page === (UNDER[name] ?? name) && "page", title: `Press ${index + 1}` }, title, page === "inbox" && badge);
  fill(shell, h("div.frame", {},
    h("header.side", {}, brand(), h("nav", {}, tabs().map(tab)), h("div.who", {},
      h("p.faint", {}, `Signed in as ${session.who.name}`),
      h("button.small", { onclick: switchTheme }, "Theme"),
      h("button.small", { onclick: () => signOut() }, "Sign out"),
    )),
    main,
  ));
  main.focus();
  document.title = `${name[0].toUpperCase()}${name.slice(1)} · Semel`;

  every(2000, signal, async () => {
    try {
      const { approvals, unknown_effects, paused = [] } = await get("status");
      fill(badge, approvals + unknown_effects > 0 && (approvals + unknown_effects).toLocaleString());
      fill(alerts, paused.map(({ agent, cause }) => h("p.notice.bad", {}, `${agent} is paused, with its events still queued: ${cause}`)));
    } catch (error) {
      if (error.status === 401) signOut("That token is no longer accepted.");
      else fill(alerts, h("p.notice.warn", { role: "alert" }, "The server does not answer, so this page may be out of date."));
    }
  });
  const page = h("div.stack", {});
  main.append(alerts, page);
  await PAGES[name](page, Object.fromEntries(new URLSearchParams(fields)), signal).catch((error) => page.append(h("p.notice.bad", { role: "alert" }, error.message)));
}

async function start() {
  if (location.hash.startsWith("#token=")) {
    signIn(decodeURIComponent(location.hash.slice("#token=".length)));
    history.replaceState(null, "", location.pathname);
  }
  if (!JSON.rawJSON) return fill(shell, h("p.card.login", {}, "This browser would round long numbers in what you approve. Use a newer one."));
  if (!session.token) return login();
  try {
    session.who = await get("whoami");
  } catch (error) {
    return error.status === 401 ? signOut("That token is not accepted.") : login(error.message);
  }
  await show();
}

addEventListener("hashchange", () => (session.who && !location.hash.startsWith("#token=") ? show() : start()));
addEventListener("keydown", (event) => {
  if (!session.who || event.ctrlKey || event.metaKey || event.altKey || event.target.closest("input, textarea, select, dialog")) return;
  const tab = /^\d$/.test(event.key) && tabs()[event.key - 1];
  const search = event.key === "/" && document.querySelector("main input[type=search]");
  if (tab) location.hash = address(tab[0]);
  if (search) (event.preventDefault(), search.focus());
});
if (localStorage.getItem("theme")) document.documentElement.dataset.theme = localStorage.getItem("theme");
start();
