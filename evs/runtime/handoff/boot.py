"""What a fresh agent should load: identity, state and the index of references, within a budget."""

from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from evs.errors import NotFound
from evs.eventstore.log import Log
from evs.eventstore.tokens import estimate_tokens
from evs.projections.history import History
from evs.projections.masking import mask_history
from evs.projections.selection import list_project_sessions
from evs.projections.user_messages import Removal, UserMessage
from evs.runtime.cuts import clip
from evs.runtime.handoff import folder as files
from evs.runtime.handoff.extract import (
    extract_handoff,
    list_exchanges,
    load_checkpoint,
    mask_handoff,
)
from evs.runtime.handoff.markdown import render_bullet, to_sections
from evs.runtime.handoff.model import Exchange, Handoff, Memory, extract_title
from evs.runtime.markup import escape_tags, nest_tags
from evs.runtime.note import NoteWriter

# Estimates run low on paths and code, so this leaves room under 2,000 real tokens.
BOOT_TOKENS = 1500
BOOT_MIN_TOKENS = 400

_OPENING = "Where earlier work on this project stands. Go on from here."
_RECALL = "Read them with `evs boot --show goal` and `evs boot --show requests`."
_NOTE_SHARE = 0.45
# A shorter request, such as "yes, do it", leans on an earlier one.
_TASK_MIN_CHARS = 50
_TASK_MAX_MESSAGES = 3


class _Part(NamedTuple):
    heading: str
    share: float
    """Of the budget, before what other parts leave over is handed out."""
    item_share: float | None
    """A longer item is cut. None: it is given word for word, or not at all."""
    latest_first: bool = True


# In order of importance.
_PARTS = {
    "task": _Part("Current task, in the user's words (the latest first)", 0.3, 0.25),
    "pins": _Part("Pinned, word for word", 0.15, None, latest_first=False),
    "stack": _Part("Open frames (the innermost first)", 0.1, 0.05),
    "next_step": _Part("Next step", 0.04, 0.04),
    "identity": _Part("Identity", 0.12, 0.12),
    "notes": _Part("Notes from people", 0.06, 0.06),
    "rules": _Part(
        "Rules listed in the hand-off files (the user's later words override them)", 0.09, 0.05
    ),
    "todo": _Part("To do", 0.04, 0.03, latest_first=False),
    "planned": _Part("Planned frames", 0.03, 0.03, latest_first=False),
    "references": _Part("References", 0.04, 0.03),
    "decisions": _Part("Decisions", 0.04, 0.04),
    "last_reply": _Part("The agent's last reply", 0.0, 0.12),
    "files": _Part("Edited files", 0.03, 0.03),
    "summary": _Part("Summary of earlier work", 0.0, 0.2),
}


def build_handoff(history: History, folder: Path | None = None) -> Handoff:
    """A session's hand-off, with the identity that its project has now."""
    project = history.locate_folder()
    handoff = extract_handoff(history, load_checkpoint(history, project or "."))
    folder = folder or (Path(project, files.DEFAULT_FOLDER) if project else None)
    if folder and (identity := files.read_identity(folder)):
        return mask_handoff(structs.replace(handoff, identity=identity))
    return handoff


def read_handoff(folder: Path) -> Handoff:
    """Read a folder of hand-off files, with detected secrets masked."""
    return mask_handoff(files.read(folder).handoff)


def build_project_boot_text(
    log: Log, folder: str | Path, budget_tokens: int = BOOT_TOKENS, *, without: str | None = None
) -> str:
    """From the project's hand-off files, or else from its latest stored session but `without`."""
    if files.exists(nearest := files.find_folder(folder)):
        return build_boot_text(nearest, budget_tokens)
    for stream, summary in reversed(list_project_sessions(log, folder)):
        if summary.id != without and summary.calls:
            return build_boot_text(mask_history(History(log, stream), alone=True), budget_tokens)
    return ""


def build_boot_text(source: History | Handoff | Path, budget_tokens: int = BOOT_TOKENS) -> str:
    """The boot text of a session, or of a folder of hand-off files."""
    if isinstance(source, History):
        source = build_handoff(source)
    elif isinstance(source, Path):
        source = read_handoff(source)
    items = _list_items(source)
    # The closing line can name every part, so its room is set aside first.
    room = max(budget_tokens, BOOT_MIN_TOKENS) - estimate_tokens(
        _wrap([], "", dict.fromkeys(items, "100 more"))
    )
    reserve = _write_note(source.memory, len(items.get("task", ())), int(room * _NOTE_SHARE))
    shown = _fit(items, room, room - estimate_tokens(reserve))
    blocks, missing = [], {}
    for name, texts in items.items():
        if lines := shown[name]:
            blocks.append("\n".join([f"## {_PARTS[name].heading}", *map(render_bullet, lines)]))
        if lines != texts:
            more = len(texts) - len(lines)
            missing[name] = f"{more} more" if more and len(texts) > 1 else "in full"
    left = max(budget_tokens, BOOT_MIN_TOKENS) - estimate_tokens(_wrap(blocks, "", missing)) - 1
    return _wrap(blocks, _write_note(source.memory, len(shown.get("task", ())), left), missing)


