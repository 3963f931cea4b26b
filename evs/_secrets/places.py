"""Know a secret by where it stands: after a name or a flag, in a URL, a header or a table.

In a place that only a credential can have, any word counts. Where a credential's name is merely
nearby, the value has to look like a key.
"""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise
from urllib.parse import quote, unquote

from evs._search import TextSearch
from evs._secrets.values import has_words, is_key, is_name, is_spoken, is_value, looks_random

LEAD_MAX_CHARS = 160
VALUE_MAX_CHARS = 500
GAP_MAX_CHARS = 40
ROW_MAX_CHARS = 2000

# In `{"name": "API_KEY", "value": …}`, and in a browser's form, one field names another.
NAMING_FIELDS = ("name", "key", "element", "selector")
VALUE_FIELDS = ("value", "text")

# Names, and what is assigned to them

_PASSWORD = (
    r"pass(?:word|wd|phrase)|(?<=_)(?-i:PASS|PW)|(?<=db_)pass|(?<=[_;])pwd"
    r"|(?-i:(?:SECRET|API_?KEY|SECRET_KEY)(?==))"
)
_KEY = (
    r"(?:api|access|secret|private|auth|signing|encryption|master|licen[sc]e|account)[ ._-]?key"
    r"(?:[_-]base)?|secret|token|credentials?"
    r"|(?<=_)(?-i:(?<!CACHE_)(?<!IDEMPOTENCY_)(?<!OBJECT_)(?<!PARTITION_)(?<!PUBLIC_)KEY|SALT)"
)
_NAME = rf"(?:(?P<password>{_PASSWORD})|{_KEY})(?:_?\d{{1,6}})?"
_QUOTE = r"""(?:\\{0,7}["'`])"""
_BREAK = r"(?:\r?\n|(?:\\{1,4}r)?\\{1,4}n)"
# A tool that reads a file may number its lines.
_GAP = r"(?:\d{1,6}(?:[\t→]|\\t)|\s|\\{1,4}[nrt])"
_ASSIGNS = (
    rf"(?:{_QUOTE}\]?|\*\*)?[ \t]{{0,40}}(?:: ?&?str(?:ing)? ?=|:=|=>|[?:]?=|:-|[:\uff1a])"
    rf"(?:\*\*(?= ))?[ \t]{{0,40}}|{_QUOTE}?,?{_GAP}{{0,40}}{_QUOTE}?value{_QUOTE}? ?[:=] ?"
)
_FLAG_ENDS = rf"[ \t]{{1,4}}|{_QUOTE},{_GAP}{{0,40}}"
# Dashes, curly quotation marks, and the scripts that put no space after a word.
_PROSE = r"\u2013\u2014\u2018-\u201f\u3000-\u9fff\uac00-\ud7af\uff00-\uffef"
_BARE = rf"""(?:[^\s\\"'`\x1b{_PROSE}]|(?<=[^\W_]{{2}})["'`](?=[^\W_])){{1,{VALUE_MAX_CHARS}}}"""
_VALUE = (
    rf"""(?:[br](?=["']))?(?P<quote>{_QUOTE})"""
    rf"""(?P<quoted>(?:(?!(?P=quote))(?:\\.|[^\n])){{1,{VALUE_MAX_CHARS}}}+)"""
    rf"(?P=quote)|(?:{_QUOTE}|[\u2018\u201c])?(?P<bare>{_BARE})"
)
_USER = r"""[^\s:/@"'\\]{0,100}"""

_NAMED = re.compile(
    rf"(?i){_NAME}(?:(?P<sign>{_ASSIGNS})|(?P<element>>)|(?P<space>{_FLAG_ENDS}))(?:{_VALUE})"
)

# Names with a key nearby, or below them in a table

