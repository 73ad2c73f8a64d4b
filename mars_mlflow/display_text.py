"""Escape, measure, truncate and wrap user-supplied text for display."""

import math
import unicodedata
from functools import cache
from itertools import accumulate

# Controls, bidirectional overrides and line breaks. The two joiners occur in ordinary text.
_HIDDEN_CATEGORIES = {"Cc", "Cf", "Cs", "Zl", "Zp"}
_JOINERS = "\u200c\u200d"
_BREAK_AFTER = " ,(_-/"


def to_printable(text: str) -> str:
    r"""Escape control and invisible characters: ESC becomes `\x1b`."""
    if text.isprintable():
        return text
    return "".join(escape_character(char) if _is_hidden(char) else char for char in text)


def format_count(count: float) -> str:
    """Format a count or a sum of weights, with at least three significant digits.

    >>> [format_count(x) for x in (12345, 1234.56, 12.345, 0.00123, 7.0)]
    ['12,345', '1,235', '12.3', '0.00123', '7']
    """
    if math.isnan(count):
        return "n/a"
    return f"{count:.3g}" if 0 < abs(count) < 100 else f"{count:,.0f}"


def format_p_value(p_value: float) -> str:
    """Format `p_value` to three decimal places.

    >>> format_p_value(0.0314), format_p_value(1e-9)
    ('p = 0.031', 'p < 0.001')
    """
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"


def escape_character(char: str) -> str:
    return char.encode("unicode_escape").decode()


def measure_width(text: str) -> int:
    """Return the width in terminal columns: 2 per wide character, 0 per combining character."""
    return len(text) if text.isascii() else sum(map(_measure_character_width, text))


def shorten(text: str, width: int) -> str:
    """Escape `text`, and elide its middle if it is wider than `width` columns."""
    text = to_printable(text)
    if measure_width(text) <= width:
        return text
    head = text[: _count_fitting_characters(text, 2 * width // 5)]
    tail_length = _count_fitting_characters(text[::-1], width - 1 - measure_width(head))
    tail = text[len(text) - tail_length :]
    return f"{head.rstrip('… ')}…{tail.lstrip('(… ')}"


def wrap_text(text: str, width: int) -> list[str]:
    """Split `text` into lines of at most `width` columns, preferably at spaces or punctuation.

    >>> wrap_text("misses 3 (17%) where x < -0.5", 12), wrap_text("where x < -0.5", 12)
    (['misses 3', '(17%) where', 'x < -0.5'], ['where x <', '-0.5'])
    """
    lines = []
    while measure_width(text) > width:
        max_length = max(1, _count_fitting_characters(text, width))
        break_index = max(text.rfind(delimiter, 0, max_length) for delimiter in _BREAK_AFTER) + 1
        break_index -= text[:break_index].endswith((" (", " -"))  # These belong to the next word.
        break_index = break_index if break_index > max_length // 2 else max_length
        lines.append(text[:break_index].rstrip())
        text = text[break_index:]
    return [*lines, text]


def _is_hidden(char: str) -> bool:
    return unicodedata.category(char) in _HIDDEN_CATEGORIES and char not in _JOINERS


@cache
def _measure_character_width(char: str) -> int:
    if unicodedata.category(char) in {"Mn", "Me", "Cf"}:
        return 0
    return 2 if unicodedata.east_asian_width(char) in "WF" else 1


def _count_fitting_characters(text: str, width: int) -> int:
    """Count the leading characters that fit in `width` columns."""
    total_widths = accumulate(map(_measure_character_width, text[: 2 * width]))
    return sum(total_width <= width for total_width in total_widths)
