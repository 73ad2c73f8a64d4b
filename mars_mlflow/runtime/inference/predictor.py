"""Run a loaded model on raw rows, and return its labels and class scores."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from ..labels import normalize_label
from ..parsing.na_values import PANDAS_NA_VALUES
from .ambiguous_values import validate_ambiguous_values
from .categories import (
    cast_categories,
    find_boosters,
    find_fitted_categories,
    restore_missing_values,
)
from .model_columns import (
    IncompatibleModelError,
    UnnamedColumnsError,
    cast_column,
    find_columns,
    get_declared_types,
    restore_raw_text,
)
from .outputs import (
    ModelOutput,
    has_only_labels,
    interpret_output,
    restore_row_order,
    to_output_frame,
)
from .positional import (
    describe_positional_input,
    is_positional,
    is_text_pipeline,
    validate_column_order,
)
from .raw_models import (
    describe_early_stopping,
    has_logit_output,
    has_scores,
    predict_raw,
    predict_wrapper_scores,
)

_SAMPLE_SIZE = 128


class Predictor:
    """Run an MLflow pyfunc model, or a fitted estimator, booster or network.

    Args:
        model: The loaded model.
        features: The columns, in order, for a model that does not name its own.
        threshold: A single probability above this is class 1.
        infer_features: Treat `features` as candidates, and raise if a positional model's columns
            or their order are uncertain. The attribute `features` then holds the selection.
        logits: Read a single numeric output as a logit, whatever its range.

    >>> from sklearn.tree import DecisionTreeClassifier
    >>> tree = DecisionTreeClassifier().fit(pd.DataFrame({"size": [1, 9]}), ["small", "big"])
    >>> output = Predictor(tree).predict(pd.DataFrame({"id": ["a"], "size": [8]}))
    >>> output.labels.tolist(), output.scores["big"].tolist()
    (['big'], [1.0])
    """

    def __init__(
        self,
        model: Any,
        features: Sequence[str] | None = None,
        threshold: float = 0.5,
        *,
        infer_features: bool = False,
        logits: bool = False,
    ) -> None:
        self._pyfunc: Any = model if hasattr(model, "get_raw_model") else None
        native = _unwrap_model(model) if self._pyfunc else model
        is_wrapper = hasattr(native, "load_context")  # A PythonModel is called through its pyfunc.
        is_raw = not self._pyfunc or (has_scores(native) and not is_wrapper)
        self._native = native
        self._raw: Any = native if is_raw else None
        self._schema: Any = model.metadata.get_input_schema() if self._pyfunc else None
        self.features, self._infer_features, self._threshold = features, infer_features, threshold
        self._logits = logits or has_logit_output(self._raw)
        self.notes = describe_early_stopping(native)
        estimator = None if is_wrapper else native
        self.types = get_declared_types(estimator, self._schema)
        is_named = self.types and not (len(self.types) == 1 and is_text_pipeline(estimator))
        self._positional = None if is_named else describe_positional_input(estimator, self._schema)
        self._boosters = find_boosters(self._raw)
        categories = find_fitted_categories(estimator)
        self.categories = {
            name: categories[fitted_name]
            for fitted_name, name in find_columns(categories, self.types, list(categories)).items()
        }
        # A wrapper may transform its input, so its encoders determine only the missing value.
        inner = find_fitted_categories(list(vars(native).values())) if is_wrapper else {}
        self._encoded_values = inner | self.categories
        has_raw_scores = is_raw and has_scores(native)
        self._has_wrapper_scores = hasattr(native, "predict_proba") and not has_raw_scores
        has_served_labels = _has_served_labels(self._pyfunc, self._raw)
        self._unverified_row_count = _SAMPLE_SIZE if has_served_labels else 0
        self._uses_served_labels = False

    @property
    def takes_documents(self) -> bool:
        """Whether the input is one column of free text, in which `NA` is a word."""
        return bool(self._positional and self._positional.is_text)

    def resolve_input_types(self, names: Sequence[Any]) -> dict[Any, str | None]:
        """Map the input `names`, in order, to the type that the model declares or was fitted on."""
        types = self.types
        if self._positional:
            types = dict(zip(names, self._positional.column_types, strict=False))
        text_names = {k for k, x in self.categories.items() if any(isinstance(y, str) for y in x)}
        return {name: "string" if name in text_names else types.get(name) for name in names}

    def was_trained_on(self, parsed: pd.DataFrame, raw_text: pd.DataFrame) -> np.ndarray | None:
        """Return a mask of the training rows; None for a `TableClassifier` without row hashes."""
        model = self._native
        if model is not None and hasattr(model, "was_trained_on"):
            mask = model.was_trained_on(self._prepare_inputs(parsed, raw_text))
            return None if mask is None else np.asarray(mask)
        return None if hasattr(model, "formats") else np.zeros(len(parsed), bool)

    def predict(self, rows: pd.DataFrame) -> ModelOutput:
        return self.predict_batches([(rows, rows[[]])])

    def predict_batches(self, batches: Iterable[tuple[pd.DataFrame, pd.DataFrame]]) -> ModelOutput:
        """Predict `batches`, each a pair of parsed values and the raw text of some columns."""
        outputs = []
        for parsed, raw_text in batches:
            rows = self._prepare_inputs(parsed, raw_text)
            predict = self._predict_inferred if self._infer_features else self._predict_frame
            output = predict(rows)
            if len(output) != len(parsed):
                raise IncompatibleModelError(
                    f"it returned {len(output):,} predictions for {len(parsed):,} rows"
                )
            outputs.append(self._apply_served_labels(rows, output))
            self._validate_ambiguous_values(parsed, raw_text)
        return self._interpret_output(pd.concat(outputs, ignore_index=True))

    def _predict_frame(self, rows: Any) -> pd.DataFrame:
        output = to_output_frame(self._call_model(_copy_input(rows)))
        if type(self._native).__name__ == "TextClassificationPipeline":
            return output.rename(columns={"score": "confidence"})  # It scores the top label.
        if not (self._has_wrapper_scores and has_only_labels(output)):
            return output
        labels = output.iloc[:, 0].rename("label")
        context = getattr(getattr(self._pyfunc, "_model_impl", None), "context", None)
        try:
            scores = predict_wrapper_scores(self._native, context, rows, labels)
            return labels.to_frame().join(scores)
        except Exception as error:  # The labels are valid without scores.
            is_described = isinstance(error, IncompatibleModelError)
            reason = error if is_described else f"it raised {type(error).__name__}"
            self.notes.append(f"Left out the scores of predict_proba: {reason}.")
            self._has_wrapper_scores = False
            return output

    def _interpret_output(self, output: pd.DataFrame) -> ModelOutput:
        # The output of a raw model that declares logits has been converted already.
        logits = None if has_logit_output(self._raw) else self._logits
        return interpret_output(output, self._threshold, logits=logits)

    def _call_model(self, rows: Any, *, multilabel: bool = False) -> Any:
        if self._raw is None:
            return restore_row_order(self._pyfunc.predict(rows))
        return predict_raw(self._raw, rows, multilabel=multilabel)

    def _predict_inferred(self, rows: Any) -> pd.DataFrame:
        """Predict the first batch, and test whether a model with undeclared input is positional."""
        self._infer_features = False
        if self.types or self._positional:
            return self._predict_frame(rows)
        try:
            output = self._predict_frame(rows)
        except ValueError as error:
            cause = f"it failed to predict with {type(error).__name__}"
            raise UnnamedColumnsError(cause) from error
        if len(output) == len(rows) and rows.shape[1] > 1:
            indices = _select_sample(output)
            sample, sample_output = _take_rows(rows, indices), _take_rows(output, indices)
            if is_positional(self._predict_frame, sample, sample_output):
                validate_column_order(list(rows))
        return output

    def _apply_served_labels(self, rows: Any, output: pd.DataFrame) -> pd.DataFrame:
        """Check the raw model's labels against the pyfunc's on a sample. The pyfunc's prevail."""
        if self._unverified_row_count > 0:
            indices = _select_sample(output)
            self._unverified_row_count -= len(indices)
            interpreted = self._interpret_output(output)
            try:
                served = self._predict_served(_take_rows(rows, indices), interpreted.logits)
                pairs = zip(interpreted.labels[indices], served, strict=True)
                mismatch_count = sum(normalize_label(x) != normalize_label(y) for x, y in pairs)
            except Exception as error:  # For example, no signature can declare a category column.
                self.notes.append(
                    f"Its MLflow pyfunc cannot predict these rows ({type(error).__name__}), so "
                    "the labels are the underlying model's."
                )
                self._unverified_row_count = mismatch_count = 0
            if mismatch_count:
                self.notes.append(
                    f"Recorded the labels of its MLflow pyfunc, which differ from the underlying "
                    f"model's on {mismatch_count} of {len(indices)} sampled rows."
                )
                self._unverified_row_count, self._uses_served_labels = 0, True
        if not self._uses_served_labels:
            return output
        interpreted = self._interpret_output(output)
        scores = {"score" if k is None else f"score_{k}": x for k, x in interpreted.scores.items()}
        labels = pd.Series(self._predict_served(rows, interpreted.logits), dtype=object)
        return pd.DataFrame({"label": labels, **scores})

    def _predict_served(self, rows: Any, logits: bool) -> np.ndarray:
        output = to_output_frame(restore_row_order(self._pyfunc.predict(rows)))
        return interpret_output(output, self._threshold, logits=logits or self._logits).labels

    def _match_columns(self, parsed: pd.DataFrame) -> dict[Any, Any]:
        """Map the model's input names to the table's column names."""
        if self._positional and self._infer_features and not self.types:
            self.features = self._positional.select_features(self.features or list(parsed), parsed)
        has_options = self.types and self._schema is not None and self._raw is None
        optional = self._schema.optional_input_names() if has_options else ()
        return find_columns(self.types or self.features or parsed, parsed.columns, optional)

    def _prepare_inputs(self, parsed: pd.DataFrame, raw_text: pd.DataFrame) -> Any:
        column_names, positional = self._match_columns(parsed), self._positional
        types, is_text = self.resolve_input_types(list(column_names)), self.takes_documents
        if positional:
            positional.validate_column_count(len(column_names))
        columns = {}
        for name, column_name in column_names.items():
            column, kind = parsed[column_name], types[name]
            categories = PANDAS_NA_VALUES if is_text else self.categories.get(name, ())
            # Without a declared type, a date stays text, as in `pandas.read_csv`.
            is_raw = kind == "string" or (not kind and column.dtype.kind == "M")
            if is_raw and column_name in raw_text:
                column = restore_raw_text(column, raw_text[column_name], categories)
            column = cast_column(column, kind, keep_categories=self._raw is not None)
            # For a text model, a missing value is an empty document.
            encoded = {""} if is_text else self._encoded_values.get(name, ())
            columns[name] = restore_missing_values(column, encoded)
        rows = cast_categories(pd.DataFrame(columns).reset_index(drop=True), self._boosters)
        return positional.convert(rows) if positional else rows

    def _validate_ambiguous_values(self, parsed: pd.DataFrame, raw_text: pd.DataFrame) -> None:
        """Raise if the raw and the parsed values of an untyped column give different outputs."""
        untyped_names = [
            column_name
            for name, column_name in self._match_columns(parsed).items()
            if column_name in raw_text and not self._has_known_type(name, parsed[column_name])
        ]

        def predict(rows: pd.DataFrame, text: pd.DataFrame) -> pd.DataFrame:
            return self._predict_frame(self._prepare_inputs(rows, text))

        validate_ambiguous_values(predict, parsed, raw_text, untyped_names)

    def _has_known_type(self, name: Any, column: pd.Series) -> bool:
        kind = self.types.get(name)
        is_typed = self._positional and self._positional.column_types
        if is_typed or name in self.categories or hasattr(self._raw, "formats"):
            return True
        if kind == "string" and column.dtype.kind == "O":  # Optional if it had missing values.
            return name in self._schema.optional_input_names()
        return kind not in (None, "any")


