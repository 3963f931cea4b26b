// One session: the chart, and what the model saw at the chosen call.

import { address, get, linksOf, remember } from "./api.js";
import { Chart, swatch } from "./chart.js";
import { card, dotted, fill, h, notice } from "./dom.js";
import { capital, clock, count, money, percent, plural, when, whole } from "./format.js";
import { gapsAlert } from "./gaps.js";
import { itemList } from "./items.js";
import { sessionTop } from "./session.js";

// An audit reads every message, so a longer session is audited only on request.
const AUDIT_UNASKED_MAX_EVENTS = 20_000;
const LEFT_SHOWN = 4;
const SETTLE_MS = 150;

function lossAlert(session, audit) {
  const { messages, lost_rules: rules } = audit;
  if (!messages.length) return null;
  const quotes = (rules.length ? rules : messages).slice(0, 3);
  return h(
    "p.alert",
    h("b", `The model can no longer see ${whole(messages.length)} of your messages`),
    h(
      "span.quotes",
      rules.length > 0 && (audit.matcher === "judge" ? "Judged a rule: " : "Possibly a rule: "),
      quotes.map(({ text }) => [h("q", text.slice(0, 200)), " "]),
    ),
    h("a", { href: address("audit", { session }) }, "See what was lost →"),
  );
}

function makeUp(point) {
  const { prompt_tokens: tokens, window, sizes, miss } = point;
  const sum = sizes.reduce((total, size) => total + size.tokens, 0) || 1;
  const scale = window ? Math.min(1, tokens / window) : 1;
  const part = (size) =>
    h("i", {
      style: {
        width: `${(100 * scale * size.tokens) / sum}%`,
        background: `var(--${size.category})`,
      },
    });
  const cached =
    point.cache_read_tokens > 0 && `${percent(point.cache_read_tokens / tokens)} cached`;
  return h(
    "section.card.make-up",
    h(
      ".padded",
      h(
        "p",
        h("b.large", count(tokens)),
        h("span.muted", window ? ` of ${count(window)} tokens` : " tokens"),
        window && h("b.end", percent(tokens / window)),
      ),
      h(".meter", sizes.map(part)),
      sizes.map((size) =>
        h(
          "p.size-row",
          swatch(size.category),
          size.label,
          h("span.end.muted", `~${count(size.tokens)}`),
        ),
      ),
      h(
        "p.fine",
        dotted(
          point.reported ? "Reported total" : "Estimated",
          cached,
          point.cost != null && money(point.cost, point.cost_at_least),
        ),
      ),
      miss && h("p.fine.missed", `Cache miss of ${count(miss.tokens)} tokens: ${miss.why}.`),
      point.fidelity && h("p.fine", point.fidelity),
    ),
  );
}

function seen(session, thread, point, reductions, open) {
  const { call, context, left } = point;
  const links = linksOf(session);
  const list = (part, first) =>
    itemList(
      session,
      point[part],
      (offset) => get("items", { session, thread, call, part, offset }),
      { open, first },
    );
  const changes = (page, verb) =>
    `${plural(page.changed, "item")} ${verb}, ~${count(page.changed_tokens)} tokens`;
  const causes = reductions
    .slice(0, 3)
    .map((r) => h("a", { href: links.reduction(r.seq) }, `${r.kind} ${r.number}`));
  const stack = point.stack.map((frame, i) => [
    i ? " › " : "in ",
    h("a", { href: links.frame(frame.id) }, frame.title),
  ]);
  return card(
    call ? `What the model saw at call ${whole(call)}` : "What the model would see now",
    dotted(stack.length > 0 && stack, plural(context.total, "item"), "newest first"),
    gapsAlert(point.gaps),
    context.total ? null : notice("The context is empty"),
    left.total > 0 && [
      h("h3.band.left", dotted(changes(left, "left"), ...causes)),
      list("left", LEFT_SHOWN),
    ],
    context.changed > 0 && h("h3.band.entered", changes(context, "entered")),
    list("context"),
  );
}

function standing(session, { summary, pins }) {
  const rolling = summary?.kind === "rolling";
  return [
    summary &&
      card(
        rolling ? "Rolling summary" : "Latest summary",
        h(
          "a",
          { href: linksOf(session).event(summary.seq) },
          clock(summary.time) || `event ${summary.seq}`,
        ),
        h("p.prose.summary", { tabindex: "0" }, summary.text),
      ),
    pins.length > 0 &&
      card(
        "Pins",
        null,
        pins.map((pin) => h("p.prose", pin)),
      ),
  ];
}

