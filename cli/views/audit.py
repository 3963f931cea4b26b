"""An audit on a terminal: what matters most first, and the rest folded."""

import re
import textwrap
from collections.abc import Iterator

import click

from evs.cli.output import abbreviate, bold, dim, format_time, get_width, one_line, plural, sanitise
from evs.cli.views import audit_text as words
from evs.projections.audit.report import STATEMENTS, Audit, Fact, ReductionReport

_STATEMENTS_SHOWN = (6, 4, 3, 4)
_SUMMARY_LINES_SHOWN = 3
_REDUCTIONS_SHOWN = 5
_NOTABLE_TOKENS = 1_000
_LINES_OF_A_KIND = 2
_FOLDERS = re.compile(r"(?<!\S)(?:[\w.@-]*/)+(?=[\w.-]+[:(]\d)")
_LONG_PATH = re.compile(r"(?<!\S)\S{40,400}/")
_COLOURS = {"kept": "green", "reworded": "cyan", "lost": "red"}


def render_overview(report: Audit, everything: bool = False) -> Iterator[str]:
    yield " · ".join(
        [bold(one_line(report.session)), one_line(report.agent), words.format_headline(report)]
    )
    if not report.reductions:
        return
    yield from _render_statements(report, everything)
    yield from _render_work(report, everything)
    yield from _render_cost(report, everything)
    yield from _render_reductions(report, everything)
    yield ""
    if caveat := words.format_caveat(report):
        yield from map(dim, textwrap.wrap(caveat, max(40, get_width())))
    hints = ["`evs remind` gives it back"] if report.missing else []
    if any(reduction.kind == "compaction" for reduction in report.reductions):
        hints.append("`--compaction N` shows the evidence")
    else:
        hints.append("`--at EVENT` opens a reduction")
    yield dim(" · ".join(hints if everything else [*hints, "`--all` lists everything"]))


def render_detail(report: Audit, reduction: ReductionReport) -> Iterator[str]:
    """One reduction with each verdict and its evidence, and the whole summary."""
    yield from _render_reduction(reduction)
    named, order = (
        words.name_reductions(report),
        ["unsupported", "lost", "unknown", "reworded", "kept"],
    )
    groups: dict[str, tuple[str, ...]] = {"Your words": (*STATEMENTS, "claim")}
    groups |= {label.capitalize(): (kind,) for kind, label in words.WORK_LABELS.items()}
    for title, kinds in groups.items():
        facts = [fact for fact in reduction.facts if fact.kind in kinds]
        if facts:
            yield from ("", bold(title))
        for fact in sorted(facts, key=lambda f: (order.index(f.verdict), not f.standing, f.seq)):
            verdict = click.style(f"{fact.verdict:<11}", fg=_COLOURS.get(fact.verdict, "yellow"))
            yield f"  {verdict} {dim(f'{fact.seq:>5}')}  {one_line(fact.text, get_width() - 21)}"
            if fact.lost_at not in (None, reduction.seq):
                yield dim(f"{'':21}since {named[fact.lost_at]}")
            elif fact.evidence and fact.verdict != "kept":
                shown = words.format_contrast(fact) or fact.evidence
                yield dim(f"{'':21}↳ {one_line(shown, get_width() - 23)}")
    if reduction.summary:
        yield from ("", bold("Summary"), *_render_summary(reduction.summary, None))


def _render_statements(report: Audit, everything: bool) -> Iterator[str]:
    named = words.name_reductions(report)
    sections = words.group_losses(report)
    if not any(fact.standing for fact in report.missing):
        yield from ("", click.style("No rule or open request of yours was found missing.", "green"))
    for (title, facts), most in zip(sections, _STATEMENTS_SHOWN, strict=True):
        if facts:
            yield from ("", bold(f"{title} ({len(facts)})"))
            yield from _render_quotes(facts, named, None if everything else most)
    done = words.list_answered(report)
    if done and everything:
        yield from ("", bold(f"Answered requests and remarks that went too ({len(done)})"))
        yield from _render_quotes(done, named, None)
    elif done:
        yield from ("", dim(f"Also gone: {len(done)} of your remarks and answered requests."))


