"""Validate the labels that a sample came back with."""

import difflib
import re

import pandas as pd

from mars_mlflow.data.labels import encode_labels, quote_names
from mars_mlflow.data.sampling.design import SampleDesign
from mars_mlflow.data.sampling.stratum_tokens import parse_token
from mars_mlflow.errors import MarsError
from mars_mlflow.runtime.labels import match_labels

_MAX_UNPREDICTED_FRACTION = 0.5
_MIN_TYPO_SIMILARITY = 0.65
_UNCERTAIN_LABEL = re.compile(
    r".*\?|\W+|un(sure|clear|certain|known|decided)|not sure|maybe|skip(ped)?|tbd|todo|idk"
    r"|(do ?n.?t|do not) know|ambiguous",
    re.IGNORECASE,
)


def match_classes(
    labels: pd.Categorical, ids: pd.Index, classes: tuple[str, ...], positive: str | None
) -> pd.Categorical:
    """Spell `labels` as `classes`. Only a multiclass sample may have others, in a few rows."""
    matched = match_labels(labels.categories, classes)
    is_invalid = ~labels.isin(list(matched))
    may_lack_classes = positive is None or len(classes) < 2
    if may_lack_classes and is_invalid.mean() <= _MAX_UNPREDICTED_FRACTION:
        unmatched = labels[is_invalid].unique()
        is_invalid = labels.isin([x for x in unmatched if _is_typo_or_comment(x, classes)])
    if is_invalid.any():
        other = ' Write "other" for a class that no classifier predicts.' * (positive is None)
        raise MarsError(
            f"{is_invalid.sum():,} rows have a label that is not a class of the predictions: "
            f"{quote_names(labels[is_invalid].unique())} (first: id {ids[is_invalid.argmax()]}). "
            f"Write one of {quote_names(classes, 20)}, or leave the label blank.{other}"
        )
    return encode_labels([matched.get(x, x) for x in labels])


def _is_typo_or_comment(label: str, classes: tuple[str, ...]) -> bool:
    """A label that differs in its digits, as `class_4` from `class_3`, is another class."""
    digits = re.findall(r"\d+", label)
    candidates = [x.casefold() for x in classes if re.findall(r"\d+", x) == digits]
    is_typo = difflib.get_close_matches(label.casefold(), candidates, cutoff=_MIN_TYPO_SIMILARITY)
    return label != "other" and bool(is_typo or _UNCERTAIN_LABEL.fullmatch(label))


def validate_omitted_rows(y_true: pd.Categorical, design: SampleDesign, strata: pd.Series) -> None:
    """Raise `MarsError` if rows are blank or deleted, and all others have one label.

    That is a sheet in which only one class was marked, or one that was saved with a filter.
    `strata` is the sample's `stratum` column, whose values state the size of the first round.
    """
    first_round_size = max(x.options.size for x in map(parse_token, strata.unique()) if x)
    drawn_count = max(len(strata), min(first_round_size, sum(design.stratum_sizes[:-1])))
    if len(y_true) < drawn_count and len(y_true.unique()) == 1:
        raise MarsError(
            f'All {len(y_true):,} labels are "{y_true[0]}", and {drawn_count - len(y_true):,} rows '
            "of the sample are blank or deleted. Such a row counts as not reviewed, not as another "
            "class, so every estimate would be biased. Label those rows too, and save the file "
            "without a filter."
        )
