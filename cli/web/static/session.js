// What every view of one session has at its top.

import { address, get } from "./api.js";
import { fill, h } from "./dom.js";
import { heading, liveBadge, titleOf } from "./heading.js";

const TABS = { context: "Context", frames: "Frames", audit: "Audit" };

export async function sessionTop(id, tab) {
  const holder = h("div");
  const tabs = Object.entries(TABS).map(([view, label]) => {
    const href = address(view, { session: id });
    return h("a", { href, "aria-current": view === tab && "page", "data-resumes": true }, label);
  });
  const top = {
    nodes: [holder, h("nav.tabs", { "aria-label": "Views of this session" }, tabs)],
    load: () => get("session", { session: id }),
    draw(session) {
      Object.assign(top, { session, title: titleOf(session) });
      fill(holder, heading(session, liveBadge(session)));
    },
  };
  top.draw(await top.load());
  return top;
}
