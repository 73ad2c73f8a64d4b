"""Match the rows of lists, NumPy arrays and pandas objects to `y_true`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mars_mlflow.data.abstentions import (
    mark_abstentions,
    mark_multilabel_abstentions,
    normalize_abstain_values,
)
from mars_mlflow.data.alignment import Alignment, align, align_classifiers
from mars_mlflow.data.id_lookup import select_rows
from mars_mlflow.data.ids import encode_ids
from mars_mlflow.data.labels import encode_labels, quote_names
from mars_mlflow.data.predictions import ClassifierPredictions, Predictions
from mars_mlflow.data.python_input.array_likes import (
    ArrayInputs,
    convert_arrow_table,
    split_scores_by_class,
    to_floats,
    to_frame,
    to_label_vector,
    to_vector,
)
from mars_mlflow.data.python_input.multilabel import MultilabelReader, are_multilabel
from mars_mlflow.data.python_input.score_predictor import ScorePredictor
from mars_mlflow.data.scores.thresholds import validate_threshold_names
from mars_mlflow.data.testset import RowColumns
from mars_mlflow.errors import Fix, MarsError


def match_inputs(
    inputs: ArrayInputs, *, families: Any, common_rows: bool, data: Any
) -> tuple[Alignment, pd.DataFrame | None]:
    """Match the arguments of `mars.compare` to `y_true`. Return the classifiers and `data`.

    `inputs.vectors` become `Alignment.columns`, except those that name a column of `data`.
    """
    scores = _to_dict_by_name(inputs.scores, "scores")
    families, y_pred = _to_dict_by_name(families, "families"), inputs.y_pred
    labels = dict.fromkeys(scores) if y_pred is None else _to_dict_by_name(y_pred, "y_pred")
    if not labels:
        raise MarsError("y_pred is empty. Give the predictions of two or more classifiers.")
    for argument, values in ("scores", scores), ("families", families):
        if unknown := [name for name in values if name not in labels]:
            raise MarsError(
                f"{argument} names {quote_names(unknown)}, and y_pred does not. "
                f"Use the classifiers' names: {quote_names(labels)}."
            )
    outputs = [(name, labels[name], scores.get(name)) for name in labels]
    matcher = _InputMatcher(inputs, outputs, common_rows, data)
    classifiers = [matcher.match_classifier(*x, families.get(x[0])) for x in outputs]
    thresholded_names = [name for names in matcher.names_by_rule.values() for name in names]
    validate_threshold_names(inputs.threshold, thresholded_names)
    notes = matcher.collect_notes()
    alignment = align_classifiers(classifiers, common_rows=common_rows, notes=notes)
    columns: dict[str, Any] = {
        role: matcher.match_vector(values, role, alignment.ids)
        for role, values in inputs.vectors.items()
        if not isinstance(values, str)
    }
    alignment.columns = RowColumns(**columns)
    return alignment, None if data is None else matcher.match_metadata(data, alignment.ids)


def match_single_classifier(name: str, inputs: ArrayInputs, family: Any = None) -> Predictions:
    """Match the arguments of `mars.log_predictions`, which hold the outputs of one classifier."""
    matcher = _InputMatcher(inputs, [(name, inputs.y_pred, inputs.scores)], common_rows=None)
    rows = matcher.match_classifier(name, inputs.y_pred, inputs.scores, family)
    values = {role: matcher.match_vector(x, role, rows.ids) for role, x in inputs.vectors.items()}
    return align([replace(rows, row_values=values)], notes=matcher.collect_notes())


class _InputMatcher:
    """Encodes the true labels and ids once, and matches every other input to them."""

    def __init__(
        self,
        inputs: ArrayInputs,
        classifiers: list[tuple[str, Any, Any]],
        common_rows: bool | None,
        data: Any = None,
    ) -> None:
        """`classifiers` are (name, y_pred, scores). `common_rows` is None if it is no option."""
        y_true, ids, abstain = inputs.y_true, inputs.ids, normalize_abstain_values(inputs.abstain)
        reader = MultilabelReader(inputs.label_separator, abstain, inputs.threshold)
        outputs = [x for _, x, _ in classifiers] + [x for *_, x in classifiers if x is not None]
        has_sets = reader.separator is not None or are_multilabel(y_true, outputs)
        self.multilabel = truth = reader.read_y_true(y_true) if has_sets else None
        self.values = truth.vector if truth else to_label_vector(y_true, "y_true")
        if not len(self.values):
            raise MarsError("y_true is empty. Give the true label of each test row.")
        self.labels = truth.labels if truth else encode_labels(self.values)
        self.common_rows, self.reader = common_rows, reader
        single_label = () if truth else classifiers
        self._predictor = ScorePredictor(self.values, self.labels, single_label, inputs)
        self.notes: list[str] = []
        self.names_by_rule: dict[str, list[str]] = {}
        self.has_index = isinstance(self.values, pd.Series)
        indexed = [
            x for x in (self.values, ids, *outputs, data) if isinstance(x, pd.Series | pd.DataFrame)
        ]
        self.index: Any = indexed[0].index if indexed else None

        if ids is not None:
            ordered_ids = self._reorder_rows(to_vector(ids, "ids"), "ids", require_all=True)
            self.ids = encode_ids(ordered_ids)
            if isinstance(self.ids, pd.RangeIndex):  # Explicit ids are not row indices.
                self.ids = pd.Index(self.ids.to_numpy())
            self._validate_id_order(ids)
        elif self.index is not None and self.index.is_unique:
            self.ids = encode_ids(self.index)
        else:
            self.ids = pd.RangeIndex(len(self.values))

    def collect_notes(self) -> list[str]:
        """Return the unique notes, with one for all classifiers that share a decision rule."""
        rule_notes = [
            f"{quote_names(names, 3)} have scores and no labels, so each predicts {rule}."
            if names[1:]
            else f"{quote_names(names)} has scores and no labels, so it predicts {rule}."
            for rule, names in self.names_by_rule.items()
        ]
        return [*rule_notes, *dict.fromkeys(self.notes)]

    def match_classifier(
        self, name: str, y_pred: Any, scores: Any, family: str | None
    ) -> ClassifierPredictions:
        """Put one classifier's labels and scores in the order of the true labels."""
        input_name = f'y_pred of "{name}"'
        if self.multilabel:
            predicted, scores, rule = self.reader.read_y_pred(name, y_pred, scores, self.multilabel)
            y_pred, labels = predicted.vector, predicted.labels
            label_sets = self.multilabel.sets, predicted.sets
        else:
            y_pred, scores, rule = self._predictor.predict(name) or (y_pred, scores, None)
            y_pred = to_label_vector(y_pred, input_name)
            labels, label_sets = encode_labels(y_pred), None
        if rule:
            self.names_by_rule.setdefault(rule, []).append(name)
        rows = self._locate_rows(y_pred, input_name, require_all=not self.common_rows)
        columns = {}
        if not self.multilabel:
            scores = split_scores_by_class(name, scores, self.values, y_pred, self.reader.abstain)
        for label, column in scores.items():
            if rows is not None and not isinstance(column, pd.Series):
                raise MarsError(
                    f'The scores of "{name}" have no index, and its y_pred is ordered unlike '
                    "y_true, so their order is unknown. Give the scores an index too."
                )
            scores_name = f'scores of "{name}"'
            ordered = self._reorder_rows(column, scores_name, require_all=False)
            columns[label] = to_floats(ordered, scores_name)

        family = None if family is None else str(family)
        classifier = ClassifierPredictions(
            name, self.ids, self.labels, labels, columns, family, True, label_sets=label_sets
        )
        abstain = self.reader.abstain
        classifier = mark_multilabel_abstentions(mark_abstentions(classifier, abstain), abstain)
        if rows is None:
            return classifier
        keep_mask = rows >= 0
        if dropped_count := len(rows) - keep_mask.sum():
            self.notes.append(
                f"Left out {dropped_count:,} of the {len(rows):,} rows of y_true: not in "
                f"{input_name}."
            )
        columns = {label: column[keep_mask] for label, column in columns.items()}
        return replace(
            classifier,
            ids=self.ids[keep_mask],
            y_true=self.labels[keep_mask],
            y_pred=classifier.y_pred[rows[keep_mask]],
            scores=columns,
        )

    def match_metadata(self, data: Any, cohort_ids: pd.Index) -> pd.DataFrame:
        """Return the rows of `data` for `cohort_ids`."""
        frame = to_frame(data, "data")
        is_pandas = isinstance(data, pd.Series | pd.DataFrame)
        has_index = is_pandas or not frame.index.equals(pd.RangeIndex(len(frame)))
        row_count = len(self.values)
        if len(frame) > row_count and pd.RangeIndex(row_count).equals(self.index):
            raise MarsError(
                f"data has {len(frame):,} rows, and y_true has {row_count:,} with the index 0, 1, "
                "2... that a reset leaves, which does not identify the rows. Pass only the test "
                "rows; if the index was not reset, `data.loc[y_true.index]`."
            )
        proxy = pd.Series(0, frame.index) if has_index else frame.index
        rows = self._locate_rows(proxy, "data", require_all=True)
        return select_rows(frame if rows is None else frame.iloc[rows], self.ids, cohort_ids)

    def match_vector(self, values: Any, input_name: str, cohort_ids: pd.Index) -> pd.Series:
        """Return one of `values` for each of `cohort_ids`, under the name of a Series."""
        vector = self._reorder_rows(to_vector(values, input_name), input_name, require_all=True)
        frame = pd.DataFrame({input_name: vector}, copy=False)
        column = select_rows(frame, self.ids, cohort_ids)[input_name]
        return column.rename(getattr(vector, "name", None))

    def _reorder_rows(self, values: Any, input_name: str, *, require_all: bool) -> Any:
        rows = self._locate_rows(values, input_name, require_all=require_all)
        return values if rows is None else values.reindex(self.index)

    def _locate_rows(self, values: Any, input_name: str, *, require_all: bool) -> np.ndarray | None:
        """Return the index in `values` of each row of y_true (-1 if absent); None if aligned."""
        if isinstance(values, pd.Series) and self.index is None:
            self.index = values.index
        if not isinstance(values, pd.Series) or values.index.equals(self.index):
            if len(values) != len(self.values):
                raise MarsError(
                    f"There are {len(values):,} rows in {input_name} and {len(self.values):,} in "
                    "y_true. Give one value for each test row."
                )
            return None
        method = ".set_axis(y_true.index)" if input_name == "data" else ".to_numpy()"
        by_position = f"To match rows by position, pass `{method}`."
        if not self.has_index:
            raise MarsError(
                f"The index of {input_name} differs from that of another input, and y_true has "
                f"none to match them to. Pass y_true as a Series. {by_position}"
            )
        if not (self.index.is_unique and values.index.is_unique):
            raise MarsError(
                f"The indexes of {input_name} and y_true differ and repeat values, so their rows "
                f"can't be matched. Make them unique. {by_position}"
            )
        rows = values.index.get_indexer(self.index)
        absent = self.index[rows < 0]
        # Equal lengths but different indexes, one of them 0, 1, 2...: that one was reset.
        is_reset = len(values) == len(rows) and any(
            index.equals(pd.RangeIndex(len(rows))) for index in (values.index, self.index)
        )
        if len(absent) and (require_all or is_reset or len(absent) == len(rows)):
            can_share = self.common_rows is False and not is_reset and len(absent) < len(rows)
            fix = (" To compare on the shared rows, ", Fix(common_rows=True), ".")
            raise MarsError(
                f"The index of {input_name} lacks {len(absent):,} of the {len(rows):,} rows of "
                f"y_true (first: {absent[0]}). Give both the same index. {by_position}",
                *(fix if can_share else ()),
            )
        if is_reset and not self.index.equals(pd.RangeIndex(len(rows))):
            raise MarsError(
                f"The index of {input_name} is 0, 1, 2... and that of y_true is shuffled, so its "
                f"rows could be matched in two ways. {by_position} To match them by index, pass "
                "`.loc[y_true.index]`."
            )
        if is_reset:
            self.notes.append(
                "Matched rows by index: that of y_true is 0, 1, 2... and another is shuffled. "
                + by_position
            )
        if extra := len(values) - len(rows) + len(absent):
            self.notes.append(
                f"{extra:,} rows of {input_name} are not in y_true and were not used."
            )
        return rows

    def _validate_id_order(self, ids: Any) -> None:
        if self.has_index or self.index is None or isinstance(ids, pd.Series):
            return
        index = encode_ids(self.index)
        is_explicit = not isinstance(self.index, pd.RangeIndex)
        if is_explicit and not index.equals(self.ids) and index.isin(self.ids).all():
            raise MarsError(
                "The predictions are indexed by the ids, in another order than `ids`. "
                "Pass y_true as `pd.Series(y_true, index=ids)` to match rows by id."
            )


def _to_dict_by_name(values: Any, argument: str) -> dict[str, Any]:
    if values is None:
        return {}
    values = convert_arrow_table(values)
    if not isinstance(values, Mapping | pd.DataFrame):
        raise MarsError(
            f"{argument} is a {type(values).__name__}. Give a dict or DataFrame with an entry for "
            'each classifier, such as {"rf": ..., "svm": ...}.'
        )
    by_name: dict[str, Any] = {}
    for key, value in values.items():
        if str(key) in by_name:
            raise MarsError(f'{argument} has "{key}" twice. Give each classifier a unique name.')
        by_name[str(key)] = value
    return by_name