_LOOSE_NAME = (
    rf"(?:(?P<sure>{_NAME}|(?:(?<=store)|(?<=require))pass|login(?=\()|auth(?==\())"
    r"|(?<=vault )login|(?<=operator )unseal"
    r"|(?<![a-z])(?:pass|pwd|psk|auth(?:orization)?|bearer|(?-i:PAT))"
    r"|(?:(?<=[a-z][ _-])key|(?<= --)key|(?<=[a-z])(?-i:Key))(?:-data)?)"
    r"s?(?-i:(?!(?:_[A-Z]+)?_(?:ID|HASH|SHA|ADDRESS|NAME|FILE|PATH|UR[IL]))(?:_[A-Z\d]{1,12}){1,2})?"
    r"(?![a-z\d_])"
)
_OTHER_KEY = re.compile(
    r"(?i)(?:pub(?:lic)?|cache|idempotency|primary|foreign|partition|sort|object|row|host|routing"
    r"|next|page|pagination|continuation|request)[ _-]?\Z"
)
_COLOUR = r"(?:\x1b|\\{1,4}u001b)\[[\d;]{0,12}m"
_LINK = (
    rf"(?:{_COLOUR}|</\w{{1,20}}>{_GAP}{{0,40}}<\w{{1,20}}>|(?:[|>]-|[:=>|(]){_BREAK}{_GAP}{{0,40}}"
    rf"|```\w{{0,9}}{_GAP}{{1,9}}|:-|>-?|\*\*|{_QUOTE}|[ \t:=,|()\]]|\\t|\?\?"
    r"|[\u2013\u2014\u2018\u201c\uff1a]"
    r"|\b(?:is|was|to|as|now|or|here|it|set|value|bearer|basic|token)\b(?![\w.+/-])){1,16}+"
)
_LOOSE_NAMED = re.compile(rf"(?i){_LOOSE_NAME}")
_NEARBY = re.compile(rf"(?i)(?P<link>{_LINK})(?P<bare>{_BARE})")
_FURTHER = re.compile(
    rf"(?P<gap>(?:(?!{_BREAK}).|(?<=[:={{(>]){_BREAK}{_GAP}{{0,40}}+){{1,{GAP_MAX_CHARS}}}?)"
    r"""(?<=[\s"'`>\[=:])(?![\w.+-]+@\w+\.)"""
    r"""(?P<bare>[^\s\\"'`<>()\[\]{},;=:|]{12,500}+=*+)(?![(:])"""
)
# What follows one of these is another setting's value.
_OTHER_NAME = re.compile(
    r"(?i)(?<!default)(?<!value)(?<!str)(?<!string)(?<=\w)(?: ?=(?!\()|\\*[\"']:)"
    r"|[,;{] ?\w+:|[.!?] |\A\.| (?:in|since) `?\Z|(?:(?<![a-z])|(?-i:(?=[A-Z])))"
    r"(?:id|commit|sha\d*|hash|digest|session|request|file|version|branch|address)s?\b"
)
_IS_SHORT = re.compile(r".{1,5}|[A-Za-z_.,:;()]{1,11}")
_ENDS_CELL = re.compile(rf"{_QUOTE}? *(?:[,;|\t]|\\t|{_BREAK})")
_HEADER = re.compile(r"""[\w ".→-]{0,40}([,;|\t])[\w ".,;|\t()-]+""")
_LISTS_NAMES = re.compile(r"[,;] *\Z|\w\(")
_ROW = re.compile(rf"((?:(?!{_BREAK}).){{0,{ROW_MAX_CHARS}}}+)(?:{_BREAK}|\Z)")
_PASSWORD_LIKE = re.compile(r"(?=.*[A-Za-z])[^\s()\[\]{}<>,;=:/.|]+")
_REST = re.compile(r"[\w+/=.%-]+")

# Commands, statements and files in which a password has a fixed place

_ARGUMENTS = r"(?:(?!&&)[^\n|;]|(?<=\\)\n){0,300}?"
_BEFORE_PASSWORD = (
    rf"(?:(?:curl|wget)\b{_ARGUMENTS} (?:-u ?|--(?:proxy-)?user[ =]){_QUOTE}?{_USER}:"
    rf"|(?:mysql|mariadb)\w*\b{_ARGUMENTS} -p(?! )|sshpass -p ?|redis-cli\b{_ARGUMENTS} -a "
    rf"|(?:(?<=\w )login|mongo(?:sh|dump|restore)?) (?:{_ARGUMENTS} )??-p +"
    rf"|https? {_ARGUMENTS}-a {_QUOTE}?{_USER}:|sqlcmd\b{_ARGUMENTS} -P ?"
    rf"|login \S+{_GAP}+password (?=\S+(?:\Z|{_BREAK}| +machine))"
    rf"|(?i:identified (?:with \w+ )?by |(?:create|alter) (?:user|role) [^\n;]{{0,99}}?password )"
    r"(?=\\*')|:5432:[\w*-]+:[\w*-]+:"
    rf"|echo (?:-n )?(?=\S+ ?\|{_ARGUMENTS}(?:--password-stdin|--with-token|sudo -S)))"
)
_IN_COMMAND = re.compile(rf"{_BEFORE_PASSWORD}(?:{_VALUE})")
_BETWEEN_ARGUMENTS = re.compile(rf"{_QUOTE},{_GAP}{{0,40}}{_QUOTE}")
_ENDS_ARGUMENT = re.compile(rf"[\w-]{{0,20}}{_QUOTE},")
_OPTION_OR_PORTS = re.compile(r"--[a-z][a-z-]*(?:=.*)?|[\d.:]+:\d+")
_COMMAND_STARTS = (
    "curl", "wget", "mysql", "mariadb", "sshpass", "redis-cli", "login", "mongo", "sqlcmd",
    "identified", "create ", "alter ", ":5432:", "echo", "http ", "https ",
)  # fmt: skip

