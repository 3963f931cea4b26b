"""Detect keys and passwords, offline: by their shape with Kingfisher, and by where they stand."""

import re
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING

from evs._search import TextSearch

if TYPE_CHECKING:
    from kingfisher_sdk import Scanner

PASSWORD_MIN_CHARS = 4
DISTINCTIVE_MIN_CHARS = 12
WORDS_MAX_CHARS = 23
BATCH_MAX_CHARS = 200_000
LEAD_MAX_CHARS = 160

# Loading the rules takes half a second, so text without one long, odd word is not scanned.
_COULD_HOLD_SECRET = re.compile(r"[^\s]{12}")
# In JSON a line break is two characters, and its `n` would seem to be part of the next word.
_NOT_TEXT = re.compile(rb"\\[nrt]|\x00")
_BETWEEN_TEXTS = "\n" + "|\n" * 8
_OPAQUE_LABEL = re.compile("(?i)signature|encrypted|^data$|url$")
_OPAQUE_VALUE = re.compile(r"(data:[^,]{0,99},)?[\w+/=-]{200}")

_PASSWORD = r"pass(?:word|wd|phrase)|(?<=_)(?-i:PASS)|(?<=db_)pass|(?<=[_;])pwd"
_KEY = (
    r"(?:api|access|secret|private|auth|signing|encryption|master|licen[sc]e|account)[_-]?key"
    r"(?:[_-]base)?|secret|token|credentials?|(?<=_)(?-i:KEY)"
)
_NAME = rf"(?:(?P<password>{_PASSWORD})|{_KEY})(?:_?\d{{1,6}})?"
_QUOTE = r"""(?:\\{0,7}["'`])"""
_GAP = r"(?:\s|\\{1,4}[nrt])"
_ASSIGNS = (
    rf"(?:{_QUOTE}\]?|\*\*)?[ \t]{{0,20}}(?:: ?str ?=|:=|=>|[:=])(?:\*\*(?= ))?[ \t]{{0,20}}"
    rf"|{_QUOTE}?,?{_GAP}{{0,40}}{_QUOTE}?value{_QUOTE}? ?[:=] ?"
)
_FLAG_ENDS = rf"[ \t]{{1,4}}|{_QUOTE},{_GAP}{{0,40}}"
_VALUE = (
    r"""(?P<quote>\\{0,7}["'`])(?P<quoted>(?:(?!(?P=quote))(?:\\.|[^\n])){1,500}+)(?P=quote)"""
    rf"""|{_QUOTE}?(?P<bare>[^\s\\"'`]{{1,500}})"""
)
_USER = r"""[^\s:/@"'\\]{0,100}"""

_NAMED = re.compile(
    rf"(?i){_NAME}(?:(?P<sign>{_ASSIGNS})|(?P<element>>)|(?P<space>{_FLAG_ENDS}))(?:{_VALUE})"
)
_IN_QUERY = re.compile(r"(?i)(?<=[?&])(?:key|sig|signature|auth)=([\w%.~+/=-]{12,500})")
_IN_URL = re.compile(rf"""://{_USER}:([^\s/"'\\]{{1,200}})@[\w\[$]""")
_IN_COMMAND = re.compile(
    rf"""(?:curl\b[^\n|;]{{0,300}}? (?:-u ?|--user[ =]){_QUOTE}?{_USER}:"""
    rf"""|(?:mysql\w*\b[^\n|;]{{0,200}}? -p|sshpass -p ?){_QUOTE}?)([^\s"'\\]{{1,200}})"""
)
_PRIVATE_KEY = re.compile(
    r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
    r"(?:(?:(?!-----).){0,16000}+-----END [A-Z ]{0,40}-----"
    r"|(?:(?:\\{1,4}[nrt]|[\W\d]){1,20}[A-Za-z0-9+/=]{16,}+)+)",
    re.DOTALL,
)
_KEY_MATERIAL = re.compile(r"[A-Za-z0-9+/]{40}")
# Each of the patterns above begins with one of these, and is tried only there.
_NAME_STARTS = (
    "pass", "pwd", "secret", "token", "credential", "key", "api", "access", "private", "auth",
    "signing", "encryption", "master", "licen", "account",
)  # fmt: skip
_STARTS = TextSearch([*_NAME_STARTS, "sig", "://", "curl", "mysql", "sshpass", "-----begin"])

