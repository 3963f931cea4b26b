import pytest

from evs.agents.importer.batch import import_paths
from evs.agents.sample import write_sample
from tests.support.viewer import chromium, serving


@pytest.fixture
def site(log):
    with serving(log) as running:
        yield running


@pytest.fixture
def sample(log, tmp_path):
    """The path of the sample's log, which has been imported."""
    path = write_sample(tmp_path / "logs")
    import_paths(log, [path])
    return path


# Playwright runs an event loop in this thread, so it must end before other modules' tests begin.
@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("browser")) as launched:
        yield launched


@pytest.fixture
def page(browser):
    """A tab that fails its test on a script's error, a dialog, or a breach of the policy."""
    context = browser.new_context(viewport={"width": 1280, "height": 900}, color_scheme="light")
    tab, faults = context.new_page(), []
    tab.on("pageerror", lambda error: faults.append(error.message))
    tab.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    tab.on("console", lambda m: "Failed to load resource" in m.text or faults.append(m.text))
    yield tab
    context.close()
    assert faults == []
