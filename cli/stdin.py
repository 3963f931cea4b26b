"""Messages that a script hands over: plain words, or a provider's JSON."""

import json
import re
from typing import Any, BinaryIO

from evs._text import decode_text
from evs.errors import LimitExceeded, MalformedMessage
from evs.eventstore import codec
from evs.eventstore.limits import CONTENT_MAX_BYTES, MIB
from evs.eventstore.source_text import decompress
from evs.providers.parser import parse_messages

_VALUE_START = re.compile(r"\S")


def read_text(source: BinaryIO, what: str) -> str:
    """A text that stands for an argument, with its line ends as they are."""
    data = source.read(CONTENT_MAX_BYTES + 1)
    if len(data) > CONTENT_MAX_BYTES:
        raise LimitExceeded(
            f"{what} is over the limit of {CONTENT_MAX_BYTES // MIB} MiB. Check what is piped in."
        )
    return decode_text(data, what)


def read_input(source: BinaryIO | bytes) -> str:
    """The text in any Unicode encoding, without its last line end."""
    data = source if isinstance(source, bytes) else source.read(CONTENT_MAX_BYTES + 1)
    if len(data) <= CONTENT_MAX_BYTES:
        data = decompress(data, CONTENT_MAX_BYTES + 1)
    if len(data) > CONTENT_MAX_BYTES:
        raise LimitExceeded(
            f"The input is over the limit of {CONTENT_MAX_BYTES // MIB} MiB. Send it in parts."
        )
    text = decode_text(data, "The input")
    # Among line feeds, a carriage return alone is content, as in a progress bar.
    return text.replace("\r\n" if "\n" in text else "\r", "\n").removesuffix("\n")


def read_messages(source: BinaryIO | bytes, role: str | None = None) -> list[Any]:
    """What to append, checked. With a `role`, even text that looks like JSON is only words."""
    text = read_input(source)
    if not text.strip():
        raise MalformedMessage("The input is empty, so there is nothing to append.")
    if role or not text.lstrip().startswith(("{", "[")):
        return [{"role": role or "user", "content": text}]
    messages = [
        message for value in _parse_json_values(text) for message in _unwrap_messages(value)
    ]
    for number, message in enumerate(messages, 1):
        try:
            parse_messages(message)
        except MalformedMessage as error:
            raise MalformedMessage(f"Message {number}: {error}") from None
    return messages


def _parse_json_values(text: str) -> list[Any]:
    decode = json.JSONDecoder().raw_decode
    values, position = [], 0
    try:
        while start := _VALUE_START.search(text, position):
            value, position = decode(text, start.start())
            values.append(value)
    except RecursionError:
        raise codec.nesting_error() from None
    except ValueError as error:
        raise MalformedMessage(
            f"The input starts like JSON but is not ({error}). If it is text, add `--role user`."
        ) from None
    return values


def _unwrap_messages(value: Any) -> list[Any]:
    """A list, or a request's body, stands for its messages."""
    if isinstance(value, dict) and "role" not in value and isinstance(value.get("messages"), list):
        value = value["messages"]
    return value if isinstance(value, list) else [value]
