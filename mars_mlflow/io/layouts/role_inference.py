"""Assign a role to each column, from the options, the column names and the column profiles."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from mars_mlflow.data.labels import quote_names
from mars_mlflow.data.row_values import VALUE_ROLES
from mars_mlflow.data.scores.agreement import measure_overlap
from mars_mlflow.errors import Fix, MarsError, Placeholder
from mars_mlflow.io.formats import column_names
from mars_mlflow.io.formats.column_names import find_column_name
from mars_mlflow.io.formats.truth_column import find_truth_candidates
from mars_mlflow.io.layouts import prediction_columns as search
from mars_mlflow.io.layouts.classifier_rows import group_by_classifier
from mars_mlflow.io.layouts.conventions import (
    FEATURE_NAME,
    MODEL_NAME,
    PREDICTION_AFFIX,
    match_tool_columns,
)
from mars_mlflow.io.layouts.profiles import LabelSpace, Profiles, infer_label_space
from mars_mlflow.io.layouts.roles import ROW_ROLES, PredictionColumns, Roles, ScoreColumns
from mars_mlflow.io.layouts.row_ids import guess_id_column
from mars_mlflow.io.layouts.source_table import SourceTable
from mars_mlflow.io.weight_roles import is_disabled
from mars_mlflow.runtime.parsing.values import normalize_column_name

_MAX_SUGGESTIONS = 30
_MAX_GROUP_SIZE_RATIO = 1.25

type Truth = tuple[SourceTable, Roles]


class MissingTruthError(MarsError):
    """No column of the table holds the true labels, though another table may."""


def infer_roles(
    source: SourceTable, truth: Truth | None = None, space: LabelSpace | None = None
) -> Roles:
    """Infer the roles in a table of predictions.

    `truth` is a separate table of true labels. `space` gives the classes if there are no labels.
    """
    return _RoleInference(source, truth, truth[1].label_space if truth else space).infer()


def infer_truth_roles(source: SourceTable, shared_keys: Collection[str]) -> Roles:
    """Infer the roles in a table of true labels, given the predictions' normalized names."""
    columns = _assign_row_roles(source, {})
    if "true" not in columns:
        free = source.exclude(columns.values())
        columns["true"] = _find_truth(source, free) or _guess_truth(source, free, shared_keys)
    if "id" not in columns:
        free = source.exclude(columns.values())
        _assign(columns, id=guess_id_column(free, [slice(None)], shared_keys))
    y_true = source.read_true_labels(columns["true"])
    return Roles(columns, infer_label_space(y_true, source.options.label_separator))


