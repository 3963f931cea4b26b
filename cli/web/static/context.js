// One session: the chart, and what the model saw at the chosen call.

import { get, linksOf } from "./api.js";
import { Chart } from "./chart.js";
import { card, dotted, fill, h, memory, notice } from "./dom.js";
import { capital, clock, count, plural, when, whole } from "./format.js";
import { gapsAlert } from "./gaps.js";
import { itemList } from "./items.js";
import { lossBanner } from "./losses.js";
import { growthsCard, makeUp, toolsCard } from "./makeup.js";
import { remember } from "./place.js";
import { redraw } from "./redraw.js";
import { sessionTop } from "./session.js";

const LEFT_SHOWN = 4;
const READ_ROWS = ".item:is([open], :focus-within)";

async function seen(session, thread, point, reductions) {
  const { call, context, left } = point;
  const links = linksOf(session);
  const list = (part, first) =>
    itemList(
      session,
      point[part],
      (offset) => get("items", { session, thread, call, part, offset }),
      { key: part, first },
    );
  const [leftList, contextList] = await Promise.all([list("left", LEFT_SHOWN), list("context")]);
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
      leftList,
    ],
    context.changed > 0 && h("h3.band.entered", changes(context, "entered")),
    contextList,
  );
}

function standing(session, { call, summary, pins }) {
  const rolling = summary?.kind === "rolling";
  return [
    summary &&
      card(
        `${rolling ? "Rolling" : "Latest"} summary${call ? ` at call ${whole(call)}` : ""}`,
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

function subagentBanner({ spans }, links) {
  const back = h("a", { href: links.call(), "data-resumes": true }, "Back to the main thread →");
  const title = h("span.quotes", spans[0].title);
  return { element: h("p.alert.banner.calm", h("b", "Subagent"), title, back) };
}

export async function contextView({ session, thread, call: wanted, zoom = "" }) {
  const links = linksOf(session);
  let [top, data, shown] = await Promise.all([
    sessionTop(session, "context"),
    get("chart", { session, thread }),
    get("call", { session, thread, call: wanted }),
  ]);
  let tools = {};
  const firstCard = await cardOf(shown, data);
  let { call } = shown;
  let [loading, stale, closed, moves] = [false, false, false, 0];
  const position = h("h2");
  const [items, sizes, largest, aside] = [h("div"), h("div"), h("div"), h("div")];
  const chart = new Chart(data, links, go, (range) => remember({ zoom: range?.join("-") }));
  const banner = data.thread === "root" ? lossBanner(session) : subagentBanner(data, links);

  async function cardOf(point, { reductions, prompt_tokens: prompts }) {
    const at = (point.call ?? prompts.length + 1) - 0.5;
    const causes = reductions.filter((reduction) => reduction.at === at);
    const [context, definitions] = await Promise.all([
      seen(session, thread, point, causes),
      loadTools(point.epoch, prompts.length),
    ]);
    return { context, definitions };
  }

  // They change only with the system text, and their cost with each new call.
  async function loadTools(epoch, calls) {
    if (!epoch) return null;
    const key = `${epoch}.${calls}`;
    if (tools.key !== key) tools = { key, found: await get("tools", { session, thread, epoch }) };
    return tools.found;
  }

  function show(point, { context, definitions }) {
    fill(items, context);
    fill(sizes, makeUp(point, links));
    fill(aside, standing(session, point), definitions && toolsCard(definitions));
    banner.showCall?.(point.call);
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
      try {
        const point = await get("call", { session, thread, call });
        const card = await cardOf(point, data);
        if (!closed) redraw(() => show(point, card), { scroll: false });
      } catch (error) {
        // The playhead returns to the call that the page shows. The pulse reports a lost server.
        if (stale || closed) continue;
        choose(shown.call);
        if (error.cause) fill(items, h("p.alert", error.message), items.querySelector(".card"));
      }
    }
    loading = false;
  }

  function choose(number) {
    call = number;
    moves += 1;
    remember({ call, more: null });
    chart.select(call);
  }

  function go(number) {
    if (closed) return;
    choose(number > chart.calls || !chart.calls ? null : Math.max(1, number));
    load();
  }

  function drawRest() {
    chartCard.hidden = !chart.calls;
    fill(largest, growthsCard(data, links));
    banner.update?.(top.session);
  }

  async function update() {
    const before = moves;
    const [summary, columns, point] = await Promise.all([
      top.load(),
      get("chart", { session, thread }),
      get("call", { session, thread, call }),
    ]);
    // New rows come first, and must not push those that are being read off the list's end.
    const added = point.context.total - shown.context.total;
    const isRead = items.getBoundingClientRect().top < 0 || items.querySelector(READ_ROWS);
    if (added > 0 && isRead && moves === before && !closed) {
      const rows = [...items.querySelectorAll(".item:not(.left)")];
      const last = rows.findLastIndex(
        (row) => row.matches(READ_ROWS) || row.getBoundingClientRect().top < innerHeight,
      );
      const needed = last + 1 + added;
      if (needed > Math.max(point.context.items.length, memory.shown("context")))
        memory.setShown("context", needed);
    }
    const isSame = JSON.stringify(point) === JSON.stringify(shown);
    const card = !isSame && (await cardOf(point, columns));
    return () => {
      top.draw(summary);
      chart.setData((data = columns));
      drawRest();
      if (moves !== before) load();
      else if (card) show(point, card);
      drawPosition(shown);
    };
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
  chart.select(call);
  chart.showCalls(...zoom.split("-").map((number) => parseInt(number)));
  show(shown, firstCard);
  drawRest();
  return {
    title: top.title,
    nodes: [top.nodes, banner.element, chartCard, h(".columns", items, h("aside", sizes, largest, aside))],
    attached: () => chart.draw(),
    update,
    onKey: (event) =>
      Object.hasOwn(keys, event.key) &&
      !event.target.matches("pre, .summary") &&
      (keys[event.key](event), true),
    close() {
      closed = true;
      banner.close?.();
      chart.close();
    },
  };
}
