"""Each view, in a real browser."""

import re

import pytest

import evs
from evs.agents.importer.batch import import_paths
from evs.agents.sample import SESSION, write_sample
from evs.eventstore import events as ev
from evs.eventstore.bodies import Goal, Outcome, Remark
from evs.eventstore.log import Log
from tests.support.markup_session import FRAME, MARKUP, NAME, RULE, markup_session
from tests.support.session_builder import SessionBuilder
from tests.support.viewer import expect, long_session


def card(page, title):
    return page.locator(".card").filter(has=page.get_by_role("heading", name=title))


def expect_call(page, number):
    expect(card(page, re.compile(f"^What the model saw at call {number:,}$"))).to_be_visible()


def test_the_list_filters_sorts_and_keeps_both_in_its_address(page, site, sample, log):
    SessionBuilder(log, "other", "/src/shop").say("A second session")
    page.goto(site.viewer.url())
    rows = page.locator(".sessions tbody tr")
    expect(rows).to_have_text(
        [re.compile(r"Made-up.*billing.*claude-code.*81%2\$\d"), re.compile("A second")]
    )
    page.get_by_role("button", name="Session", exact=True).click()
    expect(rows.first).to_contain_text("A second")
    page.get_by_label("Filter the sessions").fill("BILLING claude")
    page.reload()
    expect(rows).to_have_count(1)
    rows.get_by_role("link").click()
    expect(page.get_by_role("heading", name="Now, after 48 calls")).to_be_visible()


def test_keys_and_the_pointer_move_through_calls(page, site, sample):
    page.goto(site.url("context", session=SESSION, call=21))
    expect_call(page, 21)
    page.keyboard.press("ArrowRight")
    expect(page.locator(".band.left")).to_contain_text("compaction 1")
    expect(page.locator(".item.entered")).to_contain_text("Summary of the conversation")
    expect(page.locator(".item.left")).to_have_count(4)
    expect(page).to_have_url(re.compile("call=22$"))
    for key, call in [("]", 41), ("Shift+ArrowLeft", 31), ("[", 22), ("Home", 1)]:
        page.keyboard.press(key)
        expect_call(page, call)
    area = page.locator(".lines").bounding_box()
    page.mouse.move(area["x"] + 5, area["y"] + 50)
    page.mouse.down()
    page.mouse.move(area["x"] + area["width"] * 30.5 / 48, area["y"] + 50, steps=10)
    page.mouse.up()
    expect_call(page, 31)
    expect(page.locator(".make-up")).to_contain_text("the cache expired during a pause")
    expect(page.get_by_role("slider")).to_have_attribute("aria-valuenow", "31")


def test_marks_and_frames_share_the_charts_axis(page, site, sample):
    page.goto(site.url("context", session=SESSION, call=6))
    bar = page.get_by_role("link", name="Find float arithmetic")
    for calls in (48, 24):
        plot = page.locator(".u-over").bounding_box()
        step = plot["width"] / calls
        assert bar.bounding_box()["x"] == pytest.approx(plot["x"] + 5 * step, abs=2)
        rule = page.locator(".rule").first.bounding_box()
        assert rule["x"] == pytest.approx(plot["x"] + 21 * step, abs=2)
        page.keyboard.press("+")
    bar.click()
    page.get_by_role("link", name="Replay its calls").click()
    expect(page.locator(".alert")).to_contain_text("Subagent")
    page.keyboard.press("Home")
    expect_call(page, 1)
    expect(page.locator(".item")).to_contain_text("List every place")


def test_a_masked_result_opens_as_seen_and_as_it_was(page, site, sample):
    page.goto(site.url("context", session=SESSION, call=14))
    masked = page.locator(".item.entered", has_text="shortened").first
    masked.locator("summary").press("Enter")
    expect(masked.locator("h3")).to_have_text(["What the model saw", "The original"])
    seen, original = masked.locator("pre").all_text_contents()
    assert len(seen) < 100 < len(original)


