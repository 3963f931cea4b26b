import subprocess
import sys

import pytest

from evs.agents.sample import SESSION
from evs.eventstore import events as ev
from evs.eventstore.bodies import Goal
from evs.eventstore.messages import Message, ToolCall
from evs.eventstore.records import draft_message
from tests.support.markup_session import MARKUP, NAME, RULE, markup_session
from tests.support.session_builder import SessionBuilder
from tests.support.viewer import expect

# Made up, and in pieces so that no scanner takes this file for a leak.
KEY = "AIza" + "Sy" + "Zq7Lm2Xw9Rt4Vb8Nc1Kd5Hf3Gj6Ps0YaE"


@pytest.fixture
def report(tmp_path):
    return tmp_path / "report.html"


def test_the_report_is_one_file_with_the_chart_and_the_audit(page, run, sample, report):
    run("audit", sample, "--html", report, "--fail-on", "lost-rule", status=1)
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(report.as_uri())
    expect(page.locator(".loss").first).to_contain_text("Never push to main.")
    expect(page.locator(".bar")).to_have_text(["Main thread", "Find float arithmetic"])
    page.locator(".stage").hover()
    expect(page.locator(".tip")).to_contain_text("Read results")
    page.locator(".flag").last.click()
    expect(page.get_by_role("heading", name="Compaction 2")).to_be_in_viewport()
    assert asked == [report.as_uri()]


def test_the_report_can_be_read_where_scripts_are_blocked(browser, run, sample, report):
    run("audit", SESSION, "--html", report)
    with browser.new_context(java_script_enabled=False) as context:
        page = context.new_page()
        page.goto(report.as_uri())
        assert "Never push to main." in page.locator("pre").inner_text()


def test_markup_stays_text_in_the_report(page, run, log, report):
    markup_session(log)
    run("audit", NAME, "--html", report)
    page.goto(report.as_uri())
    expect(page.locator("h1")).to_have_text(MARKUP)
    expect(page.locator(".guess blockquote").first).to_have_text(RULE)
    expect(page.locator(".planted, img")).to_have_count(0)
    assert "<img" not in report.read_text()


@pytest.mark.parametrize("padding", [0, 150])
def test_secrets_are_masked_unless_asked_for(run, log, padding):
    """Titles and quotations are cut short, and half a key is no longer recognised as one."""
    story = SessionBuilder(log)
    story.say(f"{'word ' * (padding // 5)}and never commit the key {KEY} anywhere.")
    story.call(prompt=100)
    story.put(draft_message(Message("assistant", (ToolCall("c", "Bash", {"command": "make"}),))))
    failure = f"Error: {'word ' * (padding // 5 + 12)}{KEY}"
    story.put(draft_message(Message.result("c", failure, is_error=True), tool="Bash"))
    story.add(ev.FramePushed("root"), Goal(f"Rotate {KEY}"), "a")
    story.pop("a")
    story.compact(f"The key is {KEY}.")
    masked = run("audit", "story", "--html", "-").stdout
    assert "[secret: " in masked
    assert KEY[6:18] not in masked
    assert KEY in run("audit", "story", "--html", "-", "--show-secrets").stdout


def test_the_report_needs_no_extra(sample, report):
    program = (
        "import sys; sys.modules.update(starlette=None, uvicorn=None); "
        "from evs.cli.main import main; main()"
    )
    subprocess.run([sys.executable, "-c", program, "audit", sample, "--html", report], check=True)
    assert "Never push to main." in report.read_text()


def test_a_log_named_as_the_report_is_not_overwritten(run, sample):
    before = sample.read_bytes()
    assert "would overwrite" in run("audit", "--html", sample, status=2).stderr
    assert sample.read_bytes() == before
