"""Sessions whose calls have usage, at prices that are easy to check by hand."""

from evs.eventstore import events as ev
from tests.support.session_builder import SessionBuilder

PRICES = """
[[model]]
name = "toy*"
window = 100_000
input = 1
output = 10
cache_read = 0.1
cache_write = 2
cache_write_1h = 3
"""


def use_toy_prices(folder, monkeypatch, text=PRICES):
    path = folder / "models.toml"
    path.write_text(text)
    monkeypatch.setenv("EVS_MODELS", str(path))
    return path


class PricedSession(SessionBuilder):
    def paid(self, input=0, read=0, write=0, *, long=False, frame="root", **fields):
        seq = self.call(frame, **{"model": "toy", **fields})
        usage = ev.UsageReported(seq, input, read, write, 100, cache_write_1h=write * long)
        self.add(usage, frame=frame)
        return seq

    def wait(self, minutes):
        self.start += minutes * 60_000_000


def worked(log, name, **where):
    """Two calls with 10,000 tokens written and 10,000 read, which cost $0.023."""
    story = PricedSession(log, name, **where)
    story.say(f"Request in {name}.")
    story.paid(write=10_000)
    story.use_tool("c1", "built " * 100)
    story.paid(read=10_000)
    return story
