"""Conventional column names, normalized, in order of precedence."""

import re
from collections.abc import Iterable, Sequence

from mars_mlflow.runtime.parsing.values import normalize_column_name

ROW_NAME = "row_name"
"""The name assigned to an unnamed first column: R's row names, or a pandas index."""


def _parse_keys(names: str) -> tuple[str, ...]:
    return tuple(normalize_column_name(name) for name in names.split())


UNAMBIGUOUS_ID = _parse_keys(
    "instance_id observation_id id row_id sample_id example_id record_id case_id instance "
    "observation uuid guid uid"
)
ID = UNAMBIGUOUS_ID + _parse_keys("index idx row row_number")
COUNTER = (*ID[len(UNAMBIGUOUS_ID) :], *_parse_keys(f"{ROW_NAME} level_0"))
"""Names of columns that may be mere row counters."""
UNAMBIGUOUS_CLASSIFIER = _parse_keys("classifier classifier_name")
CLASSIFIER = UNAMBIGUOUS_CLASSIFIER + _parse_keys(
    "model model_name classifier_id model_id clf run_name algorithm algo estimator rater "
    "annotator method"
)
PREDICTED = _parse_keys(
    "pred_label predicted_class predicted_label pred_class y_pred prediction predictions predicted "
    "pred preds y_hat prediction_label predict"
)
UNAMBIGUOUS_TRUE = _parse_keys("true_label actual_class true_class actual_label y_true")
TARGET = _parse_keys("class_label") + UNAMBIGUOUS_TRUE + _parse_keys("target label class y outcome")
TRUE = UNAMBIGUOUS_TRUE + _parse_keys(
    "y_test ground_truth truth true actual gold gold_label observed obs labels class_label target "
    "label class y outcome expected"
)
AMBIGUOUS_WEIGHT = _parse_keys("weight weights sample_weights")
FAMILY = _parse_keys("family")
SCORE = _parse_keys("score y_score probability proba prob y_proba y_prob pred_proba pred_prob")
AUXILIARY = _parse_keys(
    "fold kfold split seed batch epoch group weight sample_weight rank note notes comment comments "
    "instance_count instance_group miss_cost"
)
KNOWN = frozenset((*ID, *CLASSIFIER, *PREDICTED, *TRUE, *SCORE))

_ID_WORD = re.compile(r"(?i:(?:^|[\s_.\-])(?:id|uuid|guid)$|^id[\s_.\-])|[a-z](?:ID|Id)$")


def is_serial_name(column: str) -> bool:
    """Match `account_no` and `Order Number`, which are ids only if their values are unique."""
    return bool(re.search(r"(?:^|[\s_.\-])(?:number|no|nr|key|code)\.?$", column, re.IGNORECASE))


def find_column_name(columns: Iterable[str], keys: Sequence[str]) -> str | None:
    """Return the column that matches the earliest of `keys`."""
    by_key: dict[str, str] = {}
    for column in columns:
        by_key.setdefault(normalize_column_name(column), column)
    return next((by_key[key] for key in keys if key in by_key), None)


def is_id_name(column: str) -> bool:
    """Match `id`, `customerID` and `patient_id`, but not `paid` or `acid`."""
    return normalize_column_name(column) in ID or bool(_ID_WORD.search(column))
