"""Abbreviate classifier names, keeping the parts that distinguish siblings."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import groupby

from mars_mlflow.display_text import measure_width, shorten, to_printable

DEFAULT_WIDTH = 32

_SETTING = re.compile(r"[^ ,(/\[]*[ ,(/\[]+|[^ ,(/\[]+")
_WORD = re.compile(r"[^ ,(/_-]*[ ,(/_-]+|[^ ,(/_-]+")
_KEY = re.compile(r"[A-Za-z][\w.]*=")
_URI_SCHEME = re.compile(r"^[a-z][a-z0-9+.-]*:/+(?=.)")


@lru_cache(maxsize=32)  # Called for every table of a report.
def shorten_names(names: tuple[str, ...], width: int = DEFAULT_WIDTH) -> Mapping[str, str]:
    """Map each name to a printable label of at most `width` columns.

    Colliding labels end in the name's 1-based index in `names`. Pass the whole cohort, so that a
    label identifies the same classifier everywhere.

    >>> forests = tuple(f"rf(criterion={c}, max_depth=4, n_jobs=2)" for c in ("gini", "entropy"))
    >>> list(shorten_names(forests).values())
    ['rf(criterion=gini…', 'rf(criterion=entropy…']
    """
    abbreviations = {name: to_printable(name) for name in names}
    # The second pass separates names that differ only in the middle that `shorten` removes.
    for get_key in (_get_first_word, lambda name: shorten(abbreviations[name], width)):
        siblings = defaultdict(list)
        for name in names:
            siblings[get_key(name)].append(name)
        for group in siblings.values():
            if len(group) > 1 or get_key is _get_first_word:
                full_names = [to_printable(name) for name in group]
                abbreviations.update(zip(group, _fit_siblings(full_names, width), strict=True))
    labels = [shorten(abbreviations[name], width) for name in names]
    while len(label_counts := Counter(labels)) < len(labels):  # A suffix can collide with a name.
        labels = [
            shorten(abbreviations[name], width - len(f" #{number}")) + f" #{number}"
            if label_counts[label] > 1
            else label
            for number, (name, label) in enumerate(zip(names, labels, strict=True), start=1)
        ]
    return dict(zip(names, labels, strict=True))


def _get_first_word(name: str) -> str:
    return "".join(_split_words(_URI_SCHEME.sub("", to_printable(name)))[:1])


def _fit_siblings(siblings: list[str], width: int) -> list[str]:
    """Shorten all `siblings` in the same way, so that their labels can be compared."""
    for labels in _iterate_abbreviations(siblings, width):
        if max(map(measure_width, labels)) <= width:
            break
    return labels


def _iterate_abbreviations(siblings: list[str], width: int) -> Iterator[list[str]]:
    yield siblings
    labels = [_URI_SCHEME.sub("", name) for name in siblings]
    yield labels
    labels = _elide_shared_words(labels, width)
    yield labels
    yield [_KEY.sub(_abbreviate_key, label) for label in labels]
    yield [_KEY.sub("", label) for label in labels]


def _elide_shared_words(siblings: list[str], width: int) -> list[str]:
    """Elide the parameters that all `siblings` share, or the shared words that exceed `width`."""
    word_lists = [_split_words(name) for name in siblings]
    # A name of one word, such as the `rf` of `rf(max_depth=4)`, has nothing to elide.
    tails = [words[1:] for words in word_lists if words[1:]]
    if len(tails) < 2:
        return siblings
    elided = set(tails[0]).intersection(*tails)
    if not any("=" in name for name in siblings):
        for word in [*tails[0][:-3:-1], *tails[0]]:  # The last two words often hold a version.
            if word in elided and all(
                measure_width(_join_words(words, elided - {word})) <= width for words in word_lists
            ):
                elided.remove(word)
    return [_join_words(words, elided) for words in word_lists]


def _join_words(words: list[str], elided: set[str]) -> str:
    runs = groupby(words[1:], elided.__contains__)
    tail = "".join("…" if is_elided else "".join(run) for is_elided, run in runs)
    return "".join(words[:1]) + tail.replace(", …", "…")


def _split_words(name: str) -> list[str]:
    return (_SETTING if "=" in name else _WORD).findall(name)


def _abbreviate_key(key: re.Match[str]) -> str:
    return "".join(word[0] for word in re.findall(r"[^\W_]+", key[0])) + "="