# URLs and headers

_PARAMETER = r"(?:(?<=[?&])|(?<=&amp;)|(?<=x-amz-)|(?<=x-goog-))(?:key|sig|signature|auth|jwt|pw)="
_IN_QUERY = re.compile(rf"(?i){_PARAMETER}([\w%.~+/=-]{{12,500}})")
# These hold a key at some providers, and an ordinary value at others.
_MAYBE_IN_QUERY = re.compile(r"(?i)(?:(?<=[?&])|(?<=&amp;))(?:appid|code)=([\w%+/=-]{20,500})")
_IN_URL = re.compile(
    rf"""://(?:{_USER}:(?P<password>[^\s/"'\\]{{1,200}})"""
    rf"|(?:{_USER}:(?!\d+/)(?=[\w+=]*/[\w+/=]*@)|(?=[\w%-]{{16,200}}@))(?P<key>[\w%+/=-]{{12,200}}))"
    r"@[\w\[$]"
)
# The address of a webhook or a hosted MCP server is often its only credential.
_PATH = r"[\w%/@:.~+=-]{1,600}"
_IN_PATH = re.compile(
    r"://(?!(?:raw\.)?git(?:hub|lab|hubusercontent)\.com/)"
    r"(?=(?:[\w-]{1,60}\.){0,4}(?:mcp|(?:web)?hooks?|infura|g\.alchemy|api\.telegram)\."
    rf"|discord(?:app)?\.com/api/webhooks/|{_PATH}/(?:sse|mcp)/?(?![\w/-]|\.\w))"
    rf"[\w.:-]{{1,200}}+({_PATH})"
)
_BEFORE_ID = re.compile(
    r"blob|tree|(?:commit|session|thread|run|job|task|conversation)s?"
    r"|(?:build|chat|deliverie|document|event|file|item|message|order|page|project|request|user)s"
)
# The connection string of Go's MySQL driver has no scheme.
_BEFORE_TCP = re.compile(r"""\w:([^\s"']+)\Z""")
_IN_COOKIES = re.compile(rf"(?i)cookie{_QUOTE}?(?:: ?| ){_QUOTE}?((?:[\w.-]+={_BARE} ?){{1,50}})")
_ENCODED = re.compile(r"(?i)\w{0,30}%(?:22)?%?3[AD][\w%.~+!*-]{1,1500}")

# Each of the patterns above begins with one of these, and is tried only there.
_NAME_STARTS = (
    "pass", "pw", "psk", "secret", "token", "credential", "key", "api", "access", "private", "auth",
    "signing", "encryption", "master", "licen", "account", "bearer", "_pat", "sig", "jwt",
    "salt", "unseal",
)  # fmt: skip
_PARAMETER_STARTS = ("appid=", "code=")
_STARTS = TextSearch(
    [*_NAME_STARTS, *_COMMAND_STARTS, *_PARAMETER_STARTS, "://", "@tcp(", "cookie"]
)

# What stands around a value

