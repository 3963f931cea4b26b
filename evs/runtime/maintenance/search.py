"""Finding what to erase: the matches of a pattern, and detected secrets, anywhere in the store."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from msgspec import Struct

from evs._secrets import detect_secrets, is_distinctive, is_opaque
from evs.errors import DamagedStore, EvsError, LimitExceeded, NotFound
from evs.eventstore import codec, content, imports
from evs.eventstore.delta import Splice, apply_edits
from evs.eventstore.erasure import find_uses
from evs.eventstore.key_places import read_placed_keys
from evs.eventstore.log import Log
from evs.eventstore.redaction import FILLER, TEXT_MIN_CHARS, Redactor, iter_strings, unescape
from evs.projections.masking import ScanProgress
from evs.runtime.maintenance.versions import (
    as_utf8,
    decoded,
    iter_changed_fields,
    iter_changed_lines,
    parse_fields,
)

TEXTS_MAX = 1000

_JSON_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*[\[{]")


class SecretLocation(Struct, frozen=True, omit_defaults=True):
    """An event of a session, or one of its stored files."""

    session: str
    seq: int | None = None
    file: str | None = None


class StoredSecret(Struct, frozen=True):
    id: str
    """Names the secret to `evs erase`. It is worked out each time, and never stored."""
    rule: str
    text: str
    places: list[SecretLocation]


def preview_secret(text: str) -> str:
    """Return enough of a secret to recognise it."""
    return f"{text[: min(len(text) // 5, 8)]}… ({len(text)} characters)"


def find_matches(log: Log, pattern: str) -> set[str]:
    """Return the distinct texts that a regular expression matches."""
    try:
        search = re.compile(pattern).finditer
    except (re.error, RecursionError, OverflowError) as error:
        raise EvsError(f"The pattern is not a regular expression: {error}.") from None
    texts: set[str] = set()
    with log.snapshot():
        for _, found in _scan_strings(log):
            for match in (match for _, text in found for match in search(text)):
                texts.update(piece for piece in match[0].split(FILLER) if piece)
            if len(texts) > TEXTS_MAX:
                raise LimitExceeded(f"The pattern matches over {TEXTS_MAX} texts. Narrow it.")
    if any(len(text) < TEXT_MIN_CHARS for text in texts):
        raise EvsError(
            f"The pattern matches a text of under {TEXT_MIN_CHARS} characters. Narrow it."
        )
    return texts


def list_secrets(log: Log, progress: ScanProgress | None = None) -> list[StoredSecret]:
    """Return each detected key or token, with every place that holds it."""
    holders: dict[str, dict[int | SecretLocation, None]] = {}
    with log.snapshot():
        order = {session: n for n, session in enumerate(imports.list_sessions(log))}

        def scan(passes: int) -> Iterator[tuple[int | SecretLocation, list[tuple[str, str]]]]:
            """Kept files take most of the time, so progress goes by their sessions."""
            for holder, found in _scan_strings(log):
                if progress and order:
                    done = 0 if isinstance(holder, int) else order[holder.session]
                    progress(passes * len(order) + done, 2 * len(order))
                yield holder, found

        strings = (each for _, found in scan(0) for each in found if each[0])
        rules = read_placed_keys(log) | detect_secrets(strings)
        finder = Redactor(filter(is_distinctive, rules), rules)
        for holder, found in scan(1) if rules else ():
            for label, text in found:
                for _, _, secret in sorted(finder.find(text, label)):
                    holders.setdefault(secret, {})[holder] = None
        used = find_uses(log, (h for held in holders.values() for h in held if isinstance(h, int)))

    def places(holder: int | SecretLocation) -> list[SecretLocation]:
        return (
            [holder]
            if isinstance(holder, SecretLocation)
            else [SecretLocation(u.session, u.seq) for u in used[holder]]
        )

    return [
        StoredSecret(
            _hash_id(text),
            rules[text],
            text,
            [place for holder in held for place in places(holder)],
        )
        for text, held in holders.items()
    ]


def select_secrets(log: Log, ids: Iterable[str], progress: ScanProgress | None = None) -> set[str]:
    """Return the secrets with these ids, or every one for the id `all`."""
    found, wanted = list_secrets(log, progress), set(ids)
    if unknown := wanted - {"all", *(secret.id for secret in found)}:
        raise NotFound(f"The store holds no secret {min(unknown)}. `evs secrets` lists them.")
    return {secret.text for secret in found if not wanted.isdisjoint({"all", secret.id})}


def _hash_id(text: str) -> str:
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:6]


def _scan_strings(log: Log) -> Iterator[tuple[int | SecretLocation, list[tuple[str, str]]]]:
    """Yield the strings of each content row and stored file. Damaged ones are skipped."""
    for content_id, data in content.scan(log.database):
        if data:
            yield content_id, _extract_strings(data)
    for session in imports.list_sessions(log):
        for first in imports.list_revisions(log, session):
            known: set[tuple[str, str]] = set()  # a rewritten file repeats most of its strings
            with suppress(DamagedStore):
                for strings in () if first.base else _scan_versions(first):
                    found = [each for each in strings if each not in known]
                    if first.dependent:
                        known.update(found)
                    yield SecretLocation(session, file=first.name), found


def _scan_versions(first: imports.FileRevision) -> Iterator[list[tuple[str, str]]]:
    """Read a file's first and last version whole, and of those between them only what changed."""
    if not first.dependent:
        yield from map(_extract_strings, _split_records(as_utf8(first.read())))
        return
    data = bytearray()
    for revision in first.list_versions():
        apply_edits(data, edits := revision.read_edits())
        if revision.base and revision.dependent:
            yield _extract_changes(data, edits)
        else:
            yield from map(_extract_strings, _split_records(as_utf8(bytes(data))))


def _extract_changes(data: bytearray, edits: list[Splice]) -> list[tuple[str, str]]:
    if not _JSON_START.match(data):
        return [("text", text) for text in iter_changed_lines(data, edits)]
    try:
        return _list_strings([parse_fields(each) for each in iter_changed_fields(data, edits)])
    except ValueError:
        return [("text", unescape(text)) for text in iter_changed_lines(data, edits)]


def _split_records(data: bytes) -> list[bytes]:
    """Return the lines of a JSON Lines file, or else the file whole."""
    first = data.partition(b"\n")[0].strip()
    return data.split(b"\n") if first.startswith(b"{") and first.endswith(b"}") else [data]


def _extract_strings(data: bytes) -> list[tuple[str, str]]:
    try:
        return _list_strings(codec.loads(data))
    except (ValueError, LimitExceeded, RecursionError):
        return [("text", decoded(data))]


def _list_strings(value: object) -> list[tuple[str, str]]:
    return [each for each in iter_strings(value, "text") if not is_opaque(*each)]
