// A session's audit, and one reduction with its two sides.

import { get, linksOf } from "./api.js";
import { card, h } from "./dom.js";
import { auditOverview, noteCard, reductionDetail } from "./findings.js";
import { capital, plural } from "./format.js";
import { itemList } from "./items.js";
import { sessionTop } from "./session.js";

export async function auditView({ session }) {
  const [top, audit] = await Promise.all([sessionTop(session, "audit"), get("audit", { session })]);
  return {
    title: `Audit of ${top.title}`,
    nodes: [top.nodes, auditOverview(audit, linksOf(session))],
  };
}

async function sideCard(session, seq, part) {
  const load = (offset) => get("side", { session, seq, part, offset });
  const page = await load(0);
  const opens = (item) => item.category === "summary" && item.change === "entered";
  const options = { key: part, prefix: `${part}-`, opens, first: 25 };
  return card(
    capital(part),
    plural(page.total, "message"),
    await itemList(session, page, load, options),
  );
}

export async function reductionView({ session, seq }) {
  const [top, reduction, ...sides] = await Promise.all([
    sessionTop(session, "audit"),
    get("reduction", { session, seq }),
    sideCard(session, seq, "before"),
    sideCard(session, seq, "after"),
  ]);
  return {
    title: `${capital(reduction.name)} of ${top.title}`,
    nodes: [
      top.nodes,
      reductionDetail(reduction, linksOf(session), noteCard(reduction.note)),
      h(".columns.halves", sides),
    ],
  };
}
