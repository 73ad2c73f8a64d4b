"""Align a sample of the joined cohort in memory, and apply the same encoding to all rows."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, zip_longest

import narwhals as nw
import numpy as np
import pandas as pd
import pyarrow as pa

from mars_mlflow.data.abstentions import list_abstain_numbers, normalize_abstain_values
from mars_mlflow.data.alignment import Alignment, align_classifiers
from mars_mlflow.data.predictions import ClassifierPredictions, Predictions
from mars_mlflow.data.scores.conversion import DecisionRule
from mars_mlflow.data.scores.thresholds import validate_threshold_names
from mars_mlflow.data.task import choose_task
from mars_mlflow.data.testset import RowColumns
from mars_mlflow.data.weights import validate_counts, validate_weights
from mars_mlflow.engines.backends.engine import Frame
from mars_mlflow.engines.backends.part_files import UnsupportedInputError
from mars_mlflow.engines.prediction_log import ID, TRUE
from mars_mlflow.engines.queries import compute_scalars, count_where, map_values
from mars_mlflow.engines.reading.inference_sample import InferenceSample, apply_steps, to_dict
from mars_mlflow.engines.reading.instance_tables import InstanceTable
from mars_mlflow.engines.reading.lazy_table import build_source
from mars_mlflow.engines.reading.score_expressions import (
    Conversion,
    ScoreNames,
    Steps,
    build_decision_steps,
    list_confidence_conversions,
    list_logit_conversions,
    select_conversion,
)
from mars_mlflow.engines.reading.table_conversion import RawClassifier, TableReader
from mars_mlflow.io.layouts.prediction_table import PredictionTable, convert_tables
from mars_mlflow.io.layouts.profiles import LabelSpace
from mars_mlflow.io.layouts.roles import Roles
from mars_mlflow.options import ReadOptions
from mars_mlflow.runtime.labels import match_labels, normalize_label

NUMERIC_ROLES = ("sample_weight", "counts", "miss_cost")
_UNSEEN_CLASS = -2
_SCORE_BOUNDS = (0, 1, 100)
"""The in-memory rules compare the range of the scores with these."""
_UNKNOWN_LABEL_COUNT = re.compile(r"(?<=among the true labels, in )[\d,]+")


@dataclass
class _Encoding:
    """How one classifier's columns become class codes and scores."""

    output: str
    label_column: str | None
    """If set, it is mapped from `keys` to `codes`. Otherwise `steps` add `output`."""
    keys: np.ndarray
    codes: np.ndarray
    steps: Steps = field(default_factory=list)
    scores: ScoreNames = field(default_factory=dict)
    is_converted: bool = False


