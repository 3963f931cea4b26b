// The tree of frames, and one frame with its log.

import { address, get, linksOf } from "./api.js";
import { card, dotted, fill, h, listOf, notice } from "./dom.js";
import { count, plural } from "./format.js";
import { itemList } from "./items.js";
import { sessionTop } from "./session.js";

const INDENT_MAX_LEVELS = 8;

const nameOf = (frame) => (frame.depth ? frame.title : "Main thread");

function frameNode(frame, links, tag, depth) {
  const files = [...new Set([...frame.changed_files, ...frame.artifacts])];
  const parts = {
    Brief: frame.brief !== frame.title && frame.brief,
    "Done when": frame.criteria,
    Summary: frame.summary,
    Results: frame.results,
    Decisions: frame.decisions.join("\n"),
    "Changed files": files.length > 0 && files.map((file) => h("code.chip", file)),
    Snapshots: frame.snapshots_missing && "Dropped, or on another machine: other files may have changed.",
  };
  return h(
    `${tag}.frame.${frame.status}`,
    { style: { "--depth": Math.min(depth, INDENT_MAX_LEVELS) }, "data-key": `frame-${frame.id}` },
    h(
      "h2",
      h("a", { href: links.frame(frame.id) }, nameOf(frame)),
      h(`span.badge.${frame.status}`, frame.status),
    ),
    h(
      "p.muted",
      dotted(
        depth > INDENT_MAX_LEVELS && `depth ${depth}`,
        frame.parallel ? "subagent" : frame.depth > 0 && `${frame.scope} scope`,
        frame.messages
          ? plural(frame.messages, "message")
          : frame.status !== "planned" && !frame.own_session && "no messages in the log",
        frame.calls > 0 &&
          `${plural(frame.calls, "call")} · peak ${count(frame.peak_prompt_tokens)}`,
        frame.calls > 0 &&
          frame.parallel &&
          h("a", { href: links.call(null, frame.thread) }, "Replay its calls"),
        frame.own_session &&
          h("a", { href: address("context", { session: frame.own_session }) }, "Open its session"),
      ),
    ),
    h(
      "dl",
      Object.entries(parts).map(([name, part]) => part && [h("dt", name), h("dd", part)]),
    ),
  );
}

export async function framesView({ session }) {
  const [top, { frames }] = await Promise.all([
    sessionTop(session, "frames"),
    get("tree", { session }),
  ]);
  const row = (frame) => frameNode(frame, linksOf(session), "li", frame.depth);
  return {
    title: `Frames of ${top.title}`,
    nodes: [
      top.nodes,
      h(".card", listOf("ul.tree", frames, row, 200, "frames")),
      frames.length === 1 &&
        notice(
          "All the work was done in one frame",
          "Subagents, and frames that an agent pushes, appear here as a tree.",
        ),
    ],
  };
}

export async function logView({ session, frame: name, seq, q }) {
  const [top, page] = await Promise.all([
    sessionTop(session, "frames"),
    get("log", { session, frame: name, around: seq }),
  ]);
  const loadFrame = async () => (await get("tree", { session, frame: page.frame })).frames[0];
  const load = (offset) => get("log", { session, frame: page.frame, offset });
  const opens = (item) => item.seq === Number(seq);
  const [frame, list] = await Promise.all([
    loadFrame(),
    itemList(session, page, load, { key: "log", opens, q }),
  ]);
  const describe = (frame) => frameNode(frame, linksOf(session), "div", 0);
  const about = h(".card", describe(frame));
  list.querySelector(`[data-seq="${Number(seq)}"]`)?.classList.add("target");
  return {
    title: seq ? `Event ${seq} of ${top.title}` : nameOf(frame),
    nodes: [top.nodes, about, card("Full log", "with all that has left the context", list)],
    async update() {
      const [summary, frame, addRows] = await Promise.all([top.load(), loadFrame(), list.follow()]);
      return () => {
        top.draw(summary);
        fill(about, describe(frame));
        addRows();
      };
    },
  };
}
