"""The tags that evs puts around text in a prompt.

Every tag's name starts with `evs-`, and text is changed only where it would read as such a tag.
So code and HTML reach the model as they were written, and no text can close or forge a tag.
"""

import html
import re

_TAG_START = re.compile(r"<(?=[^\w<]*+evs[^\w\s<>])", re.IGNORECASE)
# The first release wrote the user's words into summaries under the last two names.
_USER_WORDS = re.compile(r"<evs-(history|rules|said)>.*?</evs-\1>\n?", re.DOTALL)


def escape_tags(text: str) -> str:
    """Untrusted text, safe to put among tags."""
    return _TAG_START.sub("&lt;", text)


def remove_note(summary: str) -> str:
    """A summary without the user's messages, which must not be cut off from the later ones."""
    return _USER_WORDS.sub("", summary) if summary.startswith("<evs-summary>") else summary


def quote_tag(name: str, text: str, **attributes: object) -> str:
    """Untrusted text in the tag `evs-<name>`."""
    return f"{_open_tag(name, attributes)}{escape_tags(text)}</evs-{name}>"


def nest_tags(name: str, *parts: str, **attributes: object) -> str:
    """A tag around parts that are tags already, or evs's own words. Empty parts are left out."""
    return "\n".join([_open_tag(name, attributes), *filter(None, parts), f"</evs-{name}>"])


def _open_tag(name: str, attributes: dict[str, object]) -> str:
    if not attributes:
        return f"<evs-{name}>"
    pairs = "".join(
        f' {key}="{html.escape(str(value))}"'
        for key, value in attributes.items()
        if value is not None
    )
    return f"<evs-{name}{pairs}>"
