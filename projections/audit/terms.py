"""Words as terms, in which the forms of one word and its synonyms meet.

Nothing here needs to know the language. Endings are trimmed by one rule for all alphabets, scripts
without spaces are cut into known words and single characters, and `thesaurus.txt` links words that
mean the same, within a language and across them.
"""

import re
import unicodedata
from collections.abc import Iterator
from functools import cache, lru_cache
from importlib.resources import files
from typing import NamedTuple

from evs.projections.audit import cues

_HAN, _KATAKANA, _HIRAGANA = "\u3400-\u9fff", "\u30a1-\u30fa\u30fc", "\u3041-\u309f"
_THAI = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"  # with Lao, Burmese and Khmer
UNSPACED = _HAN + _KATAKANA + _HIRAGANA + _THAI
_TOKEN = re.compile(
    rf"\b[a-z]\d+[a-z]\b|\d+(?:[.,]\d+)*(?:k\b)?|[a-z]+(?=[가-힣])|[{UNSPACED}]+|(?:[^\W\d_{UNSPACED}]|[\u0900-\u0dff])+"
)
_ASCII_TOKEN = re.compile(r"[a-z]{2,}|\b[a-z]\d+[a-z]\b|[a-z]|\d+(?:[.,]\d+)*(?:k\b)?")
_PIECE = re.compile(rf"[{_KATAKANA}]{{2,}}|[{_HAN}]|[{_THAI}]+")
_ACCENT = re.compile("[\u0300-\u036f\u064b-\u0655]")
_HUMP = re.compile(r"[A-Z](?<=[a-z]{2}.)(?=[a-z])")
_CONTRACTION = re.compile(r"\b(?:can'?t|won't)\b|n't\b|\b(?:do|does|did|should|is)nt\b|\bn'(?=\w)")
_BARE_CONTRACTION = re.compile(r"nt\b(?<=[aosd]nt)")
_ENDING = re.compile(
    r"(?<=....)e?ment$|(?<=...)(?:ation|ungen|ung|ieren|iert|iere|ing|ied?|ed|ly|e|y)$"
    r"|(?<=....)(?:ions?|ers?|en|ez|ar|ir|[ai]d[ao]s?|[ao]s?)$"
    r"|(?<=...)(?:[аеиоуыя]ть(?:ся)?|[аиуыя]и(?:те)?|ами|ями|ов|ев|ах|ях|ом|ем|[аеиоуыьюя]{1,2})$"
)
_STEM_MAX_CHARS = 7
_ROOT_MIN_CHARS = 4
_COMPOUND_MIN_CHARS = 10
LIGHT_WEIGHT, _CHARACTER_WEIGHT, _SYLLABLES_WEIGHT = 0.4, 0.45, 0.25


class Term(NamedTuple):
    stem: str
    weight: float
    senses: tuple[str, ...] = ()
    """The lines of the thesaurus that it is on, and a key that its misspellings share."""

    @property
    def is_known(self) -> bool:
        return bool(self.senses) and self.senses[0].startswith("#")


def share_a_root(one: Term, other: Term) -> bool:
    if one.stem[0].isdigit() or (one.is_known and other.is_known):
        return False
    short, long = sorted((one.stem, other.stem), key=len)
    if len(short) < _ROOT_MIN_CHARS:
        return len(short) > 2 and short == long.rstrip("aio")
    return long.startswith(short[: max(_ROOT_MIN_CHARS, len(short) - 1)]) or short == long[2:]


def normalise(text: str) -> str:
    """Lower case, no accents, identifiers taken apart and contractions spelled out."""
    if not text.isascii():
        bare = _ACCENT.sub("", unicodedata.normalize("NFKD", text.replace("’", "'")))
        text = unicodedata.normalize("NFC", bare)
    text = _HUMP.sub(lambda hump: f" {hump[0]}", text).casefold()
    if "n'" in text or _BARE_CONTRACTION.search(text):
        text = _CONTRACTION.sub(_expand_contraction, text)
    return " ".join(text.replace("'s ", " ").replace("*", "").replace("`", "").split())


def _expand_contraction(found: re.Match[str]) -> str:
    short = found[0]
    return {"n'": "ne ", "n't": " not", "won't": "will not"}.get(short) or (
        "can not" if short.startswith("can") else f"{short[:-2]} not"
    )


def get_antonym(sense: str) -> str:
    """The sense on the other side of a `|` in the thesaurus."""
    return sense[:-1] + ("<" if sense.endswith(">") else ">")


def get_sense(word: str) -> str:
    """The first line of the thesaurus that has a word."""
    return _load_thesaurus().senses[_stem(word)][0]


def join_phrases(folded: str) -> str:
    """The text with each phrase of the thesaurus made one word."""
    return _load_thesaurus().phrases.sub(lambda phrase: re.sub(r"\W", "", phrase[0]), folded)