class _RoleInference:
    """Assigns roles in order of certainty. An assigned column is not considered again."""

    def __init__(self, source: SourceTable, truth: Truth | None, space: LabelSpace | None) -> None:
        self.source, self.truth, self.options = source, truth, source.options
        self.needs_true_column = space is None
        self.named_classifiers = source.find_all(self.options.classifiers)
        self.columns = self._assign_declared_roles()
        if space:
            self.space = space
        else:
            y_true = source.read_true_labels(self.columns["true"])
            self.space = infer_label_space(y_true, self.options.label_separator)
        score = self.columns.get("score")
        self.list_items = {
            name: source.expand_list_column(name)
            for name, column in source.columns.items()
            if name == score or name not in (*self.columns.values(), *self.named_classifiers)
            if search.is_score_list(column, self.space.classes, is_named=name == score)
        }

    @property
    def free(self) -> Profiles:
        """The columns that have no role yet."""
        score_items = self.list_items.get(self.columns.get("score", ""), {}).values()
        return self.source.exclude([*self.columns.values(), *self.named_classifiers, *score_items])

    def infer(self) -> Roles:
        columns, is_guessed = self.columns, False
        _assign(columns, classifier=self._find_named_classifier_column())
        predictions = {} if "classifier" in columns else self._select_classifiers()
        if not predictions and "predicted" not in columns:
            _assign(columns, predicted=self._find_predicted_column())
        if not predictions and "predicted" not in columns:
            predictions = self._guess_classifiers()
            is_guessed = bool(predictions)
        if not predictions:
            predictions = {"": self._find_long_predictions()}
        elif len(predictions) == 1:  # A plain `score` can only belong to this classifier.
            ((name, only),) = predictions.items()
            if "score" in columns or not only.scores:
                predictions = {name: replace(only, scores=self._find_scores(self.space.classes))}
        elif "score" in columns:
            raise MarsError(
                f'score_column="{columns["score"]}" is for one column of predictions, but '
                f"{quote_names(predictions)} could each be one. To name it, ",
                Fix(predicted_column=Placeholder("COLUMN")),
                ".",
            )
        row_columns = {role: x for role, x in columns.items() if role in (*ROW_ROLES, "family")}
        roles = Roles(row_columns, self.space, predictions, tuple(self.list_items), is_guessed)
        if "id" not in columns and (id_column := self._guess_id_column(roles)):
            return replace(roles, columns=row_columns | {"id": id_column})
        return roles

    def _assign_declared_roles(self) -> dict[str, str]:
        """Assign the roles that an option names, or else a convention."""
        source, options = self.source, self.options
        named = {"predicted": options.predicted_column, "score": options.score_column}
        columns = _assign_row_roles(source, named, is_prediction_table=True)
        if not self.needs_true_column:
            columns.pop("true", None)
        elif "true" not in columns:
            free = source.exclude([*columns.values(), *self.named_classifiers])
            if (true_column := _find_truth(source, free)) is None:
                raise _build_missing_truth_error(source, free, columns.get("predicted"))
            columns["true"] = true_column
        return columns

    def _find_named_classifier_column(self) -> str | None:
        """Return the one column in `classifiers`, if it holds their names, as in a long table."""
        if len(self.named_classifiers) != 1:
            return None
        (name,) = self.named_classifiers
        content = self.source.columns[name].get_content(self.space)
        has_predictions = find_column_name(self.free, column_names.PREDICTED)
        is_coded = content in ("other labels", "numbers") and has_predictions
        return name if content == "other" or is_coded else None

    def _select_classifiers(self) -> dict[str, PredictionColumns]:
        names = [self.source.find(name) or name for name in self.options.classifiers]
        named = {name: self.source.columns.get(name) for name in names}
        if not named:
            return {}
        return search.select_classifiers(named, self.free, self.space, self.options.threshold)

    def _find_predicted_column(self) -> str | None:
        """Return the column with a conventional name; among several, the one that has labels."""
        free = self.free
        is_long = "classifier" in self.columns or find_column_name(free, column_names.CLASSIFIER)
        if not is_long and search.has_several_predictions(free, self.space):
            return None
        names = [name for name in free if normalize_column_name(name) in column_names.PREDICTED]
        name = find_column_name(names, column_names.PREDICTED)
        if name and len(names) > 1 and search.has_scores(free[name], self.space, None):
            labels = [x for x in names if free[x].get_content(self.space) == "labels"]
            return find_column_name(labels, column_names.PREDICTED) or name
        return name

    def _guess_classifiers(self) -> dict[str, PredictionColumns]:
        """Return the classifiers of a wide table, or none if the table is long."""
        source, options, free = self.source, self.options, self.free
        names = self.columns.get("classifier") or find_column_name(
            free, column_names.UNAMBIGUOUS_CLASSIFIER
        )
        if names and source.columns[names].get_content(self.space) != "labels":
            return {}
        copies = [name for name in free if normalize_column_name(name) in column_names.TRUE]
        if (true := self.columns.get("true")) and true == source.find(options.true_column):
            # Once the truth is named, a `label` that differs from it is a prediction.
            y_true = source.read_true_labels(true)
            copies = [x for x in copies if source.read_labels(x, self.space.classes).equals(y_true)]
        true_name = self.truth and self.truth[1].columns["true"]
        excluded = {*copies, *source.find_all([*options.where, true_name])}
        candidates = {name: column for name, column in free.items() if name not in excluded}
        predictions = search.guess_classifiers(candidates, self.space, options.threshold)
        if "score" in self.columns:
            predictions = {name: x for name, x in predictions.items() if x.labels}
        if len(predictions) == 1:
            ((name, only),) = predictions.items()
            self._validate_only_classifier(name, only.labels)
            if name in free and self._is_long_prediction(name):
                self.columns["predicted"] = name
                return {}
        return predictions

    def _is_long_prediction(self, name: str) -> bool:
        """Return whether a `model` column divides the rows of column `name` into equal groups."""
        free = self.free
        names = find_column_name(free, column_names.CLASSIFIER)
        if not names or names == name or MODEL_NAME.search(name) or FEATURE_NAME.search(name):
            return False
        sizes = free[names].values.value_counts().loc[lambda sizes: sizes > 0]
        return len(sizes) > 1 and 1 < sizes.max() <= _MAX_GROUP_SIZE_RATIO * sizes.min()

    def _validate_only_classifier(self, name: str, label_column: str | None) -> None:
        if self.truth and self.options.true_column is None:
            # A submission's only column is named as its truth is, whatever else is named `label`.
            table, roles = self.truth
            if (other_column := table.find(name)) and other_column not in roles.assigned_names:
                raise _build_two_truths_error(
                    other_column, roles.columns["true"], f" in {table.name}"
                )
        is_binary = len(self.space.classes) == 2 and not self.space.is_multilabel
        scores = self._find_scores(self.space.classes) if is_binary else []
        if label_column is None or not scores or scores[0].kind == "confidence":
            return
        score, columns = list(scores[0].by_class.values())[-1], self.source.columns
        codes = np.maximum(columns[label_column].labels.codes, 0)
        result = measure_overlap(columns[score].numbers, codes, 0, 1, None)
        if result.is_heavy and not result.in_confidence_range:
            raise MarsError(
                f'"{label_column}" does not follow "{score}", so it may be a feature. If so, ',
                Fix(predicted_column=score),
                "; if it holds the predictions, ",
                Fix(predicted_column=label_column),
                ".",
            )

    def _find_long_predictions(self) -> PredictionColumns:
        """Return the columns of a table with one column of predictions, or with scores alone."""
        columns, space = self.columns, self.space
        if "predicted" not in columns:
            _assign(columns, predicted=self._find_submission_column())
        _assign(columns, classifier=find_column_name(self.free, column_names.CLASSIFIER))
        _assign(columns, family=find_column_name(self.free, column_names.FAMILY))
        labels = columns.get("predicted")
        if not labels:
            scores = self._find_scores(space.classes)
        elif search.has_scores(self.source.columns[labels], space, self.options.threshold):
            scores = self._find_named_scores(columns.get("score", labels))
            labels = None
        else:  # A class that is only predicted may have a score column too.
            classes = {*space.classes, *self.source.columns[labels].labels.categories}
            scores = self._find_scores(list(classes))
            scores = scores or search.find_companion_scores(self.free, [labels], space).get(
                labels, []
            )
        if not labels:
            scores = [group for group in scores if group.kind != "confidence"]
        if not (labels or scores):
            raise MarsError(
                "Cannot infer predicted_column; the other columns with values are "
                f"{quote_names(self.free, 30) or 'none'}. To name it, ",
                Fix(predicted_column=Placeholder("COLUMN")),
                "; for a column for each classifier, ",
                Fix(classifiers=Placeholder("A,B")),
                ".",
            )
        if "confidence" in columns and "score" not in columns:
            scores.append(ScoreColumns({None: columns["confidence"]}, "confidence"))
        return PredictionColumns(labels, scores)

    def _find_submission_column(self) -> str | None:
        """Return the column that has predictions under the name of the true labels."""
        if not self.needs_true_column:
            name = self.source.find(self.truth[1].columns["true"] if self.truth else None)
            return name or find_column_name(self.free, column_names.TRUE)
        if "score" not in self.columns and all(map(column_names.is_id_name, self.free)):
            raise MissingTruthError(
                f'"{self.columns["true"]}" is the only column of labels or scores, so the '
                "predictions or the true labels are missing."
            )
        return None

    def _find_scores(self, classes: Sequence[str]) -> list[ScoreColumns]:
        if "score" in self.columns:
            return self._find_named_scores(self.columns["score"])
        return search.find_scores(self.free, classes)

    def _find_named_scores(self, name: str) -> list[ScoreColumns]:
        """Return column `name` as a score; if it names a class, with those of the other classes."""
        by_class = self.list_items.get(name, {None: name})
        columns = self.free | {x: self.source.columns[x] for x in by_class.values()}
        for group in search.find_scores(columns, self.space.classes):
            if labels := [label for label, x in group.by_class.items() if x in by_class.values()]:
                if search.select_classes(labels, self.space.classes):
                    return [group]
                return [ScoreColumns(by_class, group.kind)]
        return [ScoreColumns(by_class)]

    def _guess_id_column(self, roles: Roles) -> str | None:
        if not (free := self.source.exclude(roles.assigned_names)):
            return None
        names = self.source.columns.get(roles.columns.get("classifier", ""))
        groups = group_by_classifier(names, self.options.classifiers)
        truth_keys = set(map(normalize_column_name, self.truth[0].columns if self.truth else ()))
        return guess_id_column(free, list(groups.values()), truth_keys)


