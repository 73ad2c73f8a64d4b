"""Find predicted labels and scores among column profiles, by classifier and class."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np

from mars_mlflow.data.alignment import check_classifier_count
from mars_mlflow.data.labels import encode_labels
from mars_mlflow.data.scores.thresholds import Thresholds
from mars_mlflow.io.formats import column_names
from mars_mlflow.io.formats.header import is_number
from mars_mlflow.io.layouts.conventions import (
    MODEL_NAME,
    PREDICTION_AFFIX,
    SCORES,
    ScoreConvention,
    get_stem_key,
    has_other_role,
    is_marked,
)
from mars_mlflow.io.layouts.profiles import ColumnProfile, Content, LabelSpace, Profiles
from mars_mlflow.io.layouts.roles import PredictionColumns, ScoreColumns, list_score_names
from mars_mlflow.io.layouts.source_table import split_lists
from mars_mlflow.runtime.labels import match_labels, normalize_label
from mars_mlflow.runtime.parsing.values import normalize_column_name

type ScoresByClassifier = dict[str, list[ScoreColumns]]

_LABELS = ("labels", "other labels")


class _NameIndex:
    """Looks up a name exactly, then in any case, then ignoring separators: `v1.0` is not `v10`."""

    def __init__(self, values: Mapping[str, str]) -> None:
        keys = (str, str.casefold, normalize_column_name)
        self._indexes = [(key, {key(name): x for name, x in values.items()}) for key in keys]

    def find(self, name: str) -> str | None:
        return next((index[key(name)] for key, index in self._indexes if key(name) in index), None)


def _strip_affix(name: str) -> str:
    return PREDICTION_AFFIX.sub("", name)


def find_scores(columns: Profiles, classes: Sequence[str]) -> list[ScoreColumns]:
    """Return the scores that name no classifier, such as `score_1`, the most specific first."""
    return _match_score_names(columns, classes, "").get("", [])


def find_score_classes(columns: Profiles) -> list[str]:
    """Return the classes that score columns name, where no label shows what the classes are.

    A suffix is a class if the scores sum to 1, are logits, or also name their classifier.
    """
    numeric = {x: y for x, y in columns.items() if y.has_numbers and not y.is_integer}
    for prefix in ("", r"(?P<name>.+?)[ _.]"):
        for convention in SCORES if not prefix else (x for x in SCORES if x.is_unambiguous):
            groups: dict[str, dict[str, str]] = {}
            for name in numeric:
                match = re.fullmatch(prefix + convention.pattern, name, re.IGNORECASE)
                if match and match["label"]:
                    classifier = match.groupdict().get("name", "")
                    groups.setdefault(classifier, {})[normalize_label(match["label"])] = name
            for classifier, by_class in groups.items():
                is_single = len(by_class) == 1 and convention.is_unambiguous
                is_complete = len(by_class) > 1 and is_normalized(numeric, by_class.values())
                if classifier or is_single or is_complete or convention.kind == "logit":
                    return list(by_class)
    return []


def is_score_list(column: ColumnProfile, classes: Sequence[str], *, is_named: bool) -> bool:
    """Return whether each value lists a score for each class, as Hugging Face and Spark do."""
    patterns = (x.pattern for x in SCORES if x.is_unambiguous)
    if not str(column.values.iat[0]).startswith("[") or not (
        is_named or any(re.fullmatch(x, str(column.values.name), re.IGNORECASE) for x in patterns)
    ):
        return False
    items = split_lists(column.sample.dropna())
    is_top_k = (np.diff(items) <= 0).all()  # Sorted by score, not by class.
    return bool(items.notna().all(axis=None) and {*classes} <= {*map(str, items)} and not is_top_k)


def find_companion_scores(
    columns: Profiles, label_columns: Iterable[str], space: LabelSpace
) -> ScoresByClassifier:
    """Return scores named like labels: `rf_pred` beside `rf`, or `prediction` beside `y_pred`."""

    def get_stem(name: str) -> str:
        return "" if normalize_column_name(name) in column_names.PREDICTED else _strip_affix(name)

    classifiers = _NameIndex({get_stem(name): name for name in label_columns})
    return {
        classifier: [ScoreColumns({None: name})]
        for name, column in reversed(columns.items())
        if (classifier := classifiers.find(get_stem(name))) and has_scores(column, space, None)
    }


def has_scores(column: ColumnProfile, space: LabelSpace, threshold: Thresholds) -> bool:
    """Return whether a column of predictions has scores, and not labels."""
    content = column.get_content(space)
    if content == "labels" and threshold is not None:  # Ratings from 0 to 2, for classes 0 and 1.
        values = encode_labels(column.sample).categories
        is_wider = len(match_labels(values, space.classes)) < len(values)
        return is_wider and all(map(is_number, values))
    is_continuous = content == "numbers" and (threshold is not None or (column.numbers % 1).any())
    return bool(content == "probabilities" or is_continuous)


def is_normalized(columns: Profiles, names: Iterable[str]) -> bool:
    """Return whether each row sums to 1, as the probabilities of its classes do."""
    sums = np.add.reduce([columns[name].numbers for name in names])
    return not (np.abs(sums - 1) > 0.05).any()


def select_classes(labels: Iterable[str | None], classes: Sequence[str]) -> list[str]:
    """Return those of `labels` that match a class."""
    texts = {label: normalize_label(label) for label in labels if label is not None}
    matched = match_labels(texts.values(), classes)
    return [label for label, text in texts.items() if text in matched]


def get_contents(columns: Profiles, space: LabelSpace) -> dict[str, Content]:
    """Return the content of each column whose name gives it no other role."""
    names = [name for name in columns if not has_other_role(name)]
    check_classifier_count(len(names))
    return {name: columns[name].get_content(space) for name in names}


def has_several_predictions(columns: Profiles, space: LabelSpace) -> bool:
    """Return whether `y_pred` is one of several classifiers, as it is beside `y_pred_svm`."""
    scores = set(list_score_names(find_scores(columns, space.classes)))
    marked = [
        x
        for x in columns
        if is_marked(x) and normalize_column_name(x) not in column_names.PREDICTED
    ]
    others = [x for x in marked if x not in scores and not has_other_role(x)]
    return any(columns[x].get_content(space) in ("labels", "probabilities") for x in others)


def select_classifiers(
    named: Mapping[str, ColumnProfile | None],
    columns: Profiles,
    space: LabelSpace,
    threshold: Thresholds,
) -> dict[str, PredictionColumns]:
    """Return those of the `named` classifiers that have a column, or scores among `columns`.

    A name with no column of its own matches by stem: `rf` selects `rf_pred`.
    """
    stems = _NameIndex({_strip_affix(name): name for name in reversed(columns)})
    found = {
        name: x
        for name, matched_columns in named.items()
        if (x := matched_columns or columns.get(stems.find(name) or ""))
    }
    remaining = _drop(columns, (str(x.values.name) for x in found.values()))
    scores = _find_classifier_scores(remaining, found, space)
    return _attach_scores(found, scores, named, space, threshold)


def guess_classifiers(
    columns: Profiles, space: LabelSpace, threshold: Thresholds
) -> dict[str, PredictionColumns]:
    """Return every column that could be a classifier's. Some may be features."""
    contents = get_contents(columns, space)
    label_columns = [name for name, content in contents.items() if content in _LABELS]
    remaining = _drop(columns, label_columns)
    scores = _find_classifier_scores(remaining, label_columns, space)
    remaining = _drop(remaining, (x for each in scores.values() for x in list_score_names(each)))
    unassigned = {*label_columns, *remaining.keys() - _find_shared_scores(remaining, space)}
    names = _select_candidates(columns, _drop(contents, contents.keys() - unassigned), threshold)
    score_only = [name for name in scores if name not in contents]
    return _attach_scores({x: columns[x] for x in names}, scores, score_only, space, threshold)


