"""The audit and the chart as one HTML file, made of the viewer's own scripts and styles."""

import base64
import hashlib
import html
import json
import re
from collections.abc import Callable, Sequence
from pathlib import PurePath
from typing import Any

import msgspec

from evs._secrets import Secret, find_secrets, mask_all
from evs.cli.output import count_common_chars
from evs.cli.views.audit_markdown import render_markdown
from evs.cli.views.audit_text import group_unseen
from evs.cli.web import STATIC, findings
from evs.cli.web.chart import build_chart
from evs.eventstore.events import MessageAdded
from evs.projections.audit import Audit, ReductionReport
from evs.projections.calls import iter_call_rows
from evs.projections.catalog import summarise_session
from evs.projections.history import History
from evs.projections.search import iter_texts
from evs.providers.formats import Json
from evs.providers.models import load_model_catalog
from evs.runtime.note import build_note

# Each comes after those that it imports. They share one scope here, so no name may repeat.
_MODULES = (
    "format.js", "dom.js", "gaps.js", "flame.js", "chart.js", "heading.js", "findings.js",
    "report.js",
)  # fmt: skip
_STYLES = ("vendor/uPlot.min.css", "base.css", "chart.css", "views.css")
_MODULE_SYNTAX = re.compile(r"^(?:import [^;]*;\n|export )", re.MULTILINE)

_PAGE = """\
<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Context audit · evs</title>
<style>{style}</style>
</head>
<body>
<main id="view"><noscript><pre>{plain}</pre></noscript></main>
<script id="data" type="application/json">{data}</script>
<script type="module">{script}</script>
</body>
</html>
"""

# A shorter piece tells little, and may be an ordinary word.
PIECE_MIN_CHARS = 12


def render_html(
    history: History, report: Audit, only: ReductionReport | None = None, *, mask: bool = True
) -> str:
    """A page that asks for nothing beyond itself. It details `only`, or all that matter."""
    data = msgspec.to_builtins(_build_data(history, report, only)) | {"masked": mask}
    plain = render_markdown(report, only, everything=False, mask=False)
    if mask:
        data, plain = mask_texts([data, plain], _list_quoted(history, report))
    licence = _read("vendor/uPlot.LICENSE")
    modules = (_MODULE_SYNTAX.sub("", _read(name)) for name in _MODULES)
    script = "\n".join([f"/* uPlot\n{licence}*/", _read("vendor/uPlot.iife.min.js"), *modules])
    style = "\n".join(map(_read, _STYLES))
    return _PAGE.format(
        policy=f"default-src 'none'; script-src {_hash(script)}; style-src {_hash(style)}; "
        "base-uri 'none'; form-action 'none'",
        style=style,
        plain=html.escape(plain),
        data=json.dumps(data).replace("<", "\\u003c"),
        script=script,
    )


def _build_data(history: History, report: Audit, only: ReductionReport | None) -> Json:
    rows = list(iter_call_rows(history.state, load_model_catalog()))
    summary = summarise_session(history)
    unseen = group_unseen(report)
    telling = [
        reduction
        for reduction in report.reductions
        if reduction.kind == "compaction" or reduction.seq in unseen
    ]
    return {
        "session": msgspec.structs.asdict(summary)
        | findings.sum_calls(history, rows)
        | {"folder": summary.folder and PurePath(summary.folder).name},
        "chart": build_chart(history, rows, history.state.root),
        "audit": findings.build_overview(report, build_note(history).text),
        "details": [findings.build_detail(report, each) for each in ([only] if only else telling)],
    }


def _list_quoted(history: History, report: Audit) -> list[str]:
    """The messages that the report may quote a part of. The title comes from the user's first."""
    facts = [*report.missing, *(fact for each in report.reductions for fact in each.facts)]
    seqs = {seq for fact in facts for seq in (fact.seq, fact.evidence_seq)}
    seqs |= {message.seq for message in report.messages}
    messages = [(r, r.event) for r in history.state.records if type(r.event) is MessageAdded]
    records = (r for r, added in messages if r.seq in seqs or added.origin == "person")
    return [text for _, text in iter_texts(history, records)]


def _read(name: str) -> str:
    return (STATIC / name).read_text("utf-8")


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def mask_texts(value: Any, sources: Sequence[str]) -> Any:
    """Lists and objects with each text masked. `sources` are what the texts were cut from."""
    texts: dict[str, str | None] = {}
    _map_texts(value, texts.setdefault)
    changed = (s for s, after in zip(sources, mask_all(sources), strict=True) if s != after)
    secrets = {secret.text: secret for source in changed for secret in find_secrets(source)}
    for original, text in zip(list(texts), mask_all(list(texts)), strict=True):
        for secret in secrets.values():
            text = text and _mask_fragments(text, secret)
        texts[original] = text
    return _map_texts(value, texts.get)


def _mask_fragments(text: str, secret: Secret) -> str:
    """Half a key fits no rule, so its beginning and its end are looked for by themselves."""
    for way in (1, -1):
        whole = secret.text[::way]
        anchor = whole[:PIECE_MIN_CHARS]
        if anchor[::way] in text:
            first, *others = text[::way].split(anchor)
            rests = (part[count_common_chars(part, whole[len(anchor) :]) :] for part in others)
            text = secret.mask[::way].join([first, *rests])[::way]
    return text


def _map_texts(value: Any, change: Callable[[str], str | None]) -> Any:
    if isinstance(value, dict):
        return {name: _map_texts(part, change) for name, part in value.items()}
    if isinstance(value, list | tuple):
        return [_map_texts(part, change) for part in value]
    return change(value) if isinstance(value, str) else value
