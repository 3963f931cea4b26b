"""An audit on a terminal: the facts first, then the guesses, and the rest folded."""

import re
import textwrap
from collections.abc import Iterator

import click

from evs.cli.output import abbreviate, bold, dim, format_time, get_width, one_line, plural, sanitise
from evs.cli.views import audit_text as words
from evs.cli.views.gaps import render_gaps
from evs.projections.audit.report import Audit, ReductionReport

_MESSAGES_SHOWN = 5
_STATEMENTS_SHOWN = 5
_REPEATS_SHOWN = 3
_SHORT_ANSWER_CHARS = 40
_REDUCTIONS_SHOWN = 5
_NOTABLE_TOKENS = 1_000
_LINES_OF_A_KIND = 2
_LONG_PATH = re.compile(r"(?<!\S)\S{40,400}/")
_COLOURS = {"kept": "green", "reworded": "cyan", "lost": "red"}


def render_overview(report: Audit, everything: bool = False) -> Iterator[str]:
    yield " · ".join(
        [bold(one_line(report.session)), one_line(report.agent), words.format_headline(report)]
    )
    yield from render_gaps(report.gaps, words.GAPS_TITLE)
    if not (report.reductions or report.unseen_messages):
        return
    yield from _render_messages(report, everything)
    yield from _render_cost(report, everything)
    yield from _render_statements(report, everything)
    yield from _render_work(report, everything)
    yield from _render_reductions(report, everything)
    yield ""
    if caveat := words.format_caveat(report):
        yield from _render_aside(caveat)
    hints = ["`evs remind` gives it back"] if report.unseen_messages or report.programs else []
    if any(reduction.kind == "compaction" for reduction in report.reductions):
        hints.append("`--compaction N` shows the evidence")
    else:
        hints.append("`--at EVENT` opens a reduction")
    yield dim(" · ".join(hints if everything else [*hints, "`--all` lists everything"]))


def render_detail(report: Audit, reduction: ReductionReport) -> Iterator[str]:
    """One reduction with each verdict and its evidence, and the whole summary."""
    yield from _render_reduction(reduction)
    yield from render_gaps(report.gaps, words.GAPS_TITLE)
    named = words.name_reductions(report)
    for title, facts in words.group_facts(reduction).items():
        yield from ("", bold(f"{title} ({len(facts)})"))
        for fact in facts:
            label = "no match" if fact.kind == "claim" else fact.verdict
            verdict = click.style(f"{label:<8}", fg=_COLOURS.get(fact.verdict, "yellow"))
            kind = f" ({kind})" if (kind := words.label_kind(fact)) else ""
            text = one_line(fact.text, get_width() - 18 - len(kind))
            yield f"  {verdict} {dim(f'{fact.seq:>5}')}  {text}{dim(kind)}"
            if fact.lost_at not in (None, reduction.seq):
                yield dim(f"{'':18}since {named[fact.lost_at]}")
            elif fact.evidence and fact.verdict != "kept":
                shown = words.format_contrast(fact) or fact.evidence
                yield dim(f"{'':18}↳ {one_line(shown, get_width() - 20)}")
    if reduction.summary:
        yield from ("", bold("Summary"), *_render_summary(reduction.summary))


def _render_aside(text: str, indent: str = "") -> Iterator[str]:
    lines = textwrap.wrap(one_line(text), max(40, get_width()) - len(indent))
    return (dim(indent + line) for line in lines)


def _render_messages(report: Audit, everything: bool) -> Iterator[str]:
    unseen = len(report.unseen_messages)
    yield ""
    if not unseen:
        yield words.format_visibility(report)
        return
    yield bold(f"{words.UNSEEN} ({unseen})")
    removals = words.format_removals(report)
    shown = words.pick_messages(report, None if everything else _MESSAGES_SHOWN)
    for message in shown:
        yield from _render_quote(" ", message.text, None if everything else 2)
        if message.question and (everything or len(message.text) < _SHORT_ANSWER_CHARS):
            question = one_line(message.question)
            room = len(question) if everything else max(30, get_width() - 17)
            cut = f"…{question[-room + 1 :]}" if len(question) > room else question
            yield dim(f"    in reply to: {cut}")
        yield from _render_aside(removals[message], "    ")
    if unseen > len(shown):
        yield dim(f"  … and {unseen - len(shown)} more")
    yield from _render_aside(words.format_visibility(report), "  ")


def _render_statements(report: Audit, everything: bool) -> Iterator[str]:
    named, most = words.name_reductions(report), None if everything else _STATEMENTS_SHOWN
    mark = click.style("✗", fg="red") if report.judge else click.style("?", fg="yellow")
    for title, caution, facts in words.group_losses(report):
        yield from ("", bold(f"{one_line(title)} ({len(facts)})"))
        for fact in facts[:most]:
            yield from _render_quote(mark, fact.text, None if everything else 3)
            if contrast := words.format_contrast(fact):
                yield dim(f"    {one_line(contrast, get_width() - 4)}")
            yield from _render_aside(words.format_fate(fact, named), "    ")
        if most and len(facts) > most:
            yield dim(f"  … and {len(facts) - most} more")
        yield from _render_aside(caution, "  ")
    if judge := words.format_judge(report):
        yield from ("", *_render_aside(judge))


