"""Convert a lazy table, given its roles, to validated columns with one row per id."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import narwhals as nw
import numpy as np
import pandas as pd
import pyarrow as pa

from mars_mlflow.data.labels import describe_merged_variants, merge_label_variants, remap_codes
from mars_mlflow.data.row_values import VALUE_ROLES
from mars_mlflow.engines.backends.engine import ROW
from mars_mlflow.engines.backends.part_files import UnsupportedInputError
from mars_mlflow.engines.prediction_log import ID, TRUE
from mars_mlflow.engines.reading.column_parsing import ColumnParser, build_id_expression
from mars_mlflow.engines.reading.inference_sample import to_dict
from mars_mlflow.engines.reading.instance_tables import (
    CLASSIFIER,
    TIME,
    InstanceTable,
    describe_roles,
    drop_duplicates,
    pivot_classifiers,
)
from mars_mlflow.engines.reading.lazy_table import LazyTable
from mars_mlflow.io.layouts.classifier_rows import get_family, group_by_classifier
from mars_mlflow.io.layouts.roles import PredictionColumns, Roles, ScoreColumns
from mars_mlflow.io.layouts.source_table import SourceTable
from mars_mlflow.runtime.labels import match_labels, sort_labels


@dataclass(frozen=True)
class RawClassifier:
    """A classifier before the cohort's classes are known."""

    name: str
    family: str | None
    columns: PredictionColumns
    """Generated names: indices into `labels`, and Float64 scores."""
    labels: Sequence[str]
    named_score_column: str | None
    """The column that the option `score_column` names."""


