"""The audit and the chart as one HTML file, made of the viewer's own scripts and styles."""

import base64
import hashlib
import html
import json
import re
from collections.abc import Set
from pathlib import PurePath

import msgspec

from evs.cli.views.audit_markdown import render_markdown
from evs.cli.views.audit_text import group_unseen
from evs.cli.web import STATIC, findings
from evs.cli.web.chart import build_chart
from evs.projections.audit import Audit, ReductionReport
from evs.projections.calls import iter_call_rows
from evs.projections.history import History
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


def render_html(
    history: History,
    report: Audit,
    only: ReductionReport | None,
    repeated: Set[int],
    *,
    masked: bool,
) -> str:
    """A page that asks for nothing beyond itself. It details `only`, or all that matter.

    `repeated` has the calls and reductions that another session owns.
    `masked` says whether `history`, and so the audit of it, came from `mask_history`.
    """
    data = msgspec.to_builtins(_build_data(history, report, only, repeated)) | {"masked": masked}
    plain = render_markdown(report, only, everything=False)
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


def _build_data(
    history: History, report: Audit, only: ReductionReport | None, repeated: Set[int]
) -> Json:
    rows = list(iter_call_rows(history.state, load_model_catalog()))
    session = findings.describe_session(history, rows, repeated)
    unseen = group_unseen(report)
    telling = [
        reduction
        for reduction in report.reductions
        if reduction.kind == "compaction" or reduction.seq in unseen
    ]
    return {
        "session": session | {"folder": session["folder"] and PurePath(session["folder"]).name},
        "chart": build_chart(history, rows, history.state.root),
        "audit": findings.build_overview(report, build_note(history).text),
        "details": list(findings.build_details(report, [only] if only else telling)),
    }


def _read(name: str) -> str:
    return (STATIC / name).read_text("utf-8")


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
