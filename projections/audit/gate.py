"""A check for CI: fail when a context has lost what it must hold."""

from collections.abc import Iterable

from evs.errors import EvsError
from evs.projections.audit.report import Audit, Fact
from evs.projections.gaps import find_open_gaps
from evs.projections.history import History
from evs.projections.why import trace_term

CONDITIONS = ("lost-rule", "lost-request", "unsupported", "unknown")


def find_failures(
    history: History, report: Audit, require: Iterable[str] = (), fail_on: Iterable[str] = ()
) -> list[str]:
    """A line for each required text that is not in the context, and each fact that fails.

    No check passes on a context that is not fully known, so each of its gaps is a line too.
    """
    require, fail_on = list(require), list(fail_on)
    names = {reduction.seq: reduction.name for reduction in report.reductions}
    found = []
    for text in require:
        trace = trace_term(history, text)
        if not trace.in_context:
            found.append(f'Required text "{text}" is not in the context: {trace.reason}.')
    for condition in fail_on:
        label, facts = _find_failing_facts(report, condition)
        for fact in facts:
            cause = f", removed by {names[fact.lost_at]}" if fact.lost_at in names else ""
            found.append(f'{label} "{fact.text}" (event {fact.seq}{cause}).')
    if require or fail_on:
        found += (f"The context is not fully known. {gap.text}" for gap in find_open_gaps(history))
    return found


def _find_failing_facts(report: Audit, condition: str) -> tuple[str, list[Fact]]:
    match condition:
        case "lost-rule":
            return "Possibly a lost rule:", report.lost_rules
        case "lost-request":
            return "Possibly a lost request:", report.open_requests
        case "unsupported":
            return "No words of yours match the summary's", report.unsupported
        case "unknown":
            unsure = [f for f in report.missing if f.standing and f.verdict == "unknown"]
            return "Cannot tell what became of", unsure
    raise EvsError(f"{condition!r} is not a condition. Use one of: {', '.join(CONDITIONS)}.")
