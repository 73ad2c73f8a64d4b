"""Send rows to a saved plan through the request handler of MLflow's scoring server."""

from __future__ import annotations

import json
from typing import Any

import numpy as np
import pandas as pd

from ..inference.model_columns import find_columns, restore_raw_text
from ..inference.worker import read_batches
from .combined_model import PROBABILITIES_PARAM


def send_requests(
    model: Any, paths: list[str], inputs: dict[Any, dict[str, Any]], single_row_count: int
) -> tuple[list[tuple[str, list[int], list[Any]]], list[list[float]]]:
    """Predict all rows in one batch, and the first `single_row_count` rows one at a time.

    Args:
        model: The loaded plan.
        paths: The files that `save_tables` wrote.
        inputs: As from `MemberPredictor.describe_inputs`.
        single_row_count: The number of single-row requests in each format.

    Returns:
        For each request: its content type, its row indices and the predicted labels. Then each
        row's class probabilities, if the model serves any.
    """
    batches = [_select_inputs(*batch, inputs) for batch in read_batches(*paths)]
    rows = pd.concat(batches, ignore_index=True)
    responses = []
    for content_type, subset in (
        ("application/json", rows),
        ("text/csv", rows[_is_valid_csv(rows, inputs)]),
    ):
        single_rows = [subset.iloc[[i]] for i in range(min(single_row_count, len(subset)))]
        for batch in (subset, *single_rows) if single_rows else ():
            responses.append(
                (content_type, batch.index.tolist(), _send_request(model, batch, content_type))
            )
    if not model.metadata.get_params_schema():
        return responses, []
    records = _send_request(model, rows, "application/json", {PROBABILITIES_PARAM: True})
    return responses, pd.DataFrame(records).drop(columns="label").to_numpy().tolist()


def _select_inputs(
    parsed: pd.DataFrame, written: pd.DataFrame, inputs: dict[Any, dict[str, Any]]
) -> pd.DataFrame:
    """Return the model's columns as a client has them, with codes and dates as text."""
    optional = [name for name, spec in inputs.items() if not spec["required"]]
    columns = {}
    for name, column_name in find_columns(inputs, parsed.columns, optional).items():
        column, spec = parsed[column_name], inputs[name]
        is_date_text = column.dtype.kind == "M" and spec["type"] != "datetime"
        if column_name in written and (spec["type"] == "string" or is_date_text):
            column = restore_raw_text(column, written[column_name], spec["na_words"])
        columns[name] = column
    return pd.DataFrame(columns)


def _is_valid_csv(rows: pd.DataFrame, inputs: dict[Any, dict[str, Any]]) -> np.ndarray:
    """Mask out what CSV cannot express: arrays, and a missing value where "" is a category."""
    is_valid = np.ones(len(rows), bool)
    for name, column in rows.items():
        if column.dtype == object:
            is_valid &= column.map(pd.api.types.is_scalar).to_numpy(bool)
        if "" in inputs[name]["na_words"]:
            is_valid &= column.notna().to_numpy()
    return is_valid


def _send_request(
    model: Any, rows: pd.DataFrame, content_type: str, params: dict[str, Any] | None = None
) -> list[Any]:
    from mlflow import MlflowException
    from mlflow.pyfunc.scoring_server import invocations

    if content_type == "text/csv":
        body = rows.to_csv(index=False)
    else:  # `DataFrame.to_json` rounds floats.
        values = rows.astype(object).where(rows.notna(), None).to_numpy().tolist()
        content = {"dataframe_split": {"columns": list(rows), "data": values}, "params": params}
        body = json.dumps(content, default=lambda x: x.tolist() if hasattr(x, "tolist") else str(x))
    try:
        response = invocations(body, content_type, model, model.metadata.get_input_schema())
    except MlflowException as error:  # Its message omits the cause, or quotes the rows.
        cause = str(error.__context__ or error).rpartition("Error: ")[2]
        raise ValueError(f"{cause} (in a {content_type} request)") from None
    return list(json.loads(response.response)["predictions"])