_LEAD = re.compile(
    rf"(?i)(?:{_NAME}(?:{_ASSIGNS}|>)|--?[\w-]{{0,30}}(?:{_PASSWORD}|{_KEY})(?:{_FLAG_ENDS})"
    rf"|{_PARAMETER}|(?:://| -u ?{_QUOTE}?|--user[ =]{_QUOTE}?){_USER}:"
    rf"|authorization.{{0,12}}(?:bearer|basic|token) ){_QUOTE}?\Z"
)
_PROBE = "probe4it"
_PASSWORD_HINTS = TextSearch([*_COMMAND_STARTS, "passw", "passphrase", "_pass", "_pw", "@tcp("])
_GOES_ON = re.compile(r"[\w(\[]|\.[a-z_]+\(")
# As in `connect(password=password)`.
_PASSES_ON = re.compile(r"[a-z](?: ?= ?|: )\w+[\s,;)]?\Z")
_FIELD = re.compile(rf"""(?i){_NAME}(?:(?: (?:input|field|text ?box))+|["']?\])?\Z""")
_VALUE_FIELD = re.compile(rf'"(?:{"|".join(VALUE_FIELDS)})": ?"\Z')
_NAMING_FIELD = re.compile(rf'"(?:{"|".join(NAMING_FIELDS)})": ?"((?:\\.|[^"\\])+)"')
_FLAG_START = re.compile(r"(?<![\w-])--[\w-]*\Z")
_CODE = re.compile(
    r"[(\[{!&*]*[A-Za-z_$][\w$]*(?:(?:\??\.|::|->)[A-Za-z_]\w*)*(?P<opens>[(\[<].*)?"
)
_NEXT_PARAMETER = re.compile(
    r"[&;,](?P<name>[A-Za-z][a-z_]{2,30}|[A-Z_]{4,30})=|&&[a-z]*\Z|</\w+>|\)?\]\(http"
)
_SETS_VARIABLE = re.compile(rf"=|:-|{_BREAK}{_GAP}*value: ")
_MINIFIED = re.compile(r"(?:[{,]|[\w)]\()[\w$]*\Z")
_LINE_ENDS = re.compile(r"[ \t]*(?:[\r\n]|\\[nr]|\Z)")


def find_by_place(text: str) -> Iterator[tuple[str, str]]:
    """Yield each secret with the name of its kind."""
    done = 0
    # Unlike `str.lower`, this keeps every character in its place.
    for at, start in _STARTS.find(text.encode("ascii", "replace").lower().decode()):
        if start == "://":
            if (match := _IN_URL.match(text, at)) and (
                is_key(match["key"]) if match["key"] else is_value(match["password"], True, True)
            ):
                yield match["key"] or match["password"], "generic-credential-uri"
            if match := _IN_PATH.match(text, at):
                yield from ((key, "key-in-url") for key in find_in_path(match[1]))
        elif at >= done:
            for value in _read_values(text, at + (start == "_pat"), start):
                # Only what is taken for a secret is read to its end, however far that is.
                begins = text.find(value, at, at + ROW_MAX_CHARS)
                if len(value) >= VALUE_MAX_CHARS - 1 and begins > 0:
                    rest = _REST.match(text, done := begins + len(value))
                    value = text[begins : (done := rest.end() if rest else done)]
                yield value, "assigned-secret"


def find_in_path(path: str) -> Iterator[str]:
    """Yield the keys among the parts of an address that is known to be a credential."""
    for before, part in pairwise(re.split("[/@]", path.rstrip(".:"))):
        if is_key(part) and not _BEFORE_ID.fullmatch(before):
            yield part


def is_secret_field(label: str, text: str) -> bool:
    """Return whether a structured field's name and value make it a secret."""
    field = _match_field(label)
    return field is not None and is_value(text, bool(field["password"]), True)


def stands_as_credential(text: str, start: int, end: int, label: str = "") -> bool:
    """Return whether this part of a text is where a password goes, as after `--password`."""
    if _GOES_ON.match(text, end):
        return False
    if _FIELD.fullmatch(text, start, end) and _PASSES_ON.search(text, max(start - 4, 0), end + 1):
        return False
    if not start and end == len(text) and _match_field(label):
        return True
    if label.endswith(" ") and start < LEAD_MAX_CHARS:  # the arguments before this one
        return stands_as_credential(label + text, len(label) + start, len(label) + end)
    if not start:
        return False
    first = max(start - LEAD_MAX_CHARS, 0)
    if _LEAD.search(text, first, start) or _is_named_beside(text, start, end):
        return True
    # In the other places, the detector reads a password. One is put there to see if it does.
    around = f"{text[first:start]}{_PROBE}{text[end : end + LEAD_MAX_CHARS]}"
    if not _PASSWORD_HINTS.find(around.lower()):
        return False
    return any(found == _PROBE for found, _ in find_by_place(around))


