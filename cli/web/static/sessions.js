// The list of sessions.

import { address, get } from "./api.js";
import { dotted, fill, h, notice, tableOf } from "./dom.js";
import { count, money, percent, plural, projectOf, when, whole } from "./format.js";
import { liveBadge, titleOf } from "./heading.js";
import { remember } from "./place.js";

// Each column's key, heading and classes.
const COLUMNS = [
  ["title", "Session", ""],
  ["folder", "Project", "wide-only"],
  ["agent", "Agent", "wide-only"],
  ["ended", "Last active", "wide-only"],
  ["calls", "Calls", "number.wide-only"],
  ["peak_pressure", "Peak", "number"],
  ["compactions", "Compactions", "number.wide-only"],
  ["cost", "Cost", "number"],
];

function pressure(session) {
  const share = session.peak_pressure;
  if (share == null) {
    const tokens = session.peak_prompt_tokens;
    return h(
      "span.muted",
      { title: "The model's window is not known" },
      tokens ? count(tokens) : "–",
    );
  }
  const style = { "--share": percent(Math.min(1, share)) };
  return [
    h(`span.gauge.wide-only.${share >= 0.8 ? "high" : ""}`, { style }),
    h("span.share", percent(share)),
  ];
}

function row(session) {
  const { folder, agent, compactions } = session;
  const href = address("context", { session: session.id });
  const brief = dotted(
    projectOf(folder),
    agent,
    compactions > 0 && plural(compactions, "compaction"),
  );
  const cells = [
    [
      h("a.name", { href, title: titleOf(session) }, liveBadge(session), titleOf(session)),
      h("small.narrow-only", brief),
    ],
    h("span.clipped", { title: folder }, projectOf(folder) || "–"),
    agent,
    when(session.ended),
    whole(session.calls),
    pressure(session),
    compactions ? whole(compactions) : h("span.muted", "–"),
    money(session.cost, session.cost_at_least),
  ];
  return h(
    "tr",
    { "data-key": session.id },
    cells.map((cell, i) => h(`td.${COLUMNS[i][2]}.${i ? "" : "grows"}`, cell)),
  );
}

function chosen(sessions, filter, sort) {
  const words = filter.toLowerCase().split(/\s+/);
  const found = sessions.filter((session) => {
    const text = [session.title, session.id, session.folder, session.agent, session.model]
      .join(" ")
      .toLowerCase();
    return words.every((word) => text.includes(word));
  });
  const name = (session) => (sort === "folder" ? projectOf(session.folder) : session[sort]);
  return found.sort(
    isWords(sort)
      ? (a, b) => name(a).localeCompare(name(b))
      : (a, b) => (b[sort] ?? -1) - (a[sort] ?? -1),
  );
}

const isWords = (key) => ["title", "folder", "agent"].includes(key);

export async function sessionsView({ filter = "", sort = "ended" }) {
  const [holder, tally] = [h("div"), h("p.muted", { role: "status" })];
  let data;

  function change(newFilter, newSort) {
    [filter, sort] = [newFilter, newSort];
    remember({ filter, more: null, sort: sort === "ended" ? null : sort });
    draw();
  }

  function column([key, label, classes]) {
    const onclick = () => {
      change(filter, key);
      holder.querySelector("[aria-sort] button").focus();
    };
    const order = key === sort && (isWords(key) ? "ascending" : "descending");
    return h(
      `th.${classes}`,
      { scope: "col", "aria-sort": order },
      h("button", { type: "button", onclick }, label),
    );
  }

  function body(found) {
    if (found.length) return h(".card", tableOf(COLUMNS.map(column), found, row));
    if (data.sessions.length) {
      const inside = h(
        "a",
        { href: address("search", { q: filter }) },
        "Search inside the sessions",
      );
      return notice(
        "No session matches",
        "The filter looks at titles, ids, projects, agents and models.",
        inside,
      );
    }
    return notice("No sessions yet", [
      "Run ",
      h("code", "evs import"),
      " to find your agents' logs. They appear here as they arrive.",
    ]);
  }

  function draw() {
    const found = chosen(data.sessions, filter, sort);
    const all = plural(data.sessions.length, "session");
    const damaged = Object.entries(data.damaged).map(([id, why]) =>
      h("p.alert", `${id} cannot be read. ${why}`),
    );
    fill(tally, filter ? `${whole(found.length)} of ${all}` : all);
    fill(holder, damaged, body(found));
  }

  async function update() {
    const loaded = await get("sessions");
    return () => {
      data = loaded;
      draw();
    };
  }

  (await update())();
  const input = h("input", {
    type: "search",
    value: filter,
    placeholder: "Filter by title, project or agent",
    "aria-label": "Filter the sessions",
    oninput: () => change(input.value, sort),
  });
  return {
    title: "Sessions",
    nodes: [h(".heading", h("div", h("h1", "Sessions"), tally), input), holder],
    update,
  };
}
