"""The list's filter by project, and its overview."""

import re

import pytest

from tests.support.session_builder import SessionBuilder
from tests.support.viewer import expect

FOLDERS = ("/src/shop", "/src/shop/.claude/worktrees/fix", "/src/shop-admin", None)


@pytest.fixture
def stories(log):
    made = [SessionBuilder(log, f"s{i}", folder) for i, folder in enumerate(FOLDERS)]
    for number, story in enumerate(made):
        story.say(f"Session {number}")
        story.use_tool("c1", "output " * 50)
        story.call(prompt=100_000 * (4 - number) // 4, model="claude-sonnet-4-5")
    return made


@pytest.mark.parametrize("by", ["project", "agent", "tool", "tag:team"])
def test_the_overview_is_that_of_stats(site, stories, run, by):
    assert site.get("stats", by=by)["groups"] == run.json("stats", "--by", by)["groups"]


def test_an_unknown_grouping_is_refused(site):
    assert "Cannot group by" in site.get("stats", 400, by="colour")["error"]


@pytest.mark.parametrize("width", [1280, 360])
def test_a_project_with_its_worktrees_filters_the_list_and_the_overview(page, site, stories, width):
    page.set_viewport_size({"width": width, "height": 800})
    page.goto(site.viewer.url())
    groups, rows = page.locator(".overview tbody tr"), page.locator(".sessions .name")
    expected = (r"^shop2 sessions.*70%\$0\.53$", r"^shop-admin.*20%\$0\.15$", r"^No folder.*10%")
    expect(groups).to_have_text([re.compile(pattern) for pattern in expected])
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    groups.first.get_by_role("link").click()
    expect(rows).to_have_text(["Session 0", "Session 1"])
    expect(groups).to_have_text([re.compile(r"^Bash.*~\$")])
    page.get_by_label("Project", exact=True).select_option(label="shop-admin")
    page.get_by_label("Group the overview").select_option("agent")
    page.reload()
    expect(rows).to_have_text(["Session 2"])
    expect(groups).to_have_text([re.compile(r"^test.*100%\$0\.15$")])
    page.get_by_label("Project", exact=True).focus()
    stories[2].call(prompt=50_000, model="claude-sonnet-4-5")
    expect(groups).to_have_text([re.compile(r"\$0\.30$")])
    expect(page.get_by_label("Project", exact=True)).to_be_focused()


def test_the_sessions_link_returns_to_the_list_as_it_was_left(page, site, log):
    for number in range(125):
        SessionBuilder(log, f"s{number}").say(f"{'kept' if number < 120 else 'other'} {number:03}")
    page.goto(site.viewer.url())
    page.get_by_label("Filter the sessions").fill("kept")
    page.get_by_role("button", name="Session", exact=True).click()
    page.locator(".sessions").get_by_role("button", name="Show more").click()
    link = page.get_by_role("link", name="kept 110")
    link.scroll_into_view_if_needed()
    expect(page).to_have_url(re.compile("y="))
    before = link.bounding_box()
    link.click()
    expect(page.locator("h1")).to_have_text("kept 110")
    page.get_by_role("link", name="Sessions", exact=True).click()
    expect(page.locator(".sessions tbody tr")).to_have_count(120)
    assert link.bounding_box() == before
    expect(page.get_by_label("Filter the sessions")).to_have_value("kept")