def test_the_tree_leads_to_a_frames_full_log(page, site, log):
    story = SessionBuilder(log)
    story.add(ev.FramePushed("root"), Goal("Fix auth", "The test passes"), "a")
    for number in range(60):
        story.say(f"step {number}", "a", role="assistant")
    story.add(ev.FramePopped("failed"), Outcome("No luck.", artifacts=("auth/jwt.py",)), "a")
    page.goto(site.url("frames", session="story"))
    for words in ("failed", "The test passes", "No luck.", "auth/jwt.py"):
        expect(page.locator(".frame").last).to_contain_text(words)
    page.get_by_role("link", name="Fix auth").click()
    page.get_by_role("button", name="Show more").click()
    expect(page.locator(".item")).to_have_count(62)
    page.goto(site.url("log", session="story", seq=60))
    expect(page.locator(".target pre")).to_have_text("step 57")
    for count in (47, 62):
        page.get_by_role("button", name="Show earlier").click()
        expect(page.locator(".item")).to_have_count(count)


def test_a_compaction_shows_its_lost_rule_with_its_source_and_the_note(page, site, sample, run):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.goto(site.url("context", session=SESSION))
    expect(page.locator(".alert")).to_contain_text("Never push to main.")
    page.get_by_role("link", name="See what was lost").click()
    page.get_by_role("link", name="Compaction 2").click()
    expect(page.locator(".card").first).to_contain_text("Your messages that went with it")
    expect(page.locator(".guess blockquote")).to_have_text("Never push to main.")
    expect(page.locator(".pair").first).to_contain_text("Never push to main.lost")
    before, after = page.locator(".halves > .card").all()
    expect(before.locator(".item.left").first).to_contain_text("Never push to main")
    expect(after.locator("pre")).to_contain_text("commit and ship")
    assert before.bounding_box()["y"] == after.bounding_box()["y"]
    page.get_by_role("button", name="Copy").click()
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()") == run.json("remind", SESSION)["text"]
    page.get_by_role("link", name="Open the message").first.click()
    expect(page.locator(".target pre")).to_contain_text("Invoice totals are sometimes off")


def test_search_and_why_from_any_page(page, site, sample):
    page.goto(site.url("frames", session=SESSION))
    expect(page.locator(".tree")).to_be_visible()
    page.keyboard.type("/never push\n")
    expect(page.locator(".verdict")).to_contain_text("compaction 2 removed it")
    expect(page.locator("mark")).to_have_text(["Never push"] * 2)
    page.get_by_role("link", name="Search every session").click()
    expect(page.get_by_role("link", name="Why?")).to_have_count(2)
    page.go_back()
    expect(page.locator(".verdict")).to_be_visible()


def test_a_running_session_updates_with_its_rolling_summary(page, site, log):
    story = SessionBuilder(log)
    story.say("Begin.")
    page.goto(site.url("context", session="story"))
    expect(page.locator(".item")).to_have_count(1)
    story.call(prompt=500)
    story.add(ev.SummaryWritten(story.say("On it.", role="assistant")), Remark("Half way there."))
    expect(card(page, "Rolling summary")).to_contain_text("Half way there.")
    expect(page.locator(".item.entered")).to_contain_text("On it.")
    expect(page.locator("canvas")).to_be_visible()


