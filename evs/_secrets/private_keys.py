"""Find private keys in PEM form, also with numbered or escaped lines, or with one end cut off."""

import re
from collections.abc import Iterator

KEY_MAX_CHARS = 16_000

_EDGE = re.compile(r"-----(BEGIN|END) [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----")
# Between a key's lines there may be escapes, line numbers, or a file's name.
_LINES = r"(?:(?:(?!-----).){1,100}?[A-Za-z0-9+/=]{56,}+)++"
_PART_LINE = r"(?:\\{1,4}[nrt]|[\W\d]){1,40}[A-Za-z0-9+/=]{16,}+"
_AFTER_BEGIN = re.compile(
    rf"(?s)(?:(?!-----).){{0,{KEY_MAX_CHARS}}}+-+END [A-Z ]{{0,40}}-----"
    rf"|(?:(?!-----).){{0,200}}?{_LINES}(?:{_PART_LINE})?|(?:{_PART_LINE})+"
)
# This is read backwards from the last line.
_BEFORE_END = re.compile(rf"(?s).{{0,100}}?{_LINES}")
_MATERIAL = re.compile(r"[A-Za-z0-9+/]{40}")


def find_private_keys(text: str) -> Iterator[str]:
    done = 0
    for edge in _EDGE.finditer(text):
        if edge.start() < done:
            continue
        if edge[1] == "BEGIN":
            body = _AFTER_BEGIN.match(text, edge.end())
            start, end = edge.start(), (body or edge).end()
        else:
            end = edge.start()
            body = _BEFORE_END.match(text[max(end - KEY_MAX_CHARS, done) : end][::-1])
            start = end - (body.end() if body else 0)
            start += text.endswith("\\", 0, start)  # the `n` of an escape is no part of the key
        done = end
        if _MATERIAL.search(text, start, end):
            yield text[start:end]
