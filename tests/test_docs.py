"""The manual's examples run, its links lead somewhere, and its lists match the source."""

import os
import re
import shlex
import subprocess
import sys

import click
import pytest

from evs.agents.sample import write_sample
from evs.cli.main import cli
from tests.support.requirements import CHECKOUT

DOCS = CHECKOUT / "docs"
MANUAL = sorted(DOCS.rglob("*.md"))
README = CHECKOUT / "README.md"
MANUAL_MAX_WORDS = 20_000
PAGES = [README, CHECKOUT / "CHANGELOG.md", *MANUAL]
TUTORIAL = DOCS / "tutorial.md"
EXAMPLE = re.compile(r"(<!-- not run -->\n+)?^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def examples(page):
    return [code for skipped, code in EXAMPLE.findall(page.read_text()) if not skipped]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def is_excerpt(shown, printed):
    """In the output that a page shows, `…` stands for any text."""
    pattern = ".*".join(re.escape(part.strip()) for part in shown.split("…"))
    return re.fullmatch(pattern, printed.strip(), re.DOTALL)


def run_python(*arguments, folder):
    result = subprocess.run(
        [sys.executable, *arguments], cwd=folder, capture_output=True, encoding="utf-8"
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [p for p in PAGES if examples(p) and p != TUTORIAL], ids=lambda page: page.name
)
def test_a_pages_python_examples_run(page, tmp_path):
    (tmp_path / "example.py").write_text("\n".join(examples(page)))
    run_python("example.py", folder=tmp_path)


@pytest.mark.slow
def test_the_tutorial_prints_what_it_shows(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for language, block in BLOCK.findall(TUTORIAL.read_text()):
        if language == "python":
            run_python("-c", block, folder=tmp_path)
            continue
        assert language == "console"
        for step in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
            line, _, shown = step.partition("\n")
            match shlex.split(line):
                case ["export", setting]:
                    monkeypatch.setenv(*setting.split("="))
                    printed = ""
                case ["python", *arguments]:
                    printed = run_python(*arguments, folder=tmp_path)
                case ["evs", *arguments]:
                    result = run(*arguments)
                    assert result.exit_code == 0, result.output
                    printed = result.stdout
                case _:
                    pytest.fail(f"Cannot run {line!r}.")
            assert is_excerpt(shown, printed), f"{line}\n{printed}"


def test_the_readmes_audit_is_the_samples(run, tmp_path):
    shown = README.read_text().partition("$ evs audit\n")[2].partition("```")[0]
    assert "Never push" in shown
    shown = re.sub(r"Mar 09 \d\d:\d\d", "…", shown)  # times are local
    assert is_excerpt(f"…{shown}…", run("audit", write_sample(tmp_path)).stdout)


def test_the_manual_is_short():
    pages = [README, *(page for page in MANUAL if page.parent.name != "reference")]
    assert sum(len(page.read_text().split()) for page in pages) <= MANUAL_MAX_WORDS


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_commands_and_options_that_a_page_shows_exist(page):
    text = page.read_text()
    spans = re.findall(r"`(evs [a-z][^`]*)`", BLOCK.sub("", text))
    scripts = "".join(code for kind, code in BLOCK.findall(text) if kind in ("sh", "console"))
    for line in spans + re.findall(r"(?:^|[$|&] |\()(evs [^#|&\n]*)", scripts, re.MULTILINE):
        context, known = click.Context(cli, **cli.context_settings), {"--help"}
        command = cli
        for word in line.partition(" -- ")[0].split()[1:]:
            known.update(*(p.opts + p.secondary_opts for p in command.get_params(context)))
            if word.startswith("--"):
                assert word.strip(")") in known, line
            elif isinstance(command, click.Group) and word.isalpha() and word.islower():
                command = command.get_command(context, word)
                assert command, line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links_lead_to_files_and_headings(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    readme = README.read_text()
    paths = [page.relative_to(CHECKOUT).as_posix() for page in MANUAL]
    assert [path for path in paths if f"({path})" not in readme] == []


def test_the_command_reference_is_current():
    page = (DOCS / "reference/commands.md").read_text()
    # In a process of its own, since click keeps the help option of a command's first context.
    generated = subprocess.check_output([sys.executable, "-m", "evs.cli.reference"], text=True)
    assert page == generated, "Run `make docs`."


def test_the_manual_lists_just_the_variables_in_the_source():
    variable = re.compile(r"\bEVS_[A-Z_]+")
    used = set()
    for folder, _, names in os.walk(CHECKOUT / "evs", followlinks=True):
        for name in names:
            if name.endswith((".py", ".js", ".sh")):
                used.update(variable.findall((CHECKOUT / folder / name).read_text()))
    assert set(variable.findall((DOCS / "reference/environment.md").read_text())) == used


@pytest.mark.parametrize("page", MANUAL, ids=lambda page: page.name)
def test_the_source_files_that_a_page_names_exist(page):
    folders = "cli|evs|eventstore|projections|migrations|tests|durability"
    paths = re.findall(rf"\b(?:{folders})/[\w/]+\.(?:py|toml)\b", page.read_text())
    roots = (CHECKOUT, CHECKOUT / "tests")
    assert [path for path in paths if not any((root / path).exists() for root in roots)] == []
