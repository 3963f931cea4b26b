// The line above the chart that says whether the model still sees the user's messages. It is
// always there, at one height, so that a change of verdict does not move the page.

import { address, get, restAfter } from "./api.js";
import { fill, h } from "./dom.js";
import { whole } from "./format.js";
import { redraw } from "./redraw.js";

// An audit reads every message, so a longer session is audited only on request.
const AUDIT_UNASKED_MAX_EVENTS = 20_000;

function describeLosses({ messages, lost_rules: rules, matcher }) {
  const quotes = (rules.length ? rules : messages).slice(0, 3);
  return [
    h("b", `The model can no longer see ${whole(messages.length)} of your messages`),
    h(
      "span.quotes",
      rules.length > 0 && (matcher === "judge" ? "Judged a rule: " : "Possibly a rule: "),
      quotes.map(({ text }) => [h("q", text.slice(0, 200)), " "]),
    ),
  ];
}

export function lossBanner(session) {
  const element = h("p.alert.banner.calm", { role: "status" });
  let [running, stale, closed] = [false, false, false];

  function say(words, isLoss = false) {
    const href = address("audit", { session });
    const link = h("a", { href }, isLoss ? "See what was lost →" : "Open the audit →");
    const parts = [isLoss ? words : h("span.quotes.muted", { title: words }, words), link];
    if (h("p", parts).textContent === element.textContent) return;
    element.classList.toggle("calm", !isLoss);
    redraw(() => fill(element, parts), { scroll: false });
  }

  async function check() {
    stale = true;
    if (running) return;
    running = true;
    while (stale && !closed) {
      stale = false;
      const started = performance.now();
      await get("audit", { session }).then(
        (audit) =>
          audit.messages.length ? say(describeLosses(audit), true) : say(audit.visibility),
        (error) => say(error.message),
      );
      await new Promise((wake) => setTimeout(wake, restAfter(started)));
    }
    running = false;
  }

  function update({ events, reductions }) {
    if (!reductions) return say("The log shows no compaction, mask or truncation.");
    if (events > AUDIT_UNASKED_MAX_EVENTS) return say("A session this long is audited on request.");
    if (!element.hasChildNodes()) say("Checking which of your messages the model still sees…");
    check();
  }

  // The verdict is about now, which it says while an earlier call is on show.
  const showCall = (call) => element.classList.toggle("of-now", call != null);

  return { element, update, showCall, close: () => (closed = true) };
}