def _render_quotes(
    facts: list[Fact], named: dict[int | None, str], most: int | None
) -> Iterator[str]:
    room = max(30, get_width() - 4)
    for fact in facts[:most]:
        lost = fact.verdict == "lost"
        mark = click.style("✗" if lost else "?", fg="red" if lost else "yellow")
        text = (
            one_line(_LONG_PATH.sub("…/", fact.text), 3 * room - 30)
            if most
            else one_line(fact.text)
        )
        for index, line in enumerate(textwrap.wrap(f"“{text}”", room)):
            yield f"  {' ' if index else mark} {line}"
        if contrast := words.format_contrast(fact):
            line = one_line(contrast, room)
            yield "    " + (click.style(line, fg="yellow") if fact.change else dim(line))
        yield dim(f"    {words.format_fate(fact, named)}")
    if most and len(facts) > most:
        yield dim(f"  … and {len(facts) - most} more")


def _render_work(report: Audit, everything: bool) -> Iterator[str]:
    groups = {
        label: texts
        for kind, label in words.WORK_LABELS.items()
        if (texts := [fact.text for fact in report.missing if fact.kind == kind])
    }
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
    if not report.rework.calls:
        return
    yield from ("", f"{bold('What it cost')}: {words.format_rework(report.rework)}")
    for repeat in report.rework.repeats[: None if everything else 3]:
        front = f"  {abbreviate(repeat.tokens):>6} {repeat.calls:>3}×  {repeat.kind:<7}  "
        yield dim(front + one_line(repeat.text, get_width() - len(front)))


def _render_reductions(report: Audit, everything: bool) -> Iterator[str]:
    compactions = [r for r in report.reductions if r.kind == "compaction"]
    for reduction in compactions:
        yield ""
        yield from _render_reduction(reduction)
        recent = everything or reduction in compactions[-_REDUCTIONS_SHOWN:]
        if reduction.summary and recent and not reduction.opaque:
            yield from _render_summary(
                reduction.summary, None if everything else _SUMMARY_LINES_SHOWN
            )
    others = [r for r in report.reductions if r.kind != "compaction"]
    notable = [r for r in others if r.lost or r.replaced.tokens >= _NOTABLE_TOKENS]
    largest = sorted(notable, key=lambda r: -r.replaced.tokens)[:_REDUCTIONS_SHOWN]
    if others:
        yield ""
    for reduction in others if everything else sorted(largest, key=lambda r: r.seq):
        yield _format_title(reduction, f"took out ~{abbreviate(reduction.replaced.tokens)}")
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
    if tally := words.format_tally(reduction):
        yield f"  your words  {tally}"
    if reduction.rework.calls:
        yield f"  cost        {words.format_rework(reduction.rework)}"
    if reduction.opaque:
        yield "  summary     encrypted, or not in the log"


def _render_summary(summary: str, most: int | None) -> Iterator[str]:
    if most is None:
        yield from (f"  {dim('│')} {line}" for line in sanitise(summary).splitlines())
        return
    lines = [line for line in summary.splitlines() if line.strip()]
    if lines and lines[0].startswith("This session is being continued") and len(lines) > most:
        marks = [i for i, line in enumerate(lines) if line.strip() in ("Summary:", "<summary>")]
        start = marks[0] + 1 if marks else 1
    else:
        start = 0
    for line in lines[start : start + most]:
        yield dim(f"  │ {one_line(line, get_width() - 4)}")
    if len(lines) > most:
        yield dim(f"  │ … {plural(len(lines) - most, 'more line')}")


def _render_sample(label: str, texts: list[str], room: int) -> list[str]:
    """The first few of a kind. Sentences get a line each, and names share one but stay whole."""
    if label in ("to-do items", "errors", "decisions"):
        return [one_line(_FOLDERS.sub("", text), room) for text in texts[:_LINES_OF_A_KIND]]
    if label == "edited files":
        texts = ["/".join(path.split("/")[-2:]) for path in texts]
    line = one_line(texts[0], room - 4)
    left_out = False
    for text in map(one_line, texts[1:]):
        if len(line) + len(text) + 7 > room:
            left_out = True
        else:
            line += f" · {text}"
    return [f"{line} · …" if left_out else line]
