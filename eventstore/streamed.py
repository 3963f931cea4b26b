"""The pieces of streamed replies in a log, across which a text can be split."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate

_KEYS = r"text|thinking|partial_json|content|arguments|reasoning\w*"
# A stream is logged as its events, or as one string, and then its JSON is escaped once more.
_PIECE = re.compile(
    "|".join(
        rf"delta{quote}:\s*(?:\{{.{{0,300}}?{quote}(?:{_KEYS}){quote}:\s*)?{quote}((?:{char})*+)"
        for quote, char in (
            ('"', r'[^"\\\n]|\\.'),
            (r'\\"', r'[^"\\\n]|\\\\\\?.|\\[^"\\]'),
        )
    ),
    re.DOTALL,
)


def may_hold_stream(data: bytes) -> bool:
    return b'delta":' in data or b'delta\\":' in data


class StreamedText:
    """The pieces joined, still escaped as the file has them."""

    def __init__(self, file: str) -> None:
        self._spans = [found.span(found.lastindex or 0) for found in _PIECE.finditer(file)]
        self._starts = list(accumulate((end - start for start, end in self._spans), initial=0))
        self.text = "".join(file[start:end] for start, end in self._spans)

    def locate(self, start: int, end: int) -> Iterator[tuple[int, int]]:
        """Yield the ranges of the file that hold a range of the text."""
        index = bisect_right(self._starts, start) - 1
        while index < len(self._spans) and (offset := self._starts[index]) < end:
            first, last = self._spans[index]
            yield first + max(start - offset, 0), min(first + end - offset, last)
            index += 1
