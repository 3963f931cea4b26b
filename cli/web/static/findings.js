// An audit and its reductions, for the viewer and the report alike.

import { card, dotted, fill, foldable, h, keyOf, linked, listOf, memory } from "./dom.js";
import { notice, safe, tableOf } from "./dom.js";
import { capital, count, when } from "./format.js";
import { gapsAlert } from "./gaps.js";

const UNSEEN = "Your messages that the model can no longer see";
const MESSAGE_FOLD_CHARS = 400;

function messageRow({ text, question, fate, seq, time }, links) {
  const key = `message-${seq ?? text.length}`;
  const isFolded = text.length > MESSAGE_FOLD_CHARS && !memory.isOpen(key, false);
  const quote = h("blockquote", isFolded ? `${text.slice(0, MESSAGE_FOLD_CHARS)}…` : text);
  function onclick({ target }) {
    fill(quote, text);
    target.remove();
    memory.setOpen(key, true, false);
  }
  return h(
    "li.loss.said",
    question && h("p.muted.asked", `In reply to: ${question}`),
    quote,
    h(
      "p.muted",
      dotted(when(time), capital(fate), seq && links.event && h("a", { href: links.event(seq) }, "Open")),
    ),
    isFolded && h("button", { type: "button", onclick }, "Show all of it"),
  );
}

function messagesCard(title, messages, footnote, links) {
  return card(
    title,
    String(messages.length),
    listOf("ul", messages, (message) => messageRow(message, links), 5, "messages"),
    footnote && h("p.fine.padded", footnote),
  );
}

function lossRow(fact, links) {
  return h(
    "li.loss.guess",
    h("blockquote", fact.text),
    fact.contrast && h("p.prose", capital(fact.contrast)),
    h(
      "p.muted",
      dotted(
        fact.seq !== fact.lost_at && when(fact.time),
        capital(fact.fate),
        links.event && h("a", { href: links.event(fact.seq) }, "Open the message"),
        links.why && h("a", { href: links.why(fact.text) }, "Why?"),
      ),
    ),
  );
}

function lossCard({ title, caution, facts }, links) {
  return card(
    title,
    String(facts.length),
    listOf("ul", facts, (fact) => lossRow(fact, links), 10, keyOf(title)),
    h("p.fine.padded", caution),
  );
}

export function noteCard(note) {
  if (!note) return null;
  const text = h("pre.note", { tabindex: "0" }, note);
  async function onclick() {
    try {
      await navigator.clipboard.writeText(safe(note));
      fill(copy, "Copied");
    } catch {
      getSelection().selectAllChildren(text);
      fill(copy, "Selected: now copy it");
    }
  }
  const attributes = { type: "button", "aria-live": "polite", "data-key": "copy", onclick };
  const copy = h("button.primary", attributes, "Copy");
  return card(
    "Reminder note",
    copy,
    h("p.fine.padded", "Paste it to the agent to give back what its context lacks now."),
    text,
  );
}

function workCard(title, groups, links) {
  const factRow = (fact) => h("li", linked(fact.seq && links.event?.(fact.seq), h("code", fact.text)));
  const group = ({ label, facts }) =>
    foldable(
      ".fold",
      { key: keyOf(label) },
      h("summary", capital(label), h("span.end.muted", facts.length)),
      listOf("ul", facts, factRow, 30, keyOf(label)),
    );
  return groups.length > 0 && card(title, null, groups.map(group));
}

function reductionsCard({ reductions, headline }, links) {
  const headings = [
    h("th", "Reduction"),
    h("th.wide-only", "Trigger"),
    h("th.wide-only", "When"),
    h("th", "Tokens"),
    h("th", "Your messages gone"),
  ];
  const line = (reduction) =>
    h(
      "tr",
      h("td", linked(links.reduction?.(reduction.seq), capital(reduction.name))),
      h("td.wide-only", reduction.trigger),
      h("td.wide-only", when(reduction.time)),
      h("td.wraps", reduction.sizes),
      h("td", reduction.unseen || "–"),
    );
  const compactionsFirst = reductions.toSorted(
    (a, b) => (b.kind === "compaction") - (a.kind === "compaction"),
  );
  return card("Reductions", headline, tableOf(headings, compactionsFirst, line, 15, "reductions"));
}

