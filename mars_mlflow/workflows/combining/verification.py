"""Check that a saved model serves the plan's decisions on the rows that it was fitted on."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from mars_mlflow.data.alignment import align
from mars_mlflow.data.predictions import ClassifierPredictions, Predictions
from mars_mlflow.ensemble.plan import Plan
from mars_mlflow.errors import Fix, MarsError, Placeholder
from mars_mlflow.inference.inputs import save_tables
from mars_mlflow.inference.pool import InferencePool
from mars_mlflow.inference.replies import parse_reply
from mars_mlflow.io.formats.files import read_table
from mars_mlflow.options import PlanModelOptions
from mars_mlflow.runtime.ensemble.fitted_ensemble import to_class_indices
from mars_mlflow.runtime.ensemble.scoring_requests import send_requests
from mars_mlflow.runtime.inference.worker import predict_files
from mars_mlflow.runtime.labels import match_labels
from mars_mlflow.tracking.classifier_runs import ClassifierRun, LoadedRun, load_run
from mars_mlflow.tracking.store import Store
from mars_mlflow.workflows.combining.evaluated_table import (
    EvaluatedTable,
    find_evaluated_table,
    read_evaluated_table,
)
from mars_mlflow.workflows.combining.members import MemberModel
from mars_mlflow.workflows.combining.model_directory import SavedPlan, name_member_in_errors

_SINGLE_ROW_COUNT = 10
_RELATIVE_TOLERANCE = 1e-6
"""Of a score. Floating-point results vary this much with the batch size."""
_PROBABILITY_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Verification:
    row_count: int = 0
    """0 if the model was not verified."""
    message: tuple[str | Fix, ...] = ("The model was not verified, as requested.",)

    def format_message(self, format_fix: Callable[[Fix], str]) -> str:
        return MarsError(*self.message).format_message(format_fix)


def load_verification_table(
    store: Store, plan: Plan, members: Mapping[str, MemberModel], options: PlanModelOptions
) -> tuple[EvaluatedTable | None, Verification]:
    """Return the rows that `plan` was fitted on, or None, and the status before verification."""
    runs = [member.run for member in members.values() if member.run]
    predictions = plan.fitted_predictions or _load_predictions(store, members)
    if predictions is None:
        reason = "the plan was loaded from a file, and no runs hold its members' predictions"
        if options.data is not None:
            raise MarsError(f"data cannot be used: {reason}. Fit the plan again, or omit data.")
        return None, Verification(0, (f"The model was not verified: {reason}.",))
    if plan.positive is not None:
        predictions = predictions.to_one_vs_rest(plan.positive)
    if options.data is not None:
        read_options: dict[str, Any] = {"encoding": options.encoding, "sheet": options.sheet}
        is_joined = predictions.provenance.data_options.get("data") is options.data
        if is_joined and (table := find_evaluated_table(predictions, runs)):
            columns = read_table(options.data, **read_options).frame.columns
            if not set(table.features) <= set(columns):  # `data` is only the metadata of the rows.
                return table, Verification()
        return read_evaluated_table(options.data, predictions, runs, **read_options), Verification()
    table = find_evaluated_table(predictions, runs)
    if table or not options.verify_rows:
        return table, Verification()
    reason = "The model was not verified: no file was found with the evaluated rows. To verify it, "
    return None, Verification(0, (reason, Fix(data=Placeholder("TABLE")), "."))


def verify_saved_plan(
    plan: Plan,
    saved: SavedPlan,
    members: Mapping[str, MemberModel],
    table: EvaluatedTable,
    workers: InferencePool,
    max_row_count: int,
    tracking_uri: str,
) -> Verification:
    """Send up to `max_row_count` rows as JSON and as CSV, in one batch and singly.

    Raises:
        MarsError: If a request fails, or any decision differs from the plan's.
    """
    stored_rows = {name: table.predictions.extract_classifier(name) for name in plan.members}
    stored_decisions = plan.decision_function(_to_plan_inputs(plan, stored_rows))
    sample = _sample_rows(to_class_indices(stored_decisions), max_row_count)
    parsed, written = (x.iloc[sample].reset_index(drop=True) for x in (table.parsed, table.written))
    files = save_tables(
        parsed, written, workers.temp_directory, portable=workers.env_manager != "local"
    )
    paths = list(map(str, files.paths))

    member_rows = {}
    for name, rows in stored_rows.items():
        ids, y_true, run = rows.ids[sample], rows.y_true[sample], members[name].run
        if run and run.data.params.get("split.kind") == "cv":
            # The stored scores are out-of-fold, and the model was fitted on all rows afterwards.
            options = {"features": None, "threshold": 0.5}
            with name_member_in_errors(name):
                reply = workers.run(predict_files, saved.member_directories[name], paths, options)
            member_rows[name] = parse_reply(name, reply, ids, y_true, {}, ())[0]
        else:
            scores = {label: column[sample] for label, column in rows.scores.items()}
            member_rows[name] = ClassifierPredictions(
                name, ids, y_true, rows.y_pred[sample], scores
            )
    scales = (1, 1 - _RELATIVE_TOLERANCE, 1 + _RELATIVE_TOLERANCE)
    inputs = [_to_plan_inputs(plan, member_rows, scale) for scale in scales]
    expected = np.array([to_class_indices(plan.decision_function(x)) for x in inputs])

    arguments = (saved.directory, paths, saved.inputs, _SINGLE_ROW_COUNT)
    try:
        responses, probabilities = workers.run(send_requests, *arguments, tracking_uri=tracking_uri)
    except MarsError as error:
        reason = f"The plan's model was not logged, as it does not serve the rows of {table.name}: "
        raise MarsError(reason, *error.args, ".") from None
    is_mismatch, content_types = np.zeros(len(sample), bool), set()
    if plan.is_stack:
        errors = abs(np.array([plan.predict_proba(x) for x in inputs]) - probabilities)
        is_mismatch = errors.max(axis=2).min(axis=0) > _PROBABILITY_TOLERANCE
        content_types = {"application/json"} if is_mismatch.any() else set()
    for content_type, row_indices, labels in responses:
        codes = pd.Index(saved.output_labels).get_indexer(labels)
        if (is_different := (expected[:, row_indices] != codes).all(axis=0)).any():
            is_mismatch[row_indices] |= is_different
            content_types.add(content_type)
    outputs = "decisions or probabilities" if plan.is_stack else "decisions"
    if is_mismatch.any():
        raise MarsError(
            f"The plan's model was not logged: its {outputs} differ from the plan's on "
            f"{is_mismatch.sum():,} of {len(sample):,} rows of {table.name}, sent as "
            f"{' and '.join(sorted(content_types))}. Each member must be the model that produced "
            "the compared predictions, and must predict a row alike in every batch. Make the "
            "members deterministic and evaluate them again, or combine the others."
        )
    message = (
        f"Verified on {len(sample):,} of the {len(table.parsed):,} evaluated rows of {table.name}: "
        f"the saved model serves the plan's {outputs.replace(' or ', ' and ')}."
    )
    return Verification(len(sample), (message,))


def _load_predictions(store: Store, members: Mapping[str, MemberModel]) -> Predictions | None:
    parts = []
    for name, member in members.items():
        loaded = member.run and load_run(store, ClassifierRun.from_run(member.run))
        if not isinstance(loaded, LoadedRun):
            return None
        parts.append(replace(loaded.rows, name=name))
    return align(parts, common_rows=True)


def _to_plan_inputs(
    plan: Plan, member_rows: Mapping[str, ClassifierPredictions], scale: float = 1
) -> dict[str, object]:
    """Return the argument of `Plan.predict`, with scores times `scale`."""
    inputs: dict[str, object] = {}
    for member in plan.ensemble.members:
        rows = member_rows[member.name]
        if member.input_kind == "labels":
            classes = match_labels(rows.y_pred.categories, plan.classes)
            inputs[member.name] = (
                pd.Series(rows.y_pred).astype(object).map(classes).to_numpy(object)
            )
        else:
            classes = match_labels(filter(None, rows.scores), plan.classes)
            inputs[member.name] = {
                label: scale * np.asarray(rows.scores[key], float)
                for key, label in classes.items()
                if member.scored_class in (None, label)
            }
    return inputs


def _sample_rows(decisions: np.ndarray, max_row_count: int) -> np.ndarray:
    """Draw row indices round-robin over the decisions, so that rare decisions are covered."""
    shuffled = pd.Series(decisions).sample(frac=1, random_state=0)
    ranks = shuffled.groupby(shuffled).cumcount()
    return ranks.sort_values(kind="stable").index[:max_row_count].to_numpy()
