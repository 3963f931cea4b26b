// Building elements. Every string becomes a text node, so logged text is never parsed as markup.

import { whole } from "./format.js";

// Control characters, and the marks that would reorder the text around them.
const UNSAFE = /[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;

export function safe(text) {
  const spell = (char) => {
    const code = char.charCodeAt(0).toString(16);
    return code.length > 2 ? `\\u${code}` : `\\x${code.padStart(2, "0")}`;
  };
  return text.replaceAll("\r\n", "\n").replace(UNSAFE, spell);
}

// Replace an element's children. What is false, null or empty is left out.
export function fill(element, ...children) {
  const fragment = document.createDocumentFragment();
  for (const child of children.flat(Infinity)) {
    if (child instanceof Node) fragment.append(child);
    else if (child || child === 0) fragment.append(safe(String(child)));
  }
  element.replaceChildren(fragment);
  return element;
}

// h("a.chip", { href }, "text"). The attributes may be left out.
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes.filter(Boolean));
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (value == null || value === false) continue;
    if (name === "style")
      for (const pair of Object.entries(value)) element.style.setProperty(...pair);
    else if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, rest);
}

// A link, or plain text where there is nowhere to go, as in the report.
export function linked(href, ...children) {
  return href ? h("a", { href }, children) : h("span", children);
}

export function card(title, aside, ...children) {
  return h("section.card", h("header", h("h2", title), aside && h("span.muted", aside)), children);
}

export function notice(title, ...children) {
  return h(
    ".notice",
    h("h2", title),
    children.map((child) => h("p", child)),
  );
}

export const dotted = (...parts) =>
  parts.filter(Boolean).flatMap((part, i) => (i ? [" · ", part] : part));

// Which rows are open, and how many of each list are shown, by key. The viewer keeps this in the
// address. The report is drawn once, and keeps nothing.
export const memory = {
  isOpen: (key, usually) => usually,
  setOpen() {},
  shown: () => 0,
  setShown() {},
};

export const keyOf = (title) => title.toLowerCase().replace(/[^a-z0-9]+/g, "-");

// A `details` element that stays as the user left it.
export function foldable(selector, { key, usually = false, ...attributes }, ...children) {
  let open = memory.isOpen(key, usually);
  const element = h(`details${selector}`, { ...attributes, open, "data-key": key }, children);
  // The event also comes for an element that is drawn open.
  element.addEventListener("toggle", () => {
    if (element.open !== open) memory.setOpen(key, (open = element.open), usually);
  });
  return element;
}

// The first rows of a long list, in `holder`, and a button for each further batch.
function batched(holder, values, render, first = 100, key = "list") {
  let shown = 0;
  function extend(size) {
    holder.append(...values.slice(shown, shown + size).map(render));
    shown += size;
    more.hidden = shown >= values.length;
    if (!more.hidden) fill(more, `Show more (${whole(values.length - shown)} to go)`);
  }
  function onclick() {
    extend(Math.max(first, 100));
    memory.setShown(key, shown);
  }
  const more = h("button.more", { type: "button", onclick, "data-key": `more-${key}` });
  extend(Math.max(first, memory.shown(key)));
  return more;
}

// `key` tells the list from the page's others.
export function listOf(selector, values, render, first, key) {
  const list = h(selector);
  return [list, batched(list, values, render, first, key)];
}

export function tableOf(headings, values, render, first, key) {
  const body = h("tbody");
  const table = h("table", h("thead", h("tr", headings)), body);
  return [table, batched(body, values, render, first, key)];
}
