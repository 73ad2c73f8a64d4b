"""Log and read a run's input tables, as MLflow dataset inputs."""

import json
from collections.abc import Mapping

from mlflow.entities import Dataset, DatasetInput, InputTag, Run

from mars_mlflow.tracking.connection.errors import create_once
from mars_mlflow.tracking.store import Store

_MAX_SCHEMA_LENGTH = 65_535  # The lowest limit among MLflow's stores.


def get_dataset_inputs(run: Run) -> list[DatasetInput]:
    """Return the tables that `run` was trained or evaluated on."""
    return list(run.inputs.dataset_inputs) if run.inputs else []


def log_dataset_input(
    store: Store,
    run_id: str,
    *,
    name: str,
    source: str,
    content_hash: str,
    types: Mapping[str, str],
    rows: int,
    context: str = "training",
) -> None:
    """Log the schema and size, but no values. `types` maps each column to its MLflow type name."""
    columns = json.dumps({"mlflow_colspec": [{"name": x, "type": types[x]} for x in types]})
    dataset = Dataset(
        name=name,
        digest=content_hash[:16],
        source_type="local",
        source=json.dumps({"uri": source}),
        schema=columns if types and len(columns) < _MAX_SCHEMA_LENGTH else None,
        profile=json.dumps(
            {"num_rows": rows} | ({"num_elements": rows * len(types)} if types else {})
        ),
    )
    dataset_input = DatasetInput(dataset, [InputTag("mlflow.data.context", context)])
    create_once(
        lambda: store.client.log_inputs(run_id, [dataset_input]),
        lambda: get_dataset_inputs(store.client.get_run(run_id)),
    )