def _assign(columns: dict[str, str], **roles: str | None) -> None:
    """Add to `columns` each of `roles` that has a column, unless it is assigned already."""
    for role, name in roles.items():
        if name is not None:
            columns.setdefault(role, name)


def _assign_row_roles(
    source: SourceTable, named: Mapping[str, str | None], *, is_prediction_table: bool = False
) -> dict[str, str]:
    """Assign `named` and `ROW_ROLES`: by option, else by a tool's convention, else by name."""
    options = {role: getattr(source.options, x.option) for role, x in ROW_ROLES.items() if x.option}
    # The option may name a column of another table, so it also rules out the default name.
    named_roles = {role for role in VALUE_ROLES if options[role] is not None}
    options |= {role: None for role in named_roles if is_disabled(options[role])}
    options["time"] = getattr(source.options, "time_column", None)
    columns: dict[str, str] = {}
    _assign(columns, **{role: source.find(name) for role, name in (options | {**named}).items()})
    classifiers = source.find_all(source.options.classifiers)
    if is_prediction_table:
        _assign(columns, **match_tool_columns(source.exclude([*columns.values(), *classifiers])))
    free = source.exclude([*columns.values(), *classifiers])
    defaults = {role: x.default_names for role, x in ROW_ROLES.items() if role not in named_roles}
    _assign(columns, **{role: find_column_name(free, names) for role, names in defaults.items()})
    return columns


