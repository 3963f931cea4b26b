"""The column reference, as Markdown: `python -m evs.parquet.reference`."""

from evs.parquet.queries import VIEWS
from evs.projections.dataset.schema import TABLES, VERSION

_OPENING = f"""\
# Dataset reference

The tables that `evs export` writes and `evs sql` reads, in version {VERSION}.
[Analysis](../guides/analysis.md) shows how to use them.
This page is generated: `python -m evs.parquet.reference > docs/reference/dataset.md`.

| Type | In Parquet |
| --- | --- |
| text | string |
| content | string. Free text: detected secrets are masked, and `--no-content` makes it null |
| integer, real, boolean | int64, double, boolean |
| time | timestamp in microseconds, without a zone. It is UTC |
| tags | map from string to string. Treated as content, but for those of `--add-tag` |
| tokens by name | map from string to int64 |
| omissions | list of `seq`, `time` and `unread`, which is true for a record not understood |

*Reported* figures are the provider's, and null where the log has none. *Estimated* ones are
counted by evs from the logged text.
"""


def render_reference() -> str:
    lines = [_OPENING]
    for table in TABLES.values():
        lines += [f"## {table.name}", "", table.doc, ""]
        lines += ["| Column | Type | Meaning |", "| --- | --- | --- |"]
        lines += [f"| `{c.name}` | {c.kind} | {c.doc} |" for c in table.columns]
        lines.append("")
    lines += ["## Views", "", "| View | From | Holds |", "| --- | --- | --- |"]
    lines += [f"| `{name}` | {', '.join(v.tables)} | {v.doc} |" for name, v in VIEWS.items()]
    return "\n".join(lines)


if __name__ == "__main__":
    print(render_reference())
