"""Recognize a model's training rows, also after rounding, from their hashes."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .row_hashes import hash_rows, is_frequent

Hashes = NDArray[np.uint64]
Numbers = NDArray[np.float64]
Rounding = tuple[str, int]
_RoundedHashes = tuple[Hashes, float, bool]
"""Hashes that a rounding changes, their collision rate, and whether input may be rounded too."""

_PRECISIONS = {"decimals": range(7), "digits": range(3, 7)}
_FALLBACK_PRECISION_COUNT = 3  # Double rounding changes a few values, but rarely at 3 precisions.
_MAX_PRECISION = 16
_MAX_ROUNDED_COLUMNS = 16
_SAMPLE_SIZE = 1_000
# A rounding that merges training rows also gives false positives. These fractions of the rows
# must stay distinct: to match input that is already rounded, and to round the input here.
_MIN_DISTINCT_TO_STORE, _MIN_DISTINCT_TO_PROBE = 0.5, 0.9
_COLLISION_FACTOR, _MIN_SAFE_PRECISION = 3, 5
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class TrainingRowHashes:
    """A hash of each exact row, and of its highest-cardinality floats under each common rounding.

    Frequent rows are excluded, since new data contains them too.

    >>> hashes = TrainingRowHashes(pd.DataFrame({"size": [1.234, 5.678]}))
    >>> hashes.contains(pd.DataFrame({"size": [1.23, 5.68, 5.67]})).tolist()
    [True, True, False]
    """

    def __init__(self, features: pd.DataFrame) -> None:
        row_hashes = _hash_full_rows(features)
        distinct, first, counts = np.unique(row_hashes, return_index=True, return_counts=True)
        is_rare = ~is_frequent(counts)
        self._row_hashes = distinct[is_rare]
        sample = _sample_rows(features).select_dtypes("float").sort_index(axis="columns")
        cardinalities = sample.nunique().sort_values(kind="stable")
        self._rounded_columns = list(cardinalities.index[-_MAX_ROUNDED_COLUMNS:])
        self._training_precisions = {
            (name, kind): np.quantile(_measure_precision(sample[name], kind), 0.9)
            for name in sample
            for kind in _PRECISIONS
        }
        base_hashes, rows = _hash_non_floats(features), first[is_rare]
        unrounded = self._compute_hashes(features, base_hashes)[0, rows]
        can_probe = _has_distinct_fraction(unrounded, _MIN_DISTINCT_TO_PROBE)
        self._unrounded = np.sort(unrounded) if can_probe else distinct[:0]
        self._rounded: dict[Rounding, _RoundedHashes] = {}
        for rounding in ((kind, n) for kind, precision in _PRECISIONS.items() for n in precision):
            hashes = self._compute_hashes(features, base_hashes, rounding)[:, rows]
            if _has_distinct_fraction(hashes[0], _MIN_DISTINCT_TO_STORE):
                changed = np.sort(pd.unique(hashes[hashes != unrounded]))
                collision_rate = float(_is_in_sorted(unrounded, changed).sum() / max(len(rows), 1))
                can_probe = _has_distinct_fraction(hashes[0], _MIN_DISTINCT_TO_PROBE)
                self._rounded[rounding] = changed, collision_rate, can_probe

    def contains(self, features: pd.DataFrame) -> NDArray[np.bool_]:
        """Return a mask of the rows of `features` that are training rows, exact or rounded."""
        is_training = _is_in_sorted(_hash_full_rows(features), self._row_hashes)
        base_hashes = _hash_non_floats(features)
        detected = set(self._detect_roundings(_sample_rows(features)))
        (hashes,) = self._compute_hashes(features, base_hashes)
        if any(name not in self._rounded_columns for name, _ in detected):
            is_training |= _is_in_sorted(hashes, self._unrounded)
        for rounding, (changed, collision_rate, can_probe) in self._rounded.items():
            is_match = _is_in_sorted(hashes, changed)
            expected_count = 1 + collision_rate * len(is_match)
            is_significant = is_match.sum() > _COLLISION_FACTOR * expected_count
            if detected or is_significant or rounding[1] >= _MIN_SAFE_PRECISION:
                is_training |= is_match
            # Where only some columns were rounded, the others must be too.
            if can_probe and any(candidate == rounding for _, candidate in detected):
                rounded = self._compute_hashes(features, base_hashes, rounding)
                is_training |= _is_in_sorted(rounded, changed).any(axis=0)
        return is_training

    def _detect_roundings(self, sample: pd.DataFrame) -> Iterator[tuple[str, Rounding]]:
        """Yield each column with less precision than in training, and its candidate roundings."""
        for (name, kind), training_precision in self._training_precisions.items():
            precision, stored = int(_measure_precision(sample[name], kind).max()), _PRECISIONS[kind]
            if sample[name].notna().any() and stored[0] <= precision < training_precision:
                fallbacks = stored[-_FALLBACK_PRECISION_COUNT:]
                candidates = [precision] if precision in stored else fallbacks
                yield from ((name, (kind, n)) for n in candidates)

    def _compute_hashes(
        self, features: pd.DataFrame, base_hashes: Hashes, rounding: Rounding | None = None
    ) -> Hashes:
        """Return hashes of shape (rounding modes, rows)."""
        hashes = base_hashes[np.newaxis]
        for name in self._rounded_columns:
            numbers = features[name].to_numpy()
            variants = _round_in_all_modes(numbers, rounding) if rounding else numbers
            floats = np.where(np.isnan(variants), np.float32("nan"), _to_float32(variants) + 0)
            hashes = (hashes ^ hashes >> np.uint64(29)) * _HASH_MULTIPLIER + floats.view(np.uint32)
        return hashes


def _hash_full_rows(features: pd.DataFrame) -> Hashes:
    """Hash all columns, with floats narrowed to 32 bits as in feature stores."""
    numbers = features.select_dtypes("float")
    narrowed = pd.DataFrame({x: _to_float32(numbers[x].to_numpy()).astype(float) for x in numbers})
    float_hashes = hash_rows(narrowed) if len(numbers.columns) else np.uint64(0)
    return _hash_non_floats(features) + float_hashes


def _hash_non_floats(features: pd.DataFrame) -> Hashes:
    """Hash the non-float columns. Timestamps are floored to seconds, as spreadsheets do."""
    columns = {
        name: column.dt.floor("s") if column.dtype.kind == "M" else column
        for name, column in features.select_dtypes(exclude="float").items()
    }
    return hash_rows(pd.DataFrame(columns)) if columns else np.zeros(len(features), np.uint64)


def _round_in_all_modes(numbers: Numbers, rounding: Rounding) -> Numbers:
    """Round as NumPy does and, if there are ties, also as spreadsheets and `printf` do."""
    decimals = _compute_decimal_places(numbers, rounding)
    with np.errstate(all="ignore"):
        scale = 10.0**decimals
        scaled = numbers * scale
        nearest = np.rint(scaled)
        ties = np.flatnonzero(np.abs(scaled - nearest) > 0.5 - 1e-7)
        variants = np.tile(nearest / scale, (3 if len(ties) else 1, 1))
    if len(ties):
        decimals = np.broadcast_to(decimals, numbers.shape)[ties]
        away_from_zero = np.copysign(np.ceil(np.abs(scaled[ties])), scaled[ties])
        variants[1, ties] = away_from_zero / 10.0**decimals
        variants[2, ties] = list(map(round, numbers[ties].tolist(), map(int, decimals)))
    return variants


def _compute_decimal_places(numbers: Numbers, rounding: Rounding) -> Numbers:
    kind, precision = rounding
    if kind == "decimals":
        return np.array(precision, float)
    return precision - 1 - np.floor(np.log10(np.abs(np.where(numbers == 0, 1, numbers))))


def _measure_precision(column: pd.Series, kind: str) -> NDArray[np.intp]:
    """Return the number of decimals or significant digits (`kind`) that each value needs."""
    numbers = column.dropna().to_numpy() if column.notna().any() else np.zeros(1)
    with np.errstate(all="ignore"):
        precisions = np.arange(_MAX_PRECISION)[:, np.newaxis]
        scale = 10.0 ** (_compute_decimal_places(numbers, (kind, 0)) + precisions)
        rounded = np.rint(numbers * scale) / scale
    is_exact = np.isclose(rounded, numbers, rtol=1e-15, atol=0) | (_to_float32(rounded) == numbers)
    return np.where(is_exact.any(axis=0), is_exact.argmax(axis=0), _MAX_PRECISION)


def _has_distinct_fraction(hashes: Hashes, min_fraction: float) -> bool:
    return len(pd.unique(hashes)) >= min_fraction * len(hashes)


def _to_float32(numbers: Numbers) -> NDArray[np.float32]:
    with np.errstate(over="ignore"):
        return numbers.astype(np.float32)


def _sample_rows(features: pd.DataFrame) -> pd.DataFrame:
    return features.iloc[:: len(features) // _SAMPLE_SIZE + 1]


def _is_in_sorted(hashes: Hashes, sorted_hashes: Hashes) -> NDArray[np.bool_]:
    if not len(sorted_hashes):
        return np.zeros(hashes.shape, bool)
    return np.asarray(sorted_hashes.take(sorted_hashes.searchsorted(hashes), mode="clip") == hashes)
