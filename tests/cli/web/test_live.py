"""An open page follows its session, and leaves its reader in peace."""

import json
import re
import time

import pytest

from evs.agents.sample import SESSION
from tests.support.session_builder import SessionBuilder
from tests.support.viewer import expect

RULE = "Never push to main."


@pytest.fixture
def story(log):
    story = SessionBuilder(log)
    story.say(RULE)
    for number in range(48):
        story.call(prompt=100 + number)
        story.say(f"step {number}\n" + "line\n" * 60, role="assistant")
    return story


def test_a_pasted_note_clears_the_audit_why_and_the_banner(page, site, sample, run):
    audit, why, context = page, page.context.new_page(), page.context.new_page()
    audit.goto(site.url("audit", session=SESSION))
    why.goto(site.url("search", session=SESSION, q=RULE))
    context.goto(site.url("context", session=SESSION, call=3))
    expect(audit.locator(".loss").first).to_contain_text(RULE)
    expect(why.locator(".verdict")).to_contain_text("Not in the context")
    expect(context.locator(".banner")).to_contain_text("can no longer see")
    records = [json.loads(line) for line in sample.read_text().splitlines()]
    last = next(record for record in reversed(records) if "uuid" in record)
    message = {"role": "user", "content": run.json("remind", SESSION)["text"]}
    pasted = {name: last[name] for name in ("sessionId", "timestamp", "cwd")}
    pasted |= {"type": "user", "uuid": "pasted", "parentUuid": last["uuid"], "message": message}
    with sample.open("a") as file:
        file.write(json.dumps(pasted) + "\n")
    expect(audit.locator("main")).to_contain_text("can still read every message")
    expect(audit.locator(".loss.said")).to_have_count(0)
    expect(why.locator(".verdict")).to_contain_text("It is in the context")
    expect(context.locator(".banner")).to_contain_text("can still read every message")


def test_an_update_keeps_the_open_row_its_focus_selection_and_position(page, site, story):
    page.goto(site.url("context", session="story"))
    row = page.locator(".item", has_text=re.compile(r"step 2\b"))
    row.locator("summary").click()
    text = row.locator("pre")
    text.focus()
    text.evaluate(
        "pre => { pre.scrollTop = 90;"
        " getSelection().setBaseAndExtent(pre.firstChild, 0, pre.firstChild, 6) }"
    )
    before = row.bounding_box()
    for number in range(10):  # enough to push the row off the first page
        story.say(f"news {number}")
    expect(page.locator(".item").first).to_contain_text("news 9")
    expect(text).to_be_focused()
    assert row.bounding_box() == pytest.approx(before, abs=1)
    assert text.evaluate("pre => [pre.scrollTop, String(getSelection())]") == [90, "step 2"]


def test_a_view_that_is_drawn_anew_keeps_its_folds_and_focus(page, site, story):
    story.use_tool("c1", "Error: the build failed")
    story.compact("Work goes on.")
    page.goto(site.url("audit", session="story"))
    page.locator(".fold summary").first.click()
    link = page.get_by_role("link", name="Compaction 1")
    link.focus()
    story.compact("Work still goes on.")
    expect(page.get_by_role("link", name="Compaction 2")).to_be_visible()
    expect(link).to_be_focused()
    expect(page.locator(".fold[open]")).to_have_count(1)


def test_a_log_that_is_shown_to_its_end_grows(page, site, log):
    story = SessionBuilder(log)
    page.goto(site.url("log", session="story", frame="root"))
    expect(page.locator(".item")).to_have_count(1)
    for number in range(60):
        story.say(f"step {number}")
    expect(page.locator(".item")).to_have_count(61)


@pytest.mark.parametrize("width", [1280, 375])
def test_no_banner_moves_the_page(page, site, story, width):
    page.set_viewport_size({"width": width, "height": 800})
    page.goto(site.url("context", session="story", call=2))
    before = page.locator(".stage").bounding_box()
    story.compact("Work goes on.")
    expect(page.locator(".banner")).to_contain_text(RULE)
    page.route("**/api/**", lambda route: route.abort())
    expect(page.locator("#trouble")).to_be_in_viewport()
    assert page.locator(".stage").bounding_box() == before


def test_nothing_new_is_drawn_until_all_of_it_has_arrived(page, site, story):
    page.goto(site.url("context", session="story", call=5))
    position = page.get_by_role("heading", name=re.compile(r"^Call \d"))
    expect(position).to_contain_text("Call 5 of 48")
    page.route(re.compile("/api/(chart|call|event)"), lambda route: route.abort())
    story.call(prompt=999)
    expect(page.locator("#trouble")).to_contain_text("Not updating")
    expect(page.locator(".figures dd").first).to_have_text("48")
    with page.expect_event("requestfailed", lambda request: "call=6" in request.url):
        page.keyboard.press("ArrowRight")
    expect(page.get_by_role("slider")).to_have_attribute("aria-valuenow", "5")
    page.locator(".item summary").first.click()
    expect(page.locator(".item .alert")).to_contain_text("does not answer")
    page.unroute_all()
    expect(position).to_contain_text("Call 5 of 49")
    expect(page.locator(".figures dd").first).to_have_text("49")
    expect(page.locator(".item[open] pre")).to_contain_text("step 3")
    expect(page.locator("#trouble")).to_be_hidden()


def test_a_page_that_was_opened_while_the_server_was_away_comes_back(page, site, story):
    page.goto(site.url("context", session="story", call=5))
    expect(page.locator(".stage")).to_be_visible()
    page.route("**/api/**", lambda route: route.abort())
    page.get_by_role("link", name="Frames").click()
    expect(page.locator(".notice")).to_contain_text("does not answer")
    page.unroute_all()
    expect(page.locator(".tree")).to_be_visible()


def test_the_live_badge_goes_when_the_session_falls_silent(page, site, log):
    page.clock.install()
    SessionBuilder(log, start=time.time_ns() // 1000 - 60_000_000).say("Still here.")
    page.goto(site.url("frames", session="story"))
    expect(page.locator(".badge.live")).to_be_visible()
    # The time passes during a request, as when the server is stopped or the laptop sleeps.
    held = []
    page.route("**/pulse*", lambda route: held.append(route), times=1)
    while not held:
        page.wait_for_timeout(50)
    page.clock.fast_forward("06:00")
    held[0].continue_()
    expect(page.locator(".badge.live")).to_have_count(0)