export async function contextView({ session, thread, call: wanted }) {
  const links = linksOf(session);
  let [top, data, shown] = await Promise.all([
    sessionTop(session, "context"),
    get("chart", { session, thread }),
    get("call", { session, thread, call: wanted }),
  ]);
  let { call } = shown;
  let [loading, stale, closed, audited] = [false, false, false, 0];
  const [alert, position, items, sizes, aside] = ["div", "h2", "div", "div", "div"].map((tag) =>
    h(tag),
  );
  const open = new Map();
  let settling;
  const chart = new Chart(data, links, go);

  function show(point) {
    const at = (point.call ?? chart.calls + 1) - 0.5;
    const focused = items.querySelector(".item:not(.left):focus-within")?.dataset.seq;
    fill(
      items,
      seen(
        session,
        thread,
        point,
        data.reductions.filter((r) => r.at === at),
        open,
      ),
    );
    items.querySelector(`[data-seq="${focused}"] summary`)?.focus({ preventScroll: true });
    fill(sizes, makeUp(point));
    shown = point;
    drawPosition(point);
  }

  function drawPosition(point) {
    fill(
      position,
      point.call ? `Call ${whole(point.call)}` : "Now",
      h(
        "span.muted",
        point.call
          ? dotted(` of ${whole(chart.calls)}`, when(point.time))
          : `, after ${plural(chart.calls, "call")}`,
      ),
    );
  }

  // One request is under way at a time, and the next is for wherever the playhead is by then.
  async function load() {
    stale = true;
    if (loading) return;
    loading = true;
    while (stale && !closed) {
      stale = false;
      await get("call", { session, thread, call }).then(show, (error) =>
        fill(items, h("p.alert", error.message)),
      );
    }
    loading = false;
  }

  function go(number) {
    call = number > chart.calls ? null : Math.max(1, number);
    if (!chart.calls) call = null;
    chart.select(call);
    load();
    // Browsers limit how often the address may change.
    clearTimeout(settling);
    settling = setTimeout(() => remember("context", { session, thread, call }), SETTLE_MS);
  }

  function drawRest() {
    chartCard.hidden = !chart.calls;
    fill(aside, data.thread === "root" && standing(session, top.session.status));
    const { events, reductions } = top.session;
    if (reductions !== audited && events <= AUDIT_UNASKED_MAX_EVENTS && data.thread === "root") {
      audited = reductions;
      get("audit", { session }).then(
        (audit) => fill(alert, lossAlert(session, audit)),
        (error) => fill(alert, h("p.alert", error.message)),
      );
    }
  }

  const step = (by) => go((call ?? chart.calls + 1) + by);
  const compactions = () =>
    data.reductions.filter((r) => r.kind === "compaction").map((r) => r.at + 0.5);
  const keys = {
    ArrowLeft: (event) => step(event?.shiftKey ? -10 : -1),
    ArrowRight: (event) => step(event?.shiftKey ? 10 : 1),
    Home: () => go(1),
    End: () => go(Infinity),
    "[": () => go(compactions().findLast((at) => at < (call ?? Infinity)) ?? 1),
    "]": () => go(compactions().find((at) => at > (call ?? Infinity)) ?? Infinity),
    "+": () => chart.zoom(0.5),
    "=": () => chart.zoom(0.5),
    "-": () => chart.zoom(2),
  };
  const button = (key, label, name) =>
    h(
      "button",
      {
        type: "button",
        title: capital(name),
        "aria-label": capital(name),
        onclick: () => keys[key](),
      },
      label,
    );
  const chartCard = h(
    "section.card",
    h(
      "header",
      position,
      h(
        ".controls",
        h("span.muted.wide-only", "Drag, or press ", h("kbd", "←"), " ", h("kbd", "→")),
        h(".group", button("-", "−", "zoom out"), button("+", "+", "zoom in")),
        h(
          ".group",
          button("ArrowLeft", "‹", "previous call"),
          button("ArrowRight", "›", "next call"),
          button("End", "Now", "now"),
        ),
      ),
    ),
    chart.element,
  );
  if (data.thread !== "root") {
    fill(
      alert,
      h(
        "p.alert.calm",
        h("b", "Subagent"),
        h("span.quotes", data.spans[0].title),
        h("a", { href: links.call() }, "Back to the main thread →"),
      ),
    );
  }
  chart.select(call);
  show(shown);
  drawRest();
  return {
    title: top.title,
    nodes: [top.nodes, alert, chartCard, h(".columns", items, h("aside", sizes, aside))],
    async update() {
      [data] = await Promise.all([get("chart", { session, thread }), top.update()]);
      if (closed) return;
      chart.setData(data);
      drawRest();
      if (call == null) await load();
      else drawPosition(shown);
    },
    onKey: (event) =>
      Object.hasOwn(keys, event.key) &&
      !event.target.matches("pre, .summary") &&
      (keys[event.key](event), true),
    close() {
      closed = true;
      clearTimeout(settling);
      chart.close();
    },
  };
}
