// The page of `evs audit --html`, drawn from the data that is embedded in it.

import { Chart } from "./chart.js";
import { card, fill, h } from "./dom.js";
import { auditOverview, reductionDetail } from "./findings.js";
import { heading } from "./heading.js";

function drawReport({ session, chart, audit, details, masked }) {
  const detailed = new Set(details.map((reduction) => reduction.seq));
  const links = { reduction: (seq) => (detailed.has(seq) ? `#event-${seq}` : null) };
  const summary = (text) =>
    text && card("The summary", null, h("pre.note", { tabindex: "0" }, text));
  const secrets = masked ? "Detected secrets are masked." : "Secrets are not masked.";
  fill(
    document.getElementById("view"),
    h("p.fine", `A context audit, made by evs. ${secrets}`),
    heading(session),
    chart.prompt_tokens.length > 0 &&
      card("The context at each call", "tokens", new Chart(chart, links).element),
    auditOverview(audit, links),
    details.map((reduction) => reductionDetail(reduction, links, summary(reduction.summary))),
  );
}

drawReport(JSON.parse(document.getElementById("data").textContent));
