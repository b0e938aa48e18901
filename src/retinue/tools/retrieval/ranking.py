"""How a text is scored against a query. Tools, passages and memories are all ranked here.

A score is the sum of two parts:

- **Keywords.** BM25, as a share of what a text with every term of the query would get. A short, exact query can score
  fully. A chatty one, of which any text matches a word or two, scores little, and meaning decides.
- **Meaning.** The cosine of the two vectors, over how widely cosines vary for this query. Some embedders put all texts
  close together, and this gives each embedder the same say.
"""

import heapq
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from retinue.core.errors import ConfigError
from retinue.core.limits import is_number

if TYPE_CHECKING:
    from retinue.tools.retrieval.embedders.base import Vectors

MOST_RESULTS = 1_000

_K1, _B = 1.2, 0.75  # BM25's usual constants
_FULL_MATCH = 10  # matching every keyword is worth this many standard deviations of cosine
_LEAST_SPREAD = 0.02  # among a few texts that are all alike, a tiny difference must not decide


class Corpus(NamedTuple):
    """What BM25 needs to know about all the texts that are searched."""

    texts: int
    terms: int
    frequencies: Mapping[str, int]  # how many texts have each term of the query

    def weights(self) -> dict[str, float]:
        """Rarer terms weigh more. The weights add up to 1."""
        rarity = {
            term: math.log(1 + (max(self.texts - count, 0) + 0.5) / (count + 0.5))
            for term, count in self.frequencies.items()
        }
        total = sum(rarity.values())
        return {term: value / total for term, value in rarity.items()}


class Cosines(NamedTuple):
    by_key: Mapping[int, float]
    spread: float  # the standard deviation over all the texts


NO_COSINES = Cosines({}, 0.0)


def rank(texts: Mapping[int, Sequence[str]], corpus: Corpus, cosines: Cosines, limit: int) -> list[tuple[int, float]]:
    """The best keys of `texts`, which holds each candidate's terms, with their scores. Lower keys win ties."""
    weights, usual_length = corpus.weights(), corpus.terms / max(corpus.texts, 1) or 1
    scale = _FULL_MATCH * max(cosines.spread, _LEAST_SPREAD)
    scores = []
    for key, terms in texts.items():
        damping = _K1 * (1 - _B + _B * len(terms) / usual_length)
        counts = Counter(filter(weights.__contains__, terms))
        cosine = cosines.by_key.get(key, 0.0)
        if counts or cosine > 0:
            keywords = sum(weights[term] * count * (_K1 + 1) / (count + damping) for term, count in counts.items())
            scores.append((key, keywords + cosine / scale))
    return heapq.nsmallest(limit, scores, key=lambda pair: (-pair[1], pair[0]))


def rank_all(wanted: Sequence[str], texts: Sequence[Sequence[str]], cosines: "Vectors | None", limit: int) -> list[int]:
    """The positions of the best texts, where there are few enough to score every one."""
    terms = set(wanted)
    counts = Counter(term for text in texts for term in terms.intersection(text))
    corpus = Corpus(len(texts), sum(map(len, texts)), {term: counts[term] for term in wanted})
    meaning = NO_COSINES if cosines is None else Cosines(dict(enumerate(cosines.tolist())), float(cosines.std()))
    return [position for position, _ in rank(dict(enumerate(texts)), corpus, meaning, limit)]


def checked_limit(limit: int, option: str = "limit") -> int:
    if not is_number(limit, least=1) or limit > MOST_RESULTS:
        raise ConfigError(f"{option}={limit!r}: give a whole number from 1 to {MOST_RESULTS:,}.")
    return limit
