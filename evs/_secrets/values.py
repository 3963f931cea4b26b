"""Tell a key from a word, a placeholder and a name in code, by the value alone."""

import re
from itertools import pairwise

PASSWORD_MIN_CHARS = 4
DISTINCTIVE_MIN_CHARS = 12
KEY_MIN_CHARS = 16
WORDS_MAX_CHARS = 23

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_WORDS = re.compile(r"[A-Za-z_. -]+\d{0,6}[!?]?")
# Such as `s3-bucket-prod`.
_SLUG = re.compile(r"(?:[a-z]{1,10}(?:\d[a-z]?)?[_.-]){2,}(?:[a-z]{1,10}\d?|\d{1,4})")
_UNSPEAKABLE = re.compile(r"(?i)[b-df-hj-np-tv-xz]{5}")
# Each letter, then those that often follow it in English words and in names in code.
_FOLLOWERS = (
    "abcdgiklmnprstuvxy baeilorsuy cacehiklortu dabdeiorsu eacdefglmnpqrstvwxy faefilortu "
    "gaeghilnoru haeiot iabcdefglmnoprstvxz jesow keis ladefilostuvy mabeimopuy nacdefgiknostuvy "
    "oabcdfgijklmnoprstuvw paehiloprstu qlu racdegikmnorstuvy sacehiklopqstuwy taehiloprstuy "
    "uabcdeilmnprst vaeio waehinor xaeipt ypst zeo"
)
_COMMON_PAIRS = frozenset(row[0] + letter for row in _FOLLOWERS.split() for letter in row[1:])
_PLACEHOLDER = re.compile(
    r"(?i)\$\{.*\}|\$[{(][\w .:/-]*\)?|(?-i:\$[A-Z_][A-Z_\d]*|\$[a-z_]+)|\$env:\w+|\{[\w .]*\}"
    r"|\{\{.*|<[\w .-]*>|%\w+%|%\(?\w*\)?s|\[[\w .,-]*\]|\[secret:.*|[x*.•…_-]+"
    r"|.*(?:\.\.\.|…|█|\*\*\*|(?-i:xxxx|XXXX)|redacted).*|your[_ -].*"
    r"|none|null|true|false|undefined|required|optional|[a-z]{0,8}str(?:ing)?|bool(?:ean)?"
    r"|text|bytes|number"
)
# A random value may begin and end like these by chance.
_LOOSE_PLACEHOLDER = re.compile(
    r"\$[{(].*|\{.*\}|<.*>|%.*%|\[.*\]|(?:\w+:)?//.*|[~.]*/[A-Za-z_./-]+"
)
_TWO_WORDS = re.compile(r"[a-z]{3}[^a-z\d]+[a-z]{3}|[A-Z_]{8}|\s")
_NOT_KEY = re.compile(r"[\s()\[\]{}<>,;]|@[\w-]+\.\w")
_SEPARATE_WORD = re.compile(r"(?<![^./_-])[a-z]{3,}(?![^./_-])")
_SHARED_PART = re.compile(r"[./_-][a-z]{3,}[./_-]")
_PATH = re.compile(
    r"(?:~|\.\.?)/[\w./@-]+|[\w.:@-]*/[\w./:@-]+"
    r"|[\w.-]+\.(?:pem|key|crt|pfx|jks|json|ya?ml|txt|csv|pdf|png|jpe?g|zip)"
)
_ROOT = re.compile(r"(?:\$\{?[A-Z_]{3,}\}?|%[A-Z_]{3,}%|\$env:\w+|[A-Z]:|[~.])(?=[/\\])")
# The name of a form's field, a message or an action, such as `auth.resetPassword.label`.
_ABOUT_PASSWORD = re.compile(r"(?i)(?=.*password)[a-z_./]+")
_FILE = re.compile(r"[~.].*|.*\.[a-z][a-z\d]{1,4}")


def is_distinctive(value: str) -> bool:
    """Return whether a value is too long and odd to mean anything else, wherever it stands."""
    if _is_path(value):
        return False
    if len(value) > WORDS_MAX_CHARS and " " not in value and not _ABOUT_PASSWORD.fullmatch(value):
        return True
    return len(value) >= DISTINCTIVE_MIN_CHARS and not _reads_as_words(value)


def is_key_piece(piece: str) -> bool:
    """Return whether a few characters of a key are its own, unlike padding or `sk-ant-api03`."""
    if len(set(piece)) <= len(piece) // 3 or _SHARED_PART.search(piece):
        return False
    return is_distinctive(piece) if piece.isalnum() else looks_random(piece)


def is_placeholder(value: str) -> bool:
    """Return whether a value only stands for a secret, or is too short to be one."""
    if len(value) < PASSWORD_MIN_CHARS or _PLACEHOLDER.fullmatch(value):
        return True
    is_loose = _LOOSE_PLACEHOLDER.fullmatch(value) is not None
    return is_loose and not (looks_random(value) and not _TWO_WORDS.search(value))


