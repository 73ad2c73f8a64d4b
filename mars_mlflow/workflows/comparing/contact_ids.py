"""Keep row ids that are contact details out of a comparison that a store receives."""

from dataclasses import replace

from mars_mlflow.comparison.result import Comparison
from mars_mlflow.errors import Fix, MarsError
from mars_mlflow.io.contact_details import replace_contact_ids


def hide_contact_ids(comparison: Comparison, id_column: str | None) -> Comparison:
    """Apply `replace_contact_ids`. A log's rows have no indices, so it is an error there."""
    rows = comparison.sample.predictions
    if (predictions := replace_contact_ids(rows, id_column)) is rows:
        return comparison
    if comparison.sample is not comparison:
        raise MarsError(
            f'Nothing was logged, because the row ids in "{rows.provenance.id_column}" are contact '
            "details. Name another id column, or to store them, ",
            Fix(id_column=rows.provenance.id_column),
            ".",
        )
    return replace(comparison, predictions=predictions)
