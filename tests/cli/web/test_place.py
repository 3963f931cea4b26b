"""The address holds the user's place."""

import re

import pytest

from evs.agents.sample import SESSION
from evs.eventstore import events as ev
from evs.eventstore.bodies import Goal
from tests.support.session_builder import SessionBuilder
from tests.support.viewer import expect

PHONE = {"width": 375, "height": 700}


def expect_call(page, number):
    expect(page.get_by_role("heading", name=f"What the model saw at call {number}")).to_be_visible()


def tab(page, name):
    page.locator(".tabs").get_by_role("link", name=name).click()
    expect(page.locator(".tabs [aria-current]")).to_have_text(name)


def scroll(page, y):
    page.evaluate("y => scrollTo(0, y)", y)
    expect(page).to_have_url(re.compile(rf"\by={y}\b"))


def test_the_chosen_call_survives_other_views_and_a_subagent(page, site, sample):
    page.goto(site.url("context", session=SESSION, call=16))
    expect_call(page, 16)
    page.keyboard.press("ArrowRight")
    for name in ("Frames", "Audit"):
        tab(page, name)
    page.reload()
    tab(page, "Context")
    expect_call(page, 17)
    page.get_by_role("link", name="Find float arithmetic").click()
    page.get_by_role("link", name="Replay its calls").click()
    expect(page.locator(".banner")).to_contain_text("Subagent")
    page.keyboard.press("Home")
    tab(page, "Frames")
    tab(page, "Context")
    expect_call(page, 1)
    page.goto("about:blank")
    page.go_back()
    page.get_by_role("link", name="Back to the main thread").click()
    expect_call(page, 17)
    page.keyboard.press("End")
    tab(page, "Frames")
    tab(page, "Context")
    expect(page.get_by_role("heading", name="Now, after 48 calls")).to_be_visible()


@pytest.mark.parametrize("size", [{"width": 1280, "height": 700}, PHONE], ids=["desktop", "phone"])
def test_zoom_rows_and_scroll_survive_reload_back_and_a_new_tab(page, site, log, size):
    story = SessionBuilder(log)
    for number in range(70):
        story.say(f"step {number}")
        story.call(prompt=100 + number)
        story.say(f"answer {number}", role="assistant")
    page.set_viewport_size(size)
    page.goto(site.url("context", session="story", call=60))
    page.get_by_role("button", name="Zoom in").click()
    page.get_by_role("button", name="Show more").click()
    page.locator(".item", has_text="step 20").locator("summary").click()
    expect(page.locator(".item pre")).to_have_text("step 20")
    scroll(page, 1500)

    def read(page):
        expect(page.locator(".item")).to_have_count(100)
        expect(page.locator(".item[open] pre")).to_have_text("step 20")
        return [page.locator(each).bounding_box() for each in (".playhead", ".item[open]")]

    before = read(page)
    assert "zoom=36-70" in page.url
    page.reload()
    assert read(page) == before
    page.locator(".item[open] a").first.dispatch_event("click")
    expect(page.locator(".target")).to_be_visible()
    page.go_back()
    assert read(page) == before
    other = page.context.new_page()
    other.set_viewport_size(size)
    other.goto(page.url)
    assert read(other) == before
    other.close()
    tab(page, "Frames")
    tab(page, "Context")
    expect(page.locator(".item[open] pre")).to_have_text("step 20")
    assert page.locator(".playhead").bounding_box()["x"] == before[0]["x"]


def test_an_audits_folds_and_a_row_that_was_shut_stay_so(page, site, sample):
    page.goto(site.url("audit", session=SESSION))
    page.locator(".fold summary").first.click()
    expect(page).to_have_url(re.compile("open="))
    page.reload()
    expect(page.locator(".fold[open]")).to_have_count(1)
    page.get_by_role("link", name="Compaction 2").click()
    page.locator(".item[open] summary").click()
    expect(page).to_have_url(re.compile("shut="))
    page.reload()
    expect(page.locator(".item").first).to_be_visible()
    expect(page.locator(".item[open]")).to_have_count(0)


def test_a_place_that_makes_no_sense_is_ignored(page, site, sample):
    nonsense = {"zoom": "90-x", "open": '"],9999', "more": "context:9e99,left:-4", "y": "low"}
    page.goto(site.url("context", session=SESSION, call=3, **nonsense))
    expect_call(page, 3)
    expect(page.locator(".flag")).to_have_count(2)


def test_a_prefix_becomes_the_whole_id_or_says_that_it_fits_several(page, site, log):
    for name in ("abc-one", "abc-two"):
        SessionBuilder(log, name).say(f"This is {name}.")
    page.goto(site.url("frames", session="abc-t"))
    expect(page.locator("h1")).to_have_text("This is abc-two.")
    expect(page).to_have_url(re.compile("session=abc-two$"))
    page.goto(site.url("frames", session="abc"))
    expect(page.locator(".notice")).to_contain_text("2 sessions start with 'abc'")


def test_a_finger_scrolls_over_the_chart_and_picks_by_a_tap_or_a_slide(browser, site, sample):
    with browser.new_context(viewport=PHONE, has_touch=True, is_mobile=True) as context:
        page = context.new_page()
        page.goto(site.url("context", session=SESSION, call=17))
        expect_call(page, 17)
        device = context.new_cdp_session(page)

        def touch(call, across=0, down=0):
            area = page.locator(".lines").bounding_box()
            step = area["width"] / 48
            x, y = area["x"] + step * (call - 0.5), area["y"] + 120
            steps = range(6 if across or down else 1)
            for i in steps:
                points = [{"x": x + across * step * i / 5, "y": y + down * i / 5}]
                kind = "touchMove" if i else "touchStart"
                device.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
            device.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})

        touch(30)
        expect_call(page, 30)
        touch(30, across=-13)
        expect_call(page, 17)
        touch(40, across=2, down=-100)
        page.wait_for_function("() => scrollY > 30")
        expect(page.get_by_role("slider")).to_have_attribute("aria-valuenow", "17")


def test_the_keys_are_listed_and_do_nothing_behind_the_list(page, site, sample):
    page.goto(site.url("context", session=SESSION, call=5))
    expect_call(page, 5)
    page.get_by_role("button", name="Keys").click()
    expect(page.get_by_role("dialog")).to_contain_text("the next compaction")
    for key in ("ArrowRight", "Escape", "ArrowRight", "?"):
        page.keyboard.press(key)
    expect(page.get_by_role("dialog")).to_be_visible()
    page.get_by_role("button", name="Close").click()
    expect_call(page, 6)


def test_a_frames_card_has_its_brief_and_leads_to_a_subagents_own_session(page, site, log):
    story = SessionBuilder(log)
    for frame in ("forked-agent", "plain-agent"):
        goal = Goal("Review", brief=f"Read every file, {frame}.")
        story.add(ev.FramePushed("root", parallel=True), goal, frame)
    SessionBuilder(log, "forked-agent").say("The subagent's own log")
    page.goto(site.url("frames", session="story"))
    expect(page.locator(".frame").last).to_contain_text("BriefRead every file, plain-agent.")
    page.get_by_role("link", name="Open its session").click()
    expect(page.locator("h1")).to_have_text("The subagent's own log")