def _is_named_beside(text: str, start: int, end: int) -> bool:
    """Return whether this is a value in JSON, and another field of its object a password's name."""
    if not (text.startswith('"', end) and _VALUE_FIELD.search(text, max(start - 12, 0), start)):
        return False
    before = text[max(start - VALUE_MAX_CHARS, 0) : start].rpartition("{")[2]
    after = text[end : end + VALUE_MAX_CHARS].partition("}")[0]
    names = _NAMING_FIELD.findall(before + after)
    return any(_match_field(name.replace("\\", "")) for name in names)


@lru_cache(maxsize=1024)
def _match_field(label: str) -> re.Match[str] | None:
    return _FIELD.search(label[-LEAD_MAX_CHARS:])


def _read_values(text: str, at: int, start: str) -> Iterator[str]:
    if start in _COMMAND_STARTS and (match := _match_command(text, at)):
        value = match["quoted"] or _trim(match["bare"])
        if is_value(value, True, True) and not _OPTION_OR_PORTS.fullmatch(value):
            yield value
    elif start == "@tcp(":
        match = _BEFORE_TCP.search(text, max(at - LEAD_MAX_CHARS, 0), at)
        if match and is_value(match[1], True, True):
            yield match[1]
    elif start == "cookie":
        match = _IN_COOKIES.match(text, at)
        pairs = (pair.partition("=") for pair in match[1].split(";")) if match else ()
        yield from (value.strip() for _, _, value in pairs if is_key(value.strip()))
    elif match := _IN_QUERY.match(text, at):
        if is_value(value := match[1].rstrip("."), False, True):
            yield value
    elif start in _PARAMETER_STARTS:
        if (match := _MAYBE_IN_QUERY.match(text, at)) and is_key(match[1]):
            yield match[1]
    elif (match := _NAMED.match(text, at)) and (value := _read_assigned(match)):
        yield value
    elif match := _ENCODED.match(text, at):
        if (match := _NAMED.match(f"?{unquote(match[0])}", 1)) and (value := _read_assigned(match)):
            yield from (value, quote(value, safe="", errors="replace"))
    elif name := _LOOSE_NAMED.match(text, at):
        yield from _read_nearby(name)
        yield from _read_further(name)
        yield from _read_column(name)


def _match_command(text: str, at: int) -> re.Match[str] | None:
    """Match a command that has a password, written as a line or as a list of arguments."""
    if not _ENDS_ARGUMENT.match(text, at):
        return _IN_COMMAND.match(text, at)
    before = _BETWEEN_ARGUMENTS.sub(" ", text[max(at - GAP_MAX_CHARS, 0) : at])
    line = _BETWEEN_ARGUMENTS.sub(" ", text[at : at + ROW_MAX_CHARS])
    return _IN_COMMAND.match(before + line, len(before))


def _read_assigned(match: re.Match[str]) -> str | None:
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
        is_whole = value == value.strip() and (value[0] not in ",;)+" or looks_random(value))
        return value if is_whole and is_value(value, is_password, True) else None
    value = match["bare"]
    if match["element"] and re.fullmatch("[@/:&][^<]*", value):
        return None  # what follows a placeholder, as in `app:<password>@host`
    if re.search(r"[?&][\w.-]*\Z", before):
        value = re.split("[&#]", value)[0]
    sign = match["sign"] or ""
    if sign[-1:] in (":", "=") and _MINIFIED.search(before + sign[:-1]):
        value = re.split(r"[,;|?})\]]", value)[0]
    value = _trim(value)
    is_setting = bool(
        match["element"]
        or (is_flag and (sign or not value.isalpha() or not _is_prose(before)))
        or (sign == "=" and re.search(r"[?&;][\w.-]*\Z", before))
        or (text[at].isupper() and _SETS_VARIABLE.fullmatch(sign))
        or _is_config_line(match, before, value)
    )
    if value.startswith("==") or (
        not (is_setting or is_password) and re.search(r"[.,(\[]", value) and has_words(value)
    ):
        return None
    code = _CODE.fullmatch(value)
    name = value.removesuffix(code["opens"] or "") if code else ""
    is_call = code and code["opens"] and len(name) > 5 and is_name(name) and is_spoken(name)
    if looks_random(value) and not is_call:
        return value if is_value(value, is_password, True) else None
    if (
        code
        and is_name(name.rstrip("0123456789") if code["opens"] else name)
        and (code["opens"] or "." in name or not is_setting)
    ):
        return None
    return value if value[:1] not in "-=" and is_value(value, is_password, is_setting) else None


