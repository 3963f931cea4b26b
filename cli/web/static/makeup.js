// What filled the context: a prompt's parts and growth, the largest growths, and the tools.

import { swatch } from "./chart.js";
import { card, dotted, foldable, h, keyOf, listOf } from "./dom.js";
import { count, money, percent, plural, signed, whole } from "./format.js";

const TOOLS_SHOWN = 8;

function cause({ seq, label, quote, explained, cause_tokens: tokens }, links) {
  return [
    !explained && h("p.muted", "Most of it is not in the log."),
    seq &&
      h(
        "a.cause",
        { href: links.event(seq), title: "The largest of what entered" },
        h("p", h("span", label), h("span.end.muted", `~${count(tokens)}`)),
        quote && h("code", quote),
      ),
  ];
}

function growthRows({ growth, call }, links) {
  if (!growth) return null;
  const amount = signed(growth.tokens, growth.reported);
  return h(
    ".growth",
    h("p", h("b", amount), h("span.muted", ` since call ${whole(call - 1)}`)),
    cause(growth, links),
  );
}

export function makeUp(point, links) {
  const { prompt_tokens: tokens, window, sizes, miss } = point;
  const part = (size) =>
    h("i", {
      style: {
        width: `${(100 * size.tokens) / Math.max(tokens, window ?? 0)}%`,
        background: `var(--${size.category})`,
      },
    });
  const cached =
    point.cache_read_tokens > 0 && `${percent(point.cache_read_tokens / tokens)} cached`;
  return h(
    "section.card.make-up",
    h(
      ".padded",
      h(
        "p",
        h("b.large", !point.reported && "~", count(tokens)),
        h("span.muted", window ? ` of ${count(window)} tokens` : " tokens"),
        window && h("b.end", percent(tokens / window)),
      ),
      h(".meter", sizes.map(part)),
      sizes.map((size) =>
        h(
          "p.size-row",
          swatch(size.category),
          size.label,
          h("span.end.muted", `~${count(size.tokens)}`),
        ),
      ),
      growthRows(point, links),
      h(
        "p.fine",
        dotted(
          point.reported ? "Reported total" : "Estimated",
          cached,
          point.cost != null && money(point.cost, point.cost_at_least),
        ),
      ),
      miss && h("p.fine.missed", `Cache miss of ${count(miss.tokens)} tokens: ${miss.why}.`),
      point.fidelity && h("p.fine", point.fidelity),
    ),
  );
}

export function growthsCard({ growths, thread }, links) {
  const row = (growth, i) =>
    h(
      "li.growth",
      h(
        "p",
        h("i.rank", i + 1),
        h("b", signed(growth.tokens, growth.reported)),
        h("a.end", { href: links.call(growth.call, thread) }, `call ${whole(growth.call)}`),
      ),
      cause(growth, links),
    );
  return (
    growths.length > 0 &&
    card("What filled it", "the largest growths", h("ol.growths.padded", growths.map(row)))
  );
}

export function toolsCard({ groups }) {
  if (!groups.length) return null;
  const figures = ({ tokens, uses, cost }) => [
    h("span.muted", uses ? `${whole(uses)}×` : "unused"),
    h("span", tokens == null ? "not logged" : `~${count(tokens)}`),
    h("span.muted", cost == null ? "–" : `~${money(cost)}`),
  ];
  const row = (tool) =>
    h("li.tool", h("code", { title: tool.name }, tool.name.replace(/^mcp__.+?__/, "")), figures(tool));
  function group(each, i) {
    const others = groups.length > 1 ? "Other tools" : "Tools";
    const name = each.server == null ? others : `MCP ${each.server}`;
    const key = `tools-${keyOf(name)}`;
    const title = `${name}: ${plural(each.tools.length, "tool")}`;
    return foldable(
      ".fold",
      { key, usually: !i && groups.length === 1 },
      h("summary.tool", h("b", { title }, name), figures(each)),
      listOf("ul", each.tools, row, TOOLS_SHOWN, key),
    );
  }
  return card(
    "Tool definitions",
    plural(groups.flatMap((each) => each.tools).length, "tool"),
    groups.map(group),
    h("p.fine.padded", "Uses, tokens in each prompt, and cost over all calls of this thread."),
  );
}
