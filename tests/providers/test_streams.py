import json

import pytest

from evs.providers.streams import parse_wire_response
from evs.providers.verbatim import WRITERS


def sse(*events, indent=None, end="\n"):
    data = (json.dumps(event, indent=indent, ensure_ascii=False).split("\n") for event in events)
    return "".join("".join(f"data: {line}{end}" for line in lines) + end for lines in data)


def chunk(stop=None, usage=None, **delta):
    return {"id": "c", "choices": [{"delta": delta, "finish_reason": stop, "usage": usage}]}


def chat(*deltas):
    wire = parse_wire_response(sse(*(chunk(**d) for d in deltas), chunk("stop")), "openai")
    return WRITERS["openai"](wire.response.messages)[0]


START = {
    "type": "message_start",
    "message": {"id": "m", "role": "assistant", "model": "a", "usage": {"output_tokens": 1}},
}
END = {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 9}}
CREATED = {"id": "r", "object": "response", "status": "in_progress", "output": []}


def block(index, **content):
    return {"type": "content_block_start", "index": index, "content_block": content}


TEXT = [START, block(0, type="text", text="Nine")]
WRITING = [
    {"type": "response.created", "response": CREATED},
    {"type": "response.output_text.delta", "delta": "Nine"},
]


@pytest.mark.parametrize(
    "spell",
    [
        lambda events: sse(*events, indent=1),
        lambda events: "\ufeff: ping\r\n\r\n" + sse(*events, indent=1, end="\r\n") + "data: [DONE]",
        lambda events: sse(*events, end="\r"),
        lambda events: sse(*events).replace("\n\n", "\n").replace("data: ", "data:"),
        json.dumps,
        list,
    ],
)
def test_every_spelling_of_a_stream_gives_the_same_reply(spell):
    events = [
        chunk(content="Nine\u2028"),
        chunk(content="boxes."),
        chunk("stop", {"prompt_tokens": 8}),
    ]
    wire = parse_wire_response(spell(events), "openai")
    assert (wire.whole, wire.error, wire.response.usage.input) == (True, None, 8)
    assert wire.response.messages[0].text == "Nine\u2028boxes."


@pytest.mark.parametrize(
    ("fmt", "events", "ending", "code"),
    [
        (
            "anthropic",
            TEXT,
            {"type": "error", "error": {"type": "overloaded_error"}},
            "overloaded_error",
        ),
        ("openai", [chunk(content="Nine")], {"error": {"code": 502}}, "502"),
        ("openai", [chunk(content="Nine")], {"error": "Bad key sk-1"}, "unknown"),
        ("openai", [chunk(content="Nine")], chunk("error"), "unknown"),
        ("responses", WRITING, {"type": "error", "code": "server_error"}, "server_error"),
        ("responses", WRITING, {"response": CREATED | {"status": "failed"}}, "unknown"),
    ],
)
def test_a_cut_or_failed_stream_keeps_what_arrived(fmt, events, ending, code):
    failed, cut = (
        parse_wire_response(t, fmt) for t in (sse(*events, ending), sse(*events, ending)[:-9])
    )
    assert (failed.error, cut.error, cut.whole) == (code, None, False)
    assert [wire.response.messages[0].text for wire in (failed, cut)] == ["Nine", "Nine"]


def test_an_event_that_is_no_json_costs_only_itself():
    text = sse(chunk(content="A")) + "data: {oops\n\n" + sse(chunk("stop", content="B"))
    wire = parse_wire_response(text, "openai")
    assert (wire.response.messages[0].text, wire.whole) == ("AB", False)


def piece(arguments, name=None, **fields):
    return {"tool_calls": [{"function": {"name": name, "arguments": arguments}} | fields]}


@pytest.mark.parametrize(
    "pieces",
    [
        [piece("{", "f", id="a"), piece("}", id=""), piece("[", "g", id="b"), piece("]")],
        [piece("{}", "f", id="a", index=0), piece("[", "g", id="b", index=0), piece("]", index=0)],
        [piece("{", "f", id="a"), piece("[", "g", id="b"), piece("}", id="a"), piece("]", id="b")],
        [
            piece("{", "f", id="a", index=0),
            piece("[", "g", id="b", index=1),
            piece("}", id="another", index=0),
            piece("]", "g", id="b", index=1),
        ],
    ],
)
def test_the_pieces_of_tool_calls_find_their_call(pieces):
    calls = [(c["id"], *c["function"].values()) for c in chat(*pieces)["tool_calls"]]
    assert calls == [("a", "f", "{}"), ("b", "g", "[]")]


def test_reasoning_details_are_joined_up_to_their_signature():
    text, sealed = (
        {"type": "reasoning.text", "index": 0},
        {"type": "reasoning.encrypted", "data": "x"},
    )
    pieces = [text | {"text": "A"}, text | {"text": "B"}, text | {"signature": "s"}]
    pieces += [text | {"text": "C"}, sealed, sealed]
    assert chat(*({"reasoning_details": [each]} for each in pieces))["reasoning_details"] == [
        text | {"text": "AB", "signature": "s"},
        text | {"text": "C"},
        sealed,
        sealed,
    ]


def test_content_may_come_as_lists_of_parts():
    def thought(text):
        return {"type": "thinking", "thinking": [{"type": "text", "text": text}]}

    deltas = [[thought("A")], [thought("B")], "C", "D"]
    assert chat(*({"content": each} for each in deltas))["content"] == [
        thought("AB"),
        {"type": "text", "text": "CD"},
    ]


def test_a_fallback_names_the_model_and_replaces_the_block_that_it_cut():
    events = [
        START,
        block(0, type="tool_use", id="t", name="rm", input={}),
        {"type": "content_block_delta", "index": 0, "delta": {"partial_json": '{"pa'}},
        {"type": "content_block_stop", "index": 0, "incomplete": True},
        block(0, type="fallback", to={"model": "b"}),
        END | {"context_management": {"applied_edits": []}},
    ]
    wire = parse_wire_response(sse(*events), "anthropic")
    assert (wire.response.model, wire.response.usage.output, wire.whole) == ("b", 9, True)
    assert wire.body["content"] == [{"type": "fallback", "to": {"model": "b"}}]
    assert wire.body["context_management"] == {"applied_edits": []}
