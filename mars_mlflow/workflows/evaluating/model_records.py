"""Convert a model's reply to the record of its classifier run."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from mars_mlflow.data.predictions import ClassifierPredictions, Mask
from mars_mlflow.data.row_values import RowValues, take_row_values
from mars_mlflow.errors import MarsError
from mars_mlflow.inference.replies import parse_multilabel_reply, parse_reply, validate_predictions
from mars_mlflow.io.datasets.holdout import Holdout
from mars_mlflow.tracking import schema
from mars_mlflow.tracking.digests import build_row_tags
from mars_mlflow.tracking.recording import RunRecord, build_records
from mars_mlflow.tracking.store import Store
from mars_mlflow.workflows.evaluating.training_rows import find_training_rows


@dataclass(frozen=True)
class PredictionConfig:
    """The inference settings of a model. See `evaluate`."""

    features: Sequence[str]
    threshold: float = 0.5
    labels: Mapping[str, str] = field(default_factory=dict)
    abstain: Sequence[str] = ()
    label_separator: str | None = None
    infer_features: bool = False
    """Whether `features` are only the table's candidates, because the user listed none."""


@dataclass(frozen=True, eq=False)
class RecordBuilder:
    """Converts the replies of models on one table, without the rows that each was trained on."""

    store: Store
    holdout: Holdout
    row_values: RowValues
    """The weights, counts, groups and costs of the rows of `holdout`."""
    config: PredictionConfig
    thresholds: Mapping[str, float]
    """By model name, the thresholds that replace that of `config`."""

    def get_config(self, name: str) -> PredictionConfig:
        return replace(self.config, threshold=self.thresholds.get(name, self.config.threshold))

    def get_options(self, name: str) -> dict[str, Any]:
        config = self.get_config(name)
        options = {"features": list(config.features), "threshold": config.threshold}
        options["infer_features"] = config.infer_features
        return options | ({"multilabel": True} if self.holdout.is_multilabel else {})

    @cached_property
    def row_tags(self) -> dict[str, str]:
        return build_row_tags(self.holdout.ids, self.holdout.features)

    def build_record(
        self, name: str, reply: dict[str, Any], run_id: str | None = None
    ) -> RunRecord:
        """Build the record of the model `name`, which the run `run_id` logged."""
        data = self.holdout
        rows, mapping = self._parse_predictions(name, reply)
        rows = replace(rows, row_values=self.row_values)
        training_mask = find_training_rows(self.store, reply, run_id, data, self.config.features)
        if training_mask.all():
            raise TrainingRowsError("it was trained on every one of these rows")
        notes = [*self.holdout.notes, *self._build_notes(name, reply, mapping, training_mask)]
        predictions = validate_predictions(
            _drop_rows(rows, training_mask), notes, self.config.abstain
        )
        (record,) = build_records(predictions, data.task)
        identity_tags = self.row_tags
        if training_mask.any():
            identity_tags = build_row_tags(data.ids[~training_mask], data.features[~training_mask])
        # A combined model must read this one's scores as they were stored.
        has_prediction = ~record.rows.y_pred.isna()  # The stored score of an abstention is NaN.
        raw_scores = [column[~training_mask][has_prediction] for column in rows.scores.values()]
        first_stored = [x[has_prediction] for x in list(record.rows.scores.values())[:1]]
        converted = any(
            not any(np.array_equal(x, raw, equal_nan=True) for raw in raw_scores)
            for x in first_stored
        )
        stored = {key: x for key, x in self.get_options(name).items() if key != "infer_features"}
        stored |= {"features": reply["features"], "logits": reply["logits"]}
        output_config = {"labels": mapping, "converted": converted, "abstain": self.config.abstain}
        options = json.dumps(stored | output_config)
        tags = {**identity_tags, schema.DATASET: data.name, schema.MODEL_OPTIONS: options}
        return replace(record, tags=tags, params={"dataset": data.name, "target": data.target})

    def _parse_predictions(
        self, name: str, reply: Mapping[str, Any]
    ) -> tuple[ClassifierPredictions, dict[str, str]]:
        data, config = self.holdout, self.config
        if not data.is_multilabel:
            return parse_reply(name, reply, data.ids, data.labels, config.labels, config.abstain)
        lists, scores, mapping = parse_multilabel_reply(
            name, reply, data.classes, config.labels, config.label_separator, config.abstain
        )
        rows = ClassifierPredictions(name, data.ids, data.labels, lists, scores, is_user_input=True)
        return rows, mapping

    def _build_notes(
        self, name: str, reply: Mapping[str, Any], mapping: Mapping[str, str], training_mask: Mask
    ) -> list[str]:
        codes = ", ".join(f'{code} as "{label}"' for code, label in list(mapping.items())[:8])
        threshold = self.get_config(name).threshold
        notes = {
            f"Left out {training_mask.sum():,} training rows.": training_mask.any(),
            f"Mapped the class codes {codes}.": mapping,
            f"Thresholded the probability at {reply['threshold']}.": reply["threshold"] is not None,
            f"Ignored threshold={threshold}: the model returns labels or a score per class.": (
                reply["threshold"] is None and threshold != PredictionConfig.threshold
            ),
            **dict.fromkeys(reply["notes"], True),
            f"Saved with {reply.get('version_mismatch')}.": reply.get("version_mismatch"),
        }
        return [note for note, applies in notes.items() if applies]


class TrainingRowsError(MarsError):
    """The model works, but the table has no row that it was not trained on."""


def _drop_rows(rows: ClassifierPredictions, training_mask: Mask) -> ClassifierPredictions:
    if not training_mask.any():
        return rows
    return replace(
        rows,
        ids=pd.Index(rows.ids[~training_mask].to_numpy()),
        y_true=rows.y_true[~training_mask],
        y_pred=rows.y_pred[~training_mask],
        scores={label: column[~training_mask] for label, column in rows.scores.items()},
        row_values=take_row_values(rows.row_values, ~training_mask),
    )