def _unwrap_model(pyfunc: Any) -> Any:
    """Return the flavor's model object or the `PythonModel`, or None if there is neither."""
    with suppress(NotImplementedError):
        return pyfunc.get_raw_model()
    with suppress(Exception):  # MLflow raises for any flavor but a PythonModel.
        return pyfunc.unwrap_python_model()
    return None


def _has_served_labels(pyfunc: Any, raw: Any) -> bool:
    """Return whether `pyfunc` predicts labels by other code than `predict_raw` calls on `raw`."""
    if pyfunc is None or raw is None or hasattr(raw, "formats"):
        return False
    flavor = pyfunc.metadata.flavors["python_function"]
    return bool(flavor.get("predict_fn", "predict") == "predict")


def _select_sample(output: pd.DataFrame) -> np.ndarray:
    """Return row indices that alternate between predictions, so that a rare class is included."""
    codes = pd.Series(pd.factorize(output.iloc[:, 0])[0])
    return np.argsort(codes.groupby(codes).cumcount().to_numpy(), kind="stable")[:_SAMPLE_SIZE]


def _take_rows(rows: Any, indices: np.ndarray) -> Any:
    return rows.iloc[indices].reset_index(drop=True) if hasattr(rows, "iloc") else rows[indices]


def _copy_input(rows: Any) -> Any:
    """Return a shallow copy, because a model may add or drop columns in place."""
    return rows.copy(deep=False) if isinstance(rows, pd.DataFrame) else rows
