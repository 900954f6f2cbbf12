"""The names of months, quarters, half-years and weeks, translated to English tokens."""

import re
import unicodedata
from collections.abc import Iterable
from functools import cache
from itertools import product

_ENGLISH = "january february march april may june july august september october november december"
MONTHS = [name[:3] for name in _ENGLISH.split()]
_LOCALES = "de fr es it pt nl tr pl cs ru uk sv da nb fi el ro hu id zh ja ko"
# Tokens that Babel lacks, or that are needed without the cost of loading it.
_BASE_TOKENS = {
    "q": "q qtr quarter trim",
    "h": "h s hj half halbjahr sem semester semestre",
    "m": "m",
    "w": "w wk week woche semaine semana",
    "mar": "mrz",
    "sep": "sept",
}
_BASE_VOCABULARY = {word: token for token, words in _BASE_TOKENS.items() for word in words.split()}
_BASE_VOCABULARY |= {word: word[:3] for word in [*_ENGLISH.split(), *MONTHS]}
_ROMAN_NUMERALS = {"i": "1", "ii": "2", "iii": "3", "iv": "4"}
_FILLER = re.compile(
    r"\b(?:del?|of|ke|г)\b|[年月日년월일第]|(?<=\d)[-.:]?(?:st|[nr]d|th|er|eme|[eoaиο])\b"
)


def tokenize_label(label: str) -> list[str]:
    """Split a label into numbers and lowercase words, without accents or ordinal suffixes."""
    characters = unicodedata.normalize("NFKD", label.lower().replace("ı", "i"))
    text = unicodedata.normalize("NFC", re.sub("[\u0300-\u036f]", "", characters))
    tokens = re.findall(r"\d+|[^\W\d_]+", _FILLER.sub(" ", text))
    return [_ROMAN_NUMERALS.get(token, token) for token in tokens]


def translate_labels(labels: Iterable[str], min_unknown_count: int = 1) -> list[str]:
    """Return each label as English tokens joined by "-": "1. Quartal 2020" is "1-q-2020".

    One language serves all labels: the one that knows the most words. Loading Babel's locales
    takes 0.15 s, so it is skipped unless `min_unknown_count` words are not English.
    """
    tokenized = [tokenize_label(label) for label in labels]
    vocabulary = _BASE_VOCABULARY
    words = [w for tokens in tokenized for w in tokens if w.isalpha() and w not in vocabulary]
    if len(words) >= min_unknown_count:
        unknown_words = set(words)
        vocabulary = max(_load_vocabularies(), key=lambda known: len(known.keys() & unknown_words))
    return ["-".join(vocabulary.get(token, token) for token in tokens) for tokens in tokenized]


@cache
def _load_vocabularies() -> list[dict[str, str]]:
    from babel import Locale

    vocabularies = []
    for locale in map(Locale, _LOCALES.split()):
        vocabulary: dict[str, str] = {}
        for context, width in product(("format", "stand-alone"), ("abbreviated", "wide")):
            quarter_words = filter(str.isalpha, tokenize_label(locale.quarters[context][width][1]))
            vocabulary |= dict.fromkeys(quarter_words, "q")
            for number, name in locale.months[context][width].items():
                if (word := tokenize_label(name)[0]).isalpha():
                    vocabulary |= dict.fromkeys((word, word[:3], word[:4]), MONTHS[number - 1])
        vocabularies.append(_BASE_VOCABULARY | vocabulary)
    return vocabularies
