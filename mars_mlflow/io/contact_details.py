"""Keep e-mail addresses and phone numbers out of the row ids that a store receives."""

import hashlib
import re
from dataclasses import replace

import pandas as pd

from mars_mlflow.data.predictions import Predictions
from mars_mlflow.runtime.parsing.values import normalize_column_name

CONTACT_IDS_KEY = "contact_ids"
"""The key in `text_digests` of the digest of ids that were replaced with row indices."""

_SAMPLE_SIZE = 1_000
_EMAIL_ADDRESS = r"[^\s@]@(?![0-9]x\.)[\w.-]+\.[^\W\d]{2,}"  # Not `logo@2x.png`.
_PHONE_NUMBER = r"^(?:\+\d[\d ().-]{6,}\d|\(\d{2,5}\)[\d .-]{6,}|(?:1-)?\d{3}[ .-]\d{3}[ .-]\d{4})$"
_CONTACT_COLUMN = re.compile(
    r"(?:.*(?:phone|mobile|msisdn|whatsapp|address)|tel|fax|contact)(?:number|num|no|nr)?\d?"
    r"|cell(?:number|no)"
)


def has_contact_details(column_name: str, values: pd.Series | pd.Index) -> bool:
    """Return whether a column of identifiers holds contact details, by its name or its values.

    >>> has_contact_details("user", pd.Series(["ann@example.com", "guest-2"]))
    True
    >>> has_contact_details("Phone No", pd.Series([5550100, 5550101]))
    True
    >>> has_contact_details("email_id", pd.Series(["0001.txt", "0002.txt"]))
    False
    """
    step = len(values) // _SAMPLE_SIZE + 1
    sample = [str(value).strip() for value in values.array[::step]]
    phone_count = sum(bool(re.match(_PHONE_NUMBER, text)) for text in sample)
    return bool(
        _CONTACT_COLUMN.fullmatch(normalize_column_name(column_name))
        or 2 * phone_count > len(sample)
        or any(re.search(_EMAIL_ADDRESS, text) for text in sample)
    )


def compute_id_digest(ids: pd.Index) -> str:
    """Return one digest of all of `ids`, which depends on their order."""
    return hashlib.sha256(pd.util.hash_pandas_object(ids).to_numpy()).hexdigest()[:8]


def replace_contact_ids(predictions: Predictions, id_column: str | None) -> Predictions:
    """Replace ids that are contact details with row indices, unless `id_column` named them."""
    provenance, ids = predictions.provenance, predictions.ids
    if id_column or not provenance.id_column or not has_contact_details(provenance.id_column, ids):
        return predictions
    # Runs whose rows are in another order get another digest, and are never joined by index.
    digest = compute_id_digest(ids)
    note = (
        f'Row ids are row indices, because "{provenance.id_column}" holds contact details. To '
        "store them, name it as the id column."
    )
    return replace(
        predictions,
        test_set=replace(predictions.test_set, ids=pd.RangeIndex(len(ids))),
        provenance=replace(
            provenance,
            notes=(*provenance.notes, note),
            has_ids=False,
            id_column=None,
            text_digests={**provenance.text_digests, CONTACT_IDS_KEY: digest},
        ),
    )
