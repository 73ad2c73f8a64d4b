"""Detect columns of a wide table that could be either features or predictions."""

import string
from collections import Counter
from collections.abc import Collection, Mapping

import numpy as np

from mars_mlflow.data.labels import encode_labels, quote_names
from mars_mlflow.errors import Fix, MarsError
from mars_mlflow.io.formats import column_names
from mars_mlflow.io.formats.row_keys import is_key_like
from mars_mlflow.io.layouts.conventions import (
    FEATURE_NAME,
    MODEL_NAME,
    PLACEHOLDER_NAME,
    get_stem_key,
    has_other_role,
    is_marked,
)
from mars_mlflow.io.layouts.prediction_table import PredictionTable
from mars_mlflow.io.layouts.profiles import Content, get_sample_rows
from mars_mlflow.runtime.parsing.values import normalize_column_name

_MIN_TEST_ROWS = 50
_DECILES = np.arange(1, 10) / 10
_CHANCE_Z, _STRONG_Z = 2, 10
_WEAK_RATIO, _COMPARABLE_RATIO = 1 / 3, 1 / 2
"""As fractions of the median classifier's z-score, which grows as a correlation's square."""


def validate_no_features(table: PredictionTable) -> None:
    """Raise `MarsError` if a column that was guessed to be a classifier could be a feature."""
    columns, names = table.source.columns, table.roles.predictions
    if not table.roles.is_guessed:
        return
    contents = {x: columns[x].get_content(table.roles.label_space) for x in names if x in columns}
    if not (ambiguous := _find_ambiguous_columns(table, contents)):
        return

    def build_fix(classifiers: Collection[str], **options: object) -> Fix:
        return Fix(classifiers=[name.replace(",", "") for name in classifiers], **options)

    certain = [name for name in names if name not in ambiguous]
    probabilities = [name for name, kind in contents.items() if kind == "probabilities"]
    parts: list[str | Fix] = [f"{quote_names(ambiguous)} could hold features or predictions."]
    if certain:
        parts += [" If features, ", build_fix(certain), "."]
    if len(certain) < 2 and 1 < len(probabilities) < len(names):
        parts += [" For the probabilities alone, ", build_fix(probabilities), "."]
    if certain and any(contents[name] == "other labels" for name in ambiguous):
        raise MarsError(*parts, " If predictions, write them with the true labels' classes.")
    needs_threshold = "numbers" in contents.values() and table.source.options.threshold is None
    threshold = {"threshold": 0} if needs_threshold else {}
    raise MarsError(*parts, " If predictions, ", build_fix(names, **threshold), ".")


