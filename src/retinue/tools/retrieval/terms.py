"""Turns text into the terms that a search matches. Documents and queries go through the same steps.

No database's own parser is used, so every store finds the same things, and nothing in a query is ever syntax.
"""

import functools
import threading
import unicodedata

import regex
import snowballstemmer  # type: ignore[import-untyped]

from retinue.core.errors import ConfigError
from retinue.core.text import storable

LONGEST_QUERY = 2_000  # characters; the rest of a longer one is not searched for
_MOST_QUERY_TERMS = 200

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}ー"
_LETTER = r"[\p{L}\p{N}\p{M}]"
_PIECES = regex.compile(rf"(?V1)([{_LETTER}&&[{_UNSPACED}]]+)|([{_LETTER}--[{_UNSPACED}]]+)")
_CHARACTERS = regex.compile(r"\X")
_HAN = regex.compile(r"\p{Han}")
# Marks that people often leave out when they type, and invisible ones. In other scripts a mark is part of the letter.
_OPTIONAL_MARKS = regex.compile(
    r"(?<=[\p{Latin}\p{Greek}\p{Arabic}\p{Hebrew}])\p{Mn}+|[\xad\u200c\u200d\u2060\ufe00-\ufe0f]"
)
_CONTRACTION = regex.compile(r"(?<=[a-z])(?:n['\u2019]t|['\u2019](?:s|d|m|ll|re|ve))\b")
_INSIDE_NAME = regex.compile(r"(?<=[\p{Ll}\d])(?=\p{Lu})|(?<=\p{Lu})(?=\p{Lu}\p{Ll})|[_-]+")
_LONGEST_WORD = 64

_STOP_WORDS = """a about above after again all also am an and any are as at be because been before being below between
    both but by can could did do does doing down during each few for from further had has have having he her here hers
    herself him himself his how i if in into is it its itself just me more most my myself no nor not of off on once only
    or other our ours ourselves out over own please same she should so some such than that the their theirs them
    themselves then there these they this those through to too under until up very was we were what when where which
    while who whom whose why will with would you your yours yourself yourselves"""
_COMMON = frozenset(_STOP_WORDS.split())

_stemmer, _stemming = snowballstemmer.stemmer("english"), threading.Lock()


def terms_of(text: str) -> list[str]:
    """Words are folded and stemmed. A script that is written without spaces gives overlapping pairs of characters."""
    return _terms(text, frozenset())


def checked_query(query: str) -> str:
    if not isinstance(query, str):
        raise ConfigError(f"A query must be text, not {type(query).__name__}.")
    return storable(query.strip()[:LONGEST_QUERY]).strip()


def query_terms(query: str) -> list[str]:
    """The distinct terms of a query. Words such as "the" count only if it has no others."""
    return list(dict.fromkeys(_terms(query, _COMMON) or terms_of(query)))[:_MOST_QUERY_TERMS]


def name_as_words(name: str) -> str:
    """`getPDFPage` and `get_pdf_page` as three words."""
    return _INSIDE_NAME.sub(" ", name).strip()


def _terms(text: str, skipped: frozenset[str]) -> list[str]:
    if not text.isascii():
        text = unicodedata.normalize("NFC", _OPTIONAL_MARKS.sub("", unicodedata.normalize("NFKD", text)))
    terms: list[str] = []
    for unspaced, word in _PIECES.findall(_CONTRACTION.sub("", text.casefold())):
        if unspaced:
            terms += _pairs(unspaced)
        elif word not in skipped:
            terms.append(_stem(word[:_LONGEST_WORD]))
    return terms


def _pairs(run: str) -> list[str]:
    characters = _CHARACTERS.findall(run)
    if len(characters) == 1:
        return characters
    # One Chinese character is often a whole word.
    return [*map(str.__add__, characters, characters[1:]), *_HAN.findall(run)]


@functools.lru_cache(100_000)
def _stem(word: str) -> str:
    with _stemming:
        return str(_stemmer.stemWord(word))
