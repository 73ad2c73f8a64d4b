"""The text in a sample's `stratum` column, from which the strata can be rebuilt.

It shows no prediction, and no spreadsheet converts it to a number or a date.
"""

import hashlib
import re
from typing import Any, NamedTuple

import pandas as pd

from mars_mlflow.data.sampling.population import Population

_TOKEN = re.compile(
    r"s([0-9]{1,5})r([1-9][0-9]{0,2})-n([0-9]{1,12})b([1-9])(?:p([0-9]+)v([0-9]+))?-([0-9a-f]{10})"
)
_PREFIX_SIZE = 100


class StrataOptions(NamedTuple):
    """All that determines the strata, apart from the predictions and the positive class."""

    size: int
    """The first round's size, without unflagged rows."""
    max_bin_count: int
    """The most score bins per pattern; 1 without scores."""
    pair: tuple[int, ...]
    """A gate's two classifiers, as ranks by signature. Empty for the whole cohort."""

    def compute_fingerprint(self, population: Population, positive: str | None) -> str:
        content = positive is None, *self, sorted(population.compute_signatures(positive))
        return hashlib.blake2b(repr(content).encode(), digest_size=5).hexdigest()


class Token(NamedTuple):
    stratum: int
    round_number: int
    options: StrataOptions
    fingerprint: str

    def __str__(self) -> str:
        size, bin_count, pair = self.options
        options = f"n{size}b{bin_count}" + ("p{}v{}".format(*pair) if pair else "")
        return f"s{self.stratum:02}r{self.round_number}-{options}-{self.fingerprint}"


def parse_token(value: object) -> Token | None:
    """Invert `str(token)`, ignoring case and surrounding spaces; None for other values.

    >>> parse_token("S03r1-n500b4-0123456789").options
    StrataOptions(size=500, max_bin_count=4, pair=())
    """
    if not (match := _TOKEN.fullmatch(str(value).strip().lower())):
        return None
    stratum, round_number, size, bin_count, *pair = map(int, filter(None, match.groups()[:-1]))
    return Token(stratum, round_number, StrataOptions(size, bin_count, tuple(pair)), match[7])


def is_stratum_column(values: Any) -> bool:
    """Check whether `values` come from a sample, rather than from a column of the user's own."""
    return any(map(parse_token, pd.Series(values).iloc[:_PREFIX_SIZE]))