def _find_truth(source: SourceTable, free: Profiles) -> str | None:
    """Return the column that the file marks as the class, or the one named as the truth."""
    if source.table.marked_target in free:
        return source.table.marked_target
    names = find_truth_candidates({name: x.values for name, x in free.items()}, column_names.TRUE)
    if len(names) > 1:
        raise _build_two_truths_error(names[0], names[1], ", and they differ")
    return names[0] if names else None


def _guess_truth(source: SourceTable, free: Profiles, shared_keys: Collection[str]) -> str:
    """Return the only column of labels, preferring one that the predictions have, as on Kaggle."""
    names = _find_label_columns(free)
    for candidates in [name for name in names if normalize_column_name(name) in shared_keys], names:
        if len(candidates) == 1:
            return candidates[0]
    raise MarsError(
        f"Cannot infer the column of true labels. Choose among {quote_names(source.columns, 30)}: ",
        Fix(true_column=Placeholder("COLUMN")),
        ".",
    )


def _find_label_columns(columns: Profiles) -> list[str]:
    names = (name for name in columns if normalize_column_name(name) not in column_names.AUXILIARY)
    return [name for name in names if columns[name].is_categorical]


def _build_two_truths_error(first: str, second: str, detail: str) -> MarsError:
    cause = f'Both "{first}" and "{second}" could hold the true labels{detail}. To choose, '
    return MarsError(cause, Fix(true_column=first), " or ", Fix(true_column=second), ".")


def _build_missing_truth_error(
    source: SourceTable, free: Profiles, predicted: str | None
) -> MissingTruthError:
    named = source.find_all(source.options.classifiers)
    is_submission = len(source.columns) < 3 and not (named or predicted)  # An id and predictions.
    predicted = predicted or find_column_name(free, column_names.PREDICTED)
    predictions = [predicted] if predicted else [*named, *free][:_MAX_SUGGESTIONS]

    def is_predicted(name: str) -> bool:
        classes = tuple(free[name].labels.categories)
        space = LabelSpace(classes, source.options.label_separator is not None)
        contents = {source.columns[x].get_content(space) for x in predictions if x != name}
        return "labels" in contents or ("probabilities" in contents and len(classes) == 2)

    names = [
        x for x in _find_label_columns(free) if x != predicted and not PREDICTION_AFFIX.search(x)
    ]
    likely = list(filter(is_predicted, names[:_MAX_SUGGESTIONS]))
    listed = quote_names(source.columns, 30)
    if empty := source.table.empty_columns:
        listed += f", and the empty {quote_names(empty)}"
    cause = f"Cannot infer the column of true labels; the columns are {listed}."
    cause = " ".join([cause, *source.notes])
    if len(likely) == 1:
        return MissingTruthError(
            cause, f' If it is "{likely[0]}", ', Fix(true_column=likely[0]), "."
        )
    if is_submission and not likely:
        return MissingTruthError(cause)
    return MissingTruthError(
        cause, " If it is one of them, ", Fix(true_column=Placeholder("COLUMN")), "."
    )
