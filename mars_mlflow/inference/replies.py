"""Convert a worker's reply to predictions in the table's classes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mars_mlflow.data.abstentions import BLANK, find_matching_labels, mark_abstentions
from mars_mlflow.data.alignment import align
from mars_mlflow.data.labels import encode_labels, quote_names
from mars_mlflow.data.multilabel.sets import build_sets_from_lists
from mars_mlflow.data.multilabel.text import split_labels, to_json_lists
from mars_mlflow.data.predictions import ClassifierPredictions, Predictions, Scores
from mars_mlflow.errors import Fix, MarsError, Placeholder, SensitiveText
from mars_mlflow.runtime.labels import match_labels, normalize_label, sort_labels, to_label_key


class UnmatchedCodesError(MarsError):
    """The model predicts class codes, and the user must map them to labels."""


def parse_reply(
    name: str,
    reply: Mapping[str, Any],
    ids: pd.Index,
    y_true: pd.Categorical,
    labels: Mapping[str, str],
    abstain: Sequence[str],
) -> tuple[ClassifierPredictions, dict[str, str]]:
    """Return the predictions, and the used entries of `labels` (model class to table class)."""
    reply_labels = [normalize_label(label) for label in reply["labels"]]
    abstentions = {"", *find_matching_labels(pd.Index(reply_labels), abstain)}
    predicted = [label for label in reply_labels if label not in abstentions]
    scores = {
        key and normalize_label(key): np.frombuffer(x, "<f8") for key, x in reply["scores"].items()
    }
    # The score columns name classes only if every predicted label has one.
    score_classes = filter(None, scores) if scores.keys() >= {*predicted} else ()
    codes = sort_labels({*predicted, *score_classes})
    true_classes = y_true.categories.tolist()
    label_by_key = {to_label_key(normalize_label(code)): label for code, label in labels.items()}
    is_mapped = all(to_label_key(code) in label_by_key for code in codes)
    mapping = {code: label_by_key[to_label_key(code)] for code in codes} if is_mapped else {}
    if not mapping:
        _check_classes(name, codes, true_classes)
    if reply["threshold"] is not None and (class_count := len(true_classes)) > 2:
        raise MarsError(f"it returns one probability, and the table has {class_count} classes")
    classes = encode_labels([mapping.get(label, label) for label in reply_labels])
    y_pred = classes.take(np.frombuffer(reply["codes"], "<i4"), allow_fill=True)
    class_scores: dict[str | None, np.ndarray] = {}
    for key, column in scores.items():  # Several codes may map to one class.
        label = key and mapping.get(key, key)
        class_scores[label] = class_scores[label] + column if label in class_scores else column
    rows = ClassifierPredictions(name, ids, y_true, y_pred, class_scores, is_user_input=True)
    return replace(rows, score_kind=reply["score_kind"]), mapping


def validate_predictions(
    rows: ClassifierPredictions, notes: Sequence[str], abstain: Sequence[str]
) -> Predictions:
    """Align `rows`. Scores that contradict the labels are dropped, with a note."""
    rows = mark_abstentions(rows, abstain)
    if not abstain and (abstentions := rows.y_pred.isna().sum()):
        cause = f"it has no prediction for {abstentions:,} rows. If it abstains, "
        raise MarsError(cause, Fix(abstain=BLANK))
    try:
        return align([rows], notes=notes)
    except MarsError:
        note = "Left out its scores, which do not rise with the classes that it predicts."
        return align([replace(rows, scores={})], notes=[*notes, note])


def parse_multilabel_reply(
    name: str,
    reply: Mapping[str, Any],
    true_labels: Sequence[str],
    labels: Mapping[str, str],
    separator: str | None,
    abstain: Sequence[str],
) -> tuple[pd.Categorical, dict[str | None, Scores], dict[str, str]]:
    """Return each row's label list, the scores by label, and the used entries of `labels`."""
    texts = reply["labels"]
    abstentions = set(find_matching_labels(pd.Index(texts), [x for x in abstain if x]))
    split_texts = [[] if text in abstentions else split_labels(text, separator) for text in texts]
    sets = build_sets_from_lists(split_texts)
    codes = sort_labels({*sets.labels, *reply["scores"]} - {""})
    mapping = {code: labels[code] for code in codes} if labels.keys() >= set(codes) else {}
    if codes and not mapping and not match_labels(codes, true_labels):
        if all(label.isdecimal() for label in codes):
            raise _build_mapping_error(name, "labels", codes, true_labels)
        raise _build_unknown_values_error("labels", codes)
    lists = to_json_lists(replace(sets, labels=tuple(mapping.get(x, x) for x in sets.labels)))
    lists[np.array([text in abstentions for text in texts], bool)] = None
    scores = {mapping.get(key, key): np.frombuffer(x, "<f8") for key, x in reply["scores"].items()}
    return lists.take(np.frombuffer(reply["codes"], "<i4"), allow_fill=True), scores, mapping


def _check_classes(name: str, classes: Sequence[str], true_classes: Sequence[str]) -> None:
    is_constant_code = len(classes) == 1 and classes[0] in ("0", "1")
    if is_constant_code and set(true_classes) <= {"0", "1"}:
        return
    matched = match_labels(classes, true_classes)
    unmatched = [label for label in classes if label not in matched]
    unused = set(true_classes) - set(matched.values())
    are_codes = all(to_label_key(label).removeprefix("-").isdecimal() for label in unmatched)
    if not (unmatched and unused) or (not are_codes and (matched or len(true_classes) == 1)):
        return
    if len(classes) > 2 * len(true_classes):
        raise _build_unknown_values_error("classes", classes)
    codes = ("0", "1") if is_constant_code else classes
    raise _build_mapping_error(name, "classes", codes, true_classes)


def _build_unknown_values_error(noun: str, values: Sequence[str]) -> MarsError:
    examples = SensitiveText(f", such as {quote_names(values, 3)}")  # It may echo its input.
    return MarsError(f"it predicts values that are not the table's {noun}", examples)


def _build_mapping_error(
    name: str, noun: str, codes: Sequence[str], labels: Sequence[str]
) -> UnmatchedCodesError:
    # In sorted order, as scikit-learn's LabelEncoder and MultiLabelBinarizer number them.
    suggestion = dict(zip(codes, labels, strict=True)) if len(codes) == len(labels) else None
    return UnmatchedCodesError(
        f'"{name}" has the {noun} {quote_names(codes)}, and the table {quote_names(labels)}. '
        f"Map them explicitly{': if they are in the same order' if suggestion else ''}, ",
        Fix(labels=suggestion or Placeholder("CODE=LABEL")),
        ".",
    )
