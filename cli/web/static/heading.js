// A session's title and its main figures.

import { dotted, h } from "./dom.js";
import { count, money, percent, projectOf, when, whole } from "./format.js";

const LIVE_WITHIN_MS = 5 * 60_000;

export const titleOf = (session) => session.title || session.id;

export function liveBadge(session) {
  const recent = Math.abs(Date.now() - session.ended / 1000) < LIVE_WITHIN_MS;
  return (
    recent && h("span.badge.live", { title: "It had an event in the last five minutes" }, "live")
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
  return h(
    ".heading",
    h(
      "div",
      h("h1", { title: titleOf(session) }, titleOf(session)),
      h(
        "p.muted",
        badge,
        dotted(project, session.agent, session.model, when(session.started), h("code", session.id)),
      ),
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
