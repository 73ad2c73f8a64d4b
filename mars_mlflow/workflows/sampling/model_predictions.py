"""Run models on an unlabeled table, and return their predictions as a long table."""

import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mars_mlflow.comparison.reasons.segments import parse_column_names
from mars_mlflow.data.abstentions import find_matching_labels, normalize_abstain_values
from mars_mlflow.data.alignment import align_classifiers
from mars_mlflow.data.id_lookup import select_rows
from mars_mlflow.data.labels import quote_names
from mars_mlflow.data.predictions import ClassifierPredictions
from mars_mlflow.data.scores.thresholds import get_threshold, validate_threshold_names
from mars_mlflow.data.testset import RowColumns
from mars_mlflow.errors import MarsError
from mars_mlflow.inference.inputs import save_tables
from mars_mlflow.inference.pool import InferencePool
from mars_mlflow.inference.replies import parse_reply, validate_predictions
from mars_mlflow.inference.sources import ModelSource, download_model
from mars_mlflow.io.datasets.holdout import read_holdout
from mars_mlflow.io.formats.column_names import find_column_name
from mars_mlflow.io.formats.files import prefix_errors
from mars_mlflow.io.layouts.export import build_long_frame
from mars_mlflow.io.weight_roles import assign_weight_roles
from mars_mlflow.runtime.inference.worker import predict_files
from mars_mlflow.runtime.labels import normalize_label, sort_labels
from mars_mlflow.runtime.parsing.values import normalize_column_name
from mars_mlflow.tracking.store import Store
from mars_mlflow.workflows.evaluating.model_resolution import resolve_models
from mars_mlflow.workflows.evaluating.step import Evaluation
from mars_mlflow.workflows.outcome import ProgressCallback


def predict_unlabeled(
    store: Store, request: Evaluation, workers: InferencePool, report_progress: ProgressCallback
) -> pd.DataFrame:
    """Return a row per model and instance, with the table's weights, groups and `show` columns.

    Rows that a model is known to have been trained on are left out.
    """
    models, left_out = resolve_models(store, request.models, None, None)
    if len(models) < 2:
        reasons = "".join(f' "{x.name}": {x.format_reason()}.' for x in left_out)
        raise MarsError(f"A sample compares two or more different models.{reasons}")
    validate_threshold_names(request.threshold, [x.name for x in models])
    holdout = read_holdout(request.data, **request.read_options, is_labeled=False)
    metadata = holdout.get_metadata(holdout.ids)
    columns = assign_weight_roles(RowColumns(metadata=metadata), holdout.ids, request)
    remaining = () if columns.metadata is None else columns.metadata.columns
    features = parse_column_names(request.features, holdout.parsed.columns.tolist())
    options: dict[str, Any] = {
        "features": features or [x for x in holdout.features if x in remaining],
        "infer_features": not features,
    }
    requested = parse_column_names(request.show)
    shown = [find_column_name(metadata, [normalize_column_name(x)]) for x in requested]
    if None in shown:
        raise MarsError(
            f"show={requested[shown.index(None)]!r} not found; available columns: "
            f"{quote_names(metadata, 30)}."
        )

    report_progress(f"Predicting the {len(holdout.ids):,} rows of {holdout.name}")
    is_portable = workers.env_manager != "local"
    files = save_tables(
        holdout.parsed, holdout.written, workers.temp_directory, portable=is_portable
    )
    replies = {}
    for model in models:
        assert isinstance(model, ModelSource)
        threshold = get_threshold(request.threshold, model.name)
        options["threshold"] = 0.5 if threshold is None else threshold
        with prefix_errors(model.name):
            directory = Path(tempfile.mkdtemp(dir=workers.temp_directory))
            replies[model.name] = workers.run(
                predict_files,
                download_model(model.uri, directory),
                list(map(str, files.paths)),
                options,
                tracking_uri=store.uri,
            )
        report_progress(f"  {model.name} = {model.uri}: done")

    masks = [
        np.frombuffer(x["training_mask"], bool) for x in replies.values() if x["training_mask"]
    ]
    rows = np.flatnonzero(~np.any([np.zeros(len(holdout.ids), bool), *masks], axis=0))
    if not len(rows):
        raise MarsError(f"The models were trained on every row of {holdout.name}. Give new rows.")
    if training_count := len(holdout.ids) - len(rows):
        report_progress(f"Left out {training_count:,} training rows.")
    alignment = align_classifiers(_parse_replies(replies, holdout.ids, request))
    predictions = alignment.build(columns)
    frame = build_long_frame(predictions).drop(columns="true_label")
    frame = frame[np.isin(np.arange(len(frame)) % len(holdout.ids), rows)].reset_index(drop=True)
    return frame.join(select_rows(metadata[shown], holdout.ids, pd.Index(frame["instance_id"])))


def _parse_replies(
    replies: Mapping[str, Any], ids: pd.Index, request: Evaluation
) -> list[ClassifierPredictions]:
    """Parse each reply. The classes are those of `labels`, or of the model that has the most."""
    abstain = normalize_abstain_values(request.abstain)
    labels = {str(code): normalize_label(x) for code, x in request.labels.items()}

    def list_classes(reply: Mapping[str, Any]) -> pd.Index:
        names = {normalize_label(x) for x in [*reply["labels"], *reply["scores"]] if x}
        classes = pd.Index(sort_labels(set(labels.values()) or names - {""}))
        return classes.drop(find_matching_labels(classes, abstain))

    classes = max(map(list_classes, replies.values()), key=len)
    y_true = pd.Categorical.from_codes(np.full(len(ids), -1), classes)
    parts = []
    for name, reply in replies.items():
        with prefix_errors(name):
            rows, _ = parse_reply(name, reply, ids, y_true, labels, abstain)
            predictions = validate_predictions(replace(rows, is_labeled=False), (), abstain)
        parts.append(replace(predictions.extract_classifier(name), y_true=y_true, is_labeled=False))
    return parts
