// The overview above the list of sessions: what `evs stats --by` prints.

import { address } from "./api.js";
import { dotted, h, tableOf } from "./dom.js";
import { count, money, percent, plural, whole } from "./format.js";

const GROUPS_SHOWN = matchMedia("(max-width: 860px)").matches ? 3 : 5;
const TOOL_NOTE =
  "A tool's cost is its results' share of each prompt that carried them, and its peak the most " +
  "that they took of one. Its compactions are those that removed some.";
const GUESS_NOTE = "* A guess: some of its checkouts have only their folder's name in common.";

function nameOf(group, by) {
  if (group.name == null) return h("span.muted", by === "project" ? "No folder" : "Not tagged");
  const href = group.key && address("sessions", { project: group.key, by: "tool" });
  const name = [group.name, group.by_name && " *"];
  return h(href ? "a.name" : "span.name", { href, title: group.name }, name);
}

export function overviewTable({ by, groups, cost: total }) {
  const isTool = by === "tool";
  if (!groups.length)
    return h("p.fine.padded", isTool ? "No prompt held a tool's result." : "There are no calls.");
  const estimate = (tokens) => (tokens ? `~${count(tokens)}` : "–");
  const costOf = ({ cost, cost_at_least: atLeast, cost_estimated: estimated }) =>
    money(cost, atLeast).replace("$", estimated && cost ? "~$" : "$");
  function shareOf({ cost }) {
    const share = total && cost != null ? cost / total : null;
    const style = { "--share": percent(share ?? 0) };
    return [h("span.gauge", { style }), h("span.share", percent(share))];
  }
  const peakOf = ({ peak_prompt_tokens: peak }) => (isTool || !peak ? estimate(peak) : count(peak));
  const columns = [
    ["Name", "grows", (group) => nameOf(group, by)],
    [isTool ? "Results" : "Sessions", "number.wide-only", (g) => whole(g.results ?? g.sessions)],
    ["Calls", "number.wide-only", (group) => whole(group.calls)],
    ["Peak", "number.wide-only", peakOf],
    ["Compactions", "number.wide-only", (g) => (g.compactions ? whole(g.compactions) : "–")],
    ["Read again", "number.wide-only", (group) => estimate(group.reread_tokens)],
    ["Share", "number.wide-only", shareOf],
    ["Cost", "number", costOf],
  ];
  const headings = columns.map(([label, classes]) => h(`th.${classes}`, { scope: "col" }, label));
  function row(group) {
    const rest = [
      !isTool && plural(group.sessions, "session"),
      `peak ${peakOf(group)}`,
      group.compactions > 0 && `${whole(group.compactions)} compacted`,
      group.reread_tokens > 0 && `${estimate(group.reread_tokens)} read again`,
    ];
    const cells = columns.map(([, classes, cell]) => h(`td.${classes}`, cell(group)));
    cells[0].append(h("small.narrow-only", dotted(...rest)));
    return h("tr", cells);
  }
  return [
    tableOf(headings, groups, row, GROUPS_SHOWN, "groups"),
    isTool && h("p.fine.padded", TOOL_NOTE),
    groups.some((group) => group.by_name) && h("p.fine.padded", GUESS_NOTE),
  ];
}
