"""Detect groups of dependent rows, such as the visits of one patient.

`is_group_id` is the criterion for training, tests and rules. `detect_groups` selects the one
grouping that tests and intervals account for. Rules are also checked against the groupings that
the features imply, from `find_candidate_groups`.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

NameKind = Literal["entity", "site", "id", "category", "serial", "count"]

_PERSON = (
    "patient|subject|participant|person|customer|client|user|member|employee|student|speaker"
    "|household|account"
)
_RECORD = "session|device|order|case|invoice|ticket|serial|record|policy"
_SITE = "store|shop|branch|hospital|clinic|school|site|group|cluster"
_CATEGORY = (
    "class|label|target|category|type|status|channel|region|country|state|city|department|dept"
    "|fold|split|model|classifier|run"
)
_ID_SUFFIX = "id|uuid|guid|number|num|no|nr|nbr|key|code|ref|hash"
_KINDS_BY_PATTERN: dict[str, NameKind] = {
    rf".*(?:{_PERSON})(?:{_ID_SUFFIX})|(?:{_PERSON})(?:name)?|mrn|ssn": "entity",
    rf".*(?:{_RECORD})(?:id|uuid|number|num|no|nr|nbr)|(?:{_RECORD})(?:key|ref|hash)": "entity",
    "session|device|email": "entity",
    rf".*(?:{_CATEGORY})(?:id|no|nr|nbr)": "category",
    rf"(?:{_SITE})(?:{_ID_SUFFIX}|name)?|.*(?:{_SITE})(?:id|no|nr|nbr)": "site",
}
_WORD_ENDING_IN_ID = re.compile(
    r"(?:.*(?:paid|acid|valid|lipid|roid|noid|loid)|aid|bid|mid|kid|void|grid|solid|fluid|liquid"
    r"|hybrid|humid|rapid|covid|opioid|morbid|comorbid|turbid|rigid|arid|medicaid)"
)
_AMBIGUOUS_NAMES = ("subject", "client", "account", "member", "student")
"""Names of a category if the values are words, as in `subject=math` or `client=web`."""
_ADDRESS_OR_HASH = r"\S+@\S+\.\w+|[0-9a-fA-F]{12,}|[0-9a-fA-F-]{36}"
_MAX_CATEGORIES = 30
_SAMPLE_SIZE = 200
GROUP_PLACEHOLDERS = (
    *("", "?", "-", "-1", "-1.0", "na", "n/a"),
    *("none", "null", "unknown", "missing", "anonymous", "guest"),
)
MAX_GROUP_FRACTION = 0.15
"""A value in more of the rows is a category, as in `student=yes`, and not a group."""
MIN_GROUPS = 20
_MAX_DISTINCT_FRACTION = 0.8
"""The maximum ratio of distinct values to rows in a candidate column."""
_MAX_PAIRS, _MAX_PAIRS_PER_GROUP = 500, 50
_MIN_AGREEMENT_Z = 4
_MIN_EXPECTED_MISMATCHES = 20
"""Mismatched pairs expected by chance, below which agreement is uninformative."""


@dataclass(frozen=True, eq=False)
class Groups:
    """A partition of the rows by the values of `column`."""

    column: str
    codes: NDArray[np.signedinteger]
    """Shape (rows,): the group of each row, from 0. In candidates, -1 is a missing value."""
    shared_columns: tuple[str, ...] = ()
    """In candidates, the columns that are constant within a group, starting with `column`.

    Empty where only many repeated values suggest groups, as they may be ages or towns.
    """
    multiplicities: NDArray[np.int64] | None = None
    """Shape (groups,), for aggregated rows: how many equal groups each one stands for."""

    @property
    def count(self) -> int:
        return int(self.codes.max()) + 1


def split_words(column_name: str) -> list[str]:
    """Split a snake_case or CamelCase name into lowercase words."""
    words = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", column_name)
    return [word.lower() for word in words] or [column_name.casefold()]


def classify_column_name(column_name: str) -> NameKind | None:
    """Return what `column_name` suggests that the column identifies.

    >>> [classify_column_name(x) for x in ("Order No", "SK_ID_CURR", "class_id", "uric_acid")]
    ['entity', 'id', 'category', None]
    """
    key, words = re.sub(r"[\W_]+", "", column_name.casefold()), split_words(column_name)
    for pattern, kind in _KINDS_BY_PATTERN.items():
        if re.fullmatch(pattern, key):
            return kind
    *prefix, last = words
    if "id" in words or (last.endswith("id") and not _WORD_ENDING_IN_ID.fullmatch(last)):
        return "id"
    if prefix and last in ("no", "nr", "nbr"):
        return "id"
    if last == "num":
        return "count"
    return "serial" if last in ("number", "no", "nr", "nbr", "key", "code") else None


def is_group_column_name(column_name: str) -> bool:
    """Check whether a column of this name may identify groups. `is_group_id` decides."""
    return classify_column_name(column_name) in ("entity", "site", "id")


def is_group_id(column: pd.Series, counts: tuple[int, int] | None = None) -> bool:
    """Check whether `column` is an identifier that repeats, rather than a category or a quantity.

    If `column` is a sample, `counts` has the whole column's distinct and non-missing value counts.

    >>> rows = np.arange(400)
    >>> columns = {"device": rows % 100, "age": rows % 100, "plan_id": rows % 10}
    >>> [is_group_id(pd.Series(values, name=name)) for name, values in columns.items()]
    [True, False, False]
    """
    name = str(column.name)
    if column.dtype.kind in "bmM" or not (is_group_column_name(name) or is_opaque_id(column)):
        return False
    sample = column.dropna().head(_SAMPLE_SIZE)
    if column.dtype.kind == "f" and (sample % 1 > 0).any():
        return False
    value_count, row_count = counts or (column.nunique(), column.count())
    if not 2 < value_count < row_count:
        return False
    has_many_values = value_count > min(_MAX_CATEGORIES, row_count / 4)
    if name.casefold() in _AMBIGUOUS_NAMES:
        text = sample.astype("str").str
        return bool(not text.contains(" ").any() if has_many_values else text.contains(r"\d").all())
    # With few values, `device` is a type of device, and `session` an ordinal.
    is_entity = classify_column_name(name) == "entity"
    return bool(
        has_many_values or (is_entity and name.casefold() not in ("session", "device", "email"))
    )


def is_opaque_id(column: pd.Series) -> bool:
    """Detect e-mail addresses, hashes and long fixed-length numbers of high cardinality."""
    sample = column.head(_SAMPLE_SIZE).dropna()
    if column.dtype.kind not in "iuf":
        is_match = sample.astype("str").str.fullmatch(_ADDRESS_OR_HASH).all()
    elif is_match := len(sample) > 0 and sample.min() >= 1e8:
        digits = sample.map("{:.0f}".format)
        # Unix timestamps have a fixed length too, but share their leading digit.
        is_match = digits.str.len().nunique() == 1 and digits.str[0].nunique() > 3
    return bool(is_match) and len(sample) > 0 and column.nunique() > _MAX_CATEGORIES


def detect_groups(metadata: pd.DataFrame, group_columns: Collection[str] = ()) -> Groups | None:
    """Return the coarsest grouping by a column that is in `group_columns` or is a group id."""
    candidates = {}
    for name, column in metadata.items():
        if name in group_columns or is_group_id(column):
            codes = _encode_group_ids(column)
            if is_valid_group_size(int(np.bincount(codes).max()), len(codes)):
                candidates[str(name)] = Groups(str(name), codes)
    selected = select_group_column({x: y.count for x, y in candidates.items()}, group_columns)
    return None if selected is None else candidates[selected]


def is_valid_group_size(max_group_size: int, row_count: int) -> bool:
    return 1 < max_group_size <= MAX_GROUP_FRACTION * row_count


def select_group_column(
    group_counts: Mapping[str, int], group_columns: Collection[str] = ()
) -> str | None:
    """Return the candidate with the fewest groups. Known columns and entities take precedence."""
    preferred = [
        x for x in group_counts if x in group_columns or classify_column_name(x) == "entity"
    ]
    return min(preferred or group_counts, key=group_counts.__getitem__, default=None)


def encode_groups(column: pd.Series) -> Groups:
    """Return the groups that `column` specifies."""
    return Groups("groups" if column.name is None else str(column.name), _encode_group_ids(column))


def _encode_group_ids(column: pd.Series) -> NDArray[np.intp]:
    """Factorize `column`. A row with a missing value or a placeholder is a singleton group."""
    codes, values = pd.factorize(column)
    repeated = np.flatnonzero(np.bincount(codes + 1)[1:] > 1)
    placeholders = repeated[values[repeated].astype("str").str.lower().isin(GROUP_PLACEHOLDERS)]
    missing = np.flatnonzero(np.isin(codes, [-1, *placeholders]))
    codes[missing] = len(values) + np.arange(len(missing))
    return pd.factorize(codes)[0] if len(missing) else codes


def find_candidate_groups(
    metadata: pd.DataFrame, group_columns: Collection[str] = ()
) -> Iterator[Groups]:
    """Yield each column that may identify groups, with codes in the order of its values.

    It has `shared_columns` if it is in `group_columns`, is a group id or determines others.

    >>> rows = {"age": [31, 58, 44] * 50, "height": [170, 165, 182] * 50, "pulse": range(150)}
    >>> [x.shared_columns for x in find_candidate_groups(pd.DataFrame(rows))]
    [('age', 'height'), ('height', 'age')]
    """
    ranks = {
        str(name): x
        for name, column in metadata.items()
        if (x := _encode_repeated_values(column)) is not None
    }
    if not ranks:
        return
    names, table = np.array(list(ranks), object), np.column_stack(list(ranks.values()))
    is_number = np.array([metadata[name].dtype.kind in "iufM" for name in names])
    match_probability = np.array([(np.bincount(x + 1) ** 2).sum() / len(x) ** 2 for x in table.T])

    def measure_agreement(
        groups: np.ndarray, *excluded_columns: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the columns that `groups` determines, and each column's agreement z-score."""
        first, second = _sample_pairs_within(groups)
        mismatches, expected = (
            (table[first] != table[second]).sum(axis=0),
            (1 - match_probability) * len(first),
        )
        expected[list(excluded_columns)] = 0
        # Two patients may share an age, so a high-cardinality column need not match exactly.
        is_dependent = mismatches <= expected * np.where(match_probability < 0.2, 0.4, 0.05)
        z_scores = (expected - mismatches) / np.sqrt(1 + expected * match_probability)
        return np.flatnonzero(is_dependent & (expected >= _MIN_EXPECTED_MISMATCHES)), z_scores

    for index, (name, groups) in enumerate(ranks.items()):
        others, z_scores = measure_agreement(groups, index)
        # A single dependent column is often a transform of this one: its code, name or logarithm.
        has_dependents = len(others) > 1 or any(
            is_number[index] and is_number[x] and not _is_monotonic(groups, table[:, x])
            for x in others
        )
        if has_dependents or name in group_columns or is_group_id(metadata[name]):
            yield Groups(name, groups, (name, *names[others]))
        elif groups.max() + 1 >= MIN_GROUPS:
            yield Groups(name, groups, ())
            if z_scores.max() > _MIN_AGREEMENT_Z:  # Two columns may jointly identify groups.
                partner = int(z_scores.argmax())
                joint_codes = pd.factorize(
                    groups.astype(int) * (len(groups) + 1) + table[:, partner]
                )[0]
                if len(others := measure_agreement(joint_codes, index, partner)[0]):
                    yield Groups(name, joint_codes, (name, *names[[partner, *others]]))