def _drop[T](columns: Mapping[str, T], names: Iterable[str]) -> dict[str, T]:
    dropped = set(names)
    return {name: column for name, column in columns.items() if name not in dropped}


def _attach_scores(
    classifiers: Profiles,
    scores: ScoresByClassifier,
    score_only: Iterable[str],
    space: LabelSpace,
    threshold: Thresholds,
) -> dict[str, PredictionColumns]:
    predictions = {}
    for name, column in classifiers.items():
        column_name, matched_columns = str(column.values.name), scores.get(name, [])
        if has_scores(column, space, threshold):
            predictions[name] = PredictionColumns(
                None, [ScoreColumns({None: column_name}), *matched_columns]
            )
        else:
            predictions[name] = PredictionColumns(column_name, matched_columns)
    others = (name for name in score_only if name in scores and name not in predictions)
    return predictions | {name: PredictionColumns(None, scores[name]) for name in others}


def _find_classifier_scores(
    columns: Profiles, names: Collection[str], space: LabelSpace
) -> ScoresByClassifier:
    """Return scores such as `rf_score` and `proba_rf`, by the one of `names` that they belong to.

    Those with a class, such as `rf_proba_1`, need no column of labels to be a classifier.
    """
    classifiers = _NameIndex({key(name): name for key in (_strip_affix, str) for name in names})
    classes, columns = space.classes, dict(columns)
    found: ScoresByClassifier = {}

    def assign(classifier: str, group: ScoreColumns) -> None:
        found.setdefault(classifier, []).append(group)
        for name in group.by_class.values():
            del columns[name]

    for group in find_scores(columns, classes):  # `proba_rf_1` has the name in place of a class.
        regrouped: dict[str, dict[str | None, str]] = {}
        for suffix, column in group.by_class.items():
            name, _, label = (suffix or "").rpartition("_")
            if classifier := classifiers.find(suffix or ""):
                regrouped.setdefault(classifier, {})[None] = column
            elif name and select_classes([label, suffix], classes) == [label]:
                regrouped.setdefault(classifiers.find(name) or name, {})[label] = column
        for classifier, by_class in regrouped.items():
            assign(classifier, ScoreColumns(by_class, group.kind))
    shared = set(list_score_names(find_scores(columns, classes)))
    for name, groups in _match_score_names(columns, classes, r"(?P<name>.+?)[ _.]").items():
        classifier = classifiers.find(name)
        for group in groups:
            has_class = select_classes(group.by_class, classes)
            if classifier or (has_class and shared.isdisjoint(group.by_class.values())):
                assign(classifier or name, group)
    return found | find_companion_scores(columns, [x for x in names if x not in found], space)


