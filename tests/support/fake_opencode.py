"""OpenCode's loop and the plugin's part in it, in miniature, for the cases that need no binary."""

from itertools import count

from evs.agents.opencode import tools
from evs.agents.opencode.sidecar import Sidecar
from evs.agents.readers.opencode.messages import PRUNED, convert, pruned_at
from evs.eventstore import codec
from evs.projections.history import History

TOOLS = tools.describe_tools(frames=True)
MODEL = {"providerID": "mock", "modelID": "m"}
_clock = count(1_700_000_000_000)


class FakeOpenCode:
    def __init__(self, log, folder, name="ses_1", parent=None, **options):
        self.log, self.options, self.parent = log, options, parent
        self.sessions = [*(parent.sessions if parent else ()), {"id": name, "directory": folder}]
        self.stored, self.listed, self.sent = [], [], []
        self.family = parent.family if parent else {}
        self.family[name] = self
        self.restart()

    def restart(self):
        self.sidecar = self.parent.sidecar if self.parent else Sidecar(self.log, **self.options)

    @property
    def history(self):
        return History(self.log, self.log.find(self.sessions[0]["id"]))

    def ask(self, op, **fields):
        given = fields.setdefault("given", {})
        question = codec.encode({"op": op, "sessions": self.sessions, **fields})
        answer = codec.loads(codec.encode(self.sidecar.answer(codec.loads(question))))
        for name in answer.get("needs", ()):
            other = self.family.get(name)
            given[name] = other and {"info": other.sessions[-1], "messages": other.stored}
        return self.ask(op, **fields) if "needs" in answer else answer

    def add(self, role, parts, **info):
        now = next(_clock)
        info |= {"id": f"msg_{now}", "role": role, "time": {"created": now}}
        if role == "user":
            info["model"] = MODEL
        else:
            info["time"]["completed"] = now
            info |= {"tokens": {"input": 10, "output": 1}, "finish": "stop", **MODEL}
        message = {"info": info, "parts": parts}
        self.stored.append(message)
        self.listed.append(message)
        return message

    def user(self, text):
        return self.add("user", [{"type": "text", "text": text}])

    def request(self, op="request", messages=None):
        """The text of each message that the model gets."""
        messages = self.listed if messages is None else messages
        chosen = self.ask(op, messages=messages)["messages"]
        self.outgoing = [messages[one] if isinstance(one, int) else one for one in chosen]
        steps = [step for message in self.outgoing for step in convert(message)]
        return [
            PRUNED if item.part and pruned_at(item.part) else item.message.text
            for step in steps
            for item in step.messages
            if item.sent
        ]

    def sees(self):
        return "\n".join(self.request())

    def reply(self, *said, **info):
        """One model call. It says texts and parts, and calls tools: a name, arguments, a state."""
        self.sent.append(self.request())
        self.ask("sent", system=["Be brief."], window=1000)
        return self.add("assistant", [_part(one) for one in said], **info)

    def idle(self, whole=False):
        self.ask("record", messages=self.stored if whole else self.stored[-8:], whole=whole)

    def compact(self, summary, keep=0):
        """Gives what the summariser is shown, and what is added to its prompt."""
        older = [m for m in self.listed if not _of_compaction(m)]
        cut = max(len(older) - keep, 1)
        older, tail = older[:cut], older[cut:]
        self.idle()
        added = "\n".join(self.ask("compacting")["context"])
        shown = "\n".join(self.request("summarise", older))
        part = {"type": "compaction"} | ({"tail_start_id": tail[0]["info"]["id"]} if tail else {})
        marker = self.add("user", [part])
        answer = self.add(
            "assistant", [_part(summary)], summary=True, parentID=marker["info"]["id"]
        )
        self.listed = [marker, answer, *tail]
        self.user("Continue.")
        return shown, added

    def undo(self, prompt):
        self.stored = self.stored[: self.stored.index(prompt)]
        self.listed = list(self.stored)


def _of_compaction(message):
    return message["info"].get("summary") or message["parts"][0]["type"] == "compaction"


def _part(said):
    if not isinstance(said, tuple):
        return {"type": "text", "text": said} if isinstance(said, str) else said
    name, arguments, *given = said
    receipt = TOOLS.get(name, {}).get("receipt")
    state = {"status": "completed", "input": arguments, "time": {}, "output": receipt}
    state |= given[0] if given else {"metadata": {"evs": True}}
    return {
        "type": "tool",
        "tool": name,
        "callID": state.get("id", f"c{next(_clock)}"),
        "state": state,
    }


def work(output, **state):
    return "bash", {"command": "make"}, {"output": output, **state}