def test_a_log_that_grows_on_disk_updates_the_page(page, site, log, tmp_path):
    whole = write_sample(tmp_path / "whole").read_bytes()
    growing = tmp_path / f"{SESSION}.jsonl"
    growing.write_bytes(whole[: len(whole) // 4])
    import_paths(log, [growing])
    page.goto(site.url("context", session=SESSION, call=2))
    expect_call(page, 2)
    expect(page.locator(".flag")).to_have_count(0)
    growing.write_bytes(whole)
    expect(page.locator(".flag")).to_have_count(2)
    expect(page.locator(".alert")).to_contain_text("Never push to main.")
    expect(page.get_by_role("heading", name="Call 2 of 48")).to_be_visible()


def test_what_is_erased_or_deleted_leaves_an_open_page(page, site, run):
    with evs.open() as store:
        store.session("s").append({"role": "user", "content": "The word is swordfish1234."})
    page.goto(site.url("context", session="s"))
    expect(page.locator(".item")).to_contain_text("swordfish")
    run("erase", "swordfish1234", "--yes")
    expect(page.locator("main")).not_to_contain_text("swordfish")
    run("delete", "s", "--yes")
    expect(page.locator(".notice")).to_contain_text("Session s was deleted")


def test_empty_and_error_states_say_what_to_do(page, site, log):
    page.goto(site.viewer.url())
    expect(page.locator(".notice")).to_contain_text("evs import")
    SessionBuilder(log).say("Hello there.")
    expect(page.locator(".sessions tbody tr")).to_contain_text("Hello there.")
    for url, words in [
        (site.url("audit", session="story"), "Nothing has been taken out"),
        (site.url("search", q="absent"), "No match"),
        (site.url("context", session="story", call=7), "There is no call 7"),
        (site.url("context", session="nobody"), "no session nobody"),
        (site.url("constructor"), "No view has this address"),
        (site.url("sessions", sort="nonsense", filter="absent"), "No session matches"),
    ]:
        page.goto(url)
        expect(page.locator(".notice")).to_contain_text(words)
    site.viewer.stop()
    expect(page.locator("#trouble")).to_contain_text("Run `evs serve` again")


def test_the_theme_follows_the_system_until_it_is_switched(page, site):
    page.emulate_media(color_scheme="dark")
    page.goto(site.viewer.url())
    expect(page.locator("main")).to_have_css("color-scheme", "dark")
    page.get_by_label("Switch between light and dark").click()
    page.reload()
    expect(page.locator("main")).to_have_css("color-scheme", "light")


def test_markup_and_scripts_stay_text_and_fit_a_phone(page, site, log):
    compaction = markup_session(log)
    page.set_viewport_size({"width": 360, "height": 800})
    for view, query, text in [
        ("sessions", {"session": None}, MARKUP),
        ("context", {"call": 2}, r"\x1b[31m \u202egnp.exe \x00"),
        ("context", {"call": 3}, MARKUP),
        ("frames", {}, "javascript:alert(4)"),
        ("log", {}, RULE),
        ("log", {"frame": FRAME}, MARKUP),
        ("audit", {}, RULE),
        ("reduction", {"seq": compaction}, RULE),
        ("search", {"q": MARKUP}, "It is in the context now"),
    ]:
        given = {name: value for name, value in ({"session": NAME} | query).items() if value}
        page.goto("about:blank")
        page.goto(site.url(view, **given))
        expect(page.locator("main")).to_contain_text(text)
        page.locator("details").evaluate_all("rows => rows.forEach(row => row.open = true)")
        expect(page.locator(".body:empty")).to_have_count(0)
        if view == "context":
            page.locator(".stage").hover(position={"x": 150, "y": 50})
            expect(page.locator(".tip")).to_contain_text(MARKUP)
        expect(page.locator("main :is(.planted, script, img, a:not([href^='#']))")).to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, view


def test_100_000_events_open_and_scrub_without_loading_their_bodies(page, site, log, monkeypatch):
    calls = long_session(log, 100_000)
    loaded, contents = set(), Log.contents
    monkeypatch.setattr(Log, "contents", lambda log, ids: loaded.update(ids) or contents(log, ids))
    page.goto(site.url("context", session="long", call=calls - 1))
    expect_call(page, calls - 1)
    for _ in range(20):
        page.keyboard.press("ArrowLeft")
    expect_call(page, calls - 21)
    page.keyboard.press("Home")
    page.keyboard.press("]")
    expect_call(page, 1000)
    expect(page.locator(".item.left").first).to_contain_text("output of step 998")
    assert 0 < len(loaded) < 1_000  # of 50,000
    assert page.locator("main *").count() < 2_000
