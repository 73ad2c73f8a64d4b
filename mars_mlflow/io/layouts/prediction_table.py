"""Convert a table of predictions to its classifiers, given the role of each column."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from mars_mlflow.data.abstentions import mask_abstain_values, normalize_abstain_values
from mars_mlflow.data.groups import detect_groups, is_group_column_name
from mars_mlflow.data.labels import quote_names
from mars_mlflow.data.multilabel.thresholds import predict_label_lists
from mars_mlflow.data.predictions import ClassifierPredictions, ScoreKind, Scores
from mars_mlflow.data.row_values import take_row_values
from mars_mlflow.data.scores.assignment import has_values
from mars_mlflow.data.scores.conversion import (
    DecisionRule,
    infer_score_class,
    predict_labels,
    validate_class_order,
)
from mars_mlflow.data.scores.thresholds import SharedThreshold, get_threshold
from mars_mlflow.errors import Fix, MarsError
from mars_mlflow.io.formats.column_names import ROW_NAME
from mars_mlflow.io.formats.files import prefix_errors
from mars_mlflow.io.layouts import row_ids
from mars_mlflow.io.layouts.classifier_rows import (
    RowBlock,
    Rows,
    build_row_blocks,
    get_family,
    group_by_classifier,
)
from mars_mlflow.io.layouts.roles import Roles
from mars_mlflow.io.layouts.source_table import SourceTable
from mars_mlflow.io.layouts.truth_table import TruthTable

type _ScoresByClass = dict[str | None, Scores]


@dataclass(frozen=True, eq=False)
class _Classifier:
    """A classifier's converted columns. It has no `y_pred` if the table has only its scores."""

    name: str
    block: RowBlock
    y_true: pd.Categorical
    y_pred: pd.Categorical | None
    score_kind: ScoreKind | None
    scores: _ScoresByClass