def _find_ambiguous_columns(table: PredictionTable, contents: Mapping[str, Content]) -> list[str]:
    """Judge each of `contents` by its name, its position and its association with the truth."""
    roles, min_count = table.roles, 2 if table.is_only_table else 1
    index_of = {name: index for index, name in enumerate(table.source.columns)}
    scored = {
        name
        for name, columns in roles.predictions.items()
        if columns.labels
        and any(get_stem_key(name) in normalize_column_name(x) for x in columns.score_names)
    }
    certain = {name for name in contents if is_marked(name) or name in scored}
    models = [index_of[x] for x in contents if x in certain or MODEL_NAME.search(x)]
    placeholders = {x for x in contents.keys() - certain if PLACEHOLDER_NAME.fullmatch(x)}
    has_marked, has_labels = any(map(is_marked, contents)), "labels" in contents.values()
    has_model_names = any(map(MODEL_NAME.search, contents))
    others = [name for name in table.ignored if not has_other_role(name)]
    unknown = [x for x in others if normalize_column_name(x) not in column_names.KNOWN]
    features = {index_of[x] for x in unknown if not is_key_like(table.ignored[x].values)}
    block = _find_last_block(index_of, contents, {roles.columns.get("true"), *others})
    series_sizes = Counter(map(_get_series, contents))
    z_scores = _compute_chi2_z_scores(table, contents) if len(models) < len(contents) else {}
    strong = {_get_series(x) for x, z in z_scores.items() if _STRONG_Z < z < np.inf}
    median = np.median([z for z in z_scores.values() if z < np.inf]) if strong else np.nan

    def is_ambiguous(name: str) -> bool:
        if FEATURE_NAME.search(name) or (has_labels and contents[name] != "labels"):
            return True
        if MODEL_NAME.search(name):
            return False
        index, z = index_of[name], z_scores.get(name, np.nan)
        hints = bool(features) + has_model_names + (index < block[0]) + int(z < _CHANCE_Z)
        is_outlier = (z < _CHANCE_Z or z == np.inf) and strong and _get_series(name) not in strong
        if has_marked or is_outlier or hints >= 2:
            return True
        if len(contents) <= min_count:
            return False
        if name in placeholders:  # s, rf, svm
            return len(models) >= min_count and index < models[0]
        # A feature may predict as well as a model: rf, svm, smoker; smoker, truth, ann, bob.
        if len(models) + len(placeholders) >= min_count or (
            len(block) >= min_count and index < block[0]
        ):
            return True
        follows_features = index == block[0] and index - 1 in features and len(block) > 2
        is_weak = median > _STRONG_Z and z < _WEAK_RATIO * median
        is_comparable = z >= _COMPARABLE_RATIO * median
        is_single = series_sizes[_get_series(name)] == 1
        return is_single and (is_weak or (follows_features and not is_comparable))

    return [name for name in contents if name not in certain and is_ambiguous(name)]


def _get_series(name: str) -> str:
    """Return `name` without its number: a weak `net7` belongs with `net1` to `net9`."""
    return name.rstrip(string.digits)


def _find_last_block(
    index_of: Mapping[str, int], names: Collection[str], separators: Collection[str | None]
) -> list[int]:
    """Return the indices of the last adjacent `names`: predictions are appended side by side."""
    indices = [index_of[name] for name in names]
    last = max(indices, default=0)
    start = max((index_of[x] for x in separators if x and index_of[x] < last), default=-1)
    return [index for index in indices if index > start]


def _compute_chi2_z_scores(
    table: PredictionTable, contents: Mapping[str, Content]
) -> dict[str, float]:
    """Return each column's standardized chi-squared against the truth; infinite for a copy."""
    source, (block, y_true) = table.source, table.labeled_blocks[0]
    truth: np.ndarray = np.full(len(source.rows), -1, np.int16)
    truth[block.rows] = y_true.codes
    truth = truth[get_sample_rows(len(truth))]
    is_known = truth >= 0
    classes, truth, sizes = np.unique(truth[is_known], return_inverse=True, return_counts=True)
    # With a few rows to a class, one classifier looks perfect and the next one random.
    if len(truth) < max(_MIN_TEST_ROWS, 10 * len(classes), int(sizes.max(initial=0)) + 10):
        return {}

    def compute_z_score(name: str) -> float:
        if contents[name] in ("probabilities", "numbers"):
            numbers = np.nan_to_num(source.columns[name].numbers, posinf=0, neginf=0)
            bins = np.searchsorted(np.quantile(numbers, _DECILES), numbers)
        else:
            bins = encode_labels(source.columns[name].sample).codes.astype(int) + 1
        counts = np.zeros((len(classes), bins.max() + 1))
        np.add.at(counts, (truth, bins[is_known]), 1)
        counts = counts[:, counts.any(axis=0)]
        if np.count_nonzero(counts) == len(classes) == counts.shape[1]:
            return np.inf
        expected = np.outer(sizes, counts.sum(axis=0)) / len(truth)
        dof = (len(classes) - 1) * (counts.shape[1] - 1)
        chi_squared = ((counts - expected) ** 2 / expected).sum()
        return float((chi_squared - dof) / np.sqrt(2 * dof)) if dof else np.nan

    return {name: compute_z_score(name) for name in contents}
