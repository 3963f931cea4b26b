import re
import subprocess
import sys
from importlib import import_module

import click
import pytest

import evs
from evs.cli.main import cli
from tests.support.requirements import CHECKOUT

NAMES = cli.list_commands(click.Context(cli))


def leaves(name, command):
    if isinstance(command, click.Group):
        for child, subcommand in command.commands.items():
            yield from leaves(f"{name} {child}", subcommand)
    else:
        yield name, command


@pytest.mark.parametrize("name", NAMES)
def test_every_commands_help_has_an_example(run, name):
    for words, _ in leaves(name, cli.get_command(click.Context(cli), name)):
        assert f"evs {words}" in run(*words.split(), "--help").stdout.partition("Example")[2]


def test_help_loads_nothing_heavy():
    script = (
        "import sys\nfrom evs.cli.main import cli\ncli(['--help'], standalone_mode=False)\n"
        "print(*{'sqlalchemy', 'alembic', 'msgspec', 'rich', 'duckdb'} & set(sys.modules), end='.')"
    )
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert "replay" in printed and printed.endswith("\n.")


def test_a_misspelt_command_gets_a_suggestion(run):
    assert "Did you mean 'replay'?" in run("relpay", status=2).stderr


def test_the_shell_completes_commands_and_sessions(log, monkeypatch):
    from click.shell_completion import ShellComplete

    from tests.support.session_builder import SessionBuilder

    SessionBuilder(log, "fix-auth")
    complete = ShellComplete(cli, {}, "evs", "_EVS_COMPLETE").get_completions
    assert [item.value for item in complete([], "rep")] == ["replay"]
    assert [item.value for item in complete(["replay"], "fi")] == ["fix-auth"]


@pytest.mark.parametrize("name", evs.__all__)
def test_every_public_name_loads_and_is_documented(name):
    assert getattr(evs, name) is not None
    assert f"`{name}`" in (CHECKOUT / "docs/reference/api.md").read_text()


@pytest.mark.parametrize("words", [[], ["replay"], ["snapshot", "diff"]])
def test_help_works_as_a_word(run, words):
    assert run("help", *words).stdout == run(*words, "--help").stdout


@pytest.mark.parametrize(
    "module", ["runtime.policies", "runtime.system", "runtime.simulation", "agents.readers"]
)
def test_a_public_module_exports_just_what_the_manual_lists(module):
    row = re.search(
        rf"^\| `evs.{module}` \|(.*)", (CHECKOUT / "docs/reference/api.md").read_text(), re.M
    )
    assert set(re.findall(r"`(\w+)`", row[1])) == set(import_module(f"evs.{module}").__all__)
