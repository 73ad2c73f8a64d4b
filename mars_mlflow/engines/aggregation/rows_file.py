"""Write `rows.csv` from the engine."""

from pathlib import Path

import narwhals as nw
import numpy as np
import pyarrow as pa

from mars_mlflow.data.task import Task
from mars_mlflow.engines.aggregation.log_queries import LogQueries
from mars_mlflow.engines.aggregation.outcomes import FINDERS, OutcomeMasks
from mars_mlflow.engines.prediction_log import ID, TRUE
from mars_mlflow.io.spreadsheet import FORMULA_PATTERN, SIGNED_NUMBER_PATTERN, escape_formulas


def write_positive_rows(queries: LogQueries, task: Task, path: Path) -> None:
    """Write the columns of `Comparison.rows` for every positive, in no particular order."""
    log = queries.log
    outcomes, row_id = OutcomeMasks(log, task), nw.col(ID)
    classes, names = (escape_formulas(pa.array(x, pa.string())) for x in (log.classes, log.names))
    if log.frame.collect_schema()[ID] == nw.String:
        is_formula = row_id.str.contains(FORMULA_PATTERN) & ~row_id.str.contains(
            SIGNED_NUMBER_PATTERN
        )
        row_id = nw.when(is_formula).then(nw.concat_str(nw.lit("'"), row_id)).otherwise(row_id)
    frame = queries.join_lookup(
        outcomes.frame.filter(outcomes.is_positive),
        TRUE,
        {TRUE: np.arange(len(classes)), "true_label": classes},
    )
    columns = {
        "instance_id": row_id,
        "true_label": nw.col("true_label"),
        "finders": nw.col(FINDERS),
        "only_finder": nw.coalesce(
            nw.when(mask).then(nw.lit(name))
            for mask, name in zip(outcomes.exclusive, names.to_pylist(), strict=True)
        ),
        "pattern": nw.concat_str(
            nw.when(mask).then(nw.lit("x")).otherwise(nw.lit(".")) for mask in outcomes.found
        ),
        **({"weight": queries.weight} if queries.is_weighted else {}),
    }
    with queries.use_engine() as engine:
        engine.write_csv(frame.select(**columns), path, {x: x for x in columns})