def _render_quote(mark: str, text: str, most_lines: int | None) -> Iterator[str]:
    room = max(30, get_width() - 4)
    if most_lines:
        text = one_line(_LONG_PATH.sub("…/", text[: 40 * room]), most_lines * (room - 10))
    for index, line in enumerate(textwrap.wrap(f"“{one_line(text)}”", room)):
        yield f"  {' ' if index else mark} {line}"


def _render_work(report: Audit, everything: bool) -> Iterator[str]:
    groups = words.group_work(report, everything)
    if groups:
        yield from ("", bold("Working state that the readable context no longer mentions"))
    for label, texts in groups.items():
        if everything:
            yield f"  {label} ({len(texts)})"
            yield from (f"    {one_line(text)}" for text in texts)
        else:
            first, *rest = _render_sample(label, texts, max(30, get_width() - 20))
            yield f"  {label:<12} {len(texts):>3}  {dim(first)}"
            yield from (f"{'':20}{dim(line)}" for line in rest)


def _render_cost(report: Audit, everything: bool) -> Iterator[str]:
    if not (costs := words.list_costs(report)):
        return
    first, _, parts = costs[0].partition(": ")
    yield from ("", f"{bold('What it cost')}: {first}")
    yield from (f"  {line}" for line in (parts, *costs[1:]) if line)
    shown = report.rework.repeats[: None if everything else _REPEATS_SHOWN]
    for repeat in shown:
        front = f"  {abbreviate(repeat.tokens):>6} {repeat.calls:>3}×  {repeat.kind:<7}  "
        yield dim(front + one_line(repeat.text, get_width() - len(front)))
    if rest := report.rework.repeats[len(shown) :]:
        yield dim(f"  {words.format_other_repeats(rest)}")


def _render_reductions(report: Audit, everything: bool) -> Iterator[str]:
    compactions = [r for r in report.reductions if r.kind == "compaction"]
    recent = compactions if everything else compactions[-_REDUCTIONS_SHOWN:]
    if earlier := len(compactions) - len(recent):
        yield from ("", dim(f"Not shown: {plural(earlier, 'earlier compaction')}."))
    for reduction in recent:
        yield ""
        yield from _render_reduction(reduction)
        if everything and reduction.summary and not reduction.opaque:
            yield from _render_summary(reduction.summary)
    others = [r for r in report.reductions if r.kind != "compaction"]
    notable = [r for r in others if r.lost or r.replaced.tokens >= _NOTABLE_TOKENS]
    largest = sorted(notable, key=lambda r: -r.replaced.tokens)[:_REDUCTIONS_SHOWN]
    if others:
        yield ""
    for reduction in others if everything else sorted(largest, key=lambda r: r.seq):
        taken = f"took out ~{abbreviate(reduction.replaced.tokens)}"
        unknown = reduction.tokens_before is None
        yield _format_title(reduction, words.format_sizes(reduction) if unknown else taken)
    if not everything and len(others) > len(largest):
        yield dim(f"Not shown: {plural(len(others) - len(largest), 'smaller reduction')}.")


def _format_title(reduction: ReductionReport, size: str) -> str:
    parts = [
        format_time(reduction.time, "%b %d %H:%M") if reduction.time else "",
        "" if reduction.trigger == "unknown" else one_line(reduction.trigger, 20),
        size,
        f"event {reduction.seq}",
        "" if reduction.main_thread else "subagent",
    ]
    return " · ".join([bold(reduction.name.capitalize()), *filter(None, parts)])


def _render_reduction(reduction: ReductionReport) -> Iterator[str]:
    yield _format_title(reduction, words.format_sizes(reduction))
    yield f"  replaced    {words.format_replaced(reduction, get_width() - 14)}"
    costs = words.list_reduction_costs(reduction)
    lines = [line for cost in costs for line in textwrap.wrap(cost, max(30, get_width() - 14))]
    yield from (f"  {'' if index else 'cost':<12}{line}" for index, line in enumerate(lines))
    if reduction.opaque:
        yield "  summary     encrypted, or not in the log"


def _render_summary(summary: str) -> Iterator[str]:
    return (f"  {dim('│')} {line}" for line in sanitise(summary).splitlines())


def _render_sample(label: str, texts: list[str], room: int) -> list[str]:
    """The first few of a kind. Sentences get a line each, and names share one but stay whole."""
    if label == words.WORK_LABELS["todo"]:
        lines = [one_line(text, room) for text in texts[:_LINES_OF_A_KIND]]
        return lines + [f"… and {len(texts) - len(lines)} more"] * (len(texts) > len(lines))
    if label == words.WORK_LABELS["file"]:
        texts = ["/".join(path.split("/")[-2:]) for path in texts]
    room -= len(f" … and {len(texts)} more")
    shown = [one_line(texts[0], room)]
    for text in map(one_line, texts[1:]):
        if len(" · ".join([*shown, text])) <= room:
            shown.append(text)
    rest = len(texts) - len(shown)
    return [" · ".join(shown) + f" … and {rest} more" * bool(rest)]
