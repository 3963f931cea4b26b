"""An audit as Markdown, to paste into an issue."""

from collections.abc import Iterator

from evs._text import shorten
from evs.cli.output import format_time
from evs.cli.views import audit_text as words
from evs.cli.views.markdown import format_block, format_code
from evs.projections.audit.report import STATEMENTS, Audit, Fact, ReductionReport

_SHOWN = 10
_MESSAGE_CHARS = 400


def render_markdown(report: Audit, only: ReductionReport | None, *, everything: bool) -> str:
    lines = [f"## Context audit of {format_code(report.session)}", ""]
    lines.append(f"{format_code(report.agent)}: {words.format_headline(report)}.")
    if report.gaps:
        lines += ["", f"### {words.GAPS_TITLE}", ""]
        lines += (f"- {format_code(gap.text)}" for gap in report.gaps)
    if only:
        lines += _render_reduction(only)
        named = words.name_reductions(report)
        for title, facts in words.group_facts(only).items():
            lines += _render_list(title, [_format_verdict(fact, named) for fact in facts])
    elif report.reductions or report.unseen_messages:
        lines += _render_overview(report, None if everything else _SHOWN)
    return "\n".join(lines)


def _render_overview(report: Audit, most: int | None) -> Iterator[str]:
    named = words.name_reductions(report)
    if unseen := len(report.unseen_messages):
        bullets, removals = [], words.format_removals(report)
        for message in words.pick_messages(report, most):
            quote = format_code(shorten(message.text, _MESSAGE_CHARS) if most else message.text)
            question = f"\n  - in reply to {format_code(message.question)}" * bool(message.question)
            bullets.append(f"- {quote}: {removals[message]}{question}")
        yield from _render_list(words.UNSEEN, bullets, unseen)
    yield from ("", words.format_visibility(report))
    if costs := words.list_costs(report):
        cost = _format_costs(costs)
        yield from ("", "### What it cost", "", f"{cost}.", "")
        shown = report.rework.repeats[:most]
        for repeat in shown:
            yield f"- {format_code(repeat.text)}: {repeat.calls}×, about {repeat.tokens:,} tokens"
        if rest := report.rework.repeats[len(shown) :]:
            yield f"- {words.format_other_repeats(rest)}".replace("~", "≈")
    for title, caution, facts in words.group_losses(report):
        bullets = [_format_bullet(fact, "", named) for fact in facts[:most]]
        yield from (*_render_list(title, bullets, len(facts)), "", caution)
    if judge := words.format_judge(report):
        yield from ("", judge)
    for label, texts in words.group_work(report, everything=most is None).items():
        bullets = [f"- {format_code(text)}" for text in texts[:most]]
        yield from _render_list(f"No longer mentioned: {label}", bullets, len(texts))
    for reduction in report.reductions:
        if most is None or reduction.kind == "compaction":
            yield from _render_reduction(reduction)
    if caveat := words.format_caveat(report):
        yield from ("", caveat)


def _format_costs(costs: list[str]) -> str:
    """Tildes would strike text through, and dollar signs would open a formula."""
    return "; ".join(costs).replace("~", "≈").replace("$", r"\$")


def _render_list(title: str, bullets: list[str], total: int | None = None) -> Iterator[str]:
    total = total or len(bullets)
    yield from ("", f"### {title} ({total})", "", *bullets)
    if total > len(bullets):
        yield f"- … and {total - len(bullets)} more"


def _render_reduction(reduction: ReductionReport) -> Iterator[str]:
    yield from ("", f"### {reduction.name.capitalize()}", "")
    yield f"- When: {format_time(reduction.time)}, event {reduction.seq}"
    yield f"- Trigger: {format_code(reduction.trigger)}"
    yield f"- Tokens: {words.format_sizes(reduction)}".replace("~", "≈")
    yield f"- Replaced: {words.format_replaced(reduction)}".replace("~", "≈")
    if costs := words.list_reduction_costs(reduction):
        yield f"- Cost: {_format_costs(costs)}"
    if reduction.opaque:
        yield "- Summary: encrypted, or not in the log"
    elif reduction.summary:
        yield from ("", "<details><summary>Summary</summary>", "")
        yield from (format_block(reduction.summary), "", "</details>")


def _format_verdict(fact: Fact, named: dict[int | None, str]) -> str:
    kind = f"({kind}) " if (kind := words.label_kind(fact)) else ""
    return _format_bullet(fact, "" if fact.kind == "claim" else f"**{fact.verdict}** {kind}", named)


def _format_bullet(fact: Fact, prefix: str, named: dict[int | None, str]) -> str:
    line = f"- {prefix}{format_code(fact.text)}"
    if fact.kind in STATEMENTS:
        line += f": {words.format_fate(fact, named)}"
    shown = words.format_contrast(fact) or (fact.evidence if fact.verdict == "reworded" else None)
    return f"{line}\n  - {format_code(shown)}" if shown else line
