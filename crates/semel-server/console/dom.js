// Builds the page. Text only ever becomes a text node.

const SVG = new Set(["svg", "path", "line"]);
// These would hide or reorder what an approver reads.
const UNSEEN = /[\0-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff]/g;

const inert = (text) => text.replace(UNSEEN, (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`);

/** A string as itself, and any other value as JSON. */
export const words = (value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));

const nodes = (children) =>
  children
    .flat(Infinity)
    .filter((child) => child !== null && child !== undefined && child !== false)
    .map((child) => (child instanceof Node ? child : inert(words(child))));

/** `h("a.link", { href, onclick }, ...children)` */
export function h(selector, attributes, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = SVG.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  element.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else if (value !== false && value !== null && value !== undefined) element.setAttribute(name, value);
  }
  element.append(...nodes(children));
  return element;
}

/** Replaces what is in an element, and keeps the keyboard's place if that has an id. */
export function fill(element, ...children) {
  const focused = element.contains(document.activeElement) && document.activeElement.id;
  element.replaceChildren(...nodes(children));
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
}

export function toast(tone, text) {
  const notice = h(`p.notice.${tone}`, {}, text);
  document.getElementById("toasts").append(notice);
  setTimeout(() => notice.remove(), tone === "bad" ? 10_000 : 4000);
}

/** Runs `refresh` now and then again and again, while the page is open and in sight. */
export async function every(milliseconds, signal, refresh) {
  await refresh();
  const again = async () => {
    if (signal.aborted) return;
    if (!document.hidden) await refresh().catch(() => {});
    setTimeout(again, milliseconds);
  };
  setTimeout(again, milliseconds);
}
