import pytest

from evs.agents.sample import SESSION
from tests.support.firefox import firefox
from tests.support.session_builder import SessionBuilder

pytestmark = pytest.mark.slow

CHART_IS_PAINTED = """[...document.querySelectorAll('canvas')].some((canvas) =>
  canvas.getContext('2d').getImageData(canvas.width / 2, canvas.height * 0.8, 1, 1).data[3])"""


@pytest.fixture(scope="module")
def tab(tmp_path_factory):
    with firefox(tmp_path_factory.mktemp("firefox")) as opened:
        yield opened


def copy_note(tab):
    tab.click("button.primary")
    tab.wait_for("document.querySelector('button.primary').textContent === 'Copied'")
    return tab.read_clipboard()


def test_the_report_is_drawn_and_its_note_is_copied(tab, run, sample, tmp_path):
    report = tmp_path / "report.html"
    run("audit", SESSION, "--html", report)
    tab.goto(report.as_uri())
    assert "Never push to main." in tab.wait_for("document.querySelector('.loss')?.textContent")
    tab.wait_for(CHART_IS_PAINTED)
    assert copy_note(tab) == run.json("remind", SESSION)["text"]


def test_the_viewer_keeps_its_place_and_its_note_is_copied(tab, site, run, log):
    story = SessionBuilder(log)
    story.say("Never delete the backups.")
    for _ in range(3):
        story.call(prompt=100)
    story.compact("Work goes on.")
    tab.goto(site.url("context", session="story", call=2))
    tab.wait_for(CHART_IS_PAINTED)
    tab.click(".tabs a:last-child")
    assert copy_note(tab) == run.json("remind", "story")["text"]
    tab.click(".tabs a:first-child")
    assert tab.wait_for("document.querySelector('.stage')?.ariaValueText") == "Call 2 of 3"