def _encode_repeated_values(column: pd.Series) -> np.ndarray | None:
    """Return dense ranks, or None if values rarely repeat or are a one-hot indicator."""
    codes, values = pd.factorize(column)
    if not 1 < len(values) <= _MAX_DISTINCT_FRACTION * np.count_nonzero(codes >= 0):
        return None
    if len(values) == 2 and set(values) == {0, 1}:
        return None
    return np.append(values.argsort().argsort(), [-1]).astype(np.int32)[codes]


def _sample_pairs_within(groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sample row pairs within groups, capped per group so that no frequent value dominates."""
    rows = np.random.default_rng(0).permutation(np.flatnonzero(groups >= 0))
    rows = rows[groups[rows].argsort()]
    ordered = groups[rows]
    rank_in_group = np.arange(len(rows)) - ordered.searchsorted(ordered)
    second_indices = np.flatnonzero((rank_in_group > 0) & (rank_in_group <= _MAX_PAIRS_PER_GROUP))
    second_indices = second_indices[:: len(second_indices) // _MAX_PAIRS + 1]
    return rows[second_indices - 1], rows[second_indices]


def _is_monotonic(first: np.ndarray, second: np.ndarray) -> bool:
    """Check whether `second` is a monotonic function of `first`."""
    valid_rows = np.flatnonzero((first >= 0) & (second >= 0))
    steps = np.diff(second[valid_rows[np.unique(first[valid_rows], return_index=True)[1]]])
    return bool((steps >= 0).all() or (steps <= 0).all())
