"""Sample data for each form, generated on demand so that the package ships no data file."""

from functools import cache

import numpy as np
import pandas as pd

from mars_mlflow.web.uploads import Upload

_PAYMENT_COUNT = 2_000
# How strongly each classifier's score responds to stolen cards, and to hijacked accounts.
_DETECTORS = {
    "card model": (4.2, 0.3),
    "account model": (0.3, 4.0),
    "generalist": (2.1, 2.1),
    "old rules": (1.7, 0.8),
}


@cache
def build_sample_predictions() -> Upload:
    """Simulate payments with two kinds of fraud, so that the two specialists are the best pair."""
    rng = np.random.default_rng(0)
    kind = rng.choice(3, _PAYMENT_COUNT, p=[0.9, 0.055, 0.045])
    tables = []
    for name, strengths in _DETECTORS.items():
        logits = np.array([0, *strengths])[kind] + rng.normal(size=_PAYMENT_COUNT) - 2.2
        columns = {
            "instance_id": np.arange(1, _PAYMENT_COUNT + 1),
            "classifier": name,
            "pred_label": np.where(logits > 0, "fraud", "fine"),
            "true_label": np.where(kind > 0, "fraud", "fine"),
            "score_fraud": (1 / (1 + np.exp(-logits))).round(4),
        }
        tables.append(pd.DataFrame(columns))
    return _to_csv_upload("payments.csv", pd.concat(tables))


@cache
def build_sample_dataset() -> Upload:
    """Load the Wisconsin diagnostic breast cancer data that scikit-learn includes."""
    from sklearn.datasets import load_breast_cancer  # Slow to import.

    data = load_breast_cancer(as_frame=True)
    return _to_csv_upload(
        "breast_cancer.csv", data.data.assign(diagnosis=data.target_names[data.target])
    )


def _to_csv_upload(name: str, table: pd.DataFrame) -> Upload:
    return Upload(name, table.to_csv(index=False).encode(), is_sample=True)
