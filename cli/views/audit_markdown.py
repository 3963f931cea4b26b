"""An audit as Markdown, to paste into an issue. Logged text is always code, so it stays text."""

import re
from collections.abc import Callable, Iterator

from evs._secrets import mask_secrets
from evs.cli.output import format_time, one_line, sanitise
from evs.cli.views import audit_text as words
from evs.projections.audit.report import Audit, Fact, ReductionReport

_SHOWN = 10


def render_markdown(
    report: Audit, only: ReductionReport | None, *, everything: bool, mask: bool
) -> str:
    clean: Callable[[str], str] = mask_secrets if mask else str
    lines = [f"## Context audit of {_as_code(report.session)}", ""]
    lines.append(f"{_as_code(report.agent)}: {words.format_headline(report)}.")
    if only:
        lines += _render_reduction(only)
        named = words.name_reductions(report)
        lines += ["", *(_format_bullet(fact, f"**{fact.verdict}** ", named) for fact in only.facts)]
    elif report.reductions:
        lines += _render_overview(report, None if everything else _SHOWN)
    return clean("\n".join(lines))


def _render_overview(report: Audit, most: int | None) -> Iterator[str]:
    named = words.name_reductions(report)
    if not any(fact.standing for fact in report.missing):
        yield from ("", "No rule or open request was found missing.")
    sections = words.group_losses(report)
    if most is None:
        sections.append(
            ("Answered requests and remarks that went too", words.list_answered(report))
        )
    for kind, label in words.WORK_LABELS.items():
        facts = [fact for fact in report.missing if fact.kind == kind]
        sections.append((f"No longer mentioned: {label}", facts))
    for title, facts in sections:
        if facts:
            yield from ("", f"### {title} ({len(facts)})", "")
            yield from (_format_bullet(fact, "", named) for fact in facts[:most])
            if most and len(facts) > most:
                yield f"- … and {len(facts) - most} more"
    if report.rework.calls:
        yield from ("", "### What it cost", "", f"{words.format_rework(report.rework)}.", "")
        for repeat in report.rework.repeats[:most]:
            yield f"- {_as_code(repeat.text)}: {repeat.calls}×, about {repeat.tokens:,} tokens"
    for reduction in report.reductions:
        if most is None or reduction.kind == "compaction":
            yield from _render_reduction(reduction)
    if caveat := words.format_caveat(report):
        yield from ("", caveat)


def _render_reduction(reduction: ReductionReport) -> Iterator[str]:
    yield from ("", f"### {reduction.name.capitalize()}", "")
    yield f"- When: {format_time(reduction.time)}, event {reduction.seq}"
    yield f"- Trigger: {_as_code(reduction.trigger)}"
    yield f"- Tokens: {words.format_sizes(reduction)}".replace("~", "≈")
    yield f"- Replaced: {words.format_replaced(reduction)}".replace("~", "≈")
    if tally := words.format_tally(reduction):
        yield f"- Your words: {tally}"
    if reduction.opaque:
        yield "- Summary: encrypted, or not in the log"
    elif reduction.summary:
        fence = _make_fence(reduction.summary, 3)
        yield from ("", "<details><summary>Summary</summary>", "", f"{fence}text")
        yield from (sanitise(reduction.summary), fence, "", "</details>")


def _format_bullet(fact: Fact, prefix: str, named: dict[int | None, str]) -> str:
    line = f"- {prefix}{_as_code(fact.text)}"
    if fact.kind in ("rule", "request", "claim"):
        line += f": {words.format_fate(fact, named)}"
    shown = words.format_contrast(fact) or (fact.evidence if fact.verdict == "reworded" else None)
    return f"{line}\n  - {_as_code(shown)}" if shown else line


def _make_fence(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _as_code(text: str) -> str:
    fence = _make_fence(text, 1)
    padding = " " * ("`" in text)
    return f"{fence}{padding}{one_line(text)}{padding}{fence}"