@dataclass(eq=False)
class TableReader:
    table: LazyTable
    source: SourceTable
    """The final sample of `table`."""
    roles: Roles
    metadata: dict[str, str] = field(default_factory=dict)
    """The output column of each source column that is metadata. Likewise the next."""
    group_candidates: dict[str, str] = field(default_factory=dict)
    classifiers: list[RawClassifier] = field(default_factory=list)
    """Filled by `convert`. Likewise the next, from `ColumnParser`."""
    value_counts: dict[str, pa.Table] = field(default_factory=dict)

    def __post_init__(self) -> None:
        name = self.roles.columns.get("id")
        self.ids = nw.col(ROW) if name is None else build_id_expression(self.table, name)

    def count_true_labels(self) -> Counter[str]:
        name = self.roles.columns["true"]
        sample, column = self.table.sample, self.table.columns[name]
        labels = dict(
            zip(sample.rows[column].to_pylist(), self.source.read_true_labels(name), strict=True)
        )
        counts = Counter[str]()
        for value, count in to_dict(sample.value_counts[column]).items():
            counts.update({labels[value]: count} if isinstance(labels[value], str) else {})
        return counts

    def convert(
        self, prefix: str, true_codes: Mapping[str, int], requested: Sequence[str], **flags: nw.Expr
    ) -> InstanceTable:
        """Return the converted columns and `flags`. `prefix` makes the classifiers' unique."""
        table, columns = self.table, self.roles.columns
        frame = table.frame.with_columns(self.ids.alias(ID), **flags)
        parser = ColumnParser(table, self.source, frame)
        outputs = list(self._add_row_roles(parser, true_codes))
        for name, output in self.metadata.items():
            parser.add_metadata(name, output, is_requested=name in requested)
        predictions = dict(self._add_predictions(parser, prefix))
        parser.validate_numbers()
        self.value_counts = parser.value_counts
        frame = parser.frame.select(
            ID,
            ROW,
            *outputs,
            *predictions,
            *self.metadata.values(),
            *flags,
            **{x: nw.col(table.columns[name]) for name, x in self.group_candidates.items()},
        )
        checked = describe_roles(frame) | predictions
        checked |= {output: f'values of "{name}"' for name, output in self.metadata.items()}
        title = f'"{self.classifiers[0].name}"' if self.classifiers else self.source.name
        instances = InstanceTable(table.engine, frame, table.row_count, title, checked)
        if "classifier" in columns:
            return self._pivot(instances, list(predictions))
        if table.separator:  # Parse the text once.
            instances = replace(instances, frame=table.engine.materialize(frame))
        if "id" not in columns:
            return instances
        rows = nw.from_native(table.sample.rows).select(ROW, self.ids.alias(ID)).to_pandas()
        is_counter = rows[ID].dtype == np.int64 and (rows[ID] - rows[ROW]).nunique() == 1
        if not self.classifiers:  # A row of true labels or metadata without an id is unused.
            instances = instances.filter(~nw.col(ID).is_null())
        return drop_duplicates(instances, may_be_counter=is_counter)

    def _add_row_roles(self, parser: ColumnParser, true_codes: Mapping[str, int]) -> Iterator[str]:
        """Add the columns that describe a row, and yield their names."""
        for role, name in self.roles.columns.items():
            if role == "true":
                labels = self.source.read_true_labels(name)
                lookup = [true_codes[label] for label in labels.categories]
                parser.add_codes(name, TRUE, remap_codes(labels.codes, lookup))
                yield TRUE
            elif role == "classifier":
                codes = np.full(len(self.source.rows), -1)
                for index, rows in enumerate(self._group_rows().values()):
                    codes[rows] = index
                parser.add_codes(name, CLASSIFIER, codes)
                yield CLASSIFIER
            elif role == "time":
                parser.add_times(name, TIME)
                yield TIME
            elif role == "groups":
                groups = build_id_expression(self.table, name).alias(role)
                parser.frame = parser.frame.with_columns(groups)
                yield role
            elif role in VALUE_ROLES:
                parser.add_numbers(name, role)
                yield role

    def _add_predictions(self, parser: ColumnParser, prefix: str) -> Iterator[tuple[str, str]]:
        """Fill `classifiers`, and yield the name and description of each added column."""
        source, roles = self.source, self.roles
        named_score = source.find(source.options.score_column)
        for index, (name, columns) in enumerate(roles.predictions.items()):
            label_column, labels = None, pd.Categorical([])
            if columns.labels:
                label_column = f"{prefix}_labels{index}"
                labels = source.read_labels(columns.labels, roles.label_space.classes)
                parser.add_codes(columns.labels, label_column, labels.codes)
                yield label_column, "predictions"
            outputs = {x: f"{prefix}_scores{index}_{i}" for i, x in enumerate(columns.score_names)}
            for score, output in outputs.items():
                if score in self.table.columns:
                    parser.add_numbers(score, output)
                else:
                    list_name, _, item_index = score.rpartition("_")
                    parser.add_numbers(list_name, output, int(item_index))
                yield output, "scores"
            names = self._group_rows() if "classifier" in roles.columns else {name: slice(None)}
            for position, (classifier, rows) in enumerate(names.items()):
                suffix = f"_{position}" * ("classifier" in roles.columns)
                scores = [
                    ScoreColumns(
                        {k: outputs[x] + suffix for k, x in group.by_class.items()}, group.kind
                    )
                    for group in columns.scores
                ]
                families = source.columns.get(roles.columns.get("family", ""))
                self.classifiers.append(
                    RawClassifier(
                        classifier or source.name,
                        get_family(classifier, families.values.iloc[rows]) if families else None,
                        PredictionColumns(label_column and label_column + suffix, scores),
                        labels.categories.tolist(),
                        outputs[named_score] + suffix if named_score in outputs else None,
                    )
                )

    def _group_rows(self) -> dict[str, slice | np.ndarray]:
        names = self.source.columns[self.roles.columns["classifier"]]
        return group_by_classifier(names, self.source.options.classifiers)

    def _pivot(self, instances: InstanceTable, outputs: Sequence[str]) -> InstanceTable:
        if "id" not in self.roles.columns:
            raise build_order_join_error()
        frame = instances.frame.filter(~nw.col(CLASSIFIER).is_null())
        names, common_rows = [x.name for x in self.classifiers], self.source.options.common_rows
        return pivot_classifiers(
            replace(instances, frame=frame), names, outputs, common_rows=common_rows
        )


def build_order_join_error() -> UnsupportedInputError:
    return UnsupportedInputError.build(
        "rows that are matched by their order", "Give the tables an id column, and name it"
    )


def encode_true_labels(
    readers: Sequence[TableReader],
) -> tuple[tuple[str, ...], dict[str, int], list[str]]:
    """Return the true classes, each label's index among them, and a note on merged variants."""
    if not (counts := [x.count_true_labels() for x in readers if "true" in x.roles.columns]):
        return (), {}, []
    mapping = merge_label_variants({label: counts[0][label] for label in sort_labels(counts[0])})
    other_labels = {label: label for labels in counts[1:] for label in labels}
    mapping = other_labels | match_labels(other_labels, sort_labels({*mapping.values()})) | mapping
    classes = sort_labels(set(mapping.values()))
    code_by_class = {label: code for code, label in enumerate(classes)}
    codes = {raw_label: code_by_class[label] for raw_label, label in mapping.items()}
    return classes, codes, describe_merged_variants(mapping)
