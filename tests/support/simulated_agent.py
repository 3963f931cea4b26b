"""A made-up agent whose log looks imported, and a short way to simulate it."""

from evs.eventstore import events as ev
from evs.eventstore.bodies import SessionInfo
from evs.eventstore.messages import Message, Text, ToolCall
from evs.eventstore.records import Draft, draft_message
from evs.projections.state import State
from evs.runtime import simulation
from tests.support.agent_loop import filler
from tests.support.session_builder import START_US

CLAUDE, GPT = "claude-sonnet-4-5", "gpt-4o"


class SimulatedAgent:
    """Its provider counts `unlogged` tokens, and `scale` for each estimated one, all uncached."""

    def __init__(self, log, name="work", model=CLAUDE, unlogged=5_000, scale=1.0, **started):
        self.log, self.model, self.unlogged, self.scale = log, model, unlogged, scale
        self.time, self.state = START_US, State()
        self.provider = None
        first = Draft(ev.SessionStarted(**{"agent": "test"} | started), SessionInfo("/app"))
        self.stream = log.start(name, [first], writer="import")
        self.state.apply(log.read(self.stream))

    def put(self, draft):
        self.time = draft.time = self.time + 1_000_000
        self.state.apply(self.log.append(self.stream, [draft]))
        return self.state.head

    def wait(self, seconds):
        self.time += seconds * 1_000_000

    def hear(self, text, frame="root", **details):
        return self.put(draft_message(Message.of("user", text), frame, **details))

    def reply(self, *blocks, frame="root", key=None):
        prompt = self.unlogged + round(self.scale * self.state.frames[frame].view.tokens)
        called = ev.ModelCalled(self.model, key=key, provider=self.provider)
        call = self.put(Draft(called, None, frame))
        self.put(Draft(ev.UsageReported(call, input=prompt, output=10), None, frame))
        return self.put(draft_message(Message("assistant", blocks or (Text("Done."),)), frame))

    def use(self, tool="Bash", output=1_000, frame="root", **arguments):
        """A number for `output` is its size in tokens."""
        call = ToolCall(f"call{self.state.head}", tool, arguments or {"command": "make"})
        self.reply(call, frame=frame)
        text = filler(output) if isinstance(output, int) else output
        return self.put(draft_message(Message.result(call.id, text), frame, tool=tool))

    def turn(self, request="Go on with the work.", steps=5, output=1_000):
        self.hear(request)
        for _ in range(steps):
            self.use(output=output)
        return self.reply()

    def compact(self, summary="A summary."):
        seq = self.hear(summary, origin="summary", staged=True)
        self.put(Draft(ev.ContextCompacted((seq,), "auto", seq)))

    def under(self, policy, settings=None, **options):
        variants = simulation.variants([policy], settings)
        [result] = simulation.simulate(self.log, [self.stream], variants, **options)
        return result