class CohortEncoder:
    """Its `frame` has the columns of `cohort`, with class codes and converted scores."""

    def __init__(
        self,
        cohort: InstanceTable,
        readers: Sequence[TableReader],
        labels: Sequence[str],
        value_columns: Mapping[str, str],
        options: ReadOptions,
    ) -> None:
        """`labels` are those that `TRUE` indexes, or without it, the classes."""
        classifiers = [x for reader in readers for x in reader.classifiers]
        self.engine, self.classifiers, self.labels = cohort.engine, classifiers, labels
        self.value_columns, self.options = value_columns, options
        self.is_labeled = TRUE in cohort.frame.columns
        frame = (
            cohort.frame.with_columns(*masks) if (masks := [*self._mask_scores()]) else cohort.frame
        )
        self.sample = sample = InferenceSample(self.engine, frame, cohort.row_count)
        label_columns = [x.columns.labels for x in classifiers if x.columns.labels]
        source_counts = {x: y for reader in readers for x, y in reader.value_counts.items()}
        sample.add_rare_values([TRUE] * self.is_labeled + label_columns, source_counts)
        counts = to_dict(sample.value_counts[TRUE]) if self.is_labeled else {}
        self.true_counts = {labels[x]: n for x, n in counts.items() if isinstance(x, int)}
        if options.positive is None and len(self.true_counts) == 2:
            self.options = replace(options, positive=choose_task(self.true_counts).positive)
        sample.add_examples([*self._list_value_conditions(), *self._list_score_conditions(())])
        while True:
            with sample.explain_errors(None):
                self._align_sample()
            converted = [
                x for x, y in zip(classifiers, self._encodings, strict=True) if y.is_converted
            ]
            derived = [
                x for x in self._encodings if x.label_column is None and _UNSEEN_CLASS in x.codes
            ]
            conditions = [nw.col(x.output) == _UNSEEN_CLASS for x in derived]
            conditions += self._list_score_conditions(converted) if converted else []
            if not sample.add_examples(conditions, _merge_steps(derived)):
                break
        self._validate_totals()
        self.frame = self._encode_frame(frame)
        self.prediction_columns = tuple(x.output for x in self._encodings)
        self.score_columns = {
            x.name: {str(label): column for label, column in encoding.scores.items()}
            for x, encoding in zip(classifiers, self._encodings, strict=True)
            if encoding.scores
        }

    def get_notes(self) -> Iterator[str]:
        """Yield the notes of the alignment, with row counts from all rows."""
        classes, predictions = self.predictions.classes, self.predictions
        unknown_codes = [i for i, label in enumerate(classes) if label not in self.labels]
        for note in predictions.notes:
            if _UNKNOWN_LABEL_COUNT.search(note):
                name_indices = (
                    i
                    for i, x in enumerate(predictions.names)
                    if note.startswith(f'"{x}" predicts ')
                )
                is_unknown = nw.col(self.prediction_columns[next(name_indices)]).is_in(
                    unknown_codes
                )
                (count,) = compute_scalars(self.engine, self.frame, count_where(is_unknown))
                note = _UNKNOWN_LABEL_COUNT.sub(f"{count:,}", note)
            yield note

    def _mask_scores(self) -> Iterator[nw.Expr]:
        numbers = list_abstain_numbers(normalize_abstain_values(self.options.abstain))
        for classifier in self.classifiers if numbers else ():
            for name in () if classifier.columns.labels else classifier.columns.score_names:
                yield nw.when(~nw.col(name).is_in(numbers)).then(nw.col(name)).alias(name)

    def _list_value_conditions(self) -> Iterator[nw.Expr]:
        for role in filter(self.value_columns.__contains__, NUMERIC_ROLES):
            value = nw.col(role)
            yield from (value.is_null(), value < 0, value == np.inf, value > 0)
            yield from [value != value.floor()] * (role == "counts")
        if self.value_columns.keys() >= {"sample_weight", "counts"}:
            yield nw.col("sample_weight") * nw.col("counts") > 0

    def _list_score_conditions(self, converted: Sequence[RawClassifier]) -> Iterator[nw.Expr]:
        """A single score beside labels is used as it is, whatever its range, unless `converted`."""
        for classifier in converted or self.classifiers:
            labels, names = classifier.columns.labels, classifier.columns.score_names
            for score in map(nw.col, names):
                yield ~score.is_null()
                if converted or not labels or len(names) > 1:
                    yield from (score < 0, *(score > bound for bound in _SCORE_BOUNDS))
                if not labels:
                    yield score.is_null()

    def _align_sample(self) -> None:
        table = self._build_prediction_table()
        convert_tables([table], self.options.positive)
        rules = {name: rule for rule, names in table.rules.items() for name in names}
        validate_threshold_names(self.options.threshold, rules)
        notes = list(table.get_notes())
        if self.options.threshold is not None and not rules:
            notes.append("The threshold was not used: every classifier has predicted labels.")
        parts = [
            replace(x, family=y.family) for x, y in zip(table.parts, self.classifiers, strict=True)
        ]
        abstain = normalize_abstain_values(self.options.abstain)
        self.alignment: Alignment = align_classifiers(parts, notes=notes, abstain=abstain)
        if self.alignment.is_multilabel:
            raise UnsupportedInputError.build("multilabel predictions")
        values = {
            role: self.sample.get_series(role, name)
            for role, name in self.value_columns.items()
            if role in NUMERIC_ROLES
        }
        self.predictions: Predictions = self.alignment.build(RowColumns(groups=False, **values))
        self._encodings = [
            self._find_encoding(i, x, rules.get(x.name)) for i, x in enumerate(parts)
        ]

    def _build_prediction_table(self) -> PredictionTable:
        """Return the sample as a wide table."""
        columns = {ID: self.sample.get_series(ID)}
        dictionaries = {x.columns.labels: x.labels for x in self.classifiers}
        dictionaries |= {TRUE: self.labels} if self.is_labeled else {}
        for name, labels in dictionaries.items():
            if name is not None:
                codes = self.sample.rows[name].fill_null(-1).to_numpy()
                columns[name] = pd.Series(
                    pd.Categorical.from_codes(codes, pd.Index(labels, dtype="str"))
                )
        for name in (name for x in self.classifiers for name in x.columns.score_names):
            columns[name] = self.sample.get_series(name)
        named_score = next(filter(None, (x.named_score_column for x in self.classifiers)), None)
        source = build_source(
            pd.DataFrame(columns), replace(self.options, score_column=named_score)
        )
        source.hidden_columns = columns
        roles = Roles(
            {"id": ID} | ({"true": TRUE} if self.is_labeled else {}),
            LabelSpace(tuple(self.labels), is_multilabel=False),
            {x.name: x.columns for x in self.classifiers},
        )
        return PredictionTable(source, roles, None, is_only_table=True)

    def _find_encoding(self, index: int, part: ClassifierPredictions, rule: object) -> _Encoding:
        classifier, classes = self.classifiers[index], self.predictions.classes
        output, y_pred = f"y_pred_{index}", self.predictions.y_pred[index]
        rows = nw.from_native(self.sample.rows.append_column(output, pa.array(y_pred)))
        groups = (
            {label: x for label, x in group.by_class.items() if not rows[x].is_null().all()}
            for group in classifier.columns.scores
        )
        columns: ScoreNames = next(filter(None, groups), {})
        encoding = _Encoding(output, classifier.columns.labels, np.empty(0), np.empty(0))
        if isinstance(rule, DecisionRule):
            columns = _key_by_class(columns, [*map(str, part.scores)], [*part.scores][:1])
            candidates = list_logit_conversions(columns, f"{output}_input")
            steps, columns = _require(select_conversion(candidates, rows, part.scores), part.name)
            labels = [rule.label, rule.other_label] if rule.label else list(columns)
            matched = match_labels(map(str, labels), classes)
            code_by_class = {label: code for code, label in enumerate(classes)}
            codes = {x: code_by_class.get(matched.get(str(x), ""), _UNSEEN_CLASS) for x in labels}
            encoding.steps = [*steps, *build_decision_steps(rule, columns, codes, output)]
            encoding.codes = np.array([*codes.values()])
            rows = apply_steps(rows, encoding.steps)
            if not np.array_equal(rows[output].to_numpy(), y_pred):
                _require(None, part.name)
        else:
            raw_codes = self.sample.rows[encoding.label_column].fill_null(-1).to_numpy()
            keys, first_rows = np.unique(raw_codes, return_index=True)
            encoding.keys, encoding.codes = keys[keys >= 0], y_pred[first_rows[keys >= 0]]
        if not (expected := self.predictions.scores.get(part.name)):
            return encoding
        if y_pred.min() < 0:
            masked = {label: f"{output}_masked_{i}" for i, label in enumerate(columns)}
            has_label = nw.col(output) >= 0
            step: list[nw.Expr] = [
                nw.when(has_label).then(nw.col(x)).alias(masked[k]) for k, x in columns.items()
            ]
            encoding.steps, rows, columns = (
                [*encoding.steps, step],
                rows.with_columns(*step),
                masked,
            )
        columns = _key_by_class(columns, classes, list(expected))
        candidates = list_logit_conversions(columns, f"{output}_score")
        pair = [i for i, label in enumerate(classes) if label in self.true_counts]
        pair = (
            pair
            if len(pair) > 1
            else [i for i, x in enumerate(classes) if x in self.labels or len(classes) == 2]
        )
        if len(columns) == 1 and len(pair) == 2:
            (column,), label = columns.values(), classes[pair[1]]
            confidences = list_confidence_conversions(
                column, output, (pair[0], pair[1]), label, f"{output}_score"
            )
            candidates = chain(candidates, confidences)
        conversion = _require(
            select_conversion(candidates, rows, dict(expected.items())), part.name
        )
        encoding.steps += conversion.steps
        encoding.scores, encoding.is_converted = conversion.columns, bool(conversion.steps)
        return encoding

    def _validate_totals(self) -> None:
        roles = [role for role in NUMERIC_ROLES if role in self.value_columns]
        sums = (nw.col(role).sum() for role in roles)
        totals = compute_scalars(self.engine, self.sample.frame, *sums) if roles else []
        for role, total in zip(roles, totals, strict=True):
            validate = validate_counts if role == "counts" else validate_weights
            validate(pd.Series([total], name=self.value_columns[role]), pd.Index(["total"]), role)

    def _encode_frame(self, frame: Frame) -> Frame:
        mappings = [(x.label_column, x.output, x.keys, x.codes) for x in self._encodings]
        if self.is_labeled:
            keys, rows = np.unique(self.sample.rows[TRUE].to_numpy(), return_index=True)
            frame = frame.rename({TRUE: f"raw_{TRUE}"})
            mappings.append((f"raw_{TRUE}", TRUE, keys, self.predictions.y_true[rows]))
        for column, output, keys, codes in mappings:
            if column is not None:
                pairs = (pa.array(x.astype(np.int16)) for x in (keys, codes))
                frame = map_values(self.engine, frame, column, output, *pairs)
                frame = frame.with_columns(nw.col(output).fill_null(-1).cast(nw.Int16))
        frame = apply_steps(frame, _merge_steps(self._encodings))
        return (
            frame.with_columns(nw.col("counts").cast(nw.Int64))
            if "counts" in self.value_columns
            else frame
        )


def _key_by_class(
    columns: ScoreNames, classes: Sequence[str], scored: Sequence[str | None]
) -> ScoreNames:
    """Replace the labels in column names by their classes. An unlabeled score is for `scored`."""
    if list(columns) == [None]:
        return {scored[0]: columns[None]}
    labeled = {normalize_label(label): x for label, x in columns.items() if label is not None}
    matched = match_labels(labeled, classes)
    return {matched.get(label, label): x for label, x in labeled.items()}


def _merge_steps(encodings: Sequence[_Encoding]) -> Steps:
    """Run the classifiers' steps side by side, so that the query's depth does not grow."""
    layers = zip_longest(*(x.steps for x in encodings), fillvalue=())
    return [list(chain(*layer)) for layer in layers]


def _require(conversion: Conversion | None, name: str) -> Conversion:
    if conversion is None:
        raise UnsupportedInputError.build(
            f'the form of the scores of "{name}"', "Give a probability for each class"
        )
    return conversion