def is_value(value: str, is_password: bool, is_literal: bool) -> bool:
    """Return whether what a credential's name is given is a secret.

    A password can be any word if it `is_literal`, and so no variable. A key is long and odd.
    """
    if "\n" in value or is_placeholder(value):
        return False
    if is_password:
        if " " in value:
            return is_literal and not re.search(r"(?i)password|[.:?]\Z", value)
        if len(value) >= DISTINCTIVE_MIN_CHARS and value.isalpha() and not _reads_as_words(value):
            return True
        return is_literal or (
            len(value) >= 6 and re.search(r"\d|[A-Za-z][!#%@]", value) is not None
        )
    if " " in value or len(value) < 8 or not value.isascii():
        return False
    if _reads_as_words(value) or _is_path(value):
        return False
    if looks_random(value) or (
        len(value) >= DISTINCTIVE_MIN_CHARS and len(re.findall(r"\d", value)) >= 4
    ):
        return True
    return re.search(r"[A-Za-z]", value) is not None and (
        not is_name(value) or (is_literal and re.search(r"\d", value) is not None)
    )


def is_key(value: str) -> bool:
    """Return whether a value is so like a key that a credential's name nearby is proof enough."""
    is_mixed = value not in (value.lower(), value.upper())
    return (
        len(value) >= (DISTINCTIVE_MIN_CHARS if is_mixed else KEY_MIN_CHARS)
        and value.isascii()
        and not _NOT_KEY.search(value.replace("&amp;", "&"))
        and len(re.findall("[A-Za-z]", value)) >= 4
        and len(re.findall("[./:_-]", value)) <= len(value) / 4
        and len(_SEPARATE_WORD.findall(value)) < 3
        and looks_random(value)
        and not has_words(value)
        and not _is_path(value)
        and not is_placeholder(value)
    )


def looks_random(value: str) -> bool:
    """Return whether a long value has too few of the letter pairs that words are made of."""
    if len(value) < DISTINCTIVE_MIN_CHARS or re.fullmatch(r"[a-z_]+[.(\[][a-z_.,()\[\]]*", value):
        return False
    if not (value.isalpha() and len(value) >= KEY_MIN_CHARS):
        return not is_spoken(value)
    # Letters alone have more such pairs by chance, the more so if they are of one case.
    return not is_spoken(value, 0.75 if value.islower() or value.isupper() else 0.62)


def is_spoken(value: str, share: float = 0.5) -> bool:
    """Return whether this share of the characters follow one another as they do in words."""
    words = map(str.lower, _WORD.findall(value))
    common = sum(a + b in _COMMON_PAIRS for word in words for a, b in pairwise(word))
    return common >= share * len(re.sub(r"[\s_.()-]|\A!+", "", value))


def has_words(value: str) -> bool:
    """Return whether long words make up too much of a value to be there by chance."""
    words = [word.lower() for word in _WORD.findall(value) if len(word) >= 6]
    real = [w for w in words if all(a + b in _COMMON_PAIRS for a, b in pairwise(w))]
    return sum(map(len, real)) >= len(value) / 4


def is_name(code: str) -> bool:
    """Return whether this could be a variable: mostly words, and no number at its end."""
    letters = sum(map(str.isalpha, code))
    words = [w for w in _WORD.findall(code) if len(w) > 2 and not _UNSPEAKABLE.search(w)]
    spoken = sum(len(word) for word in words if re.search("(?i)[aeiouy]", word))
    numbered = len(re.findall(r"\d+", code)) > 1 or re.fullmatch(r"[^.]*\d", code)
    return (letters < 6 or spoken >= 0.7 * letters) and not numbered


def _is_path(value: str) -> bool:
    """Return whether a value names a file, a route or a resource, and no part of it is a key."""
    if root := _ROOT.match(value):
        value = "~" + value[root.end() :].replace("\\", "/")
    if not _PATH.fullmatch(value):
        return False
    words = len(_SEPARATE_WORD.findall(value))
    return words >= (1 if _FILE.fullmatch(value) else 2) and not any(
        len(part) >= KEY_MIN_CHARS and looks_random(part) for part in re.split("[/._-]", value)
    )


def _reads_as_words(value: str) -> bool:
    if _SLUG.fullmatch(value) and is_spoken(value, 0.3) and len(re.findall(r"\d", value)) <= 4:
        return True
    if looks_random(value):
        return False
    if re.fullmatch(r"[^\W\d_][^\W\d_A-Z]+", value):
        return True
    words = _WORD.findall(value)
    if not _WORDS.fullmatch(value) or any(map(_UNSPEAKABLE.search, words)):
        return False
    return sum(map(len, words)) >= 3.5 * len(words)
