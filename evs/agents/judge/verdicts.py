"""Asking the judge, storing its answers, and keeping only the verdicts whose quotations hold."""

import hashlib
import json
from typing import Any, Literal

import msgspec
from msgspec import Struct, structs

from evs._text import shorten
from evs.agents.judge.model import JudgeModel
from evs.agents.judge.prompt import INSTRUCTIONS, Material, collect_material
from evs.errors import EvsError
from evs.eventstore.events import ContextCompacted
from evs.eventstore.tokens import estimate_tokens
from evs.projections.audit.report import STATEMENTS, Audit, Fact
from evs.projections.history import History


class _Verdict(Struct, frozen=True):
    message: int
    quote: str
    kind: Literal["rule", "request"]
    verdict: Literal["kept", "lost"]
    evidence: str | None = None


def judge_audit(history: History, report: Audit, judge: JudgeModel) -> Audit:
    """Return the audit with the rules and requests that the judge, not the word match, misses.

    Nothing is sent if the context shows all of the user's messages, or if the store has the answer.

    Raises:
        EvsError: The judge failed, gave no list of verdicts, or has too small a window.
    """
    facts, dropped = _judge_messages(history, judge) if report.unseen_messages else ([], 0)
    gone = [fact for fact in facts if fact.verdict in ("lost", "unknown")]
    gone.sort(key=lambda fact: (STATEMENTS.index(fact.kind), fact.time, fact.seq))
    missing = gone + [fact for fact in report.missing if fact.kind not in STATEMENTS]
    return structs.replace(
        report, matcher="judge", missing=missing, judge=judge.name, judge_dropped=dropped
    )


def _judge_messages(history: History, judge: JudgeModel) -> tuple[list[Fact], int]:
    """The verdicts that hold, and how many were dropped."""
    material = collect_material(history)
    found: dict[_Verdict, Fact] = {}
    dropped = done = 0
    # Messages that do not fit one request go in parts, oldest first. Each part repeats what was
    # found so far, so that a later message can still withdraw it.
    while done < len(material.messages):
        prompt, done = _build_part(material, judge, list(found), done)
        found = {}
        for answer in _ask(history, judge, prompt, material.erasures):
            if checked := _check(history, material, answer):
                found.setdefault(*checked)
            else:
                dropped += 1
    return list(dict.fromkeys(found.values())), dropped


def _build_part(
    material: Material, judge: JudgeModel, earlier: list[_Verdict], done: int
) -> tuple[str, int]:
    """The prompt with as many messages after the first `done` as fit, and the last one's id."""
    excerpts: dict[int, list[str]] = {}
    for verdict in earlier:
        excerpts.setdefault(verdict.message, []).append(verdict.quote)
    parts = [material.render_message(n, "\n".join(excerpts[n])) for n in sorted(excerpts)]
    # The estimate has not been corrected for this model, so a fifth of the window is spare.
    room = judge.window_tokens * 4 // 5 - judge.answer_tokens
    room -= estimate_tokens(material.render(parts) + INSTRUCTIONS)
    last = done
    while last < len(material.messages):
        part = material.render_message(last + 1)
        if (room := room - estimate_tokens(part)) < 0:
            break
        parts.append(part)
        last += 1
    if last == done:
        raise EvsError(
            f"The summary and your messages do not fit {judge.name}'s window of "
            f"{judge.window_tokens:,} tokens. Name a larger model, or set EVS_JUDGE_WINDOW_TOKENS."
        )
    return material.render(parts), last


def _ask(history: History, judge: JudgeModel, prompt: str, erasures: int) -> list[Any]:
    asked = json.dumps([judge.name, judge.base_url, INSTRUCTIONS, prompt]).encode()
    return history.log.memoise(
        f"judge:{hashlib.sha256(asked).hexdigest()}",
        list[Any],
        history.stream,
        lambda: _parse_answer(judge, judge.ask(prompt, INSTRUCTIONS)),
        erasures,
    )


def _parse_answer(judge: JudgeModel, text: str) -> list[Any]:
    """Models put reasoning, a code fence or a remark around the object."""
    key = text.rfind('"verdicts"')
    try:
        verdicts = json.JSONDecoder().raw_decode(text, text.rindex("{", 0, key))[0]["verdicts"]
    except (ValueError, KeyError, RecursionError):
        verdicts = None
    if not isinstance(verdicts, list):
        raise EvsError(
            f"The judge {judge.name} gave no whole list of verdicts, but {shorten(text, 80)!r}. "
            "Try again, or name a more capable model."
        )
    return verdicts


def _check(history: History, material: Material, answer: Any) -> tuple[_Verdict, Fact] | None:
    """None unless the quotation is in the cited message, and the evidence in what remained."""
    try:
        verdict = msgspec.convert(answer, _Verdict, strict=False)
    except (msgspec.ValidationError, UnicodeError):
        return None
    index, quote = verdict.message - 1, _collapse(verdict.quote)
    if not (quote and 0 <= index < len(material.messages)):
        return None
    message = material.messages[index]
    if quote not in _collapse(message.text) or message.is_visible:
        return None
    assert message.removal is not None
    own = message.session == history.session
    seq, is_open = message.seq if own else 0, verdict.kind == "request"
    fact = Fact(verdict.kind, quote, "lost", seq, message.time, open=is_open)
    if verdict.verdict == "kept":
        evidence = _collapse(verdict.evidence or "")
        if (place := _find_evidence(material, evidence)) is None:
            return None
        kept: Literal["kept", "reworded"] = "kept" if quote in evidence else "reworded"
        return verdict, structs.replace(fact, verdict=kept, evidence=evidence, evidence_seq=place)
    removed_at = message.removal.seq if own else None
    hidden = _has_opaque_summary(history)
    return verdict, structs.replace(
        fact, verdict="unknown" if hidden else "lost", lost_at=removed_at
    )


def _find_evidence(material: Material, evidence: str) -> int | None:
    visible = (
        (message.quoted_in or message.seq, message.text)
        for message in material.messages
        if message.is_visible
    )
    places = (*material.remained.items(), *visible) if evidence else ()
    return next((seq for seq, text in places if evidence in _collapse(text)), None)


def _has_opaque_summary(history: History) -> bool:
    """The judge cannot read an encrypted summary, which may hold what it calls lost."""
    stack = history.state.current.stack()
    events = (r.record.event for r in reversed(history.state.reductions) if r.frame in stack)
    return next((event.opaque for event in events if type(event) is ContextCompacted), False)


def _collapse(text: str) -> str:
    return " ".join(text.split())
