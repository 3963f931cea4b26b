"""Takes docs/guides/viewer.png of the sample: `python -m tests.support.screenshot`."""

from pathlib import Path
from tempfile import TemporaryDirectory

from evs.agents.importer.batch import import_paths
from evs.agents.sample import SESSION, write_sample
from evs.eventstore.log import Log
from tests.support.requirements import CHECKOUT
from tests.support.viewer import chromium, serving

if __name__ == "__main__":
    with TemporaryDirectory() as folder, Log(Path(folder, "evs.db")) as log:
        import_paths(log, [write_sample(folder)])
        with serving(log) as site, chromium(folder) as browser:
            marks = site.get("chart", session=SESSION)["reductions"]
            last = max(mark["at"] for mark in marks if mark["kind"] == "compaction")
            size = {"width": 1320, "height": 1000}
            page = browser.new_page(viewport=size, device_scale_factor=1.5, timezone_id="UTC")
            page.goto(site.url("context", session=SESSION, call=int(last + 0.5)))
            page.wait_for_selector(".alert")
            page.screenshot(path=CHECKOUT / "docs/guides/viewer.png")