def tokenise(folded: str) -> list[str]:
    return (_ASCII_TOKEN if folded.isascii() else _TOKEN).findall(folded)


def extract_terms(folded: str) -> Iterator[Term]:
    for token in tokenise(folded):
        yield from _parse_token(token)


@lru_cache(maxsize=50_000)
def get_index_keys(token: str) -> tuple[str, ...]:
    return tuple(key for term in _parse_token(token) for key in (term.stem, *term.senses))


@lru_cache(maxsize=50_000)
def _parse_token(token: str) -> tuple[Term, ...]:
    if token[0].isdigit():
        return (Term(_normalise_number(token), 1.5 if len(token) > 1 else 1.0),)
    if _is_unspaced(token):
        return tuple(_segment_unspaced(token))
    thesaurus = _load_thesaurus()
    if number := thesaurus.numbers.get(token):
        return (Term(number, 1.0),)
    if token in cues.FILLER or len(token) == 1:
        return ()
    root = _stem(token)
    if (
        _COMPOUND_MIN_CHARS < len(token) < 40
        and token not in thesaurus.words
        and (parts := _split_compound(token))
    ):
        return parts
    weight = LIGHT_WEIGHT if token in cues.LIGHT or root in cues.LIGHT else 1.0
    # Its letters in order stand for a word that was typed with two of them swapped.
    letters = (f"~{root[0]}{''.join(sorted(root))}",) if len(root) > 5 else ()
    return (Term(root, weight, thesaurus.senses.get(root, ()) + letters),)


def _split_compound(compound: str) -> tuple[Term, ...]:
    """A long word that ends in a known one, as German makes them, is two words."""
    for at in range(4, len(compound) - 4):
        if compound[at:] in _load_thesaurus().words:
            return _parse_token(compound[:at]) + _parse_token(compound[at:])
    return ()


def _normalise_number(token: str) -> str:
    digits = "".join(str(unicodedata.digit(char, char)) for char in token)
    return digits[:-1] + "000" if digits.endswith("k") else digits


def _is_unspaced(token: str) -> bool:
    return not token.isascii() and re.match(f"[{UNSPACED}]", token) is not None


def _stem(word: str) -> str:
    if "가" <= word[0] <= "힣":  # Korean joins its particles to the word
        return word[:2]
    root = _ENDING.sub("", re.sub(r"(?<=..[^su])s$", "", word))
    if len(root) > 3 and root[-1] == root[-2]:
        root = root[:-1]
    return root[:_STEM_MAX_CHARS]


def _segment_unspaced(run: str) -> Iterator[Term]:
    thesaurus = _load_thesaurus()
    for index, part in enumerate(thesaurus.unspaced.split(run)):
        if index % 2:
            number = thesaurus.numbers.get(part)
            yield Term(number, 1.0) if number else Term(part, 1.0, thesaurus.senses[part])
            continue
        for piece in _PIECE.findall(part):
            if re.match(f"[{_THAI}]", piece):
                yield from (
                    Term(piece[i : i + 3], _SYLLABLES_WEIGHT) for i in range(len(piece) - 2)
                )
            elif len(piece) > 1:
                yield Term(piece.rstrip("ー"), 1.0)
            elif piece not in cues.FILLER_CHARACTERS:
                yield Term(piece, _CHARACTER_WEIGHT)


class _Thesaurus(NamedTuple):
    senses: dict[str, tuple[str, ...]]
    numbers: dict[str, str]
    words: set[str]
    phrases: re.Pattern[str]
    unspaced: re.Pattern[str]


@cache
def _load_thesaurus() -> _Thesaurus:
    senses: dict[str, tuple[str, ...]] = {}
    numbers: dict[str, str] = {}
    listed: set[str] = set()
    source = files(__package__).joinpath("thesaurus.txt").read_text("utf-8")
    for index, line in enumerate(source.splitlines()):
        if line[:1].isdigit():
            number, *words = normalise(line).split()
            numbers |= dict.fromkeys(words, number)
        elif not line.startswith("#"):
            for side, mark in zip(line.split("|"), "<>", strict=False):
                for word in normalise(side).split():
                    listed.add(word)
                    root = word if _is_unspaced(word) else _stem(word.replace("_", ""))
                    if (sense := f"#{index}{mark}") not in senses.get(root, ()):
                        senses[root] = (*senses.get(root, ()), sense)
    known = sorted(filter(_is_unspaced, [*senses, *numbers]), key=len, reverse=True)
    phrases = cues.compile_cues(
        " ".join(f"{w.replace('_', '[-_]')}s?" for w in sorted(listed) if "_" in w)
    )
    joined = {word.replace("_", "") for word in listed}
    return _Thesaurus(senses, numbers, joined, phrases, re.compile(f"({'|'.join(known)})"))
