// Search, and within one session the story of the term: why it is, or is not, in the context.

import { address, get, linksOf } from "./api.js";
import { card, dotted, h, listOf, notice } from "./dom.js";
import { capital, plural, when } from "./format.js";
import { gapsAlert } from "./gaps.js";
import { sessionTop } from "./session.js";

const REDUCTIONS = ["compaction", "mask", "truncation", "pop", "push"];

function story(trace, links) {
  const turns = [...trace.history, ...trace.survived].sort((a, b) => a.seq - b.seq);
  const quoted = new Set(
    turns.filter((turn, i) => turn.change !== "left" && turn.holder !== turns[i - 1]?.holder),
  );
  const turnRow = (turn) => {
    const href = REDUCTIONS.includes(turn.cause)
      ? links.reduction(turn.seq)
      : links.event(turn.seq);
    return h(
      "li.hit",
      h(
        "p",
        h(`span.badge.${turn.change}`, turn.change),
        h("a", { href }, capital(turn.label)),
        h("span.end.muted", when(turn.time)),
      ),
      turn.excerpt && quoted.has(turn) && h("p.excerpt", turn.excerpt),
    );
  };
  const verdict = trace.in_context
    ? `It is in the context now${trace.gaps.length ? ", as far as the log shows" : ""}.`
    : `Not in the context: ${trace.reason}.`;
  return card(
    "Why",
    null,
    h(`p.verdict.${trace.in_context ? "entered" : "left"}`, verdict),
    gapsAlert(trace.gaps),
    listOf("ol", turns, turnRow, 20, "why"),
  );
}

function hitRow(hit, q, everywhere) {
  const links = linksOf(hit.session);
  const chars = [...hit.excerpt]; // the span counts code points
  const part = (from, to) => chars.slice(from, to).join("");
  const [from, to] = hit.span;
  const [kind, state] = hit.in_context
    ? ["kept", "in context"]
    : hit.main_thread
      ? ["lost", "gone"]
      : ["", "subagent"];
  return h(
    "li.hit",
    h(
      "p",
      h(`span.badge.${kind}`, state),
      h(
        "span",
        dotted(
          h(
            "a",
            { href: links.event(hit.seq) },
            `${hit.tool ?? capital(hit.origin)}, event ${hit.seq}`,
          ),
          everywhere && h("code", hit.session),
          everywhere && h("a", { href: links.why(q) }, "Why?"),
        ),
      ),
      h("span.end.muted.wide-only", when(hit.time)),
    ),
    h("p.excerpt", part(0, from), h("mark", part(from, to)), part(to)),
  );
}

export async function searchView({ session, q = "" }) {
  const [{ hits, more }, top, trace] = await Promise.all([
    get("search", { session, q }),
    session && sessionTop(session),
    session && get("why", { session, q }),
  ]);
  const wider = session && h("a", { href: address("search", { q }) }, "Search every session");
  const found = hits.length
    ? card(
        more ? `The first ${hits.length} messages` : plural(hits.length, "message"),
        wider,
        listOf("ul", hits, (hit) => hitRow(hit, q, !session)),
      )
    : notice(
        "No match",
        "The words are matched as written, in any case. The audit also finds what a summary has reworded.",
        wider,
      );
  const title = h(".heading", h(session ? "h2" : "h1", h("q", q)));
  const body =
    trace && hits.length ? h(".columns.halves", story(trace, linksOf(session)), found) : found;
  return { title: `Search for ${q}`, nodes: [top?.nodes, title, body] };
}