def _match_score_names(
    columns: Profiles, classes: Sequence[str], prefix: str
) -> ScoresByClassifier:
    """Group the columns by convention, and by the group `name` of the pattern `prefix`."""
    found: ScoresByClassifier = {}
    remaining = dict(columns)
    for convention in SCORES:
        pattern = re.compile(prefix + convention.pattern, re.IGNORECASE)
        matched: dict[str, dict[str | None, str]] = {}
        for match in filter(None, map(pattern.fullmatch, remaining)):
            name = match.groupdict().get("name", "")
            matched.setdefault(name, {}).setdefault(match["label"], match.string)
        canonical_names: dict[str, str] = {}
        for name in list(matched):  # Merge `RF_proba_0` and `rf_proba_1`, whose classes differ.
            canonical_name = canonical_names.setdefault(normalize_column_name(name), name)
            if matched[canonical_name].keys().isdisjoint(matched[name]):
                matched[canonical_name] |= matched.pop(name)
        for classifier, by_class in matched.items():
            if by_class := _filter_scores(columns, convention, by_class, classes):
                found.setdefault(classifier, []).append(ScoreColumns(by_class, convention.kind))
                for name in by_class.values():
                    del remaining[name]
    return found


def _filter_scores(
    columns: Profiles,
    convention: ScoreConvention,
    by_class: dict[str | None, str],
    classes: Sequence[str],
) -> dict[str | None, str]:
    """Return those of the columns whose values agree with the `convention`."""
    if convention.is_unambiguous:
        return {label: name for label, name in by_class.items() if columns[name].has_numbers}
    labels = select_classes(by_class, classes) if len(by_class) > 1 else []
    known: dict[str | None, str] = {label: by_class[label] for label in labels}
    # A class that no row has may hold the rest of the probability.
    for subset in (known, by_class) if len(labels) > 1 else ():
        names = subset.values()
        if all(columns[name].has_numbers for name in names) and is_normalized(columns, names):
            return subset
    return {}


def _find_shared_scores(columns: Profiles, space: LabelSpace) -> set[str]:
    """Return `proba` and `proba_1`, but not `proba_rf`, nor the `proba_9` of a ninth classifier."""
    shared = set()
    for group in find_scores(columns, space.classes):
        labeled = {label: name for label, name in group.by_class.items() if label is not None}
        class_count = len(match_labels(labeled, space.classes))
        has_classes = class_count == len(labeled) or (class_count and group.kind)
        is_shared = has_classes or is_normalized(columns, labeled.values())
        shared |= {name for label, name in group.by_class.items() if is_shared or label is None}
    return shared


def _select_candidates(
    columns: Profiles, contents: Mapping[str, Content], threshold: Thresholds
) -> list[str]:
    kinds, has_threshold = {*_LABELS, "probabilities"}, threshold is not None
    # Other numbers are features, unless they come with a threshold or there are no labels.
    allows_numbers = has_threshold or "labels" not in contents.values()
    marked_kinds = kinds | {"numbers"} if allows_numbers else kinds
    marked = {x: kind for x, kind in contents.items() if is_marked(x) and kind in marked_kinds}
    if len(marked) > 1:  # Beside `a_pred` and `b_pred`, only a column like them could be a third.
        kinds &= set(marked.values())
    elif has_threshold:
        kinds = marked_kinds
    found = {x for x, kind in contents.items() if x in marked or kind in kinds}

    def has_decision_values(name: str) -> bool:
        """True for `svm` beside `rf`; false for `rf_margin`, which describes `rf`."""
        if contents[name] != "numbers" or not (is_marked(name) or MODEL_NAME.search(name)):
            return False
        numbers = columns[name].numbers
        is_signed = np.fmin.reduce(numbers) < 0 < np.fmax.reduce(numbers)
        describes_another = any(
            get_stem_key(x) in map(normalize_column_name, name.split("_")) for x in found
        )
        return bool(is_signed and (numbers % 1 > 0).any() and not describes_another)

    return [name for name in contents if name in found or has_decision_values(name)]
