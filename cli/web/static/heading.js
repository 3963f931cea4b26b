// A session's title and its main figures.

import { dotted, h } from "./dom.js";
import { count, money, percent, plural, projectOf, when, whole } from "./format.js";

const LIVE_WITHIN_MS = 5 * 60_000;

export const titleOf = (session) => session.title || session.id;

export function liveBadge(session) {
  const recent = Math.abs(Date.now() - session.ended / 1000) < LIVE_WITHIN_MS;
  const title = "It had an event in the last five minutes";
  const until = session.ended / 1000 + LIVE_WITHIN_MS;
  return recent && h("span.badge.live", { title, "data-until": until }, "live");
}

// A fork's log repeats its parent's calls. The chart draws them, and the figures leave them out.
function repeats({ shared_calls: calls, shared_cost: cost, shared_compactions: compactions }) {
  const worth = cost == null ? "" : ` (${money(cost)})`;
  return (
    calls > 0 &&
    h(
      "p.muted.repeats",
      `Not in these figures: ${plural(calls, "call")}${worth}`,
      compactions > 0 && ` and ${plural(compactions, "compaction")}`,
      " that it repeats from another session, which counts them.",
    )
  );
}

export function heading(session, badge) {
  const figure = (label, value, title) => h("div", { title }, h("dt", label), h("dd", value));
  const peak =
    session.peak_pressure == null
      ? count(session.peak_prompt_tokens || null)
      : percent(session.peak_pressure);
  const project =
    projectOf(session.folder) && h("span", { title: session.folder }, projectOf(session.folder));
  const zoned = { year: "numeric", month: "short", day: "numeric", hour: "2-digit", minute: "2-digit" };
  const started = when(session.started, { ...zoned, timeZoneName: "short" }) || "undated";
  return h(
    ".heading",
    h(
      "div",
      h("h1", { title: titleOf(session) }, titleOf(session)),
      h(
        "p.muted",
        badge,
        dotted(project, session.agent, session.model, started, h("code", session.id)),
      ),
      repeats(session),
    ),
    h(
      "dl.figures",
      figure("calls in all", whole(session.calls), "Those of subagents and summarisers included"),
      figure("peak", peak, "The largest prompt, as a share of the window where that is known"),
      figure(session.compactions === 1 ? "compaction" : "compactions", whole(session.compactions)),
      figure("cost", money(session.cost, session.cost_at_least)),
    ),
  );
}
