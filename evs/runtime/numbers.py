"""Numbers as people write them."""

import re

_NUMBER = re.compile(r"(\d{1,15}(?:\.\d{0,15})?|\.\d{1,15})([km]?)")
_UNITS = {"": 1, "k": 1_000, "m": 1_000_000}


def parse_number(text: str) -> float | None:
    """0.5, 50000, 50_000, 50k or 1.5m. None if the text is no such number."""
    found = _NUMBER.fullmatch(text.strip().lower().replace("_", ""))
    if found is None:
        return None
    value = round(float(found[1]) * _UNITS[found[2]], 9)
    return int(value) if value.is_integer() else value
