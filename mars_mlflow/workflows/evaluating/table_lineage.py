"""Record the source and column types of an evaluated table, so that a plan can be verified."""

import pandas as pd

from mars_mlflow.hashing import hash_repr
from mars_mlflow.io.datasets.holdout import Holdout
from mars_mlflow.tracking.classifier_runs import ClassifierRun
from mars_mlflow.tracking.lineage import log_dataset_input
from mars_mlflow.tracking.store import Store

_MLFLOW_TYPES = {
    "boolean": "boolean",
    "integer": "long",
    "floating": "double",
    "datetime64": "datetime",
    "string": "string",
}


def log_evaluated_table(store: Store, run: ClassifierRun, holdout: Holdout) -> None:
    """Log `holdout` as a dataset input of `run`. No value is stored."""
    source = str(holdout.path.expanduser().resolve()) if holdout.path else ""
    types = infer_column_types(holdout.parsed, holdout.written)
    log_dataset_input(
        store,
        run.run_id,
        name=holdout.name,
        source=source,
        content_hash=hash_repr((source, types, run.test_set, sorted(run.columns))),
        types=types,
        rows=len(holdout.parsed),
        context="evaluation",
    )


def infer_column_types(parsed: pd.DataFrame, raw: pd.DataFrame) -> dict[str, str]:
    """Return the MLflow type in which a model without a signature receives each scalar column."""
    types = {}
    for name, column in parsed.items():
        is_categorical = isinstance(column.dtype, pd.CategoricalDtype)
        inferred = pd.api.types.infer_dtype(column.cat.categories if is_categorical else column)
        if inferred == "datetime64" and name in raw:
            inferred = "string"
        if inferred in _MLFLOW_TYPES:
            types[str(name)] = _MLFLOW_TYPES[inferred]
    return types
