"""`evs lint`."""

from typing import Any, BinaryIO

import click

from evs.cli import output
from evs.cli.options import json_option, store_option


@click.command()
@click.argument("file", type=click.File("rb"), default="-")
@click.option(
    "--format",
    "fmt",
    type=click.Choice(["anthropic", "openai", "responses"]),
    help="Whose rules to apply. By default, told from the request.",
)
@json_option
@store_option
def lint(file: BinaryIO, fmt: Any, as_json: bool) -> None:
    """Name what a provider would refuse in a request, and where.

    FILE holds one request body, a list of messages, or JSON Lines of requests. Without it,
    evs reads standard input.
    Exits with 1 if anything would be refused. Warnings alone exit with 0.

    \b
    Example:
      evs lint request.json
      evs replay --call 41 --format openai | evs lint
    """
    from evs.agents.readers.lint import lint_file
    from evs.errors import EvsError

    if file.isatty():
        raise click.UsageError("Name a file, or pipe a request in.")
    name = getattr(file, "name", "<stdin>")
    try:
        results = lint_file(file.read(), fmt)
    except EvsError as error:
        raise EvsError(f"{name}: {error}") from None
    errors = sum(p.severity == "error" for result in results for p in result.problems)
    if as_json:
        output.show_json({"valid": not errors, "requests": results})
    else:
        output.show(
            (f"line {result.line}: " if len(results) > 1 else "")
            + f"{output.bold(output.one_line(p.where, 200))}: {p.severity}: "
            + f"{output.one_line(p.message, 200)} {output.dim(f'[{p.rule}]')}"
            for result in results
            for p in result.problems
        )
        formats = " and ".join(sorted({result.format for result in results}))
        checked = output.plural(len(results), f"{formats} request")
        output.remark(f"{output.plural(errors, 'error') if errors else 'No errors'} in {checked}.")
    if errors:
        raise SystemExit(1)