class PredictionTable:
    def __init__(
        self, source: SourceTable, roles: Roles, truth: TruthTable | None, *, is_only_table: bool
    ) -> None:
        for name in source.columns.keys() & set(roles.list_columns):
            source.expand_list_column(name)
        self.source, self.roles, self.truth = source, roles, truth
        self.is_only_table = is_only_table
        self.is_labeled = truth is not None or "true" in roles.columns
        self.ignored = source.exclude(roles.assigned_names)
        self._id_values = self._get_values("id")
        self._row_values = source.read_row_values(roles.columns)
        self.blocks = self._build_blocks()
        self.labeled_blocks = [self._add_true_labels(block) for block in self.blocks]
        """Each block without the rows that have no true label, and its true labels."""
        self.parts: list[ClassifierPredictions] = []
        self.rules: dict[DecisionRule | str, list[str]] = {}
        """The classifiers whose labels were derived from scores, by rule."""

    def select_by_id(self, name: str) -> pd.Series:
        """Return column `name` for the first classifier's rows, indexed by id."""
        (_, rows, ids), _ = self.labeled_blocks[0]
        return self.source.columns[name].values.iloc[rows].set_axis(ids)

    def get_notes(self) -> Iterator[str]:
        source = self.source
        yield from self.roles.describe(source.hidden_columns)
        if self._id_values is None and (len(self.blocks) > 1 or not self.is_only_table):
            yield "Found no id column, so rows are matched by their order."
        yield from source.notes
        for rule, names in self.rules.items():
            whose = f" of {quote_names(names)}" if self.roles.is_wide else ""
            yield f"The scores{whose} come without labels, so the prediction is {rule}."
        persons = filter(is_group_column_name, self.ignored)
        groups = [x for x in persons if detect_groups(self.select_by_id(x).to_frame())]
        used = {ROW_NAME, *source.find_metadata_columns(), *groups}
        if ignored := [name for name in self.ignored if name not in used]:
            yield f"Ignored these columns: {quote_names(ignored)}."
        if empty := source.table.empty_columns:
            yield f"Ignored these empty columns: {quote_names(empty)}."

    def find_candidate_keys(self) -> Iterator[row_ids.CandidateKey]:
        count = len(self.roles.predictions)
        columns = self.source.exclude(self.roles.assigned_names - {self.roles.columns.get("time")})
        for block in self.blocks:
            yield from row_ids.find_candidate_keys(columns, self._id_values, block, count)

    def suggest_unique_id_fixes(self) -> Iterator[Fix]:
        block = next((block for block in self.blocks if block.ids.has_duplicates), None)
        if block and self._id_values is not None:
            is_single = not (self.roles.is_wide or "classifier" in self.roles.columns)
            yield from row_ids.suggest_unique_id_fixes(
                self.ignored, self._id_values, block.rows, has_one_classifier=is_single
            )

    def read_classifiers(self) -> Iterator[_Classifier]:
        source, classes = self.source, self.roles.label_space.classes
        for name, columns in self.roles.predictions.items():
            labels = source.read_labels(columns.labels, classes) if columns.labels else None
            scores = [
                (group.kind, {label: source.read_scores(x) for label, x in group.by_class.items()})
                for group in columns.scores
            ]
            for block, y_true in self.labeled_blocks:
                kind, by_class = _select_scores(scores, block.rows)
                if labels is None:
                    abstain = normalize_abstain_values(source.options.abstain)
                    by_class = {
                        label: mask_abstain_values(x, abstain) for label, x in by_class.items()
                    }
                y_pred = None if labels is None else labels[block.rows]
                yield _Classifier(name or block.name, block, y_true, y_pred, kind, by_class)

    def add_part(
        self, classifier: _Classifier, score_class: str | None, shared_threshold: SharedThreshold
    ) -> None:
        """Append `classifier` to `parts`, with labels derived from its scores if it has none."""
        name, (_, rows, ids), y_pred = classifier.name, classifier.block, classifier.y_pred
        scores, kind = classifier.scores, classifier.score_kind
        families = self._get_values("family")
        if y_pred is None:
            y_pred, scores, rule = self._predict(classifier, score_class, shared_threshold)
            self.rules.setdefault(rule, []).append(name)
        family = None if families is None else get_family(name, families.iloc[rows])
        # A file for each classifier is named by the file, whatever its column is called.
        is_single = self.roles.is_wide and len(self.roles.predictions) == 1
        if is_single and self.source.is_file and not self.is_only_table:
            name = self.source.name
        y_true, row_values = classifier.y_true, take_row_values(self._row_values, rows)
        part = ClassifierPredictions(name, ids, y_true, y_pred, scores, family, True, kind)
        self.parts.append(replace(part, row_values=row_values, is_labeled=self.is_labeled))

    def _get_values(self, role: str) -> pd.Series | None:
        name = self.roles.columns.get(role)
        return None if name is None else self.source.columns[name].values

    def _build_blocks(self) -> list[RowBlock]:
        source = self.source
        names = source.columns.get(self.roles.columns.get("classifier", ""))
        default_name = [*self.roles.predictions][-1] or source.name
        groups = group_by_classifier(names, source.options.classifiers)
        groups = {name or default_name: rows for name, rows in groups.items()}
        if self._id_values is not None:
            return build_row_blocks(self._id_values, groups)
        if source.options.label_separator and source.table.blank_row_count:
            raise MarsError(
                f"{source.table.blank_row_count:,} rows are blank in every column, so they may be "
                "empty label sets or blank lines. Add an id column to distinguish them."
            )
        if self.is_only_table and len(groups) == 1:  # A row keeps its number after `where`.
            return [RowBlock(name, rows, source.rows[rows]) for name, rows in groups.items()]
        return [
            RowBlock(x, rows, pd.RangeIndex(len(source.rows[rows]))) for x, rows in groups.items()
        ]

    def _add_true_labels(self, block: RowBlock) -> tuple[RowBlock, pd.Categorical]:
        if self.truth:
            return self.truth.join(self.source, self.roles, block, len(self.blocks))
        if not self.is_labeled:
            codes, classes = np.full(len(block.ids), -1, np.int8), self.roles.label_space.classes
            return block, pd.Categorical.from_codes(codes, pd.Index(classes), validate=False)
        y_true = self.source.read_true_labels(self.roles.columns["true"])
        return block, y_true[block.rows] if "classifier" in self.roles.columns else y_true

    def _find_score_column_class(self) -> str | None:
        """Return the class of the column that `score_column` names, which takes the threshold."""
        groups = [group for x in self.roles.predictions.values() for group in x.scores]
        classes = {name: label for group in groups for label, name in group.by_class.items()}
        return classes.get(self.source.find(self.source.options.score_column) or "")

    def _predict(
        self, classifier: _Classifier, score_class: str | None, shared_threshold: SharedThreshold
    ) -> tuple[pd.Categorical, _ScoresByClass, DecisionRule | str]:
        name, scores, options = classifier.name, classifier.scores, self.source.options
        if not scores:
            raise MarsError(
                f'"{name}" has neither labels nor scores. Fill them in, or remove its rows.'
            )
        if self.source.has_positional_scores:
            validate_class_order(scores, classifier.y_true)
        threshold = get_threshold(options.threshold, name)
        is_multilabel = self.roles.label_space.is_multilabel
        is_signed = classifier.score_kind in ("logit", "decision")
        if threshold is None and is_signed and (len(scores) == 1 or is_multilabel):
            threshold = 0
        if is_multilabel:
            y_pred, rule = predict_label_lists(name, scores, threshold)
            return y_pred, scores, rule
        named_class = None if threshold is None else self._find_score_column_class()
        return predict_labels(
            name,
            scores,
            classifier.y_true,
            threshold=threshold,
            positive=options.positive if named_class is None else named_class,
            score_class=score_class,
            shared_threshold=shared_threshold,
        )


def convert_tables(tables: Sequence[PredictionTable], positive: object) -> None:
    """Fill each table's `parts`. Unlabeled scores are for one class in all the tables."""
    classifiers = []
    for table in tables:
        with prefix_errors(table.source.title):
            classifiers += [(table, classifier) for classifier in table.read_classifiers()]
    unlabeled = [x for _, x in classifiers if x.y_pred is None and list(x.scores) == [None]]
    score_class = infer_score_class([(x.scores[None], x.y_true) for x in unlabeled], positive)
    shared_threshold = SharedThreshold(tables[0].source.options.threshold if tables else None)
    for table, classifier in classifiers:
        with prefix_errors(table.source.title):
            table.add_part(classifier, score_class, shared_threshold)


def _select_scores(
    scores: list[tuple[ScoreKind | None, _ScoresByClass]], rows: Rows
) -> tuple[ScoreKind | None, _ScoresByClass]:
    """Return the first scores with values in `rows`: in a long table, classifiers may differ."""
    for kind, columns in scores:
        selected = {label: column[rows] for label, column in columns.items()}
        if filled := {label: x for label, x in selected.items() if len(x) and has_values(x)}:
            return kind, filled
    return None, {}
