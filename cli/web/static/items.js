// Lists of messages and events. A row loads its whole text only when it is opened.

import { get, linksOf } from "./api.js";
import { dotted, fill, foldable, h, memory } from "./dom.js";
import { clock, count, plural, when, whole } from "./format.js";
import { marked } from "./match.js";

const SIGNS = { entered: "+", left: "−" };
const EARLIER_ROWS = 40;
const FOLLOWED_ROWS_MAX = 500;
const EVENTS_KEPT = 200;

// The events of opened rows, so that a list is drawn again without asking for them.
const events = new Map();

export const forgetEvents = () => events.clear();

async function loadEvent(session, { seq, changed_by }, q) {
  const key = JSON.stringify([session, seq, changed_by, q]);
  const event = events.get(key) ?? (await get("event", { session, seq, changed_by, q }));
  events.set(key, event);
  if (events.size > EVENTS_KEPT) events.delete(events.keys().next().value);
  return event;
}

function blocks(parts, seq, q) {
  return parts.map(({ label, text, skipped_chars: skipped, omitted_chars: omitted }) => [
    label && h("h3", label),
    skipped > 0 && h("p.muted", `After ${plural(skipped, "earlier character")}:`),
    h("pre", { tabindex: "0" }, marked(text, q)),
    omitted > 0 &&
      h("p.muted", `${plural(omitted, "more character")}: `, h("code", `evs show ${seq}`)),
  ]);
}

function opened(session, item, event, q) {
  const links = linksOf(session);
  const original = event.blocks.length
    ? blocks(event.blocks, item.seq, q)
    : h("p.muted", "The log has no text for this.");
  return [
    event.shown
      ? [h("h3", "What the model saw"), blocks(event.shown, item.seq, q), h("h3", "The original")]
      : null,
    item.category || event.blocks.length ? original : null,
    !item.category && h("pre", JSON.stringify(event.event)),
    h(
      "p.muted",
      dotted(
        h("a", { href: links.event(item.seq) }, `Event ${item.seq}`),
        when(event.time),
        item.call && h("a", { href: links.call(item.call, item.thread) }, "What the model saw"),
        item.changed_by && h("a", { href: links.reduction(item.changed_by) }, "What shortened it"),
        item.reduction && h("a", { href: links.reduction(item.seq) }, "Before and after"),
      ),
    ),
  ];
}

async function itemRow(session, item, { prefix = "", opens, q }) {
  const body = h(".body");
  let asked = false;
  async function load() {
    if (!row.open || asked) return;
    // A row that starts open is toggled too, and a second answer would reset its scroll.
    asked = true;
    try {
      const event = await loadEvent(session, item, q);
      fill(body, opened(session, item, event, q));
    } catch (error) {
      asked = false;
      fill(body, h("p.alert", error.message));
    }
  }
  const row = foldable(
    `.item.${item.change ?? ""}.is-${item.category ?? "event"}`,
    {
      key: `${prefix}${item.seq}`,
      usually: Boolean(opens?.(item)),
      style: { "--colour": `var(--${item.category ?? "line"})` },
      ontoggle: load,
      "data-seq": item.seq,
    },
    h(
      "summary",
      h("span.sign", { title: item.change }, SIGNS[item.change]),
      h("span.label", item.label),
      h(
        "span.preview",
        item.changed_by && h("span.badge.warn", "shortened"),
        item.preview || (item.category && h("i.muted", "no text in the log")),
      ),
      h("span.size", item.time ? clock(item.time) : item.tokens != null && count(item.tokens)),
    ),
    body,
  );
  await load();
  return row;
}

// A list of items that can grow at both ends, with as much shown and opened as the address says.
// `load(offset)` gives another page. The options: `key` tells it from the page's other lists, and
// `prefix` its rows from theirs; `opens(item)` says which rows start open; `first` is how many show;
// `q` is a text to mark.
export async function itemList(session, page, load, options = {}) {
  const { key = "items", first = page.items.length } = options;
  let [start, end, total] = [page.offset, page.offset, page.total];
  const list = h(".items");
  const rows = (items) => Promise.all(items.map((item) => itemRow(session, item, options)));

  // These load rows, and return a function that adds them.
  async function loadLater(wanted, items = []) {
    const from = end;
    let known = total;
    while (items.length < wanted) {
      const next = await load(from + items.length);
      [known, items] = [next.total, [...items, ...next.items]];
      if (!next.items.length || from + items.length >= known) break;
    }
    const made = await rows(items);
    return () => {
      if (from !== end) return;
      list.append(...made);
      [end, total] = [end + made.length, known];
      drawButtons();
    };
  }

  async function loadEarlier(wanted) {
    const [from, to] = [Math.max(0, start - wanted), start];
    const items = [];
    while (from + items.length < to) {
      const next = await load(from + items.length);
      if (!next.items.length) break;
      items.push(...next.items);
    }
    const made = await rows(items.slice(0, to - from));
    return () => {
      if (to !== start) return;
      list.prepend(...made);
      start = from;
      drawButtons();
    };
  }

  function drawButtons() {
    fill(earlier, `Show earlier (${whole(start)} to go)`).hidden = start === 0;
    fill(later, `Show more (${whole(total - end)} to go)`).hidden = end >= total;
  }

  function button(name, extend, shown) {
    async function onclick() {
      try {
        (await extend())();
        if (made.isConnected) memory.setShown(name, shown());
      } catch (error) {
        fill(made, error.message);
      }
    }
    const made = h("button.more", { type: "button", onclick, "data-key": `more-${name}` });
    return made;
  }

  const [below, above] = [() => end - page.offset, () => page.offset - start];
  const later = button(key, () => loadLater(1), below);
  const earlier = button(`${key}-earlier`, () => loadEarlier(EARLIER_ROWS), above);
  const wanted = Math.min(total - start, Math.max(first, memory.shown(key)));
  const adds = await Promise.all([
    loadLater(wanted, page.items.slice(0, wanted)),
    loadEarlier(memory.shown(`${key}-earlier`)),
  ]);
  for (const add of adds) add();
  return Object.assign(h("div", earlier, list, later), {
    // A list that is shown to its end takes the rows that were added there.
    async follow() {
      if (end < total) {
        const { total: known } = await load(end);
        return () => ((total = known), drawButtons());
      }
      const add = await loadLater(FOLLOWED_ROWS_MAX);
      return () => (add(), memory.setShown(key, below()));
    },
  });
}