def render_part(handoff: Handoff, name: str) -> str:
    """A part of the boot text with nothing left out, or a reference."""
    sections = to_sections(handoff.memory)
    items = _list_items(handoff) | {key: sections[key] for key in ("goal", "requests")}
    if name in items:
        return "\n".join(map(render_bullet, items[name]))
    if (reference := name.removeprefix("refs/").removesuffix(".md")) in handoff.references:
        return handoff.references[reference]
    raise NotFound(f"There is no part or reference {name!r}. The parts are {', '.join(items)}.")


def _list_items(handoff: Handoff) -> dict[str, list[str]]:
    found = to_sections(handoff.memory)
    found["task"] = _list_task(handoff.memory)
    found["identity"] = [handoff.identity] if handoff.identity else []
    found["references"] = [
        f"{name}: {extract_title(text)}" for name, text in handoff.references.items()
    ]
    return {
        name: found[name][:: -1 if part.latest_first else 1]
        for name, part in _PARTS.items()
        if found.get(name)
    }


def _list_said(memory: Memory) -> list[Exchange]:
    """The user's messages as far back as the hand-off has them without a gap."""
    has_goal = memory.goal.strip() and not memory.requests_left_out
    return [*([Exchange("", memory.goal)] if has_goal else []), *list_exchanges(memory)]


def _list_task(memory: Memory) -> list[str]:
    """The latest message and, if it is short, those back to one that can state a task."""
    latest = _list_said(memory)[-_TASK_MAX_MESSAGES:]
    long = [i for i, each in enumerate(latest) if len(each.answer) >= _TASK_MIN_CHARS]
    return [
        each.answer + (f"\n(The agent had asked: {each.question})" if each.question else "")
        for each in latest[long[-1] if long else -1 :]
    ]


def _write_note(memory: Memory, in_task: int, tokens: int) -> str:
    """The note with all messages but the latest `in_task`, which the boot text leads with."""
    said, gone = _list_said(memory), Removal(0, "fork")
    messages = [
        UserMessage("", 0, 0, "", each.answer, each.question, gone if back > in_task else None)
        for back, each in zip(range(len(said), 0, -1), said, strict=True)
    ]
    unlisted = memory.requests_left_out and memory.requests_left_out + 1
    return NoteWriter("", recall=_RECALL, unlisted=unlisted).write(messages, tokens).text


def _fit(items: dict[str, list[str]], budget: int, left: int) -> dict[str, list[str]]:
    """Within `left`, each part gets its share of `budget`, then the first ones get the rest."""
    shown: dict[str, list[str]] = {name: [] for name in items}
    waiting = {name: texts[:budget][::-1] for name, texts in items.items()}
    for rounds in (1, 2, 4, 100):
        for name, texts in waiting.items():
            part = _PARTS[name]
            room = min(left, int(budget * (part.share or (rounds > 1) * 0.2) * rounds))
            while texts:
                text = texts[-1]
                if part.item_share:
                    text = clip(text, int(budget * part.item_share), estimate_tokens)
                cost = _count_tokens(render_bullet(text)) + (
                    0 if shown[name] else _count_tokens(part.heading) + 2
                )
                if cost > left and part.item_share is None:
                    texts.pop()  # a pin that can never fit must not keep the next ones out
                    continue
                if cost > room:
                    break
                shown[name].append(text)
                texts.pop()
                room, left = room - cost, left - cost
    return shown


def _count_tokens(line: str) -> int:
    return estimate_tokens(line.replace("<", "&lt;") + "\n")


def _describe_omissions(missing: dict[str, str]) -> str:
    if not missing:
        return ""
    parts = ", ".join(f"{name} ({how_much})" for name, how_much in missing.items())
    return f"Left out: {parts}. Get a part or a reference with `evs boot --show NAME`."


def _wrap(blocks: list[str], note: str, missing: dict[str, str]) -> str:
    text = escape_tags("\n\n".join([_OPENING, *blocks]))
    return nest_tags("boot", text + "\n", note, _describe_omissions(missing))
