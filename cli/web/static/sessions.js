// The list of sessions.

import { address, get } from "./api.js";
import { dotted, fill, h, notice, tableOf } from "./dom.js";
import { count, money, percent, plural, when, whole } from "./format.js";
import { liveBadge, titleOf } from "./heading.js";
import { overviewTable } from "./overview.js";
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

const projectOf = (session) => session.project?.name ?? "";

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
    projectOf(session),
    agent,
    compactions > 0 && plural(compactions, "compaction"),
  );
  const cells = [
    [
      h("a.name", { href, title: titleOf(session) }, liveBadge(session), titleOf(session)),
      h("small.narrow-only", brief),
    ],
    h("span.clipped", { title: folder }, projectOf(session) || "–"),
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

function chosen(sessions, { filter, project, sort }) {
  const words = filter.toLowerCase().split(/\s+/);
  const found = sessions.filter((session) => {
    if (project && session.project?.key !== project) return false;
    const { title, id, folder, agent, model } = session;
    const text = [title, id, folder, projectOf(session), agent, model].join(" ").toLowerCase();
    return words.every((word) => text.includes(word));
  });
  const name = (session) => (sort === "folder" ? projectOf(session) : session[sort]);
  return found.sort(
    isWords(sort)
      ? (a, b) => name(a).localeCompare(name(b))
      : (a, b) => (b[sort] ?? -1) - (a[sort] ?? -1),
  );
}

const isWords = (key) => ["title", "folder", "agent"].includes(key);

// A menu that is open must not be replaced, so its options change only when they differ.
function setOptions(select, options, value) {
  const made = options.map(([value, label]) => h("option", { value }, label));
  const isSame = (option, i) => option.isEqualNode(select.options[i]);
  if (made.length !== select.length || !made.every(isSame)) fill(select, made);
  if (select.value !== value) select.value = value;
}

function listProjects(sessions, chosenKey) {
  const names = new Map(sessions.flatMap(({ project: p }) => (p ? [[p.key, p.name]] : [])));
  if (chosenKey && !names.has(chosenKey)) names.set(chosenKey, "An unknown project");
  return [["", "All projects"], ...[...names].sort((a, b) => a[1].localeCompare(b[1]))];
}

function listGroupings(sessions, chosenOne) {
  const keys = [...new Set(sessions.flatMap((session) => Object.keys(session.tags)))].sort();
  const all = new Set(["project", "agent", "tool", ...keys.map((key) => `tag:${key}`), chosenOne]);
  return [...all].map((by) => [by, `By ${by.replace("tag:", "tag ")}`]);
}

const USUAL = { filter: "", project: "", sort: "ended", by: "project" };

export async function sessionsView(parameters) {
  const choice = Object.fromEntries(
    Object.entries(USUAL).map(([name, usual]) => [name, parameters[name] ?? usual]),
  );
  const [holder, groups, tally] = [h(".sessions"), h("div"), h("p.muted", { role: "status" })];
  const scope = h("span.muted");
  const menu = (name, label) =>
    h("select", { "aria-label": label, onchange: ({ target }) => change(name, target.value) });
  const [projects, groupings] = [menu("project", "Project"), menu("by", "Group the overview")];
  const overview = h(
    "section.card.overview",
    h("header", h("h2", "Overview ", scope), groupings),
    groups,
  );
  let [data, closed] = [null, false];

  async function change(name, value) {
    choice[name] = value;
    remember({ [name]: value === USUAL[name] ? null : value, more: null });
    drawList();
    if (name !== "project" && name !== "by") return;
    groups.setAttribute("aria-busy", "true");
    const drawOverview = await loadOverview().catch(
      (error) => () => fill(groups, h("p.fine.padded", error.message)),
    );
    if (!closed) drawOverview();
  }

  async function loadOverview() {
    const { by, project } = choice;
    const stats = await get("stats", { by, project: project || null });
    return () => {
      if (by !== choice.by || project !== choice.project) return;
      fill(scope, project ? "of this project" : "of all sessions");
      fill(groups, overviewTable(stats)).removeAttribute("aria-busy");
    };
  }

  function column([key, label, classes]) {
    const onclick = () => {
      change("sort", key);
      holder.querySelector("[aria-sort] button").focus();
    };
    const order = key === choice.sort && (isWords(key) ? "ascending" : "descending");
    return h(
      `th.${classes}`,
      { scope: "col", "aria-sort": order },
      h("button", { type: "button", onclick }, label),
    );
  }

  function body(found) {
    if (found.length) return h(".card", tableOf(COLUMNS.map(column), found, row, 100, "list"));
    if (data.sessions.length) {
      const inside = h(
        "a",
        { href: address("search", { q: choice.filter }) },
        "Search inside the sessions",
      );
      return notice(
        "No session matches",
        "The filter looks at titles, ids, projects, agents and models.",
        choice.filter && inside,
      );
    }
    return notice("No sessions yet", [
      "Run ",
      h("code", "evs import"),
      " to find your agents' logs. They appear here as they arrive.",
    ]);
  }

  function drawList() {
    const found = chosen(data.sessions, choice);
    const all = plural(data.sessions.length, "session");
    const damaged = Object.entries(data.damaged).map(([id, why]) =>
      h("p.alert", `${id} cannot be read. ${why}`),
    );
    fill(tally, choice.filter || choice.project ? `${whole(found.length)} of ${all}` : all);
    fill(holder, damaged, body(found));
    setOptions(projects, listProjects(data.sessions, choice.project), choice.project);
    setOptions(groupings, listGroupings(data.sessions, choice.by), choice.by);
    // It does not follow the typed filter, and would seem to.
    overview.hidden = Boolean(choice.filter) || !found.length;
  }

  async function update() {
    // In turn, since the second finds in the cache what the first has worked out.
    const [loaded, drawOverview] = [await get("sessions"), await loadOverview()];
    return () => {
      data = loaded;
      drawList();
      drawOverview();
    };
  }

  (await update())();
  const input = h("input", {
    type: "search",
    value: choice.filter,
    placeholder: "Filter by title, project or agent",
    "aria-label": "Filter the sessions",
    oninput: () => change("filter", input.value),
  });
  return {
    title: "Sessions",
    nodes: [
      h(".heading", h("div", h("h1", "Sessions"), tally), h(".filters", projects, input)),
      overview,
      holder,
    ],
    update,
    close: () => (closed = true),
  };
}
