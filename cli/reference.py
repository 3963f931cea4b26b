"""The command reference, as Markdown: `python -m evs.cli.reference`."""

from collections.abc import Iterator

import click

from evs.cli.main import COMMANDS, cli

_OPENING = """\
# Commands

`make docs` generates this page from each command's `--help`.
[Replaying a session](../guides/replay.md) explains how to name a session, and the exit statuses.
"""


def render_reference() -> str:
    """Return the help of every command, under the headings of `evs --help`."""
    root = click.Context(cli, info_name="evs", terminal_width=96, **cli.context_settings)
    parts = [_OPENING, "| For | Commands |\n| --- | --- |"]
    for heading, names in COMMANDS.items():
        links = ", ".join(f"[{name}](#evs-{name})" for name in names)
        parts.append(f"| {heading} | {links} |")
    for heading, names in COMMANDS.items():
        parts.append(f"\n## {heading}")
        for name in names:
            parts.extend(_render_command(cli, name, root))
    return "\n".join(parts)


def _render_command(group: click.Group, name: str, parent: click.Context) -> Iterator[str]:
    command = group.get_command(parent, name)
    assert command is not None
    context = click.Context(command, parent, info_name=name)
    yield f"\n### {context.command_path}\n\n```text\n{command.get_help(context)}\n```"
    if isinstance(command, click.Group):
        for child in command.list_commands(context):
            yield from _render_command(command, child, context)


if __name__ == "__main__":
    print(render_reference())