_LEAD = re.compile(
    rf"(?i)(?:{_NAME}(?:{_ASSIGNS}|>)|--?[\w-]{{0,30}}(?:{_PASSWORD}|{_KEY})(?:{_FLAG_ENDS})"
    rf"|[?&](?:key|sig|signature|auth)=|(?:://| -u ?{_QUOTE}?|--user[ =]{_QUOTE}?){_USER}:"
    r"|(?:mysql[^\n]* -p|sshpass -p ?)|login \S+\s+password |identified by "
    rf"|authorization.{{0,12}}(?:bearer|basic|token) ){_QUOTE}?\Z"
)
_FIELD = re.compile(rf"(?i){_NAME}\Z")
_FLAG_START = re.compile(r"(?<![\w-])--[\w-]*\Z")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_WORDS = re.compile(r"[A-Za-z_. -]+\d{0,6}[!?]?")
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
    r"(?i)\$[{(].*|(?-i:\$[A-Z_][A-Z_\d]*|\$[a-z_]+)|\{.*\}|<.*>|%.*%|%\(?\w*\)?s|\[.*\]|\[secret:"
    r"|[x*.•…_-]+|.*(?:\.\.\.|…|█|\*\*\*|xxxx|redacted).*|your[_ -].*|(?:~|\.{0,2})/[a-z_./-]+"
    r"|(?:\w+:)?//.*|none|null|true|false|undefined|required|optional|\w*str(?:ing)?|bool(?:ean)?"
    r"|text|bytes|number"
)
_CODE = re.compile(
    r"[(\[{!&*]*[A-Za-z_$][\w$]*(?:(?:\??\.|::|->)[A-Za-z_]\w*)*(?P<opens>[(\[<].*)?"
)
_NEXT_PARAMETER = re.compile(r"[&;,](?:[A-Za-z][a-z_]{2,30}|[A-Z_]{4,30})=|&&[a-z]*\Z|</\w+>")
_LINE_ENDS = re.compile(r"[ \t]*(?:[\r\n]|\\[nr]|\Z)")


