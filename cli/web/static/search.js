// Search, and within one session the story of the term: why it is, or is not, in the context.

import { address, get, linksOf } from "./api.js";
import { card, dotted, fill, h, listOf, memory, notice } from "./dom.js";
import { capital, plural, when, whole } from "./format.js";
import { gapsAlert } from "./gaps.js";
import { sessionTop } from "./session.js";

const REDUCTIONS = ["compaction", "mask", "truncation", "pop", "push"];

const hitAddress = (session, seq, q) => address("log", { session, seq, q });

function story(trace, links) {
  const turns = [...trace.history, ...trace.survived].sort((a, b) => a.seq - b.seq);
  const quoted = new Set(
    turns.filter((turn, i) => turn.change !== "left" && turn.holder !== turns[i - 1]?.holder),
  );
  const turnRow = (turn) => {
    const href = REDUCTIONS.includes(turn.cause)
      ? links.reduction(turn.seq)
      : hitAddress(trace.session, turn.seq, trace.term);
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
  const at = trace.call ? `at call ${whole(trace.call)}` : "now";
  const verdict = trace.in_context
    ? `It is in the context ${at}${trace.gaps.length ? ", as far as the log shows" : ""}.`
    : `Not in the context${trace.call ? ` ${at}` : ""}: ${trace.reason}.`;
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
  const kind = { "in context": "kept", gone: "lost" }[hit.state] ?? "";
  return h(
    "li.hit",
    h(
      "p",
      h(`span.badge.${kind}`, hit.state),
      h(
        "span",
        dotted(
          h(
            "a",
            { href: hitAddress(hit.session, hit.seq, q) },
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

// The hits come a page at a time, and as many at first as the address says were shown.
async function hitList(query, render) {
  const list = h("ul");
  const more = h("button.more", { type: "button", onclick, "data-key": "more-hits" });
  let total;
  async function extend(limit) {
    const offset = list.childElementCount;
    const page = await get("search", { ...query, offset, limit });
    if (offset === list.childElementCount) list.append(...page.hits.map(render));
    total = page.total;
    const rest = total == null ? "" : ` (${whole(total - list.childElementCount)} to go)`;
    fill(more, `Show more${rest}`).hidden = !page.more;
  }
  async function onclick() {
    try {
      await extend();
      if (more.isConnected) memory.setShown("hits", list.childElementCount);
    } catch (error) {
      fill(more, error.message);
    }
  }
  await extend(memory.shown("hits") || null);
  return { total, isEmpty: !list.childElementCount, nodes: [list, more] };
}

function scope({ session, q, thread, call }, links) {
  if (!session || !(call || thread)) return null;
  const subagent = thread ? " of the subagent" : "";
  const point = call ? `call ${whole(Number(call))}${subagent}` : "the subagent's last context";
  return h(
    "p.muted",
    dotted(
      ["As of ", h("a", { href: links.call(call, thread) }, point)],
      h("a", { href: links.why(q) }, thread ? "Answer for the main thread now" : "Answer for now"),
    ),
  );
}

export async function searchView({ session, q = "", thread, call }) {
  const query = session ? { session, q, thread, call } : { q };
  const links = linksOf(session);
  if (!q.trim()) {
    const where = session ? "this session's messages, also those that are gone" : "every session";
    const top = session && (await sessionTop(session));
    const help = notice("Search", `Type a word or a phrase in the box above to look in ${where}.`);
    return { title: "Search", nodes: [top?.nodes, help] };
  }
  const [hits, top, trace] = await Promise.all([
    hitList(query, (hit) => hitRow(hit, q, !session)),
    session && sessionTop(session),
    session && get("why", query),
  ]);
  const wider = session && h("a", { href: address("search", { q }) }, "Search every session");
  const found = hits.isEmpty
    ? notice(
        "No match",
        "The words are matched as written, in any case. The audit also finds what a summary has reworded.",
        wider,
      )
    : card(hits.total == null ? "Messages" : plural(hits.total, "message"), wider, hits.nodes);
  const title = h(".heading", h("div", h(session ? "h2" : "h1", h("q", q)), scope(query, links)));
  const body = trace && !hits.isEmpty ? h(".columns.halves", story(trace, links), found) : found;
  return { title: `Search for ${q}`, nodes: [top?.nodes, title, body] };
}
