"""Normalize, match and sort class labels."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

_INTEGER = re.compile(r"([+-]?(?:0|[1-9][0-9]{0,99}))(?:[.,]0{1,2}|\.0*)?")
_SCIENTIFIC = re.compile(r"[+-]?[0-9](?:\.[0-9]+)?[eE][+-][0-9]{2}")  # From numpy.savetxt.
_PREFIX = re.compile(r"^0+(?=[0-9]+$)|^[0-9]+:(?=[^0-9]|[0-9]$)")
_STRAIGHT_QUOTES = str.maketrans("‘’“”", "''\"\"")
_BOOLEAN_KEYS = {"true": "1", "false": "0"}


def normalize_label(value: object) -> str:
    """Convert `value` to text, so that `1`, `1.0` and `" 1 "` are equal. Empty means missing."""
    text = " ".join(unicodedata.normalize("NFC", str(value)).replace("\0", "").split())
    if _SCIENTIFIC.fullmatch(text):
        text = str(float(text))
    if match := _INTEGER.fullmatch(text.replace("−", "-")):
        return str(int(match[1]))
    return text.capitalize() if text.lower() in _BOOLEAN_KEYS else text


def to_label_key(label: str) -> str:
    """Return a key that is equal for `Yes`, `'yes'` and `YES.`, and for `1` and `True`."""
    normalized = unicodedata.normalize("NFKC", label).translate(_STRAIGHT_QUOTES)
    unprefixed = normalized.strip("'\"").removesuffix(".")
    key = normalize_label(unprefixed).casefold() or label
    return _BOOLEAN_KEYS.get(key, key)


def to_unprefixed_key(label: str) -> str:
    """Return the label's key without leading zeros (`01`) or Weka's index (`2:yes`)."""
    return _PREFIX.sub("", to_label_key(label))


def match_labels(labels: Iterable[str], classes: Sequence[str]) -> dict[str, str]:
    """Map each label to its class, omitting labels that match no class or several.

    >>> match_labels(["YES", "1", "2"], ["yes", "01", "02", "002"])
    {'YES': 'yes', '1': '01'}
    """
    known_classes = set(classes)
    matched = {label: label for label in labels}
    if unmatched := matched.keys() - known_classes:
        by_key: dict[str, list[str]] = {}
        unprefixed: dict[str, list[str]] = {}
        for label in classes:
            by_key.setdefault(to_label_key(label), []).append(label)
            unprefixed.setdefault(to_unprefixed_key(label), []).append(label)
        for label in unmatched:
            key = to_label_key(label)
            candidates = (
                by_key.get(key) or unprefixed.get(key) or by_key.get(to_unprefixed_key(label), [])
            )
            if len(candidates) == 1:
                matched[label] = candidates[0]
            else:
                del matched[label]
    return matched


def sort_labels(labels: Iterable[str]) -> tuple[str, ...]:
    """Sort integers by value, followed by the other labels."""

    def get_sort_key(label: str) -> tuple[bool, int, str]:
        match = _INTEGER.fullmatch(label)
        return match is None, int(match[1]) if match else 0, label

    return tuple(sorted(labels, key=get_sort_key))
