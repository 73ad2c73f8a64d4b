"""Infer the classes of predictions that have no true labels."""

from collections.abc import Callable, Sequence

from mars_mlflow.data.abstentions import find_matching_labels, normalize_abstain_values
from mars_mlflow.data.labels import MAX_CLASSES, merge_label_variants, quote_names
from mars_mlflow.data.multilabel.text import are_lists
from mars_mlflow.data.task import find_conventional_positive
from mars_mlflow.errors import Fix, MarsError, Placeholder
from mars_mlflow.io.formats import column_names
from mars_mlflow.io.layouts.conventions import (
    FEATURE_NAME,
    MODEL_NAME,
    PLACEHOLDER_NAME,
    has_other_role,
    is_marked,
    match_tool_columns,
)
from mars_mlflow.io.layouts.prediction_columns import find_score_classes, find_scores
from mars_mlflow.io.layouts.profiles import LabelSpace, Profiles
from mars_mlflow.io.layouts.source_table import SourceTable
from mars_mlflow.io.layouts.validation import list_named_columns
from mars_mlflow.runtime.labels import match_labels, normalize_label, sort_labels
from mars_mlflow.runtime.parsing.values import normalize_column_name

_BINARY_SPACE = LabelSpace(("0", "1"), is_multilabel=False)
_MIN_REPEATING_ROWS = 20


def infer_predicted_space(tables: Sequence[SourceTable], known_labels: Sequence[str]) -> LabelSpace:
    """Return the classes that `tables` predict or have scores for.

    If they name fewer than two, as plain scores do, the rest come from the `positive` option and
    from `known_labels`, which are the labels of a sample.
    """
    options = tables[0].options
    labels = [label for table in tables for label in _list_predicted_labels(table)]
    if options.label_separator is not None or are_lists(labels):
        raise MarsError("A sample needs one class per row, and these predictions have label lists.")
    positive = [] if options.positive is None else [normalize_label(options.positive)]
    classes = list(set(merge_label_variants(dict.fromkeys(labels, 0)).values()))
    if len(classes) < 2 and not (classes and find_conventional_positive(classes, ["1"])):
        for label in (*positive, *known_labels):
            classes += [label] * (len(classes) < 2 and not match_labels([label], classes))
    if len(classes) < 2 and (not classes or match_labels(classes, _BINARY_SPACE.classes)):
        return _BINARY_SPACE
    if len(classes) == 2 and not (labels or positive or find_conventional_positive(classes)):
        raise MarsError(
            f"Cannot infer which of {quote_names(classes)} the scores are for. To name it, ",
            Fix(positive=Placeholder("LABEL")),
            ".",
        )
    if len(classes) == 1 and not labels[1:]:  # Only scores, for this class.
        classes.append(f"not {classes[0]}")
    return LabelSpace(sort_labels(classes)[:MAX_CLASSES], is_multilabel=False)


def _list_predicted_labels(table: SourceTable) -> list[str]:
    """Return the labels of the columns that are most likely predictions, or of their scores."""
    options = table.options
    named = table.find_all([options.predicted_column, *options.classifiers])
    if len(named) == 1 and not options.predicted_column:  # It may hold the classifiers' names.
        is_long = column_names.find_column_name(table.exclude(named), column_names.PREDICTED)
        named = [] if is_long else named
    reserved = (*column_names.CLASSIFIER, *column_names.FAMILY)
    other_roles = table.find_all([*list_named_columns(options), *options.classifiers[:1]])
    free = {
        name: column
        for name, column in table.exclude(other_roles).items()
        if not has_other_role(name) and normalize_column_name(name) not in reserved
    }
    tool_column = match_tool_columns(free).get("predicted")
    scores = {x for group in find_scores(free, ()) for x in group.by_class.values()}
    tiers: list[Callable[[str], object]] = [
        lambda name: name == tool_column or is_marked(name),
        lambda name: MODEL_NAME.search(name) or PLACEHOLDER_NAME.fullmatch(name) or name in scores,
        lambda name: not FEATURE_NAME.search(name),
    ]
    score_classes = find_score_classes(free | {x: table.columns[x] for x in named})
    for names in [named, *([x for x in free if is_likely(x)] for is_likely in tiers)]:
        columns = {name: table.columns[name] for name in names}
        labels = _select_shared_labels(table, {x: columns[x] for x in names if x not in scores})
        has_scores = (x.get_content(_BINARY_SPACE) == "probabilities" for x in columns.values())
        if labels or score_classes or options.score_column or any(has_scores):
            is_related = not labels or match_labels(score_classes, labels)
            if labels or names or options.score_column:
                return [*labels, *(score_classes if is_related else ())]
    return score_classes


def _select_shared_labels(table: SourceTable, columns: Profiles) -> list[str]:
    """Return the labels of the largest set of columns that have labels in common."""
    abstain = normalize_abstain_values(table.options.abstain)
    label_lists = []
    for name, column in columns.items():
        is_short = len(column.values) < _MIN_REPEATING_ROWS
        is_score = column.get_content(_BINARY_SPACE) == "probabilities"
        if not is_score and (column.is_categorical or (is_short and not column.has_numbers)):
            labels = table.read_labels(name).categories
            label_lists.append(labels.drop(find_matching_labels(labels, abstain)).tolist())
    related = [[x for x in label_lists if match_labels(x, labels)] for labels in label_lists[::-1]]
    return [label for labels in max(related, key=len, default=[]) for label in labels]