def detect_secrets(strings: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Return each secret with the name of the rule that found it.

    Args:
        strings: Whole texts, each after its label: the name of its field, or an empty one.
    """
    found: dict[str, str] = {}
    batch: list[str] = []
    size = 0
    for label, text in strings:
        if len(text) < PASSWORD_MIN_CHARS or is_opaque(label, text):
            continue
        if (field := _match_field(label)) and _is_value(text, bool(field["password"]), True):
            found.setdefault(text, "assigned-secret")
        # Some of Kingfisher's rules need a provider's name nearby.
        batch.append(text if label in ("", "text") else f"{label} {text}")
        if (size := size + len(text)) >= BATCH_MAX_CHARS:
            _scan(_BETWEEN_TEXTS.join(batch), found)
            batch, size = [], 0
    _scan(_BETWEEN_TEXTS.join(batch), found)
    # Of a secret that was erased in part, the rest is still one.
    return {
        part: rule
        for secret, rule in found.items()
        for part in secret.split("█")
        if part == secret or is_distinctive(part)
    }


def is_opaque(label: str, text: str) -> bool:
    """Return whether a field is a picture or ciphertext, in which anything occurs by chance."""
    return bool(_OPAQUE_VALUE.match(text) and _OPAQUE_LABEL.search(label))


def is_distinctive(value: str) -> bool:
    """Return whether a value is too long and odd to mean anything else, wherever it stands."""
    if len(value) > WORDS_MAX_CHARS and " " not in value:
        return True
    return len(value) >= DISTINCTIVE_MIN_CHARS and not _reads_as_words(value)


def stands_as_credential(text: str, start: int, end: int, label: str = "") -> bool:
    """Return whether this part of a text is where a password goes, as after `--password`."""
    if text[end : end + 1].isalnum() or text[end : end + 1] == "_":
        return False
    if not start:
        return end == len(text) and _match_field(label) is not None
    return _LEAD.search(text, max(start - LEAD_MAX_CHARS, 0), start) is not None


@lru_cache(maxsize=1024)
def _match_field(label: str) -> re.Match[str] | None:
    return _FIELD.search(label[-LEAD_MAX_CHARS:])


def _looks_random(value: str) -> bool:
    """Return whether a long value has too few of the letter pairs that words are made of."""
    if len(value) < DISTINCTIVE_MIN_CHARS or re.fullmatch(r"[a-z_]+[.(\[][a-z_.,()\[\]]*", value):
        return False
    words = map(str.lower, _WORD.findall(value))
    common = sum(a + b in _COMMON_PAIRS for word in words for a, b in pairwise(word))
    return common < 0.5 * len(re.sub(r"[\s_.()-]|\A!+", "", value))


def _reads_as_words(value: str) -> bool:
    if not _WORDS.fullmatch(value) or _looks_random(value):
        return False
    words = _WORD.findall(value)
    return sum(map(len, words)) >= 3.5 * len(words) and not any(map(_UNSPEAKABLE.search, words))


@cache
def _scanner() -> "Scanner":
    from kingfisher_sdk import Rules, Scanner

    return Scanner(Rules([Path(__file__).with_name("secret_rules.yml")]), base64=False)


def _scan(text: str, found: dict[str, str]) -> None:
    """Add the secrets in a text. A provider's own rule names one before a general rule does."""
    for secret, rule in _find_by_place(text):
        found.setdefault(secret, rule)
    if not _COULD_HOLD_SECRET.search(text):
        return
    data = text.encode("utf-8", "replace")
    findings = _scanner().scan(data)
    if (spaced := _NOT_TEXT.sub(b" ", data)) != data:
        findings += _scanner().scan(spaced)
    for each in sorted(findings, key=lambda each: not each.rule_id.startswith("evs.")):
        if (each.visible or "secret" in each.rule_id) and len(each.secret) >= PASSWORD_MIN_CHARS:
            found[each.secret] = re.split("[./]", each.rule_id)[-1]


def _find_by_place(text: str) -> Iterator[tuple[str, str]]:
    # Unlike `str.lower`, this keeps every character in its place.
    for at, start in _STARTS.find(text.encode("ascii", "replace").lower().decode()):
        if start == "://":
            if (match := _IN_URL.match(text, at)) and _is_value(match[1], True, True):
                yield match[1], "generic-credential-uri"
        elif start == "-----begin":
            if (match := _PRIVATE_KEY.match(text, at)) and _KEY_MATERIAL.search(match[0]):
                yield match[0], "private-key"
        elif start in ("curl", "mysql", "sshpass"):
            if (match := _IN_COMMAND.match(text, at)) and _is_value(match[1], True, True):
                yield match[1], "assigned-secret"
        elif match := _IN_QUERY.match(text, at):
            if _is_value(value := match[1].rstrip("."), False, True):
                yield value, "assigned-secret"
        elif (match := _NAMED.match(text, at)) and (value := _read_value(match)):
            yield value, "assigned-secret"


def _read_value(match: re.Match[str]) -> str | None:
    """Return what is given to a name such as `password`, unless it is code or prose."""
    text, at, is_password = match.string, match.start(), bool(match["password"])
    before = text[max(at - 40, 0) : at]
    is_flag = _FLAG_START.search(before) is not None
    if (match["space"] and not is_flag) or re.search(rf"://{_USER}\Z", before):
        return None
    if match["element"] and not re.search(r"<[\w:-]*\Z", before):
        return None
    if value := match["quoted"]:
        # The quotation mark may be the end of a string instead, as in `input("Password: ")`.
        is_whole = value == value.strip() and (value[0] not in ",;)+" or _looks_random(value))
        return value if is_whole and _is_value(value, is_password, True) else None
    value = match["bare"]
    if re.search(r"[?&][\w.-]*\Z", before):
        value = re.split("[&#]", value)[0]
    value = _trim(_NEXT_PARAMETER.split(value)[0])
    sign = match["sign"] or ""
    is_setting = bool(
        match["element"]
        or (is_flag and (sign or not value.isalpha() or not _is_prose(before)))
        or (sign == "=" and (text[at].isupper() or re.search(r"[?&;][\w.-]*\Z", before)))
        or (sign == ": " and value.isalpha() and _is_yaml(match, before, value))
    )
    code = _CODE.fullmatch(value)
    name = value.removesuffix(code["opens"] or "") if code else ""
    is_call = (
        code and code["opens"] and len(name) > 5 and _is_name(name) and not _looks_random(name)
    )
    if _looks_random(value) and not is_call:
        return value if _is_value(value, is_password, True) else None
    if (
        code
        and _is_name(name.rstrip("0123456789") if code["opens"] else name)
        and (code["opens"] or "." in name or not is_setting)
    ):
        return None
    return value if value[:1] not in "-=" and _is_value(value, is_password, is_setting) else None


def _is_prose(before: str) -> bool:
    return re.search(r"(?i)\b(?:the|a|use|with|pass|no|or|and) --[\w-]*\Z", before) is not None


def _is_yaml(match: re.Match[str], before: str, value: str) -> bool:
    starts_line = re.search(r"(?:\A|[\n\t→]|\\n)[ -]*[\w.]*\Z", before) is not None
    ends_line = _LINE_ENDS.match(match.string, match.start("bare") + len(value)) is not None
    return starts_line and ends_line and value.islower()


def _is_name(code: str) -> bool:
    """Return whether this could be a variable: mostly words, and no number at its end."""
    letters = sum(map(str.isalpha, code))
    words = [w for w in _WORD.findall(code) if len(w) > 2 and not _UNSPEAKABLE.search(w)]
    spoken = sum(len(word) for word in words if re.search("(?i)[aeiouy]", word))
    numbered = len(re.findall(r"\d+", code)) > 1 or re.fullmatch(r"[^.]*\d", code)
    return (letters < 6 or spoken >= 0.7 * letters) and not numbered


def _trim(value: str) -> str:
    """Drop the punctuation of the sentence or the brackets around a value."""
    while value:
        opening = {")": "(", "]": "[", "}": "{", ">": "<"}.get(last := value[-1])
        if not (last in ".,;:?" or (opening and value.count(last) > value.count(opening))):
            break
        value = value[:-1]
    return value


def _is_value(value: str, is_password: bool, is_literal: bool) -> bool:
    """A password can be any word. A key or a token is long and odd."""
    if len(value) < PASSWORD_MIN_CHARS or "\n" in value or _PLACEHOLDER.fullmatch(value):
        return False
    if is_password:
        if " " in value:
            return is_literal and not re.search(r"(?i)password|[.:?]\Z", value)
        if len(value) >= DISTINCTIVE_MIN_CHARS and value.isalpha() and not _reads_as_words(value):
            return True
        return is_literal or (
            len(value) >= 6 and re.search(r"\d|[A-Za-z][!#%@]", value) is not None
        )
    if " " in value or len(value) < 8 or not value.isascii() or _reads_as_words(value):
        return False
    if _looks_random(value) or (
        len(value) >= DISTINCTIVE_MIN_CHARS and len(re.findall(r"\d", value)) >= 4
    ):
        return True
    return re.search(r"[A-Za-z]", value) is not None and (
        not _is_name(value) or (is_literal and re.search(r"\d", value) is not None)
    )