def _read_nearby(name: re.Match[str]) -> Iterator[str]:
    """Yield a key that only punctuation and small words part from its name."""
    text, at = name.string, name.start()
    match = _NEARBY.match(text, name.end())
    if not match or _IS_SHORT.fullmatch(match["bare"]):
        return
    if _OTHER_KEY.search(text, max(at - 16, 0), at):
        return
    value = _trim(match["bare"])
    if is_key(value) or (
        name["password"]
        and (name[0].isupper() or re.search(r"""\bis\b|["'`]\Z|[>|]""", match["link"]))
        and _PASSWORD_LIKE.fullmatch(value)
        and is_value(value, True, False)
    ):
        yield value


def _read_further(name: re.Match[str]) -> Iterator[str]:
    """Yield a key that comes soon after a name which can only mean a credential."""
    text, at = name.string, name.start()
    if not name["sure"] or name[0].lower() == "tokens":
        return
    match = _FURTHER.match(text, name.end())
    if (
        not match
        or _OTHER_NAME.search(match["gap"])
        or _OTHER_KEY.search(text, max(at - 16, 0), at)
    ):
        return
    if is_key(value := _trim(match["bare"])):
        yield value


def _read_column(name: re.Match[str]) -> Iterator[str]:
    """Yield the keys under a table's heading."""
    text, at = name.string, name.start()
    if not _ENDS_CELL.match(text, name.end()):
        return
    before = re.split(_BREAK, text[max(at - VALUE_MAX_CHARS, 0) : at])[-1]
    rows = _iter_rows(text, at - len(before))
    header = _HEADER.fullmatch(heading := next(rows, ""))
    if not header or _LISTS_NAMES.search(heading) or _OTHER_KEY.search(before):
        return
    column, width = before.replace("\\t", "\t").count(header[1]), heading.count(header[1]) + 1
    with suppress(csv.Error):
        for cells in csv.reader(rows, delimiter=header[1]):
            if len(cells) != width and "".join(cells).strip("-+ "):
                return
            value = cells[column].rpartition("→")[2].strip(" `") if len(cells) == width else ""
            if _LOOSE_NAMED.search(value[-40:]) and not is_key(value):
                return  # another table's heading, from which that table is read
            if is_key(value) or (name["password"] and _is_odd_password(value)):
                yield value


def _iter_rows(text: str, at: int) -> Iterator[str]:
    """Yield lines, also those of a text in JSON, up to the first that is empty or too long."""
    while (row := _ROW.match(text, at)) and row[1]:
        yield row[1].replace("\\t", "\t").replace('\\"', '"')
        at = row.end()


def _is_odd_password(value: str) -> bool:
    return " " not in value and looks_random(value) and is_value(value, True, False)


def _is_prose(before: str) -> bool:
    return re.search(r"(?i)\b(?:the|a|use|with|pass|no|or|and) --[\w-]*\Z", before) is not None


def _is_config_line(match: re.Match[str], before: str, value: str) -> bool:
    """Return whether a name and a word are alone on a line, as in YAML or an INI file."""
    margin = {": ": "[ -]*", " = ": ""}.get(match["sign"])
    if margin is None or not _LINE_ENDS.match(match.string, match.start("bare") + len(value)):
        return False
    is_variable = match["sign"] == ": " and match.string[match.start()].isupper()
    is_word = re.fullmatch(r"[A-Za-z_-]+" if is_variable else r"[a-z-]+", value)
    return bool(is_word and re.search(rf"(?:\A|[\n→]|\d\t|\\n){margin}[\w.]*\Z", before))


def _trim(value: str) -> str:
    """Drop the next parameter, the punctuation of the sentence, and the brackets around a value."""
    for found in _NEXT_PARAMETER.finditer(value):
        if not found["name"] or is_spoken(found["name"], 0.4):
            value = value[: found.start()]
            break
    while value and not value.endswith("..."):
        opening = {")": "(", "]": "[", "}": "{", ">": "<"}.get(last := value[-1])
        if not (last in ".,;:?" or (opening and value.count(last) > value.count(opening))):
            break
        value = value[:-1]
    return value