export function auditOverview(audit, links) {
  if (!audit.reductions.length && !audit.messages.length) {
    if (audit.gaps.length) return gapsAlert(audit.gaps);
    return notice(
      "Nothing has been taken out of this context",
      "There was no compaction, mask, truncation or frame to audit.",
    );
  }
  const repeatRow = (repeat) =>
    h(
      "li.repeat",
      linked(links.event?.(repeat.seq), h("code", repeat.text)),
      h("span.end.muted", `${repeat.calls}× · ~${count(repeat.tokens)}`),
    );
  return h(
    ".columns.even",
    h(
      "div",
      gapsAlert(audit.gaps),
      audit.messages.length
        ? messagesCard(UNSEEN, audit.messages, audit.visibility, links)
        : h("p.alert.calm", audit.visibility),
      audit.cost && card("What it cost", audit.cost, listOf("ul", audit.repeats, repeatRow, 4, "repeats")),
      audit.sections.map((section) => lossCard(section, links)),
      reductionsCard(audit, links),
      h("p.fine", dotted(audit.judge, audit.caveat)),
    ),
    h("aside", noteCard(audit.note), workCard("No longer mentioned", audit.work, links)),
  );
}

function statementRow(fact, links) {
  const source = (seq, text) => linked(seq && links.event?.(seq), text);
  const absent = {
    lost: "No match was found.",
    unknown: "An encrypted summary may hold it.",
  };
  const found = fact.evidence && fact.verdict !== "lost";
  const sides = [
    source(fact.seq, fact.text),
    found ? source(fact.evidence_seq, fact.evidence) : h("i.muted", fact.contrast ? capital(fact.contrast) : absent[fact.verdict]),
  ];
  return h(
    "li.pair",
    h("div", h("small", fact.label), sides[0]),
    h("div", h(`span.badge.${fact.verdict}`, fact.verdict), sides[1]),
  );
}

// `aside` goes next to what was lost.
export function reductionDetail(reduction, links, aside) {
  const { statements, messages, caution, call, main_thread: main } = reduction;
  const rules = statements.filter((fact) => fact.verdict === "lost" && fact.kind === "rule");
  const changed = statements.filter((fact) => fact.verdict !== "kept");
  const next = call && main && linked(links.call?.(call), `before call ${call}`);
  return [
    h(
      ".heading.reduction",
      { id: `event-${reduction.seq}` },
      h(
        "div",
        h("h2", capital(reduction.name)),
        h(
          "p.muted",
          dotted(
            reduction.trigger,
            when(reduction.time),
            next,
            `replaced ${reduction.replaced}`,
            reduction.cost,
          ),
        ),
      ),
      h("b.large", reduction.sizes),
    ),
    h(
      ".columns.even",
      h(
        "div",
        gapsAlert(reduction.gaps),
        messages.length > 0 &&
          messagesCard("Your messages that went with it", messages, "", links),
        reduction.opaque &&
          h("p.alert.calm", "Its summary is encrypted, so what it kept is not known."),
        rules.length > 0 && lossCard({ title: "Possibly a rule", caution, facts: rules }, links),
        statements.length > 0 &&
          card(
            "Your sentences, matched by their words",
            reduction.tally,
            listOf(
              "ul",
              statements,
              (fact) => statementRow(fact, links),
              Math.min(12, Math.max(4, changed.length)),
              "sentences",
            ),
          ),
      ),
      h("aside", aside, workCard("Also dropped", reduction.work, links)),
    ),
  ];
}
