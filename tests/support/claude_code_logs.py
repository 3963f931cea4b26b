"""Small made-up Claude Code logs."""

from tests.support.imports import write_lines

SESSION = "11111111-1111-4111-8111-111111111111"
TIP = object()


def text(words):
    return {"type": "text", "text": words}


def use(call, name="Bash", **given):
    return {"type": "tool_use", "id": call, "name": name, "input": given}


class Records:
    def __init__(self, session=SESSION, agent=None):
        self.session, self.agent, self.lines, self.tip = session, agent, [], None

    def write(self, folder):
        name = f"{self.session}/subagents/agent-{self.agent}" if self.agent else self.session
        return write_lines(folder / f"{name}.jsonl", self.lines)

    def aside(self, kind, **fields):
        self.lines.append({"type": kind, "sessionId": self.session, **fields})

    def add(self, kind, parent=TIP, **fields):
        number = len(self.lines)
        record = {
            "uuid": f"{self.agent or self.session[:4]}-{number}",
            "parentUuid": self.tip if parent is TIP else parent,
            "timestamp": f"2026-01-01T10:{number // 60 % 60:02}:{number % 60:02}Z",
            "isSidechain": self.agent is not None,
            "agentId": self.agent,
            "cwd": "/project",
            "version": "2.1.0",
        }
        self.aside(kind, **record | fields)
        self.tip = self.lines[-1]["uuid"]
        return self.tip

    def user(self, content, **fields):
        return self.add("user", message={"role": "user", "content": content}, **fields)

    def reply(self, block, response=None, prompt=100, output=5, stop="end_turn", **fields):
        message = {
            "id": response or f"msg_{len(self.lines)}",
            "role": "assistant",
            "model": "claude-test",
            "content": [text(block) if isinstance(block, str) else block],
            "stop_reason": stop,
            "usage": {"input_tokens": prompt, "output_tokens": output},
        }
        return self.add("assistant", message=message, **fields)

    def result(self, call, output, **fields):
        return self.user(
            [{"type": "tool_result", "tool_use_id": call, "content": output}], **fields
        )

    def attach(self, kind, rendered=None, role="user", **data):
        shown = {"rendered": [{"content": rendered}], "renderedRole": role} if rendered else {}
        return self.add("attachment", attachment={"type": kind, **data}, **shown)

    def boundary(self, **facts):
        facts = {"trigger": "auto", "preTokens": 900, **facts}
        fields = {"logicalParentUuid": self.tip, "compactMetadata": facts}
        return self.add("system", None, subtype="compact_boundary", **fields)
