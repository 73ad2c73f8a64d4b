"""Transform parsed columns into a standardized feature matrix."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from ..parsing.values import ColumnFormat

MAX_CATEGORIES = 100
TEXT_DIMENSIONS = 64
_RANK_TOLERANCE = 1e-9
_MAX_DENSE_VALUES = 8_000_000  # One-hot columns above 64 MB stay sparse if the density is low.
_MAX_SPARSE_DENSITY = 0.15


def make_preprocessor(formats: Mapping[str, ColumnFormat], row_count: int) -> ColumnTransformer:
    """Return an unfitted transformer whose output is independent of the input's column order."""

    def get_columns(kind: str) -> list[str]:
        return sorted((x for x in formats if formats[x].kind == kind), key=_to_natural_sort_key)

    width = sum(min(len(format.levels), MAX_CATEGORIES) for format in formats.values())
    is_large = row_count * width > _MAX_DENSE_VALUES
    one_hot = OneHotEncoder(
        handle_unknown="infrequent_if_exist", max_categories=MAX_CATEGORIES, sparse_output=is_large
    )
    dates = make_pipeline(FunctionTransformer(_extract_date_parts), _make_numeric_pipeline())
    categories = make_pipeline(FunctionTransformer(_to_strings), one_hot)
    transformers = [
        ("numbers", _make_numeric_pipeline(), get_columns("number")),
        ("dates", dates, get_columns("date")),
        ("categories", categories, get_columns("category")),
        *((f"text{i}", _make_text_pipeline(), name) for i, name in enumerate(get_columns("text"))),
    ]
    return ColumnTransformer(transformers, sparse_threshold=_MAX_SPARSE_DENSITY if is_large else 0)


def _make_numeric_pipeline() -> Pipeline:
    # The mean, because a median costs a sort of every column even when nothing is missing.
    imputer = SimpleImputer(strategy="mean", add_indicator=True, keep_empty_features=True)
    return make_pipeline(imputer, StandardScaler(copy=False))


def _make_text_pipeline() -> Pipeline:
    # Character n-grams need no word boundaries, so they work in any script.
    hashing = HashingVectorizer(
        analyzer="char_wb", ngram_range=(3, 4), n_features=2**14, alternate_sign=False, norm=None
    )
    return make_pipeline(
        FunctionTransformer(_to_strings),
        hashing,
        TfidfTransformer(sublinear_tf=True),
        _RankLimitedSVD(TEXT_DIMENSIONS, random_state=0),
    )


class _RankLimitedSVD(TruncatedSVD):
    """A truncated SVD without the components beyond the numerical rank.

    Those hold only rounding errors, which differ between machines and which a forest would learn.
    """

    def fit_transform(self, X: Any, y: Any = None) -> np.ndarray:
        reduced = np.asarray(super().fit_transform(X))
        rank = max(1, np.sum(self.singular_values_ > _RANK_TOLERANCE * self.singular_values_[0]))
        self.components_: np.ndarray = self.components_[:rank]
        return reduced[:, :rank]


def _to_strings(values: pd.DataFrame | pd.Series) -> np.ndarray:
    """Convert to an object array in which equal values share one string, saving 60 bytes each."""
    if isinstance(values, pd.DataFrame):
        return np.column_stack([_to_strings(column) for _, column in values.items()])
    codes, distinct = values.factorize()
    return np.append(distinct.to_numpy(dtype=object), [""])[codes]


def _extract_date_parts(dates: pd.DataFrame) -> np.ndarray:
    parts = [
        part.to_numpy(dtype=float, na_value=np.nan)
        for _, column in dates.items()
        for part in (
            (column - pd.Timestamp(0, tz=column.dt.tz).as_unit("us")).dt.total_seconds(),
            column.dt.month,
            column.dt.day,
            column.dt.day_of_week,
            column.dt.hour,
        )
    ]
    return np.column_stack(parts)


def _to_natural_sort_key(name: str) -> tuple[list[str], str]:
    """Sort x2 before x10, so a signal's columns stay adjacent. Case and punctuation break ties."""
    tokens = re.findall(r"\d+|[^\W\d_]", name.casefold())
    return [token.zfill(20) if token.isdigit() else token for token in tokens], name
