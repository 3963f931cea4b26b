"""The viewer's figures are true, and are those of the chosen call. Each in a real browser."""

import json
import re

import pytest

from evs.agents.importer.batch import import_paths
from evs.cli.web import items
from evs.eventstore import events as ev
from evs.eventstore.bodies import Epoch, Remark, ToolSpec
from evs.eventstore.messages import Message
from evs.eventstore.records import draft_epoch, draft_truncation
from tests.support.session_builder import SessionBuilder
from tests.support.viewer import expect

MODEL = "claude-sonnet-4-5"


@pytest.fixture
def story(log):
    story = SessionBuilder(log)
    story.say("Use British spelling.")
    return story


@pytest.fixture(params=[1280, 390], ids=["desktop", "phone"])
def any_page(page, request):
    page.set_viewport_size({"width": request.param, "height": 800})
    yield page
    assert page.evaluate("document.documentElement.scrollWidth") <= request.param


def words(tokens):
    return "abcdef " * (tokens // 2)


def card(page, title):
    return page.locator(".card").filter(has=page.get_by_role("heading", name=title))


def test_the_chart_and_its_legend_are_true_at_each_call(page, site, story):
    story.call(prompt=30_000, window=400_000)
    story.call(window=200_000)  # aborted
    story.use_tool("a", words(150_000))
    story.call(prompt=100_000, window=200_000)
    chart = site.get("chart", session="story")
    stacks = zip(*(layer["tokens"] for layer in chart["layers"]), strict=True)
    assert [sum(stack) for stack in stacks] == chart["prompt_tokens"] == [30_000, 30_000, 100_000]
    assert site.get("call", session="story", call=3)["context"]["changed_tokens"] <= 100_000
    lines = site.get("log", session="story")["items"]
    assert "~30.0k tokens in" in next(line for line in lines if line.get("call") == 2)["preview"]
    page.goto(site.url("context", session="story", call=2))
    expect(page.locator(".make-up .large")).to_have_text("~30k")
    expect(page.locator(".legend")).to_contain_text("window 200k at call 2")
    page.keyboard.press("ArrowLeft")
    expect(page.locator(".legend")).to_contain_text("window 400k at call 1, off the chart")
    for now in (["ArrowRight", "ArrowRight"], ["End"]):
        for key in now:
            page.keyboard.press(key)
        expect(page.get_by_role("heading", name=re.compile("call 3$|see now"))).to_be_visible()
        expect(page.locator(".size-row").first).to_have_text("tool results~100k")


def test_a_call_shows_the_summary_and_pins_of_its_time(page, site, story):
    story.call()
    story.compact("The first summary.")
    pin = story.add(ev.Pinned(), Remark("No tabs."))
    story.say("No tabs.", origin="harness", kind="pin", ref=pin)
    story.call()
    story.add(ev.Unpinned(pin))
    story.compact("The second summary.")
    page.goto(site.url("context", session="story"))
    expect(page.locator("aside .summary")).to_have_text("The second summary.")
    expect(card(page, "Pins")).to_have_count(0)
    page.keyboard.press("ArrowLeft")
    expect(card(page, "Latest summary at call 2")).to_contain_text("The first summary.")
    expect(card(page, "Pins")).to_contain_text("No tabs.")
    expect(page.locator(".banner")).to_have_class(re.compile("of-now"))
    page.keyboard.press("ArrowLeft")
    expect(page.locator("aside .summary")).to_have_count(0)


def test_reductions_give_no_size_that_the_log_lacks(page, site, story):
    cut = story.use_tool("a", words(2_000))
    story.put(draft_truncation(cut, Message.result("a", words(2_000)), whole=False))
    story.push("helper", scope="isolated", parallel=True)
    story.pop("helper")
    page.goto(site.url("audit", session="story"))
    expect(page.locator("td.wraps")).to_have_text(
        ["output cut to ~2.0k, the rest not logged", "its work is not in this log"]
    )


def test_a_fork_costs_the_same_in_the_list_its_page_and_its_report(page, site, log, run, tmp_path):
    for name, keys in (("parent", "ab"), ("fork", "abc")):
        story = SessionBuilder(log, name)
        story.say(f"The {name}")
        for key in keys:
            story.call(prompt=100_000, model=MODEL, key=key)
    page.goto(site.viewer.url())
    expect(page.locator("tbody tr", has_text="The fork")).to_contain_text("$0.30")
    run("audit", "fork", "--html", tmp_path / "report.html")
    for url in (site.url("context", session="fork"), (tmp_path / "report.html").as_uri()):
        page.goto(url)
        expect(page.locator(".figures dd").last).to_have_text("$0.30")
        expect(page.locator(".repeats")).to_contain_text("2 calls ($0.60) that it repeats")


def test_an_undated_log_is_not_live(page, site, log, tmp_path):
    turns = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hi"}]
    (tmp_path / "chat.json").write_text(json.dumps(turns))
    import_paths(log, [tmp_path / "chat.json"])
    page.goto(site.viewer.url())
    expect(page.locator("a.name")).to_have_text("Hello")
    page.locator("a.name").click()
    expect(page.locator(".heading")).to_contain_text("undated")
    expect(page.locator(".badge.live")).to_have_count(0)


def test_every_time_is_in_the_readers_zone(browser, site, story, run, tmp_path):
    story.say("Never push to main.")
    story.call()
    seq = story.compact("Nothing.")
    run("audit", "story", "--html", tmp_path / "report.html")
    views = [site.url("audit", session="story"), site.url("reduction", session="story", seq=seq)]
    with browser.new_context(timezone_id="Pacific/Marquesas", locale="en-US") as context:
        page = context.new_page()
        for url in (*views, (tmp_path / "report.html").as_uri()):
            page.goto(url)
            page.reload()
            expect(page.locator(".loss.said").first).to_contain_text("14:31")
            expect(page.locator(".heading").first).to_contain_text("14:30 GMT-9:30")
            times = re.findall(r"(?<![\d-])\d\d:\d\d", page.locator("main").inner_text())
            assert {time[:4] for time in times} == {"14:3"}


def test_one_click_leads_from_a_growth_to_its_output(any_page, site, story):
    page, prompt = any_page, 10_000
    story.call(prompt=prompt)
    for number, (logged, grown) in enumerate([(900, 1_000), (20_000, 21_000), (10, 5_000), (2, 9)]):
        story.use_tool(f"c{number}", f"Output {number} {words(logged)}")
        story.call(prompt=(prompt := prompt + grown))
    page.goto(site.url("context", session="story", call=2))
    expect(page.locator(".make-up .growth")).to_contain_text("+1k since call 1")
    expect(card(page, "What filled it").locator("li")).to_contain_text(
        ["+21kcall 3Bash output~20kmake", "+5kcall 4Most of it is not in the log", "+1kcall 2"]
    )
    page.get_by_role("link", name="+21k at call 3: Bash output").click()
    expect(page.locator(".target pre")).to_contain_text("Output 1 abcdef")


def test_a_recorded_session_shows_what_its_tools_cost(any_page, site, story):
    sizes = {"Bash": 1_000, "mcp__wiki__find": 6_000, "mcp__wiki__edit": 4_000}
    story.put(draft_epoch(Epoch((), tuple(ToolSpec(n, words(s)) for n, s in sizes.items()))))
    for number in range(10):
        story.call(prompt=12_000, model=MODEL, exact=True)
        story.use_tool(f"c{number}", "ok")
    any_page.goto(site.url("context", session="story"))
    groups = card(any_page, "Tool definitions").locator("summary")
    expect(groups).to_have_text(["MCP wikiunused~10k~$0.30", "Other tools10×~1k~$0.030"])
    groups.first.click()
    expect(any_page.locator("li.tool").first).to_have_text("findunused~6k~$0.18")


def test_search_and_why_answer_for_the_chosen_call(any_page, site, story):
    page = any_page
    story.call()
    story.say("British\nspelling again.")
    story.call()
    story.compact("Nothing.")
    page.goto(site.url("context", session="story", call=1))
    expect(page.get_by_role("heading", name="What the model saw at call 1")).to_be_visible()
    page.get_by_role("searchbox").fill("british spelling")
    page.keyboard.press("Enter")
    expect(page.locator(".verdict")).to_have_text("It is in the context at call 1.")
    expect(card(page, "2 messages").locator(".badge")).to_have_text(["in context", "later"])
    page.get_by_role("link", name="Answer for now").click()
    expect(page.locator(".verdict")).to_contain_text("Not in the context: compaction 1 removed it")
    expect(card(page, "2 messages").locator(".badge")).to_have_text(["gone", "gone"])


def test_why_answers_for_a_subagents_call(site, story):
    story.push("helper", scope="isolated", parallel=True)
    story.call("helper")
    story.say("The lexer.", "helper")
    story.call("helper")
    for point, there in (({"call": 1}, False), ({"call": 2}, True), ({}, True)):
        query = {"session": "story", "q": "lexer", "thread": "helper", **point}
        assert site.get("why", **query)["in_context"] is there
        assert [hit["in_context"] for hit in site.get("search", **query)["hits"]] == [there]


def test_a_hit_opens_with_its_match_marked_and_in_view(any_page, site, story, monkeypatch):
    monkeypatch.setattr(items, "BLOCK_MAX_CHARS", 4_000)
    story.use_tool("a", "a line\n" * 900 + "the NEEDLE (v1.2)\n  here" + "\na line" * 900)
    any_page.goto(site.url("search", session="story", q="needle (v1.2) here"))
    any_page.get_by_role("link", name="Bash, event").click()
    expect(any_page.locator(".target mark")).to_have_text("NEEDLE (v1.2) here")
    expect(any_page.locator(".target mark")).to_be_in_viewport()


@pytest.mark.parametrize("scope", [{"session": "story"}, {}], ids=["session", "store"])
def test_results_go_on_to_the_last_and_an_empty_search_is_no_error(page, site, story, scope):
    for number in range(230):
        story.say(f"needle {number}")
    page.goto(site.url("search", q="needle", **scope))
    hits = page.locator("ul > .hit")
    for shown in (200, 230):
        page.locator("[data-key=more-hits]").click()
        expect(hits).to_have_count(shown)
    expect(page).to_have_url(re.compile("hits:230"))
    page.reload()
    expect(hits.last).to_contain_text("needle 229")
    expect(page.locator("[data-key=more-hits]")).to_be_hidden()
    page.get_by_role("searchbox").fill("  ")
    page.keyboard.press("Enter")
    expect(page.locator(".notice")).to_contain_text("Type a word or a phrase")
